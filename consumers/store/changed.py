"""The players whom a shard's commits have written since its ranking last took them."""

from collections.abc import Iterator, Sequence

from consumers.store.fence import split
from consumers.store.keys import ShardKeys
from consumers.store.server import Command, Server

_TAKE = """#!lua
local fresh = redis.call('EXISTS', KEYS[2]) == 0
if fresh and redis.call('EXISTS', KEYS[1]) == 1 then redis.call('RENAME', KEYS[1], KEYS[2]) end
return {fresh and 1 or 0, redis.call('GET', KEYS[3]) or ''}"""


def noting_changed(keys: ShardKeys, digests: Sequence[bytes]) -> Iterator[Command]:
    return split(["SADD", keys.changed], digests)


def take_changed(server: Server, keys: ShardKeys) -> tuple[list[bytes], bytes, bool]:
    """Take the set of changed players.

    Return their digests, the shard's packed state at that instant, and whether they are all who had changed by then.

    They stay in `keys.taken` until the commit that ranks them, so those that a killed process left come first.
    """
    whole, state = server.call("EVAL", _TAKE, 3, keys.changed, keys.taken, keys.state)
    digests, cursor = set[bytes](), None
    while cursor != 0:
        cursor, members = server.call("SSCAN", keys.taken, cursor or 0, "COUNT", 2_000)
        digests.update(members)
    return list(digests), state, bool(whole)
