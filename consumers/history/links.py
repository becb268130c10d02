"""Decides which guests belong to which accounts, and records that in the archive's `links`.

A claim is an event or a link record that names both an account and a guest. Links that the workers accepted are
recorded as the archiver reads them. `settle_claims` decides the remaining claims, earliest first. Both follow the rules
of `Linker`, and neither changes a link that stands, so a rebuild never moves a guest to another account.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from consumers.archive import Archive, Conflict, Link
from consumers.archive.engine import Connection, load
from consumers.log.partitioning import address, addresses, digest_in, key_of_digest, twin_digest
from consumers.runtime.collector import collector_paused
from schemas import limits

_CLAIMS_AT_ONCE = 200_000

# One row for each link that no erasure has ended.
STANDING_LINKS = """
    WITH tombstones AS (SELECT key, max(time) AS until FROM erasures GROUP BY key)
    SELECT links.* FROM links
    LEFT JOIN tombstones AS guest ON guest.key = links.twin_key
    LEFT JOIN tombstones AS account ON account.key = links.account_key
    WHERE links.time > greatest(guest.until, account.until, 0)
"""

# One row for each key that has been sent as an account.
_ACCOUNTS = "SELECT DISTINCT player_key FROM events WHERE player_key IS NOT NULL AND maybe_guest IS NOT TRUE"

# One row for each pair of ids that were sent together and whose guest has no link, numbered in order of precedence.
_UNDECIDED = f"""
    WITH pairs AS (
        SELECT guest_key, twin_key, player_key AS account_key,
            any_value(guest_id) AS guest_id, any_value(player_id) AS account_id, epoch_us(min(time)) AS time
        FROM unsettled ANTI JOIN ({STANDING_LINKS}) USING (twin_key)
        WHERE player_key IS NOT NULL AND guest_key IS NOT NULL
        GROUP BY guest_key, twin_key, player_key
    )
    SELECT *, row_number() OVER (ORDER BY time, account_id, guest_id) AS place FROM pairs
