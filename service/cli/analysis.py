"""From files to answers with no set-up: an import into a temporary archive, and a snapshot. It needs no Redis."""

import os
import shutil
import signal
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from itertools import chain
from multiprocessing import get_context, parent_process
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from consumers.archive import Archive
from consumers.archive.engine import scratch_path
from consumers.history import History, open_history
from consumers.history.links import settle_claims
from consumers.history.players import build_players
from consumers.history.sessions import Chunk, SessionColumns
from consumers.history.uncounted import in_one_currency
from consumers.jobs.learning import OnProgress, learn_history
from consumers.jobs.snapshot_schedule import new_request
from consumers.jobs.snapshots import SnapshotDraft
from consumers.jobs.studies import load_libraries
from consumers.models.learned import Learned
from consumers.models.risk.learning import publish
from consumers.players.player import Player
from consumers.players.rules import Rules
from consumers.players.timeline import GameTimeline
from consumers.runtime.collector import collect_seldom
from consumers.runtime.wall_clock import now
from schemas.advice import for_files, without_a_store
from schemas.analytics import ValueAtRisk
from schemas.answers import Risk
from schemas.errors import OnemoreError
from schemas.game import Game
from schemas.imports import ImportReport
from schemas.snapshot import Scope, Snapshot
from service.importer.history import History as FileHistory
from service.importer.importing import archive_history, note_outcome
from service.importer.spend import SpendFiles, add_spend
from service.queries.scoring import Scorer
from service.reports.results import write_csv, write_rejected, write_returns, write_snapshot
from service.reports.tables import risk_rows


class Analysis(NamedTuple):
    imported: ImportReport
    snapshot: Snapshot
    players: list[Risk]
    """Active players come first, by falling risk."""


def analyze(
    files: FileHistory, game: Game, out: Path, as_of: int | None, progress: OnProgress, spend: SpendFiles | None = None
) -> Analysis:
    """Write everything to `out` but the definition, which is there already."""
    with _study_process() as studies, _temporary_archive(game) as archive:
        imported = archive_history(archive, game, files)
        write_rejected(out / "rejected.csv", chain(files.rejections(), spend.rejected if spend else ()))
        settle_claims(archive)
        if game.value and not game.value.currency:
            with open_history(archive, game) as history:
                game = in_one_currency(history)
        # History is read only once, so its parts are computed on the fly and never stored.
        with open_history(archive, game) as history:
            learned, players, draft = _learn(history, as_of or 0, studies, progress)
            draft.study_models(learned)
            imported.spend = add_spend(archive, history, learned.timeline, spend) if spend else None
            risks = _score(players, learned, history.rules)
            write_csv(out / "players.csv", risk_rows(risks))
            value = _value_at_risk(risks) if game.value and publish(learned.state) else None
            snapshot = for_files(draft.finish(new_request(Scope()).id, value))
    note_outcome(imported, snapshot.counts.players, snapshot.counts.sessions, learned.timeline, game)
    imported.notes[:] = map(without_a_store, imported.notes)
    imported.uncounted = snapshot.uncounted
    write_snapshot(out, snapshot)
    if spend:
        write_returns(out / "returns.csv", snapshot)
    return Analysis(imported, snapshot, risks)


@contextmanager
def _temporary_archive(game: Game) -> Iterator[Archive]:
    """Open an archive that is deleted afterwards.

    It holds players' ids, so it lies in the scratch folder, which is private and is swept after a kill.
    """
    folder = scratch_path()
    try:
        yield Archive.open(folder, game.name, create=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _study_process() -> Iterator[Executor]:
    """Start a process for the studies.

    The studies take about as long as learning does, so they run beside it on another core.
    """
    with ProcessPoolExecutor(1, get_context("spawn"), _prepare_study_process) as executor:
        executor.submit(load_libraries)
        try:
            yield executor
        except BrokenProcessPool:
            raise OnemoreError("The process that runs the studies was killed, perhaps for want of memory.") from None


def _prepare_study_process() -> None:
    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback.
    Thread(target=end_with_parent, daemon=True).start()
    collect_seldom()


def _learn(
    history: History, clock: int, studies: Executor, progress: OnProgress
) -> tuple[Learned, list[Player], SnapshotDraft]:
    """Learn history and build its players. The snapshot is begun as soon as the gaps in the feed are known."""
    players: list[Player] = []
    drafts: list[SnapshotDraft] = []

    def each_chunk(chunk: Chunk, sessions: SessionColumns, timeline: GameTimeline) -> None:
        if not drafts:
            drafts.append(SnapshotDraft(history, timeline, Scope(), studies))
        players.extend(each for each in build_players(history, chunk, sessions, timeline.clock) if each.events)

    return learn_history(history, clock, progress, each_chunk), players, drafts[0]


def _score(players: list[Player], learned: Learned, rules: Rules) -> list[Risk]:
    played = max((player.last_seen for player in players), default=0)
    scorer = Scorer(rules, publish(learned.state), learned.timeline, played, now())
    risks = map(scorer.risk, players)
    return sorted(risks, key=lambda each: (each["state"] != "active", -(each["risk"] or 0), each["player_id"]))


def _value_at_risk(players: list[Risk]) -> ValueAtRisk:
    active = [each for each in players if each["state"] == "active"]
    return ValueAtRisk(
        value=round(sum(each["value"] or 0 for each in active), 2),
        value_at_risk=round(sum(each["value_at_risk"] or 0 for each in active), 2),
    )
