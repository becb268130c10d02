"""Remembers events' ids, so that a copy counts once.

An id is kept as 8 bytes of the hash of (player, name, id), under the day of its event. Redis would spend 30 to 60 bytes
on each member of a set, so a day's hashes are joined into buckets. These grow in number by linear hashing: a day has
one for every `_LOAD` ids offered, and each new bucket takes about half the ids of one old one. So no commit has to
rewrite a whole day.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from struct import pack, unpack

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from schemas.events import Event, Role, qualified_id
from schemas.times import DAY, MIDNIGHT_MARGIN

IdHash = tuple[int, int, Sequence[int]]
"""An event's deduplication key, the event's day, and the other days under which a copy may be remembered."""

_encode = msgspec.msgpack.Encoder().encode
_LOAD = 64
_LAST_MARGIN = DAY - MIDNIGHT_MARGIN


def hash_id(player_id: str, role: Role, name: str, event_id: str) -> int:
    """Return an event's deduplication key. A guest's keys differ from those of an account with the same spelling."""
    return xxh3_64_intdigest(_encode((qualified_id(player_id, role) if role == "guest" else player_id, name, event_id)))


def fill_buckets(hashes: Sequence[int]) -> dict[int, bytes]:
    """Return the buckets of a day that has been offered just these hashes."""
    values, count = np.array(hashes, np.uint64), 1 + len(hashes) // _LOAD
    low = values & np.uint64(_mask(count))
    numbers = np.where(low < count, low, low & np.uint64(_mask(count) >> 1))
    order = np.argsort(numbers, kind="stable")
    filled, starts = np.unique(numbers[order], return_index=True)
    parts = np.split(values[order].astype(">u8"), starts[1:])
    return {number: part.tobytes() for number, part in zip(filled.tolist(), parts, strict=True)}


class Ids:
    """Finds the duplicates in one batch.

    The caller gets the `key_of` each event, reads the `wanted` buckets from Redis, `load`s them, and then asks
    `is_repeat` for each key. `offered` holds the number of ids that each day has been offered, and is updated in place.
    """

    def __init__(self, offered: dict[int, int], too_late_until: int, horizon: int) -> None:
        self._offered, self._oldest, self._horizon = offered, too_late_until, horizon
        self._arriving: defaultdict[int, list[int]] = defaultdict(list)
        self._sought: defaultdict[int, list[int]] = defaultdict(list)
        self._days: dict[int, _DayBuckets] = {}

    def key_of(self, event: Event) -> IdHash | None:
        """Return the event's deduplication key, or None if it has no id or is too late."""
        time = event.time
        if event.id is None or time <= self._oldest:
            return None
        hashed, day = hash_id(event.player_id, event.role, event.name, event.id), time // DAY
        self._arriving[day].append(hashed)
        if event.dated and MIDNIGHT_MARGIN <= time % DAY < _LAST_MARGIN:
            return hashed, day, ()
        return hashed, day, self._seek_on_other_days(event, hashed)

    def wanted(self) -> dict[int, list[int]]:
        """Return the numbers of the buckets that must be read, by day."""
        for day in self._arriving.keys() | (self._sought.keys() & self._offered.keys()):
            before = self._offered.get(day, 0)
            self._offered[day] = before + len(self._arriving[day])
            self._days[day] = _DayBuckets(1 + before // _LOAD, 1 + self._offered[day] // _LOAD)
        return {day: each.wanted(self._arriving[day] + self._sought[day]) for day, each in self._days.items()}

    def load(self, buckets: dict[int, dict[int, bytes]]) -> None:
        """Take in the buckets that were read, by day and number."""
        for day, stored in buckets.items():
            self._days[day].load(stored)

    def is_repeat(self, key: IdHash) -> bool:
        """Say whether the key has been seen. If it has not, it is remembered."""
        hashed, day, others = key
        if others and self._is_on_other_day(hashed, others):
            return True
        return not self._days[day].add(hashed)

    def changed(self) -> dict[int, dict[int, bytes]]:
        """Return the buckets that must be written, by day and number."""
        return {day: each.changed() for day, each in self._days.items()}

    def _is_on_other_day(self, hashed: int, days: Sequence[int]) -> bool:
        return any(day in self._days and self._days[day].holds(hashed) for day in days)

    def _seek_on_other_days(self, event: Event, hashed: int) -> list[int]:
        """Return the other days under which a copy of this event may be remembered.

        A copy without a time has the day of its own receipt, and correcting a device's clock can move a copy past
        midnight.
        """
        earliest = event.time - (MIDNIGHT_MARGIN if event.dated else self._horizon)
        days = list(range(earliest // DAY, (event.time + MIDNIGHT_MARGIN) // DAY + 1))
        days.remove(event.time // DAY)
        for day in days:
            self._sought[day].append(hashed)
        return days


class _DayBuckets:
    """The buckets of one day that a batch needs, while their number grows from `before` to `count`.

    A hash is searched for at every byte offset of a bucket, which gives a false match less than once in 10^15 searches.
    """

    def __init__(self, before: int, count: int) -> None:
        self._before, self._count, self._mask = before, count, _mask(count)
        self._splitting = _numbers(range(before, count), before)
        self._stored: dict[int, bytes] = {}
        self._buckets: dict[int, bytes] = {}

    def wanted(self, hashes: Iterable[int]) -> list[int]:
        """Return the numbers of the buckets that hold these hashes, and of those that are about to split."""
        if len(self._splitting) == self._before:
            return list(self._splitting)
        return list(self._splitting | _numbers(hashes, self._before))

    def load(self, stored: dict[int, bytes]) -> None:
        """Take in the stored buckets, and spread those that split over the new ones."""
        self._stored, self._buckets = stored, dict(stored)
        for number in self._splitting & stored.keys():
            self._buckets[number] = b""
        moving = b"".join(stored[number] for number in self._splitting & stored.keys())
        parts, count, mask = defaultdict[int, list[int]](list), self._count, self._mask
        for hashed in unpack(f">{len(moving) // 8}Q", moving):
            parts[low if (low := hashed & mask) < count else low & mask >> 1].append(hashed)
        self._buckets |= {number: pack(f">{len(part)}Q", *part) for number, part in parts.items()}

    def holds(self, hashed: int) -> bool:
        [number] = _numbers([hashed], self._count)
        return hashed.to_bytes(8) in self._buckets.get(number, b"")

    def add(self, hashed: int) -> bool:
        """Remember a hash, and say whether it was new."""
        if (number := hashed & self._mask) >= self._count:
            number &= self._mask >> 1
        bucket, packed = self._buckets.get(number, b""), hashed.to_bytes(8)
        if bucket.find(packed) >= 0:
            return False
        self._buckets[number] = bucket + packed
        return True

    def changed(self) -> dict[int, bytes]:
        return {number: bucket for number, bucket in self._buckets.items() if bucket != self._stored.get(number)}


def _mask(count: int) -> int:
    return (1 << count.bit_length()) - 1


def _numbers(hashes: Iterable[int], count: int) -> set[int]:
    """Return the hashes' buckets. Each is a hash's low bits, without the highest if that bucket does not exist yet."""
    mask = _mask(count)
    return {low if (low := hashed & mask) < count else low & mask >> 1 for hashed in hashes}
