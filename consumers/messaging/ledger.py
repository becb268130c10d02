"""The one way to change campaigns, triggers, members and messages: commit to the archive, and then tell Redis.

Redis's copy is stamped with the commit that it equals. If the stamp differs from the archive's last commit, because
Redis has lost data or a writer died between the two steps, the whole copy is restored before anything else is done.

The archive's libraries are imported late, since a process that only takes events and serves risk never needs them.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from consumers.archive import Conflict as ArchiveConflict
from consumers.log.partitioning import key_of_digest, twin_digest
from consumers.store.destinations import Stoppage, stopping
from consumers.store.experiments import (
    Cache,
    Enrolment,
    Experiment,
    StoredCampaign,
    StoredTrigger,
    deleting,
    opening_windows,
    saving,
)
from consumers.store.fence import Conflict
from consumers.store.lease import Lease
from consumers.store.namespace import Store
from consumers.store.outbox import ALARMS, Announcement, DeliveryLog, Ended, Outbox, QueuedMessage, announcing
from consumers.store.server import Command
from schemas.errors import Unavailable

if TYPE_CHECKING:
    from consumers.archive import Archive
    from consumers.history.messaging import LedgerReading, Row

logger = logging.getLogger("onemore")
POLL_SECONDS = 0.02
"""How often a writer that waits for the ledger asks again."""
_WAIT_SECONDS = 40


@dataclass
class Change:
    """All that one commit does. Messages and deliveries are given by the name of their outbox."""

    saved: Sequence[Experiment] = ()
    deleted: Sequence[Experiment] = ()
    """They go with their members, results and messages."""
    enrolments: Sequence[Enrolment] = ()
    queued: dict[str, list[QueuedMessage]] = field(default_factory=dict)
    delivered: dict[str, DeliveryLog] = field(default_factory=dict)
    """Redis has these first, and the archive follows."""
    stoppages: dict[str, Stoppage | None] = field(default_factory=dict)
    """The new stoppage of each destination. None ends a stoppage."""
    announced: list[Announcement] | None = None


class Ledger:
    """Commits on top of what its holder has read from Redis. `open_ledger` makes it."""

    def __init__(self, store: Store, archive: "Archive") -> None:
        from consumers.history.messaging import last_sequence

        self._store, self._archive = store, archive
        self._cache, self._sequence = Cache(store), last_sequence(archive)
        if self._cache.version != _version(archive, self._sequence):
            self._restore()

    def commit(self, change: Change) -> None:
        from consumers.history.messaging import commit_rows

        # If Redis lost anything while the holder was deciding, the decision may rest on windows that were missing.
        self._cache.check()
        commit_rows(self._archive, self._sequence, _rows(change), _replaced(change))
        self._sequence += 1
        self._cache.write(_commands(self._store, change))
        self._cache.stamp(_version(self._archive, self._sequence))

    def _restore(self) -> None:
        from consumers.history.messaging import read_ledger

        with read_ledger(self._archive) as reading:
            if reading.sequence:
                logger.warning(
                    "Redis lacks campaigns, triggers or messages that the archive holds. Onemore restores them.",
                    extra={"event": "restore_messaging"},
                )
            self._cache.clear()
            self._cache.write(_restoring(self._store, reading))
        self._sequence = reading.sequence
        self._cache.stamp(_version(self._archive, self._sequence))


@contextmanager
def open_ledger(store: Store, archive: "Archive") -> Iterator[Ledger]:
    """Wait for other writers, and bring Redis's copy up to date. What the block then reads of it stays true.

    A lease makes writers take turns. It is the archive's commit that fences them, so two who both believe that they
    hold the lease cannot both commit. Raises Unavailable, after which the change may or may not have been made.
    """
    lease = Lease(store.server, store.keys, "ledger", task=True, key=store.keys.ledger_lease)
    deadline = time.monotonic() + _WAIT_SECONDS
    while not lease.hold():
        if time.monotonic() > deadline:
            raise Unavailable("Another campaign is being made, or Redis is being restored. Try again when it is done.")
        time.sleep(POLL_SECONDS)
    try:
        with lease.renewed():
            yield Ledger(store, archive)
    except (Conflict, ArchiveConflict):
        raise Unavailable("Other campaigns or triggers changed at the same moment. Try again.") from None
    finally:
        lease.release()


def is_restored(store: Store, archive: "Archive") -> bool:
    """Say whether Redis's copy equals the archive's last commit."""
    from consumers.history.messaging import last_sequence

    return Cache(store).version == _version(archive, last_sequence(archive))


def restore_ledger(store: Store, archive: "Archive") -> None:
    """Restore Redis's copy if it needs that. It is cheap otherwise."""
    if not is_restored(store, archive):
        with open_ledger(store, archive):
            pass


