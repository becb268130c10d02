"""Finishes the erasures that are under way when a rebuild begins.

An erasure finds a player's other ids by their links, and a rebuild erases before it links. So each id must have an
erasure of its own in the log before the cut.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from consumers.log import Entry, Log, OffsetRange, Record
from consumers.log.partitioning import twin_digest
from consumers.log.reading import read_ranges
from consumers.players import links
from consumers.players.player import Player
from consumers.store.namespace import Store
from consumers.store.players import PlayerKey, key_at, read_namesakes, read_stored
from consumers.store.shards import read_states
from consumers.worker.control import Erasure, decode, encode
from consumers.worker.erasure import Target, remove_from_log
from schemas.problems import Rejected


class _ErasedId(NamedTuple):
    """One of a player's ids, as an erasure names it."""

    place: PlayerKey
    guest: bool

    @property
    def qualified(self) -> bytes:
        return twin_digest(self.place[1]) if self.guest else self.place[1]


def cut_after_erasures(live: Store, log: Log) -> dict[int, OffsetRange]:
    """The log's ranges, at a moment when they hold the whole of every erasure that begins in them."""
    ranges = log.offset_ranges()
    if live.identity.log != log.identity:
        return ranges
    read = {partition: state.position for partition, state in read_states(live, range(live.shards)).items()}
    logged: set[tuple[_ErasedId, int]] = set()
    gone: set[_ErasedId] = set()
    while True:
        unread = {each: OffsetRange(max(at, ranges[each].start), ranges[each].end) for each, at in read.items()}
        found = sorted(_erasures(log, unread), key=lambda each: each[2].time)
        logged |= {(_ErasedId((partition, each.player), each.guest), each.time) for partition, _, each in found}
        missing = []
        for partition, _, erasure in found:
            # Once an earlier erasure has taken an id, the links that the store has for it are out of date.
            ids = [each for each in _ids_of(live, (partition, erasure.player), erasure) if each not in gone]
            gone.update(ids)
            done = tuple(each.qualified for each in ids)
            missing += [
                Entry(shard, encode(Erasure(key, erasure.time, done=done, guest=guest)), kind="erasure")
                for (shard, key), guest in ids
                if (_ErasedId((shard, key), guest), erasure.time) not in logged
            ]
        log.append(missing)
        for partition, record, erasure in found:  # The live generation may never get to them.
            [namesakes] = read_namesakes(live, [(partition, erasure.player)])
            remove_from_log(log, live, partition, record, Target.of(erasure, *namesakes))
        if not missing:
            return ranges
        read, ranges = {each: ranges[each].end for each in read}, log.offset_ranges()


def _erasures(log: Log, ranges: Mapping[int, OffsetRange]) -> Iterator[tuple[int, Record, Erasure]]:
    for batch in read_ranges(log, ranges):
        for record in (each for each in batch.records if each.kind == "erasure" and each.source != "backfill"):
            with suppress(Rejected):
                erasure = decode("erasure", record.value)
                assert isinstance(erasure, Erasure)
                yield batch.partition, record, erasure


def _ids_of(live: Store, place: PlayerKey, erasure: Erasure) -> list[_ErasedId]:
    """All that the erasure has yet to reach, with any guest whose link is on its way."""

    at = partial(key_at, live)

    def belongs(guest: Player | None) -> bool:
        return not guest or links.is_free(guest) or (bool(guest.account) and at(guest.account) == account.place)

    [namesakes] = read_namesakes(live, [place])
    player = Target.of(erasure, *namesakes).player
    account = own = _ErasedId(place, erasure.guest)
    if player and player.account:
        account = _ErasedId(at(player.account), False)
        [player] = read_stored(live, [account.place])
    asked = list(map(at, links.held(player))) if player else []
    stored = [twin if links.is_account(plain) else plain for plain, twin in read_namesakes(live, asked)]
    guests = [each for each, guest in zip(asked, stored, strict=True) if belongs(guest)]
    guests = [each for each in (*guests, *map(at, erasure.pending)) if each != place or account == own]
    ids = dict.fromkeys([own, account, *(_ErasedId(each, True) for each in guests)])
    return [each for each in ids if each.qualified not in erasure.done]
