"""Impact snapshots: listing, fetching, asking for one, and comparing two."""

import re
from typing import Annotated

from fastapi import APIRouter, Query, Response

from consumers.jobs.snapshot_schedule import new_request
from consumers.runtime.loops import note_activity
from consumers.store.snapshots import list_snapshots, read_requests, save_request
from schemas import limits
from schemas.filters import find_segments
from schemas.snapshot import Comparison, Scope, Snapshot, SnapshotRequest, Snapshots
from service.api.replies import CSV, Format, available, csv_reply, model_reply
from service.queries.game_state import GameStateCache
from service.queries.snapshots import compare, find_snapshot
from service.rendering.verdicts import beyond_scope
from service.reports.tables import SnapshotTable, snapshot_table
from service.web.errors import RequestError, errors

_Table = Annotated[SnapshotTable, Query(description="With `format=csv`, give this table.")]

_PART_OF: dict[str, str] = {"calibration": "track_record", "nodes": "network", "edges": "network"}
"""A table that covers more than its snapshot is limited to says so in the name of its file."""


def snapshot_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Snapshots"], responses=errors(503))
    pending = {202: {"model": SnapshotRequest, "description": "It is being taken."}}

    @router.get("/v1/snapshots")
    def all_snapshots() -> Snapshots:
        """Lists the snapshots that are kept."""
        return Snapshots(snapshots=list_snapshots(states.system.archive))

    @router.post("/v1/snapshots", status_code=202, responses=errors(400, 413, 422, 429))
    def request_snapshot(response: Response, scope: Scope | None = None) -> SnapshotRequest:
        """Asks the trainer for a snapshot, which takes seconds to a minute. Until then, its address answers 202."""
        archive, scope = states.system.archive, scope or Scope()
        find_segments(states.latest.store.game, scope.segment)
        if sum(each.status == "pending" for each in read_requests(archive)) >= limits.SNAPSHOT_REQUESTS:
            raise RequestError(
                429, "too_many", f"{limits.SNAPSHOT_REQUESTS} snapshots are waiting. Check that a trainer is running."
            )
        save_request(archive, request := new_request(scope))
        note_activity()
        response.headers["Location"] = f"/v1/snapshots/{request.id}"
        return request

    @router.get("/v1/snapshots/{snapshot_id}", response_model=Snapshot, responses=CSV | pending | errors(404, 409, 422))
    def one_snapshot(snapshot_id: str, format: Format = "json", table: _Table = "impact") -> Response:  # noqa: A002
        """Gives a snapshot, or one of its tables as CSV. The id `latest` is the newest of all players and all time."""
        if request := next((each for each in read_requests(states.system.archive) if each.id == snapshot_id), None):
            if request.status == "failed":
                raise RequestError(409, "snapshot_failed", request.message)
            return Response(request.model_dump_json(), 202, {"Retry-After": "2"}, "application/json")
        snapshot = find_snapshot(states.system, snapshot_id)
        if format == "json":
            return model_reply(snapshot)
        rows = available(snapshot_table(snapshot, table))
        mark = beyond_scope(snapshot, _PART_OF.get(table, table))
        return csv_reply(rows, "-".join([snapshot.id, table, *re.findall(r"\w+", mark.lower())]))

    @router.get("/v1/snapshots/{before}/compare/{after}", responses=errors(404, 422))
    def compare_snapshots(before: str, after: str) -> Comparison:
        """Gives what changed from one snapshot to another, such as those from before and since a patch."""
        return compare(find_snapshot(states.system, before), find_snapshot(states.system, after))

    return router