"""


class Claim(NamedTuple):
    """A record said that this guest is this account. Both are named by the address of their plain spelling."""

    guest: bytes
    account: bytes
    time: int
    twin: bool = False
    """The guest's spelling is known to be an account's, so the guest is its twin."""


class SentClaim(NamedTuple):
    """All the archived records that name one guest and one account."""

    guest_id: str
    account_id: str
    time: int
    """The earliest of their times."""
    received: int
    """The earliest of their receipts."""

    def claim(self) -> Claim:
        """Return the same claim, with addresses in place of ids."""
        return Claim(address(self.guest_id), address(self.account_id), self.time)


def key_at(place: bytes) -> int:
    """Return the key of the id that has this address."""
    return key_of_digest(digest_in(place))


def twin_key_at(place: bytes) -> int:
    """Return the key of the guest twin of the id that has this address."""
    return key_of_digest(twin_digest(digest_in(place)))


class Linker:
    """Applies the rules of linking to one claim after another, on top of the links that stand.

    1. A guest links once.
    2. An id that has guests never becomes one, and an id that is a guest takes none, so no chain can form.
    3. An account has at most `limits.GUESTS` guests.
    4. A guest who is spelled like an account is that spelling's twin, so an account never becomes a guest.

    `accounts` holds the keys that have been sent as accounts. It and the links need only cover the ids of the claims.
    """

    def __init__(self, standing: Iterable[tuple[int, int, int]], accounts: Collection[int]) -> None:
        """Start from the standing links, each of which is given by its `guest_key`, `twin_key` and `account_key`."""
        self._accounts = accounts
        self._linked: set[int] = set()
        self.owners: dict[int, int] = {}
        """The key of each guest's account, by the key of the guest's twin."""
        for guest, twin_key, account in standing:
            self._linked.add(guest)
            self.owners[twin_key] = account
        self._guests = Counter(self.owners.values())

    def has_guests(self, guest: bytes) -> bool:
        """Say whether the id that a claim names as its guest has guests of its own."""
        key = key_at(guest)
        return key in self._guests and key not in self._accounts

    def accept(self, claim: Claim) -> Link | None:
        """Return the link that a claim makes, or None if the rules refuse it."""
        guest, twin_key, account = key_at(claim.guest), twin_key_at(claim.guest), key_at(claim.account)
        is_twin = claim.twin or guest in self._accounts
        if not self.allows(guest, twin_key, account, is_twin=is_twin):
            return None
        return Link(_twin_address(claim.guest) if is_twin else claim.guest, claim.account, claim.time, twin_key)

    def allows(self, guest: int, twin_key: int, account: int, *, is_twin: bool) -> bool:
        """Say whether the rules allow a link between these keys, and if they do, remember it."""
        guests = self._guests.get(account, 0)
        if twin_key in self.owners or guests >= limits.GUESTS:
            return False
        if not is_twin and (guest == account or guest in self._guests):
            return False
        if account in self._linked and account not in self._accounts:
            return False
        self.owners[twin_key] = account
        self._guests[account] = guests + 1
        if not is_twin:
            self._linked.add(guest)
        return True


def _twin_address(place: bytes) -> bytes:
    return place.removesuffix(digest_in(place)) + twin_digest(digest_in(place))


def settle_claims(archive: Archive, after_batch: int | None = None) -> int:
    """Decide the claims in `events` whose guest has no link yet, and return the number of links that this adds.

    It commits a bounded number at a time, earliest first, so a call that is interrupted can be repeated. A caller
    that has settled the claims up to some batch already may pass it as `after_batch`.
    """
    added = 0
    while True:
        with archive.read() as reading, suppress(Conflict):
            db, last_link = reading.db, reading.last_link
            reading.attach_events("unsettled", after_batch=after_batch)
            db.execute(f"CREATE TEMP TABLE undecided AS {_UNDECIDED}")
            [(count,)] = db.execute("SELECT count(*) FROM undecided").fetchall()
            if not count:
                return added
            named = "SELECT unnest([guest_key, account_key]) FROM undecided"
            accounts = {key for (key,) in db.execute(f"{_ACCOUNTS} AND player_key IN ({named})").fetchall()}
            standing = db.execute(f"""
                SELECT guest_key, twin_key, account_key FROM ({STANDING_LINKS})
                WHERE account_key IN ({named}) OR guest_key IN ({named})
            """).fetchall()
            linker = Linker(standing, accounts)
            for first in range(1, count + 1, _CLAIMS_AT_ONCE):
                with collector_paused():
                    new = archive.add_links(_decide(db, linker, accounts, first), after=last_link)
                added += new
                last_link += new
            return added


def _decide(db: Connection, linker: Linker, accounts: Collection[int], first: int) -> list[Link]:
    """Return the links that a bounded number of undecided claims make, from the one in this place on."""
    query = """
        SELECT guest_key, twin_key, account_key, guest_id, account_id, time FROM undecided
        WHERE place >= $first AND place < $end ORDER BY place
    """
    claims = db.execute(query, {"first": first, "end": first + _CLAIMS_AT_ONCE}).fetchall()
    allowed = [claim for claim in claims if linker.allows(*claim[:3], is_twin=claim[0] in accounts)]
    if not allowed:
        return []
    guest_keys, twin_keys, _, guest_ids, account_ids, times = zip(*allowed, strict=True)
    guests = [
        _twin_address(place) if key in accounts else place
        for key, place in zip(guest_keys, addresses(guest_ids), strict=True)
    ]
    return list(map(Link, guests, addresses(account_ids), times, twin_keys))


def record_accepted(archive: Archive, claims: Sequence[Claim]) -> list[Claim]:
    """Add the links that the workers accepted, in this order. Return the claims that conflict with links that stand.

    The caller leaves out those that an erasure has ended. Adding the same ones again changes nothing.
    """
    if not claims:
        return []
    places = {place for claim in claims for place in (claim.guest, claim.account)}
    while True:
        with archive.read() as reading, suppress(Conflict):
            links = standing_links(reading.db, set(map(key_at, places)), set(map(twin_key_at, places)))
            # The workers have said who is a twin, so `events` is searched only for the ids that have both roles.
            guests = {link.twin_key for link in links} | {twin_key_at(claim.guest) for claim in claims}
            doubtful = {key_at(claim.account) for claim in claims if twin_key_at(claim.account) in guests}
            linker = linker_over(links, sent_as_accounts(reading.db, doubtful))
            accepted, refused = [], []
            for claim in claims:
                if link := linker.accept(claim):
                    accepted.append(link)
                elif linker.owners.get(twin_key_at(claim.guest)) != key_at(claim.account):
                    refused.append(claim)
            archive.add_links(accepted, after=reading.last_link)
            return refused


def linker_over(links: Iterable[Link], accounts: Collection[int]) -> Linker:
    """Return a `Linker` that starts from these standing links."""
    standing = ((key_at(link.guest_address), link.twin_key, key_at(link.account_address)) for link in links)
    return Linker(standing, accounts)


def standing_links(db: Connection, accounts: Collection[int], twins: Collection[int]) -> list[Link]:
    """Return the links that stand, and have one of these keys as their account or as their guest's twin."""
    query = f"""
        SELECT guest_address, account_address, time, twin_key FROM ({STANDING_LINKS})
        WHERE account_key IN {_keys(db, "chosen_accounts", accounts)} OR twin_key IN {_keys(db, "chosen_twins", twins)}
        ORDER BY sequence
    """
    return [Link(*row) for row in db.execute(query).fetchall()]