def replace_ledger(archive: "Archive", change: Change) -> None:
    """Make this change all that the archive holds of experiments and messages. An upgrade does so, without Redis."""
    from consumers.history.messaging import commit_rows, last_sequence

    commit_rows(archive, last_sequence(archive), _rows(change), None)


def _version(archive: "Archive", sequence: int) -> str:
    return f"{archive.id} {sequence}"


def _kind(experiment: Experiment) -> str:
    return "trigger" if isinstance(experiment, StoredTrigger) else "campaign"


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _documents(change: Change) -> Iterator[tuple[str, str, str | None]]:
    """Yield the kind, the name and the new body of each document that changes. A deleted one has no body."""
    for experiment in change.saved:
        yield _kind(experiment), experiment.name, experiment.model_dump_json()
    for name, log in change.delivered.items():
        yield "outbox", name, _json(replace(log, ended=[]))
    for name, stoppage in change.stoppages.items():
        yield "stoppage", name, _json(stoppage) if stoppage else None
    if change.announced is not None:
        yield "announced", ALARMS, _json(change.announced)


def _replaced(change: Change) -> list[tuple[str, str]]:
    """Return the kinds and names of the rows that a change removes from the archive."""
    replaced = [(kind, name) for kind, name, _ in _documents(change)]
    for experiment in change.deleted:
        kinds = ["trigger", "message", "outbox"] if isinstance(experiment, StoredTrigger) else ["campaign"]
        replaced += [(kind, experiment.name) for kind in ("member", *kinds)]
    return replaced


def _rows(change: Change) -> Iterator["Row"]:
    """Yield the rows that a change adds to the archive."""
    from consumers.history.messaging import Row

    def message_row(outbox: str, message: QueuedMessage | Ended, status: str, body: str | None) -> Row:
        player = message.player[1] if message.player else None
        sender = key_of_digest(twin_digest(player) if message.guest else player) if player else None
        seen = message.last_seen if isinstance(message, QueuedMessage) else message.queued
        return Row("message", outbox, body, message.queued, seen, player, sender, message_id=message.id, status=status)

    yield from (Row(kind, name, body) for kind, name, body in _documents(change) if body)
    for name, opens, closes, made, entrants in change.enrolments:
        for each in entrants:
            body, member = None if each.repeat else _json(each), each.member
            keys = key_of_digest(member), key_of_digest(each.player)
            yield Row(
                "member",
                name,
                body,
                made,
                each.last_seen or made,
                member,
                *keys,
                opens,
                closes,
                each.treated,
                each.repeat,
                each.variant,
            )
    for name, messages in change.queued.items():
        yield from (message_row(name, each, "pending", _json(each)) for each in messages)
    for name, log in change.delivered.items():
        yield from (message_row(name, each, each.status, None) for each in log.ended)


def _commands(store: Store, change: Change) -> Iterator[Command]:
    """Yield what a change does to Redis. Readers see an experiment only while its windows and messages are there."""
    for experiment in change.deleted:
        yield from deleting(store, experiment)
        if isinstance(experiment, StoredTrigger):
            yield Outbox(store, experiment.name).deleting()
    for name, opens, closes, _, entrants in change.enrolments:
        opened = ((each.member, opens, closes, each.treated, each.variant) for each in entrants)
        yield from opening_windows(store, name, opened)
    for name, messages in change.queued.items():
        yield from Outbox(store, name).adding(messages)
    for name, log in change.delivered.items():
        yield Outbox(store, name).forgetting(log)
    for name, stoppage in change.stoppages.items():
        yield stopping(store, name, stoppage)
    if change.announced is not None:
        yield announcing(store, change.announced)
    for experiment in change.saved:
        yield from saving(store, experiment)


def _restoring(store: Store, reading: "LedgerReading") -> Iterator[Command]:
    """Yield the commands that fill an empty copy."""
    decode = msgspec.json.decode
    campaigns = [StoredCampaign.model_validate_json(body) for body in reading.documents("campaign").values()]
    triggers = [StoredTrigger.model_validate_json(body) for body in reading.documents("trigger").values()]
    experiments: list[Experiment] = [*campaigns, *triggers]
    for name in (each.name for each in experiments if each.is_running):
        for members in reading.windows(name):
            yield from opening_windows(store, name, members)

    logs = reading.documents("outbox")
    for name in (ALARMS, *(trigger.name for trigger in triggers)):
        outbox = Outbox(store, name)
        if name in logs:
            yield from outbox.restoring(decode(logs[name], type=DeliveryLog))
        for bodies in reading.pending(name):
            yield from outbox.adding([decode(body, type=QueuedMessage) for (body,) in bodies])
        for statuses in reading.statuses(name):
            yield from outbox.setting_statuses(statuses)

    stoppages = {name: decode(body, type=Stoppage) for name, body in reading.documents("stoppage").items()}
    announced = decode(reading.documents("announced").get(ALARMS, "[]"), type=list[Announcement])
    yield from _commands(store, Change(saved=experiments, stoppages={**stoppages}, announced=announced))
