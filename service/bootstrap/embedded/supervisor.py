"""Runs the data folder's Redis for as long as any Onemore process uses it. Started as a script, in that folder.

Every user holds a shared lock on `users.lock`, and the server holds `server.lock`. The kernel releases a lock however
its holder ends, so a killed service leaves nothing to clean up, and users replace a supervisor that was killed.
"""

import fcntl
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

SOCKET = "redis.sock"
LOG = "server.log"
_RESTART_SECONDS = 0.25
_SETTINGS = {
    "port": "0",
    "unixsocket": SOCKET,
    "unixsocketperm": "700",
    "appendonly": "yes",
    # Plain commands, which any server reads. Redis and Valkey each refuse the other's newer binary dumps.
    "aof-use-rdb-preamble": "no",
    "save": "",
    "maxmemory-policy": "noeviction",
    "hz": "4",  # Housekeeping ten times a second would be a tenth of what an idle service costs.
    "loglevel": "warning",
}


def try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_free(path: Path) -> bool:
    with path.open("a") as file:
        return try_lock(file)


def keep(program: str) -> int:
    with Path("keeper.lock").open("a") as supervisor, Path("users.lock").open("a") as users:
        if not try_lock(supervisor):
            return 0
        # This thread waits in the kernel for the last user to leave, so the loop below can look seldom.
        last_to_leave = threading.Thread(target=fcntl.flock, args=(users, fcntl.LOCK_EX), daemon=True)
        last_to_leave.start()
        server = None
        while not try_lock(users):
            if server and (server.poll() or 0) > 0:
                return 1  # It gave up by itself, and would again. Its log says why.
            server = _start(program) or server
            last_to_leave.join(_RESTART_SECONDS)
        # While `users.lock` is held here, a newcomer waits for the old server to end.
        while not is_free(Path("server.lock")):
            with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
                connection.connect(SOCKET)
                connection.sendall(b"SHUTDOWN FORCE\r\n")
                connection.recv(100)
            time.sleep(0.02)
        if server:
            server.wait()  # A process that is ending may release its lock before it has closed its other files.
        supervisor.close()
    return 0


def _start(program: str) -> "subprocess.Popen[bytes] | None":
    with Path("server.lock").open("a") as lock:
        if not try_lock(lock):
            return None
        settings = [part for name, value in _SETTINGS.items() for part in (f"--{name}", value)]
        with Path(LOG).open("w") as log:
            return subprocess.Popen([program, *settings], stdout=log, stderr=log, pass_fds=[lock.fileno()])


if __name__ == "__main__":
    sys.exit(keep(sys.argv[1]))
