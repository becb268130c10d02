"""Kept snapshots, and requests for new ones. They belong to no generation, so a rebuild keeps them."""

import gzip

from consumers.store.fence import run
from consumers.store.namespace import Store
from consumers.store.server import Command
from schemas import limits
from schemas.snapshot import Snapshot, SnapshotRequest, SnapshotSummary
from schemas.times import parse_time


def save_snapshot(store: Store, snapshot: Snapshot) -> None:
    keys = store.keys
    summary = snapshot.model_dump_json(include=set(SnapshotSummary.model_fields))
    commands: list[Command] = [
        ("HSETNX", keys.snapshots, snapshot.id, gzip.compress(snapshot.model_dump_json().encode())),
        ("HSETNX", keys.snapshot_index, snapshot.id, summary),
        ("HDEL", keys.snapshot_requests, snapshot.id),
    ]
    if len(kept := list_snapshots(store)) >= limits.SNAPSHOTS:
        old = _least_missed(kept)
        commands += [("HDEL", keys.snapshots, old.id), ("HDEL", keys.snapshot_index, old.id)]
    run(store.server, keys.snapshots, commands)


def _least_missed(kept: list[SnapshotSummary]) -> SnapshotSummary:
    """In the older half, the one that leaves the smallest gap, so that one from before any patch remains."""
    times = [parse_time(summary.taken_at) for summary in kept]
    return kept[min(range(len(kept) - 2, len(kept) // 2 - 1, -1), key=lambda at: times[at - 1] - times[at + 1])]


def list_snapshots(store: Store) -> list[SnapshotSummary]:
    """Newest first."""
    summaries = map(SnapshotSummary.model_validate_json, store.server.call("HVALS", store.keys.snapshot_index))
    return sorted(summaries, key=lambda summary: summary.id, reverse=True)


def latest_summary(store: Store) -> SnapshotSummary | None:
    """The newest that covers all players and all time."""
    return next((each for each in list_snapshots(store) if not each.scope.model_dump(exclude_none=True)), None)


def read_snapshot(store: Store, snapshot_id: str) -> Snapshot | None:
    """The id may be `latest`."""
    if snapshot_id == "latest" and (latest := latest_summary(store)):
        snapshot_id = latest.id
    stored = store.server.call("HGET", store.keys.snapshots, snapshot_id)
    return Snapshot.model_validate_json(gzip.decompress(stored)) if stored else None


def save_request(store: Store, request: SnapshotRequest) -> None:
    key = store.keys.snapshot_requests
    failed = [each.id for each in read_requests(store) if each.status == "failed"]
    old = [("HDEL", key, each) for each in failed[: -limits.SNAPSHOT_REQUESTS]]
    store.server.calls([("HSET", key, request.id, request.model_dump_json()), *old])


def read_requests(store: Store) -> list[SnapshotRequest]:
    """Oldest first."""
    requests = map(SnapshotRequest.model_validate_json, store.server.call("HVALS", store.keys.snapshot_requests))
    return sorted(requests, key=lambda request: request.id)
