"""Works out who is who before any play is learned: which guests belong to which accounts, and who is excluded."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple

import msgspec

from consumers.log import Entry
from consumers.log.partitioning import address, digest, owning_shard, twin_digest
from consumers.players.player import SentAs
from consumers.worker.control import Erasure
from schemas import limits
from schemas.events import STORED_ID_CHARACTERS, Role, guest_twin, spelling_of

_CARRIED_OVER = -1
"""The round of a link that was read from a store, as the log no longer shows how it was made."""

_Id = Annotated[str, msgspec.Meta(min_length=1, max_length=STORED_ID_CHARACTERS)]
_Stored = Annotated[int, msgspec.Meta(ge=_CARRIED_OVER, lt=2**62)]

_TABLES = """
    CREATE TABLE claims (guest TEXT, account TEXT, round, time);
    CREATE TABLE accounts (key PRIMARY KEY, received) WITHOUT ROWID;
    CREATE TABLE sent_as_guest (id TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE handovers (guest, account, received, PRIMARY KEY (guest, account, received)) WITHOUT ROWID;
    CREATE TABLE exclusions (id TEXT, role TEXT, time, PRIMARY KEY (id, role)) WITHOUT ROWID;
    CREATE TABLE links (guest TEXT PRIMARY KEY, account TEXT, time) WITHOUT ROWID;
    CREATE INDEX guests ON links (account);"""

_BY_PRECEDENCE = """SELECT stored_id(guest, 'guest'), account, time FROM (
        SELECT guest, account, min(round) AS round, min(time) AS time FROM claims
        WHERE stored_id(guest, 'guest') <> account
            AND time > erased(guest, 'guest') AND time > erased(account, 'unknown')
        GROUP BY guest, account) AS pairs
    ORDER BY round,
        (SELECT min(received) FROM handovers WHERE guest = address(pairs.guest) AND account = address(pairs.account))
            NULLS LAST,
        time, account, guest"""

# The rules of `players.links`: a guest links once, an id is never both, and an account has a cap.
_LINK = f"""INSERT OR IGNORE INTO links SELECT :guest, :account, :time
    WHERE NOT EXISTS (SELECT 1 FROM links WHERE guest = :account)
        AND NOT EXISTS (SELECT 1 FROM links WHERE account = :guest)
        AND (SELECT count(*) FROM links WHERE account = :account) < {limits.GUESTS}"""

_PERSONS = """SELECT id, json_group_array(guest) FILTER (WHERE guest IS NOT NULL), max(excluded) FROM (
        SELECT account AS id, guest, 0 AS excluded FROM links
        UNION ALL SELECT coalesce(account, stored_id(id, role)), NULL, 1
            FROM exclusions LEFT JOIN links ON guest = stored_id(id, role) WHERE exclusions.time > erased(id, role)
        UNION ALL SELECT id, NULL, 0 FROM (SELECT id FROM sent_as_guest UNION SELECT guest FROM claims)
            WHERE stored_id(id, 'guest') <> id)
    GROUP BY id"""


class Claim(NamedTuple):
    """A record says that this guest is this account."""

    guest: _Id
    account: _Id
    round: _Stored
    """How many rebuilds had run when it came. Each of them settled all earlier claims."""
    time: _Stored
    bare: bool = False
    """The record is a link without play."""


def carried_link(guest: str, account: str, time: int, shards: int, *, bare: bool = False) -> Entry:
    """Workers pass over it. It is filed under the account, whose erasure always comes with the guest's."""
    value = msgspec.json.encode(Claim(guest, account, _CARRIED_OVER, time, bare))
    return Entry(owning_shard(account, shards), value, account, "link", None, "backfill")


class Person(NamedTuple):
    id: str
    guests: list[str]
    excluded: bool


class Identities:
    """On disk, as there is a row for each guest. Add all that is known, then `resolve` once."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._erasures: dict[bytes, list[tuple[int, int]]] = {}
        """For the digest of each `qualified_id`, the time and the receipt of its erasures."""
        database.executescript(_TABLES)
        database.create_function("address", 1, address)
        database.create_function("erased", 2, self.erased_at)
        database.create_function("stored_id", 2, self._stored_id)

    def add_sender(self, player_id: str, role: Role, received: int) -> None:
        if role == "account":
            self.add_account(digest(player_id), received)
        elif role == "guest":
            self._database.execute("INSERT OR IGNORE INTO sent_as_guest VALUES (?)", (player_id,))

    def add_account(self, key: bytes, received: int) -> None:
        upsert = "INSERT INTO accounts VALUES (?, ?) ON CONFLICT DO UPDATE SET received = excluded.received"
        self._database.execute(f"{upsert} WHERE excluded.received < received", (key, received))

    def add_claims(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            guest = spelling_of(claim.guest)
            if guest != claim.guest:  # It was carried over from a store, where an account has the plain id.
                self.add_account(digest(guest), 0)
            if not claim.bare or guest == claim.account:
                self.add_sender(guest, "guest", 0)
            self._database.execute("INSERT INTO claims VALUES (?, ?, ?, ?)", (guest, *claim[1:4]))

    def add_handover(self, guest: bytes, account: bytes, received: int) -> None:
        """By their addresses. The guest's shard accepted this link."""
        self._database.execute("INSERT OR IGNORE INTO handovers VALUES (?, ?, ?)", (guest, account, received))

    def add_exclusion(self, player_id: str, role: Role, time: int) -> None:
        upsert = "INSERT INTO exclusions VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET time = max(time, excluded.time)"
        self._database.execute(upsert, (player_id, role, time))

    def add_erasure(self, erasure: Erasure, received: int) -> None:
        """What was said of that id until then counts for nothing."""
        key = twin_digest(erasure.player) if erasure.guest else erasure.player
        self._erasures.setdefault(key, []).append((erasure.time, received))
        if erasure.account:
            self.add_account(erasure.player, 0)

    def is_account(self, key: bytes, by: int = 2**62) -> bool:
        """Whether the id with this digest had been sent as an account by that time of receipt."""
        found = self._database.execute("SELECT 1 FROM accounts WHERE key = ? AND received <= ?", (key, by))
        return found.fetchone() is not None

    def erased_at(self, player_id: str, role: Role) -> int:
        """Return the instant up to which records of this spelling are refused, as `links.erased_until` does."""
        if not self._erasures:
            return 0
        key = digest(player_id)
        of_plain, of_guest = self._erasures.get(key, []), self._erasures.get(twin_digest(key), [])
        if role == "guest":
            of_plain = [(time, received) for time, received in of_plain if not self.is_account(key, received)]
        elif role == "account" or (of_guest and self.is_account(key)):
            of_guest = []
        return max((time for time, _ in of_plain + of_guest), default=0)

    def sent_as(self, guest: str) -> SentAs:
        """For a linked guest, by their stored id."""
        found = self._database.execute("SELECT 1 FROM sent_as_guest WHERE id = ?", (spelling_of(guest),))
        return SentAs.GUEST if found.fetchone() else SentAs.LINK_ONLY

    def _stored_id(self, player_id: str, role: Role) -> str:
        return guest_twin(player_id) if role == "guest" and self.is_account(digest(player_id)) else player_id

    def resolve(self) -> None:
        """Links that were accepted stand. Of the others, the earliest by event time wins."""
        claims = self._database.execute(_BY_PRECEDENCE)
        self._database.executemany(_LINK, (dict(zip(("guest", "account", "time"), row, strict=True)) for row in claims))

    def links(self) -> Iterator[tuple[str, str, int]]:
        """Each guest, their account, and the time of the link."""
        return self._database.execute("SELECT * FROM links")

    def persons(self) -> Iterator[Person]:
        """Those who have guests, are excluded, or are accounts with a guest twin. All ids are as they are stored."""
        for player_id, guests, excluded in self._database.execute(_PERSONS):
            yield Person(player_id, msgspec.json.decode(guests), bool(excluded))