def claims_naming(db: Connection, keys: Collection[int]) -> list[SentClaim]:
    """Return the claims that have one of these plain keys as their guest or as their account."""
    if not keys:
        return []
    chosen = _keys(db, "chosen_ids", keys)
    query = f"""
        SELECT guest_id, player_id, epoch_us(min(time)), epoch_us(min(received)) FROM events
        WHERE player_key IS NOT NULL AND guest_key IS NOT NULL AND (player_key IN {chosen} OR guest_key IN {chosen})
        GROUP BY guest_id, player_id
    """
    return [SentClaim(*row) for row in db.execute(query).fetchall()]


def sent_as_accounts(db: Connection, keys: Collection[int]) -> set[int]:
    """Return those of these keys that have been sent as accounts."""
    if not keys:
        return set()
    return {key for (key,) in db.execute(f"{_ACCOUNTS} AND player_key IN {_keys(db, 'chosen_ids', keys)}").fetchall()}


def last_times(db: Connection, received_by: Mapping[int, int]) -> dict[tuple[int, bool], int]:
    """Return the latest time among the rows of each plain key that had been received by that key's instant.

    The result is by key, and by whether the rows were sent by a guest alone.
    """
    db.execute("DROP TABLE IF EXISTS senders")
    columns = {"key": list(received_by), "received_by": list(received_by.values())}
    load(db, "senders", columns, dict.fromkeys(columns, "BIGINT"))
    query = """
        SELECT key, player_key IS NULL AS by_guest, epoch_us(max(time))
        FROM events JOIN senders ON key = coalesce(player_key, guest_key)
        WHERE epoch_us(received) <= received_by
        GROUP BY key, by_guest
    """
    return {(key, by_guest): time for key, by_guest, time in db.execute(query).fetchall()}


def _keys(db: Connection, table: str, keys: Collection[int]) -> str:
    """Put keys in a temporary table, and return a subquery for them."""
    db.execute(f"DROP TABLE IF EXISTS {table}")
    load(db, table, {"key": list(keys)}, {"key": "BIGINT"})
    return f"(FROM {table})"
