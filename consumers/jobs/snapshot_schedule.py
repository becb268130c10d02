"""Takes the snapshots that are due or were asked for, one at a time, each in a process of its own."""

import logging
import secrets
import threading
import time
from typing import NamedTuple

from consumers.jobs.runner import JobProcess
from consumers.jobs.snapshots import take_snapshot
from consumers.jobs.system import System
from consumers.runtime.wall_clock import now
from consumers.store.lease import is_rebuilding
from consumers.store.models import read_trainer_state
from consumers.store.namespace import Store
from consumers.store.snapshots import latest_summary, publish_player_studies, read_requests, save_request
from consumers.store.totals import read_totals
from schemas.snapshot import Scope, SnapshotRequest
from schemas.times import parse_time, to_datetime

logger = logging.getLogger("onemore")
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_AFTER_FAILURE = 600
_LONGEST_SECONDS = 3600
_FEW_EVENTS = 1000
_NICE = 5
"""Answers come first, and a busy machine still finishes the snapshot."""


class _Running(NamedTuple):
    process: JobProcess
    request: SnapshotRequest
    began: float


def new_request(scope: Scope) -> SnapshotRequest:
    """Make a request whose id sorts by the time at which it was made."""
    moment = to_datetime(now())
    name = f"{moment:%Y%m%d-%H%M%S}-{moment.microsecond // 1000:03}{secrets.token_hex(2)}"
    return SnapshotRequest(id=name, status="pending", scope=scope, message="The trainer will take this snapshot.")


class Schedule:
    """A loop of the leading trainer. Requests come before snapshots that are merely due."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._running: _Running | None = None
        self._next_look = 0.0
        self._none_due_until = 0.0

    def step(self) -> bool:
        """Collect the snapshot that has finished, or start the next one, and say whether to call again at once."""
        if self._running:
            return self._collect(self._running)
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        store, archive = self._system.namespace.current(), self._system.archive
        publish_player_studies(store, archive)
        # During a rebuild the archive may hold an import that the live models know nothing of.
        if is_rebuilding(store.server, store.keys):
            return False
        request = next((each for each in read_requests(archive) if each.status == "pending"), None)
        if request is None and self._is_due(store):
            request = new_request(Scope())
        if request:
            process = JobProcess(self._system.wiring, take_requested_snapshot, request.model_dump_json(), _NICE)
            self._running = _Running(process, request, time.monotonic())
        return False

    def close(self) -> None:
        """Kill the process of any snapshot that is being taken."""
        if self._running:
            self._running.process.close(at_once=True)

    def _is_due(self, store: Store) -> bool:
        if time.monotonic() < self._none_due_until:
            return False
        totals, latest = read_totals(store), latest_summary(self._system.archive)
        if not totals.clock:
            return False
        if (
            latest
            and latest.definition == store.identity.fingerprint
            and abs(totals.clock - parse_time(latest.as_of)) < store.game.impact.every
            # An import of older history can bring most of the game without moving the watermark.
            and totals.counts.applied < 2 * latest.counts.applied + _FEW_EVENTS
        ):
            return False
        return not totals.trainer_is_behind(read_trainer_state(store).position, store.game)

    def _collect(self, running: _Running) -> bool:
        process, request = running.process, running.request
        too_long = time.monotonic() - running.began > _LONGEST_SECONDS
        if process.running() and not too_long:
            return False
        process.close(at_once=True)
        if cause := process.failure():
            cause = "It was stopped after an hour." if too_long else cause
            logger.error("Snapshot %s failed. %s", request.id, cause)
            failed = request.model_copy(update={"status": "failed", "message": f"The snapshot failed. {cause}"})
            save_request(self._system.archive, failed)
            self._none_due_until = time.monotonic() + _SECONDS_AFTER_FAILURE
        self._running = None
        return True


def take_requested_snapshot(system: System, request_json: str, _stopping: threading.Event) -> None:
    """Take one snapshot. This is the job that runs in the other process."""
    request = SnapshotRequest.model_validate_json(request_json)
    take_snapshot(system, request.id, request.scope)
