"""Real processes for tests: Redis, the service, and single commands."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import redis

from service.bootstrap.embedded.server import find_server
from tests.support.needs import eventually

ONEMORE = str(Path(sys.executable).with_name("onemore"))
MADE_KEYS = {"ONEMORE_NO_KEYS": ""}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def onemore(*arguments, expect=0, env=None, cwd=None):
    """Run a command to its end."""
    command = [ONEMORE, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd, check=False)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stderr
    return done


def onemore_json(*arguments, **options):
    return json.loads(onemore(*arguments, "--json", **options).stdout)


def dispatcher_of(service):
    """The id of the process that it has started to run triggers. It needs Linux."""
    threads = Path(f"/proc/{service.process.pid}/task")
    children = [pid for listed in threads.glob("*/children") for pid in listed.read_text().split()]
    [pid] = [pid for pid in children if b"\0dispatch\0" in Path(f"/proc/{pid}/cmdline").read_bytes()]
    return int(pid)


class Redis:
    """A server on loopback that keeps its port and its folder when it is started again."""

    def __init__(self, folder, *settings):
        self.folder, self.port, self.settings = folder, free_port(), settings
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        self.process = None

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        command = [find_server(), "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self.settings]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        eventually(self._answers, "Redis to start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()

    def _answers(self):
        assert self.process.poll() is None, "Redis stopped as it started"
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False


class Service(httpx.Client):
    """`onemore serve` or `onemore demo` on a free port, and a client of it.

    It runs without keys unless it is given some. `env=MADE_KEYS` lets it make its own, as it does by default.
    """

    def __init__(self, *arguments, env=None, key=None, cwd=None, program=(ONEMORE,), verify=True):
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*program, *map(str, arguments), "--port", "0"],
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env=os.environ | {"ONEMORE_NO_KEYS": "1"} | (env or {}),
            cwd=cwd,
        )
        try:
            self.url = eventually(self._address, "the service to start", timeout=120)
        except BaseException:
            self.kill()
            raise
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        super().__init__(base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=verify)

    @property
    def output(self):
        return Path(self._output.name).read_text()

    def read(self, path, **parameters):
        reply = self.get(path, params=parameters or None)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def publish(self, *events):
        """Send events that must all be accepted, and wait until they have been processed."""
        reply = self.post("/v1/events", json=events)
        assert reply.json() == {"accepted": len(events), "rejected": []}
        return self.drained()

    def drained(self):
        """The status, once the log has been processed and its lessons learned."""

        def status():
            found = self.read("/v1/status")
            return found if found["lag"] == 0 and not found["model"]["behind"] else None

        return eventually(status, "the service to catch up")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Gives the exit code."""
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.kill()

    def __exit__(self, *_):
        self.close()
        self.stop()
        output = self.output
        self._output.close()
        if "PYTEST_CURRENT_TEST" in os.environ:  # pytest shows it if the test fails. Benchmarks stay quiet.
            sys.stderr.write(output)
        assert "Traceback" not in output, output

    def _address(self):
        assert self.process.poll() is None, self.output
        found = re.search(r"https?://[\d.]+:\d+", self.output)
        return found and found[0]
