"""The dashboard's pages of studies: those that show a snapshot, and the track record."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from fastapi import APIRouter, Response

from consumers.store.ranking import read_ranking
from consumers.store.snapshots import latest_summary, list_snapshots, read_requests
from schemas.impact import Study
from schemas.snapshot import Snapshot, SnapshotRequest, SnapshotSummary
from schemas.times import HOUR, parse_time, to_datetime
from service.dashboard.activations import NetworkAddress, trial_section
from service.queries import status
from service.queries.game_state import GameStateCache
from service.queries.snapshots import compare, find_snapshot
from service.rendering import words


class SnapshotReader:
    """A snapshot never changes, so those that were shown last are kept unpacked."""

    def __init__(self, states: GameStateCache) -> None:
        self._states = states
        self._kept = lru_cache(maxsize=4)(lambda name: find_snapshot(states.system, name))

    def find(self, snapshot_id: str | None = None) -> Snapshot | None:
        if snapshot_id and snapshot_id != "latest":
            return self._kept(snapshot_id)
        latest = latest_summary(self._states.system.archive)
        return self._kept(latest.id) if latest else None

    def choice(self, asked: str | None) -> dict[str, Any]:
        """Return what a page needs to show the picker of snapshots."""
        archive, ranking = self._states.system.archive, read_ranking(self._states.latest.store)
        requests = {each.id: each for each in read_requests(archive)}
        request = requests.get(asked or "")
        return {
            "snapshot": None if request else self.find(asked),
            "request": request,
            "asked": asked,
            "labels": snapshot_labels(list_snapshots(archive)),
            "requested": {
                name: _request_label(each)
                for name, each in requests.items()
                if each.status == "pending" or name == asked
            },
            "segments": ranking.segments if ranking else {},
        }


def _request_label(request: SnapshotRequest) -> str:
    state = "Being taken" if request.status == "pending" else "Could not be taken"
    return f"{state} ({words.scope(request.scope) or 'all players, all time'})"


def snapshot_labels(summaries: list[SnapshotSummary]) -> dict[str, str]:
    """Return a distinct label for each snapshot, by id.

    All snapshots of imported history are as of one moment, so their times cannot tell them apart.
    """
    labels, seen = {}, Counter[str]()
    for each in summaries:
        taken = parse_time(each.taken_at)
        label = f"Taken {words.day(taken)}, {to_datetime(taken):%H:%M:%S}"
        if abs(taken - parse_time(each.as_of)) > HOUR:
            label += f", of {words.counted(each.counts.applied, 'event')} to {words.day(each.as_of)}"
        if scope := words.scope(each.scope):
            label = f"{label} ({scope})"
        seen[label] += 1
        labels[each.id] = label if seen[label] == 1 else f"{label}, no. {seen[label]}"
    return labels


def add_study_pages(
    router: APIRouter,
    states: GameStateCache,
    snapshots: SnapshotReader,
    page: Callable[..., Response],
    unknown: dict[int | str, dict[str, Any]],
) -> None:
    @router.get("/impact", responses=unknown)
    def impact_page(snapshot: str | None = None, study: Study = "early", against: str | None = None) -> Response:
        choice = snapshots.choice(snapshot)
        shown, comparison, remark = choice["snapshot"], None, None
        if against in choice["requested"]:
            remark = "The snapshot to compare with is still being taken."
        elif shown and against and (other := snapshots.find(against)):
            if other.id == shown.id:
                remark = "You are now looking at the snapshot that you were comparing with. Choose another below."
            else:
                comparison = compare(other, shown)
        return page("impact", study=study, comparison=comparison, remark=remark, **choice)

    @router.get("/network", responses=unknown)
    def network_page(query: NetworkAddress) -> Response:
        return page("network", **snapshots.choice(query.snapshot), **trial_section(states, query))

    @router.get("/record")
    def track_record_page() -> Response:
        return page("record", models=status.models(states.latest))
