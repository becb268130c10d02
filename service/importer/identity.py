"""Finds out whether the links and exclusions in files come in time to be taken as if they were live."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice

from consumers.jobs.rebuild.identities import Claim, Identities
from consumers.log.partitioning import digest
from consumers.players import links
from consumers.players.player import Player
from consumers.players.timeline import NEVER, GameTimeline, learning_period
from consumers.store.namespace import Store
from consumers.store.players import key_at, key_of, read_namesakes, read_stored
from consumers.worker.control import Traits, decode
from consumers.worker.excluding import excludes
from schemas.events import Event, parse_event, spelling_of
from service.ingest.feed import HistoryItem

_AT_ONCE = 5_000
_TABLES = """
    CREATE TABLE firsts (id TEXT PRIMARY KEY, time) WITHOUT ROWID;
    CREATE TABLE pairs (guest TEXT, account TEXT, PRIMARY KEY (guest, account)) WITHOUT ROWID;
    CREATE INDEX guests ON pairs (account);
    CREATE TABLE excluded (id TEXT PRIMARY KEY) WITHOUT ROWID;"""


class ImportedIds:
    """`items` gives the files' records in order of time, as often as it is called."""

    def __init__(self, items: Callable[[], Iterator[HistoryItem]], *, has_guests: bool) -> None:
        self._items, self._has_guests = items, has_guests

    def come_late(self, store: Store, timeline: GameTimeline) -> bool:
        """Whether something would be learned from a player before a link or an exclusion says who they are."""
        if not (self._has_guests or store.rules.exclusion):
            return False
        with closing(sqlite3.connect("")) as database:
            trial, items = _Trial(database, store, timeline), self._items()
            return any(map(trial.comes_late, iter(lambda: list(islice(items, _AT_ONCE)), [])))

    def links(self, store: Store) -> Iterator[HistoryItem]:
        """Those that the store lacks, with only the earliest of any that compete."""
        with closing(sqlite3.connect("")) as database:
            identities = Identities(database)
            for item in self._items():
                identities.add_sender(item.player_id, item.role, 0)
            identities.add_claims(_claims(self._items()))
            identities.resolve()
            resolved = identities.links()
            while chunk := list(islice(resolved, _AT_ONCE)):
                stored = _read_guests(store, {spelling_of(guest) for guest, _, _ in chunk})
                for guest, account, time in (each for each in chunk if links.is_free(stored[spelling_of(each[0])])):
                    link = {"type": "link", "guest_id": spelling_of(guest), "player_id": account, "time": time}
                    link["maybe_guest"] = not identities.is_account(digest(account))
                    yield HistoryItem(time, account, json.dumps(link).encode(), link=True, added=True)


class _Trial:
    """Goes through the records as an import would write them, between its ticks."""

    def __init__(self, database: sqlite3.Connection, store: Store, timeline: GameTimeline) -> None:
        self._database, self._store, self._timeline = database, store, timeline
        self._stored: dict[str, Player] = {}
        self._guests: dict[str, Player] = {}
        database.executescript(_TABLES)

    def comes_late(self, items: list[HistoryItem]) -> bool:
        firsts = {item.player_id: item.time for item in reversed(items) if not item.link}
        self._database.executemany("INSERT OR IGNORE INTO firsts VALUES (?, ?)", firsts.items())
        pairs = {claim[:2]: claim for claim in _claims(reversed(items))}
        claims = [claim for pair, claim in pairs.items() if self._is_new("pairs VALUES (?, ?)", *pair)]
        met = {item.player_id: item.time for item in reversed(items) if self._is_excluded(item)}
        excluded = {each: time for each, time in met.items() if self._is_new("excluded VALUES (?)", each)}
        self._stored = _read(self._store, set(excluded))
        self._guests = _read_guests(self._store, {claim.guest for claim in claims})
        return any(map(self._is_late_link, claims)) or any(map(self._is_late_exclusion, excluded, excluded.values()))

    def _is_late_link(self, claim: Claim) -> bool:
        guest = self._guests[claim.guest]
        if not links.is_free(guest):
            return False  # It has been made, or one that stands rules it out.
        # Live, the first of two to reach the guest's shard would win, and not the earlier.
        rivals = """pairs WHERE (guest, account) <> (:guest, :account)
            AND (guest = :guest OR guest <> account AND (guest = :account OR account = :guest))"""
        return (
            self._holds(rivals, guest=claim.guest, account=claim.account)
            or guest.excluded
            or self._holds("excluded WHERE id = :guest", guest=claim.guest)
            or self._has_taught(guest, claim.guest, claim.time)
        )

    def _is_late_exclusion(self, player_id: str, time: int) -> bool:
        player = self._stored[player_id]
        if player.account:
            [account] = read_stored(self._store, [key_at(self._store, player.account)])
            return not (account and account.excluded)
        return not player.excluded and (
            self._has_taught(player, player_id, time)
            or self._holds("pairs WHERE guest = :id OR account = :id", id=player_id)
        )

    def _has_taught(self, player: Player, player_id: str, time: int) -> bool:
        """Nothing that is learned by then rests on what is dated after the cutoff."""
        game = self._store.game
        cutoff = max(self._timeline.cutoff, time - time % learning_period(game) - game.lateness)
        first = min(filter(None, [player.first_seen, *(since for since, _ in player.segments)]), default=NEVER)
        return first <= cutoff or self._holds("firsts WHERE id = :id AND time <= :cutoff", id=player_id, cutoff=cutoff)

    def _is_excluded(self, item: HistoryItem) -> bool:
        if not self._store.rules.exclusion:
            return False
        sent = parse_event(item.value, item.time) if item.kind == "event" else decode("traits", item.value)
        assert isinstance(sent, Event | Traits)
        return excludes(self._store.rules, sent)

    def _is_new(self, table_and_values: str, *values: str) -> bool:
        return bool(self._database.execute(f"INSERT OR IGNORE INTO {table_and_values}", values).rowcount)

    def _holds(self, table_and_condition: str, **values: str | int) -> bool:
        return bool(self._database.execute(f"SELECT 1 FROM {table_and_condition} LIMIT 1", values).fetchone())


def _claims(items: Iterable[HistoryItem]) -> Iterator[Claim]:
    return (Claim(item.guest_id, item.player_id, 0, item.time, item.link) for item in items if item.guest_id)


def _read(store: Store, ids: set[str]) -> dict[str, Player]:
    stored = read_stored(store, [key_of(store, each) for each in ids])
    return {each: player or store.rules.new_player(each) for each, player in zip(ids, stored, strict=True)}


def _read_guests(store: Store, spellings: set[str]) -> dict[str, Player]:
    stored = read_namesakes(store, [key_of(store, each) for each in spellings])
    guests = (twin if links.is_account(plain) else plain for plain, twin in stored)
    return {each: guest or store.rules.new_player(each) for each, guest in zip(spellings, guests, strict=True)}
