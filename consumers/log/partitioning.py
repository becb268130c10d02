"""Where a player's records belong, and what stands for the player where the id must not."""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from struct import unpack_from

from schemas.events import TWIN_PREFIX, spelling_of

DIGEST_BYTES = 12
ADDRESS_BYTES = 4 + DIGEST_BYTES

_SEED = 0x9747B28C
_MIX = 0x5BD1E995
_WORD = 0xFFFFFFFF


def owning_shard(player_id: str, shards: int) -> int:
    """Return the partition that Kafka's Java client picks for a record with this key.

    A guest twin is with its account.
    """
    return _murmur2(player_id) % shards if shards > 1 else 0


def digest(player_id: str) -> bytes:
    """Return the hash under which Redis, the log and the archive's tombstones name a player."""
    if player_id.startswith(TWIN_PREFIX):
        return twin_digest(blake2b(spelling_of(player_id).encode(), digest_size=DIGEST_BYTES).digest())
    return blake2b(player_id.encode(), digest_size=DIGEST_BYTES).digest()


def twin_digest(plain: bytes) -> bytes:
    """Return the digest of an id's guest twin. It needs no id, because an erasure has none."""
    return blake2b(plain, digest_size=DIGEST_BYTES, person=b"guest twin").digest()


def player_key(player_id: str) -> int:
    """Return the number that stands for an id in the archive and in SQL."""
    return key_of_digest(digest(player_id))


def key_of_digest(digested: bytes) -> int:
    """Return the first 63 bits of a digest, which fit a signed 64-bit column."""
    return int.from_bytes(digested[:8]) >> 1


@lru_cache(maxsize=2**14)
def address(player_id: str) -> bytes:
    """Return the bytes that give a player's shard and digest with any number of shards, but not their id."""
    return _murmur2(player_id).to_bytes(4) + digest(player_id)


def addresses(player_ids: Sequence[str]) -> list[bytes]:
    """Return the `address` of each of many plain ids. Those of one length are hashed together, which is far faster."""
    import numpy as np

    keys = [each.encode() for each in player_ids]
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    hashes = np.zeros(len(keys), ">u4")
    mix = np.uint32(_MIX)
    for length in np.unique(lengths).tolist():
        places = np.flatnonzero(lengths == length)
        # numpy pads each key with zeros to whole words, and its 32-bit products wrap around as Java's do.
        padded = np.array([keys[place] for place in places.tolist()], f"S{length // 4 * 4 + 4}")
        *words, tail = padded.view("<u4").reshape(len(places), -1).T
        state = np.full(len(places), _SEED ^ length, np.uint32)
        for word in words:
            mixed = word * mix
            state = state * mix ^ (mixed ^ mixed >> 24) * mix
        if length % 4:
            state = (state ^ tail) * mix
        state = (state ^ state >> 13) * mix
        hashes[places] = (state ^ state >> 15) & 0x7FFFFFFF
    prefixes = hashes.view("V4").tolist()
    return [
        prefix + blake2b(key, digest_size=DIGEST_BYTES).digest() for prefix, key in zip(prefixes, keys, strict=True)
    ]


def shard_at(address: bytes, shards: int) -> int:
    return int.from_bytes(address[:4]) % shards


def digest_in(address: bytes) -> bytes:
    return address[4:]


@lru_cache(maxsize=2**16)  # a player's events come in bursts
def _murmur2(player_id: str) -> int:
    key = spelling_of(player_id).encode()
    words, tail = divmod(len(key), 4)
    state = _SEED ^ len(key)
    for word in unpack_from(f"<{words}I", key):
        word = word * _MIX & _WORD
        state = (state * _MIX ^ (word ^ word >> 24) * _MIX) & _WORD
    if tail:
        state = (state ^ int.from_bytes(key[-tail:], "little")) * _MIX & _WORD
    state = (state ^ state >> 13) * _MIX & _WORD
    return (state ^ state >> 15) & 0x7FFFFFFF
