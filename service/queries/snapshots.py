"""Kept snapshots: finding one, and comparing two."""

from consumers.jobs.system import System
from consumers.models.impact.comparison import compare_studies
from consumers.models.network.edge_changes import compare_networks
from consumers.store.snapshots import read_snapshot
from schemas import limits
from schemas.snapshot import Comparison, Snapshot, SnapshotSummary
from service.web.errors import RequestError


def compare(old: Snapshot, new: Snapshot) -> Comparison:
    return Comparison(
        before=SnapshotSummary.model_validate(dict(old)),
        after=SnapshotSummary.model_validate(dict(new)),
        early=compare_studies(old.impact.early, new.impact.early),
        lifetime=compare_studies(old.impact.lifetime, new.impact.lifetime),
        edges=compare_networks(old.network, new.network),
    )


def find_snapshot(system: System, snapshot_id: str) -> Snapshot:
    if snapshot := read_snapshot(system.archive, snapshot_id):
        return snapshot
    if snapshot_id == "latest":
        raise RequestError(
            404, "unknown_snapshot", "No snapshot has been taken yet. Ask for one with POST /v1/snapshots."
        )
    raise RequestError(404, "unknown_snapshot", f"There is no such snapshot. Only {limits.SNAPSHOTS} are kept.")
