"""From files to answers with no set-up: an import into a temporary archive, and a snapshot. It needs no Redis."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from consumers.archive import Archive
from consumers.archive.engine import scratch_path
from consumers.history import History, open_history
from consumers.history.links import settle_claims
from consumers.history.players import build_players
from consumers.history.sessions import Chunk, SessionColumns
from consumers.jobs.learning import OnProgress, learn_history
from consumers.jobs.snapshot_schedule import new_request
from consumers.jobs.snapshots import make_snapshot
from consumers.models.learned import Learned
from consumers.models.risk.learning import publish
from consumers.players.player import Player
from consumers.players.timeline import GameTimeline
from consumers.runtime.wall_clock import now
from schemas.analytics import ValueAtRisk
from schemas.answers import Risk
from schemas.game import Game
from schemas.imports import ImportReport
from schemas.snapshot import Scope, Snapshot
from service.importer.history import History as FileHistory
from service.importer.importing import archive_history, note_outcome
from service.queries.scoring import Scorer
from service.reports.results import write_csv, write_rejected, write_snapshot
from service.reports.tables import risk_rows


class Analysis(NamedTuple):
    imported: ImportReport
    snapshot: Snapshot
    players: list[Risk]
    """Active players come first, by falling risk."""


def analyze(files: FileHistory, game: Game, out: Path, as_of: int | None, progress: OnProgress) -> Analysis:
    """Write everything to `out` but the definition, which is there already."""
    with _temporary_archive(game) as archive:
        imported = archive_history(archive, game, files)
        write_rejected(out / "rejected.csv", files.rejections())
        settle_claims(archive)
        # History is read only once, so its parts are computed on the fly and never stored.
        with open_history(archive, game) as history:
            learned, players = _learn_and_score(history, as_of or 0, progress)
            write_csv(out / "players.csv", risk_rows(players))
            value = _value_at_risk(players) if game.value and publish(learned.state) else None
            snapshot = make_snapshot(history, learned, new_request(Scope()).id, Scope(), value)
    note_outcome(imported, snapshot.counts.players, snapshot.counts.sessions, learned.timeline, game)
    write_snapshot(out, snapshot)
    return Analysis(imported, snapshot, players)


@contextmanager
def _temporary_archive(game: Game) -> Iterator[Archive]:
    """It holds players' ids, so it lies in the scratch folder, which is private and is swept after a kill."""
    folder = scratch_path()
    try:
        yield Archive.open(folder, game.name, create=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _learn_and_score(history: History, clock: int, progress: OnProgress) -> tuple[Learned, list[Risk]]:
    players: list[Player] = []

    def keep_players(chunk: Chunk, sessions: SessionColumns, timeline: GameTimeline) -> None:
        players.extend(each for each in build_players(history, chunk, sessions, timeline.clock) if each.events)

    learned = learn_history(history, clock, progress, keep_players)
    played = max((player.last_seen for player in players), default=0)
    scorer = Scorer(history.rules, publish(learned.state), learned.timeline, played, now())
    risks = map(scorer.risk, players)
    return learned, sorted(risks, key=lambda each: (each["state"] != "active", -(each["risk"] or 0), each["player_id"]))


def _value_at_risk(players: list[Risk]) -> ValueAtRisk:
    active = [each for each in players if each["state"] == "active"]
    return ValueAtRisk(
        value=round(sum(each["value"] or 0 for each in active), 2),
        value_at_risk=round(sum(each["value_at_risk"] or 0 for each in active), 2),
    )
