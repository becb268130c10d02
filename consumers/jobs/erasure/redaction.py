"""Overwrites an erased player's records in the embedded log."""

import json
import re
from collections.abc import Collection, Iterable, Mapping

import msgspec

from consumers.jobs.erasure.tombstones import JSON_ID, Tombstones
from consumers.log import OffsetRange, Record
from consumers.log.embedded import EmbeddedLog
from consumers.log.partitioning import digest, digest_in
from consumers.store.archived import KeptRejection
from consumers.worker import control
from consumers.worker.control import ERASED, RejectionRecord, Traits
from consumers.worker.linking import Handover, LinkRequest, Relay, decode_step
from schemas.errors import Rejected
from schemas.events import Event, parse_event, player_named_in

ABOUT_AN_ERASED_PLAYER = "This was about a player who has been erased."
_GUEST_FIELD = re.compile(rf'("guest_id"\s*:\s*){JSON_ID}'.encode())


class Redactor:
    """Removes from the embedded log what some tombstones cover.

    A redacted record is counted just as the original would have been, so it may be redacted before it is archived.
    """

    def __init__(self, tombstones: Tombstones) -> None:
        self._tombstones = tombstones

    def redact(
        self,
        log: EmbeddedLog,
        ranges: Mapping[int, OffsetRange],
        filed_under: Collection[bytes] | None,
        mentioned: Iterable[str],
    ) -> None:
        """Redact the records that are filed under these digests, or any, and blank these guests in others' events."""
        for guest_id in mentioned:
            # Letters and digits are the part of an id that every JSON encoder writes alike.
            text = max(re.findall(rb"[0-9A-Za-z]+", guest_id.encode()), key=len, default=b'"guest_id"')
            log.rewrite(ranges, text, self._without_guest)
        log.redact(ranges, filed_under, self.replacement)

    def replacement(self, record: Record) -> bytes | None:
        """Return the rejection that should take a record's place, or None if the record should stay."""
        received = record.origin.received if record.origin else record.received
        try:
            if record.kind == "link":
                return control.encode(ERASED) if self._is_erased_step(record, received) else None
            item = (
                parse_event(record.value, received)
                if record.kind == "event"
                else control.decode(record.kind, record.value)
            )
        except Rejected as error:
            item = RejectionRecord.of(error, record.value, player_named_in(record.value))

        if isinstance(item, RejectionRecord) and self._tombstones.concern(kept_rejection(item, 0, record)):
            return control.encode(RejectionRecord(item.code, ABOUT_AN_ERASED_PLAYER, count=item.count))
        if isinstance(item, Event | Traits) and self._is_erased(item):
            if item.role == "account":
                # A worker that has yet to read the record must still learn to tell the account from its twin.
                return control.encode(msgspec.structs.replace(ERASED, account=digest(item.player_id)))
            return control.encode(ERASED)
        return None

    def _is_erased(self, item: Event | Traits) -> bool:
        if self._tombstones.erases(item.player_id, item.role, item.time):
            return True
        return isinstance(item, Event) and item.link and self._names_erased_guest(item)

    def _names_erased_guest(self, event: Event) -> bool:
        return bool(event.guest_id and self._tombstones.erases(event.guest_id, "guest", event.time))

    def _is_erased_step(self, record: Record, received: int) -> bool:
        step = decode_step(record)
        until = self._tombstones.until(digest_in(step.guest), "guest")
        if until and isinstance(step, Relay):
            relayed = control.decode("traits", step.value) if step.traits else parse_event(step.value, received)
            return isinstance(relayed, Event | Traits) and relayed.time <= until
        return isinstance(step, LinkRequest | Handover) and (step.time or received) <= until

    def _without_guest(self, record: Record) -> bytes:
        """Blank an erased `guest_id`, keeping the length. A number of one digit has no room for that, and stays."""
        try:
            event = parse_event(record.value, record.origin.received if record.origin else record.received)
        except Rejected:
            return record.value
        if event.link or not self._names_erased_guest(event):
            return record.value

        def blank(found: re.Match[bytes]) -> bytes:
            field, value = found.groups()
            is_the_guest = len(value) > 1 and str(json.loads(value)) == event.guest_id
            return field + b'""'.ljust(len(value)) if is_the_guest else found[0]

        return _GUEST_FIELD.sub(blank, record.value)


def kept_rejection(rejection: RejectionRecord, partition: int, record: Record) -> KeptRejection:
    """Return a rejection in the form that Redis keeps, with a digest by which an erasure can find it."""
    player = digest(rejection.player_id) if rejection.player_id else None
    place = partition, record.offset
    return KeptRejection(record.received, rejection.code, rejection.message, rejection.text, player, place)
