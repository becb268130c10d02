"""What the archiver publishes in Redis: a copy of the archive's progress, and the latest rejections.

Both belong to the game rather than to a generation, so a rebuild leaves them as they are.
"""

from collections.abc import Callable, Iterable, Mapping

import msgspec

from consumers.archive import Progress
from consumers.log import OffsetRange
from consumers.store.fence import run, split, swap
from consumers.store.keys import GameKeys
from consumers.store.namespace import Store
from consumers.store.server import Server
from schemas import limits


class KeptRejection(msgspec.Struct, array_like=True, frozen=True):
    """A rejection that is kept for people to read."""

    received: int
    code: str
    message: str
    text: str
    player: bytes | None = None
    """The digest of the id that it is about, so that an erasure finds it."""
    place: tuple[int, int] = (0, 0)
    """Its partition and offset, or its file's number and line. It tells apart rejections that are alike."""


# ZREM would write each value to Redis's append-only file once more.
_REMOVE_BY_RANK = """
for _, value in ipairs(ARGV) do
    local rank = redis.call('ZRANK', KEYS[1], value)
    if rank then redis.call('ZREMRANGEBYRANK', KEYS[1], rank, rank) end
end"""

_encode = msgspec.msgpack.Encoder().encode
_decode_progress = msgspec.msgpack.Decoder(Progress).decode
_decode_rejection = msgspec.msgpack.Decoder(KeptRejection).decode


def mirror_progress(server: Server, keys: GameKeys, latest: Callable[[], Progress]) -> None:
    """Make Redis agree with the archive, even if the archive went back because it was restored from a backup.

    Redis is read before the archive is, so a caller that stalls cannot overwrite what another has published since.
    """
    while True:
        stored = server.call("GET", keys.archived) or b""
        progress = latest()
        if (stored and _decode_progress(stored) == progress) or swap(server, keys.archived, stored, _encode(progress)):
            return


def read_progress(store: Store) -> Progress:
    """Return the published progress, or that of an empty archive if none has been published."""
    stored = store.server.call("GET", store.keys.archived)
    return _decode_progress(stored) if stored else Progress()


def archiver_lag(progress: Progress, offset_ranges: Mapping[int, OffsetRange]) -> dict[int, int]:
    """Return how many records of each partition have not been archived."""
    return {
        partition: max(offsets.end - progress.positions.get(partition, offsets.start), 0)
        for partition, offsets in offset_ranges.items()
    }


def keep_rejections(server: Server, keys: GameKeys, rejections: Iterable[KeptRejection]) -> None:
    """Add rejections, and drop the oldest beyond the limit. Adding the same ones again changes nothing."""
    latest = sorted(rejections, key=_order)[-limits.KEPT_REJECTIONS :]
    if not latest:
        return
    scored: list[int | bytes] = []
    for kept in latest:
        scored += kept.received, _encode(kept)
    trim = "ZREMRANGEBYRANK", keys.rejections, 0, -limits.KEPT_REJECTIONS - 1
    run(server, keys.rejections, [*split(["ZADD", keys.rejections], scored), trim])


def read_rejections(store: Store, limit: int = limits.KEPT_REJECTIONS) -> list[KeptRejection]:
    """Return the latest rejections, newest first."""
    stored = store.server.call("ZRANGE", store.keys.rejections, 0, -1)
    return sorted(map(_decode_rejection, stored), key=_order, reverse=True)[:limit]


def drop_rejections(
    server: Server, keys: GameKeys, is_erased: Callable[[KeptRejection], bool], tombstones: int
) -> None:
    """Drop the rejections about erased players, and note that the first so many tombstones have been applied."""
    stored = server.call("ZRANGE", keys.rejections, 0, -1)
    if doomed := [value for value in stored if is_erased(_decode_rejection(value))]:
        server.call("EVAL", _REMOVE_BY_RANK, 1, keys.rejections, *doomed)
    server.call("SET", keys.tombstones_applied, tombstones)


def tombstones_applied(store: Store) -> int:
    """Return the number of tombstones whose players have left the kept rejections."""
    return int(store.server.call("GET", store.keys.tombstones_applied) or 0)


def _order(kept: KeptRejection) -> tuple[int, tuple[int, int]]:
    return kept.received, kept.place
