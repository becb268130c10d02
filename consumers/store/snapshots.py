"""Kept snapshots, and requests for new ones.

Both are documents in the archive, so they survive a rebuild and the loss of Redis. Redis holds only a copy of the two
studies that a player's details quote, so that those details never wait for the archive.
"""

import gzip
from typing import TYPE_CHECKING

from consumers.store.namespace import Store
from schemas import limits
from schemas.network import NetworkPart, TypesPart
from schemas.responses import Missing, ResponseModel
from schemas.snapshot import Snapshot, SnapshotRequest, SnapshotSummary
from schemas.times import parse_time

if TYPE_CHECKING:
    from consumers.archive import Archive

# The kinds of document, and their contents, are a stored format. Each is keyed by the snapshot's id.
SNAPSHOT = "snapshot"
"""A `Snapshot` as gzipped JSON."""
SUMMARY = "snapshot_summary"
"""A `SnapshotSummary` as JSON. It is written after the snapshot, which exists only from then on."""
REQUEST = "snapshot_request"
"""A `SnapshotRequest` as JSON, while it is waiting or after it has failed."""


class PlayerStudies(ResponseModel):
    """The parts of the latest snapshot that describe a single player."""

    definition: str
    network: NetworkPart | Missing
    player_types: TypesPart | Missing


def save_snapshot(archive: "Archive", snapshot: Snapshot) -> None:
    """Keep a snapshot, unless one with its id is kept already, and close the request for it."""
    documents, kept = archive.documents, list_snapshots(archive)
    if all(each.id != snapshot.id for each in kept):
        summary = snapshot.model_dump_json(include=set(SnapshotSummary.model_fields))
        documents.put(SNAPSHOT, snapshot.id, gzip.compress(snapshot.model_dump_json().encode()))
        documents.put(SUMMARY, snapshot.id, summary.encode())
        if len(kept) >= limits.SNAPSHOTS:
            old = _least_missed(kept)
            documents.delete(SUMMARY, old.id)
            documents.delete(SNAPSHOT, old.id)
    if snapshot.id in documents.keys(REQUEST):
        documents.delete(REQUEST, snapshot.id)


def _least_missed(kept: list[SnapshotSummary]) -> SnapshotSummary:
    """Choose, in the older half, the snapshot that leaves the smallest gap, so one from before any patch remains."""
    times = [parse_time(summary.taken_at) for summary in kept]
    return kept[min(range(len(kept) - 2, len(kept) // 2 - 1, -1), key=lambda at: times[at - 1] - times[at + 1])]


def list_snapshots(archive: "Archive") -> list[SnapshotSummary]:
    """Return the summaries of the kept snapshots, newest first."""
    summaries = map(SnapshotSummary.model_validate_json, dict(archive.documents.items(SUMMARY)).values())
    return sorted(summaries, key=lambda summary: summary.id, reverse=True)


def latest_summary(archive: "Archive") -> SnapshotSummary | None:
    """Return the summary of the newest snapshot that covers all players and all time."""
    return next((each for each in list_snapshots(archive) if not each.scope.model_dump(exclude_none=True)), None)


def read_snapshot(archive: "Archive", snapshot_id: str) -> Snapshot | None:
    """Return a kept snapshot. The id may be `latest`."""
    if snapshot_id == "latest" and (latest := latest_summary(archive)):
        snapshot_id = latest.id
    if snapshot_id not in archive.documents.keys(SUMMARY):
        return None
    stored = archive.documents.get(SNAPSHOT, snapshot_id)
    return Snapshot.model_validate_json(gzip.decompress(stored)) if stored else None


def save_request(archive: "Archive", request: SnapshotRequest) -> None:
    """Keep a new request or the news of its failure, and forget the oldest failures."""
    failed = [each.id for each in read_requests(archive) if each.status == "failed"]
    archive.documents.put(REQUEST, request.id, request.model_dump_json().encode())
    for old in failed[: -limits.SNAPSHOT_REQUESTS]:
        archive.documents.delete(REQUEST, old)


def read_requests(archive: "Archive") -> list[SnapshotRequest]:
    """Return the requests that are waiting or have failed, oldest first."""
    requests = map(SnapshotRequest.model_validate_json, dict(archive.documents.items(REQUEST)).values())
    return sorted(requests, key=lambda request: request.id)


def publish_player_studies(store: Store, archive: "Archive") -> None:
    """Bring Redis's copy of the latest snapshot's studies of single players up to date."""
    latest, key = latest_summary(archive), store.keys.player_studies
    if latest and latest.id != player_studies_id(store) and (snapshot := read_snapshot(archive, latest.id)):
        studies = PlayerStudies(
            definition=snapshot.definition, network=snapshot.network, player_types=snapshot.player_types
        )
        store.server.call("HSET", key, "id", snapshot.id, "studies", studies.model_dump_json())


def player_studies_id(store: Store) -> str | None:
    """Return the id of the snapshot that Redis's copy is of."""
    stored = store.server.call("HGET", store.keys.player_studies, "id")
    return stored.decode() if stored else None


def read_player_studies(store: Store) -> PlayerStudies | None:
    """Return Redis's copy, unless it was made under another definition."""
    stored = store.server.call("HGET", store.keys.player_studies, "studies")
    studies = PlayerStudies.model_validate_json(stored) if stored else None
    return studies if studies and studies.definition == store.identity.fingerprint else None
