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
from xxhash import xxh3_64_intdigest

from schemas.events import Event, qualified_id
from schemas.times import DAY, MINUTE

IdHash = tuple[int, int, Sequence[int], tuple[int, int] | None]
"""The hash of an event's id, the event's day, and the other days under which a copy may be remembered.

Last, for an event with `imported_as`: the hash of that, and another that says it came only from such an event.
"""

_encode = msgspec.msgpack.Encoder().encode
_LOAD = 64
_MIDNIGHT_MARGIN = 10 * MINUTE
_LAST_MARGIN = DAY - _MIDNIGHT_MARGIN


class Ids:
    """Serves one batch: `mark` its items, read the `wanted` buckets and `load` them, then ask `is_repeat`.

    `offered` holds each day's count, and is brought up to date. With `by_role`, a guest's ids are kept apart from those
    of an account with the same spelling. A store from before 2.0 cannot do that, as it has hashed both alike.
    """

    def __init__(self, offered: dict[int, int], too_late_until: int, horizon: int, *, by_role: bool = True) -> None:
        self._by_role = by_role
        self._offered, self._oldest, self._horizon = offered, too_late_until, horizon
        self._arriving: defaultdict[int, list[int]] = defaultdict(list)
        self._sought: defaultdict[int, list[int]] = defaultdict(list)
        self._days: dict[int, _DayBuckets] = {}

    def mark(self, event: Event) -> IdHash | None:
        """None for one that has no id or is too late."""
        time = event.time
        if event.id is None or time <= self._oldest:
            return None
        player = qualified_id(event.player_id, event.role) if self._by_role else event.player_id
        hashed, day = xxh3_64_intdigest(_encode((player, event.name, event.id))), time // DAY
        self._arriving[day].append(hashed)
        plain = event.dated and _MIDNIGHT_MARGIN <= time % DAY < _LAST_MARGIN
        if plain and not event.imported_as:
            return hashed, day, (), None
        second = None
        if event.imported_as:
            key = _encode((player, *event.imported_as))
            second = xxh3_64_intdigest(key), xxh3_64_intdigest(key, seed=1)
            self._arriving[day] += second
        return hashed, day, () if plain else self._seek_on_other_days(event, hashed), second

    def wanted(self) -> dict[int, list[int]]:
        """The numbers of the buckets to read, by day."""
        for day in self._arriving.keys() | (self._sought.keys() & self._offered.keys()):
            before = self._offered.get(day, 0)
            self._offered[day] = before + len(self._arriving[day])
            self._days[day] = _DayBuckets(1 + before // _LOAD, 1 + self._offered[day] // _LOAD)
        return {day: each.wanted(self._arriving[day] + self._sought[day]) for day, each in self._days.items()}

    def load(self, buckets: dict[int, dict[int, bytes]]) -> None:
        for day, stored in buckets.items():
            self._days[day].load(stored)

    def is_repeat(self, mark: IdHash) -> bool:
        """If it is not, it is remembered."""
        hashed, day, others, second = mark
        if others and self._is_on_other_day(hashed, others):
            return True
        ids = self._days[day]
        if not ids.add(hashed):
            return True
        if second is None:
            return False
        # Different events may share a second id, as rows of two files share a number. So it makes this one a repeat
        # only if an event has had it as its own.
        if ids.add(second[0]):
            ids.add(second[1])
        return not ids.holds(second[1])

    def changed(self) -> dict[int, dict[int, bytes]]:
        """The buckets to write, by day."""
        return {day: each.changed() for day, each in self._days.items()}

    def _is_on_other_day(self, hashed: int, days: Sequence[int]) -> bool:
        return any(day in self._days and self._days[day].holds(hashed) for day in days)

    def _seek_on_other_days(self, event: Event, hashed: int) -> list[int]:
        """An undated copy has the day of its own receipt, and a corrected device clock can move one past midnight."""
        earliest = event.time - (_MIDNIGHT_MARGIN if event.dated else self._horizon)
        days = list(range(earliest // DAY, (event.time + _MIDNIGHT_MARGIN) // DAY + 1))
        days.remove(event.time // DAY)
        for day in days:
            self._sought[day].append(hashed)
        return days


class _DayBuckets:
    """Some of the buckets of a day, which goes from `before` of them to `count`.

    A hash is looked for at every byte of a bucket, which errs less than once in 10^15 times.
    """

    def __init__(self, before: int, count: int) -> None:
        self._before, self._count, self._mask = before, count, _mask(count)
        self._splitting = _numbers(range(before, count), before)
        self._stored: dict[int, bytes] = {}
        self._buckets: dict[int, bytes] = {}

    def wanted(self, hashes: Iterable[int]) -> list[int]:
        if len(self._splitting) == self._before:
            return list(self._splitting)
        return list(self._splitting | _numbers(hashes, self._before))

    def load(self, stored: dict[int, bytes]) -> None:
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
        """Says whether it was new."""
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
    """A hash's bucket is its low bits, less the highest of them if there is no such bucket yet."""
    mask = _mask(count)
    return {low if (low := hashed & mask) < count else low & mask >> 1 for hashed in hashes}
