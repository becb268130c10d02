"""Says whether a record, a claim or a rejection belongs to a player who has been erased."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from consumers.archive import Archive, Tombstone
from consumers.archive.engine import Connection
from consumers.history.links import Claim
from consumers.jobs.erasure.tasks import LateClaim, add_tasks
from consumers.log.partitioning import address, digest, digest_in, twin_digest
from consumers.store.archived import KeptRejection
from consumers.worker.control import Erasure
from schemas.events import Role

JSON_ID = r'("(?:[^"\\]|\\.){1,1600}"|-?\d{1,256})'
_ID_FIELD = re.compile(rf'(?:_id|Id|ID)"\s*:\s*{JSON_ID}')


class Tombstones:
    """Tombstones in memory, which say what is erased by the same rules as the archive's."""

    def __init__(self, tombstones: Sequence[Tombstone] = ()) -> None:
        self.count = 0
        self.latest = 0
        """Nothing that is dated later than this has been erased."""
        self._until: dict[bytes, int] = {}
        self._account_until: dict[bytes, int] = {}
        self._accounts: set[bytes] = set()
        self._add(tombstones)

    def refresh(self, archive: Archive) -> None:
        """Read the tombstones that the archive has gained."""
        if archive.last_erasure() > self.count:
            self._add(archive.erasures(self.count))

    def until(self, plain: bytes, role: Role) -> int:
        """Return the time up to which the records of a spelling are erased, if they were sent in this role."""
        if role == "guest":
            return self._until.get(twin_digest(plain), 0)
        return (self._account_until if role == "account" else self._until).get(plain, 0)

    def was_account(self, plain: bytes) -> bool:
        """Say whether an account of this spelling has been erased. Its events no longer show that it was one."""
        return plain in self._accounts

    def covers(self, erasure: Erasure) -> bool:
        """Say whether an erasure has been carried out already."""
        return erasure.time <= self.until(erasure.player, "guest" if erasure.guest else "account")

    def erases(self, player_id: str, role: Role, time: int) -> bool:
        """Say whether a record with this id, role and time has been erased."""
        return time <= self.latest and time <= self.until(digest(player_id), role)

    def ends(self, claim: Claim) -> bool:
        """Say whether either end of a link has been erased since it was claimed."""
        guest, account = digest_in(claim.guest), digest_in(claim.account)
        return claim.time <= max(self.until(guest, "guest"), self.until(account, "unknown"))

    def late_claim(self, guest_id: str, account_id: str, role: Role, time: int) -> LateClaim | None:
        """Return a task if the claim's account was erased after it, and its guest was not."""
        until = self.until(digest(account_id), role)
        if time > until or self.until(digest(guest_id), "guest") >= until:
            return None
        return LateClaim(Claim(address(guest_id), address(account_id), time), until)

    def concern(self, rejection: KeptRejection) -> bool:
        """Say whether a rejection is about an id that has been erased, or has one in its text."""
        if not self.count:
            return False
        named = [rejection.player] if rejection.player else []
        for text in _ID_FIELD.findall(rejection.text):
            with suppress(ValueError):
                named.append(digest(str(json.loads(text))))
        return any(each in self._until or twin_digest(each) in self._until for each in named)

    def _add(self, tombstones: Sequence[Tombstone]) -> None:
        # An id that is not an account's gets two tombstones in one commit, its own and its twin's.
        together = {(each.digest, each.time) for each in tombstones}
        for each in tombstones:
            self._until[each.digest] = max(each.time, self._until.get(each.digest, 0))
            if not each.guest:
                self._account_until[each.digest] = max(each.time, self._account_until.get(each.digest, 0))
                if (twin_digest(each.digest), each.time) not in together:
                    self._accounts.add(each.digest)
            self.latest = max(self.latest, each.time)
        self.count += len(tombstones)


def note_erased_claims(archive: Archive, db: Connection, relation: str) -> None:
    """Before an import, note its claims by erased accounts, which the archive will drop.

    The relation has `SENT_COLUMNS`. The guests of those claims are erased when the archiver next runs.
    """
    tombstones = Tombstones(archive.erasures())
    if not tombstones.count:
        return
    # One row for each guest, with their earliest claim. A later claim takes nobody, as the guest is another's by then.
    db.execute(
        f"""
        SELECT guest_id, unnest(min((epoch_us(time), player_id, maybe_guest IS TRUE))) FROM {relation}
        WHERE player_id IS NOT NULL AND guest_id IS NOT NULL AND epoch_us(time) <= $latest
        GROUP BY guest_id
        """,
        {"latest": tombstones.latest},
    )
    tasks = []
    while rows := db.fetchmany(100_000):
        for guest_id, time, account_id, maybe_guest in rows:
            if task := tombstones.late_claim(guest_id, account_id, "unknown" if maybe_guest else "account", time):
                tasks.append(task)
    add_tasks(archive, tasks)
