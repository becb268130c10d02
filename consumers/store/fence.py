"""Atomic commits that succeed only on top of the state that their writer last saw.

Each commit replaces a random token and needs the previous one to be there still. That one check stops a writer that
was paused while another took over, notices a Redis that lost its last writes, and makes a repeated commit harmless.
"""

import secrets
from collections.abc import Iterable, Iterator, Sequence

from consumers.store.server import Command, Server

_COMMANDS = """
local at, last = 3, #ARGV
while at <= last do
    local size = tonumber(ARGV[at])
    redis.call(unpack(ARGV, at + 1, at + size))
    at = at + size + 1
end
"""
# `#!lua` makes a full Redis refuse the script before it starts, because nothing would roll back half of it.
_RUN = f"#!lua{_COMMANDS}"
_SWAP = f"""#!lua
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end{_COMMANDS}redis.call('SET', KEYS[1], ARGV[2])
return 1"""
_ARGUMENTS = 4000  # Lua's unpack fails at 8,000

_WITH_ONE_KEY = """
APPEND DECRBY EXPIRE EXPIREAT HDEL HINCRBY HINCRBYFLOAT HSET HSETNX INCR INCRBY LPUSH LREM LSET LTRIM PERSIST PEXPIRE
PFADD RPUSH SADD SET SETBIT SETNX SETRANGE SREM XADD XTRIM ZADD ZINCRBY ZREM ZREMRANGEBYRANK ZREMRANGEBYSCORE"""
KEY_POSITIONS: dict[str | bytes | int, slice] = {
    **dict.fromkeys(_WITH_ONE_KEY.split(), slice(1, 2)),
    **dict.fromkeys(["DEL", "UNLINK"], slice(1, None)),
    "MSET": slice(1, None, 2),
    "RENAME": slice(1, 3),
}
"""Where the keys are in each command that a commit may hold."""


class Conflict(Exception):
    """The store is not as this writer left it. Forget everything and load again."""


def swap(server: Server, key: str, old: bytes, new: bytes, commands: Iterable[Command] = ()) -> bool:
    """Run the commands and set `key` to `new`, atomically, if it holds `old`.

    An empty `old` stands for an absent key.
    """
    return bool(_evaluate(server, _SWAP, key, old, new, commands))


def run(server: Server, key: str, commands: Iterable[Command]) -> None:
    """Run commands all at once. Their keys share the hash tag of `key`."""
    _evaluate(server, _RUN, key, b"", b"", commands)


def _evaluate(server: Server, script: str, key: str, old: bytes, new: bytes, commands: Iterable[Command]) -> object:
    """Run a script that declares every key of its commands.

    While a slot moves, Redis Cluster refuses such a script whole, but cuts any other off halfway.

    So the keys are taken from the commands here, and a command whose keys are not known is never sent. A single
    server is spared them, since each is a string more to send and to make in Lua.
    """
    keys: list[str | bytes | int] = [key]
    arguments: list[str | bytes | int] = [old, new]
    for command in commands:
        positions = KEY_POSITIONS[command[0]]
        if server.clustered:
            keys += command[positions]
        arguments.append(len(command))
        arguments += command
    return server.call("EVAL", script, len(keys), *keys, *arguments)


def split(head: Command, arguments: Sequence[str | bytes | int]) -> Iterator[Command]:
    """Split a command with any number of arguments, single or in pairs, into commands that a script can run."""
    return ((*head, *arguments[at : at + _ARGUMENTS]) for at in range(0, len(arguments), _ARGUMENTS))


class Fence:
    def __init__(self, server: Server, key: str) -> None:
        self._server = server
        self._key = key
        self._token = b""

    def load(self, key: str) -> bytes | None:
        """Read a value, and allow a commit on top of it."""
        token, value = self._server.call("MGET", self._key, key)
        if token is None:
            # Without a token, a Redis that is emptied before the first commit would look unchanged.
            self.commit([])
        else:
            self._token = token
        return value  # type: ignore[no-any-return]

    def commit(self, commands: Iterable[Command]) -> None:
        token = secrets.token_hex(12).encode()
        if not swap(self._server, self._key, self._token, token, commands):
            raise Conflict
        self._token = token

    def check(self) -> None:
        if self._server.call("GET", self._key) != self._token:
            raise Conflict
