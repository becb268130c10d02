"""Takes a snapshot: samples the players in the archive, and runs every study on them."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace

from consumers.history import History, open_history
from consumers.history.alarms import explain_alarms
from consumers.history.choice import EVERYONE, PlayerChoice
from consumers.history.counts import Counts, count_players, last_play
from consumers.history.revenue import Revenue
from consumers.history.studies import StudySample, draw_sample, too_lately
from consumers.history.uncounted import find_uncounted
from consumers.jobs.studies import NetworkStudies, study_features, study_journeys
from consumers.jobs.system import System
from consumers.models.analytics.calendar import as_date
from consumers.models.feed.report import report_gaps
from consumers.models.learned import OLDER_DAYS, Learned
from consumers.models.network.sdbn import Transitions
from consumers.players.days import day_of, day_start
from consumers.players.timeline import GameTimeline
from consumers.runtime.wall_clock import now
from consumers.store.alarms import describe_alarms
from consumers.store.models import read_learned
from consumers.store.namespace import Store
from consumers.store.ranking import value_at_risk
from consumers.store.snapshots import publish_player_studies, save_snapshot
from consumers.store.totals import counts_of, read_totals, summarise
from schemas import limits
from schemas.advice import for_limits
from schemas.analytics import ValueAtRisk
from schemas.errors import Unavailable
from schemas.filters import each_of
from schemas.responses import Missing
from schemas.revenue import DEFAULT_DAYS
from schemas.snapshot import Omission, Population, Scope, Snapshot, SnapshotCounts, beyond
from schemas.times import DAY, format_time, parse_time


def take_snapshot(system: System, snapshot_id: str, scope: Scope) -> Snapshot:
    """Make a snapshot of the live game, keep it in the archive, and return it."""
    store, learned, value = _read_live(system, scope)
    with open_history(system.archive, store.game) as history:
        snapshot = make_snapshot(history, learned, snapshot_id, scope, value)
    save_snapshot(system.archive, snapshot)
    publish_player_studies(store, system.archive)
    return snapshot


def make_snapshot(
    history: History, learned: Learned, snapshot_id: str, scope: Scope, value: ValueAtRisk | None = None
) -> Snapshot:
    """Run every study and count. The same history and models give the same results. Raises BadInput."""
    with ThreadPoolExecutor(1, "studies") as executor:
        draft = SnapshotDraft(history, learned.timeline, scope, executor)
        draft.study_models(learned)
        return draft.finish(snapshot_id, value)


class SnapshotDraft:
    """A snapshot in three steps, between which the caller may do other work while the executor runs the studies.

    The first step needs no model, so the impact studies can run while history is still being learned.
    """

    def __init__(self, history: History, timeline: GameTimeline, scope: Scope, executor: Executor) -> None:
        self._history, self._game, self._timeline = history, history.game, timeline
        self._scope, self._executor = scope, executor
        self._as_of = timeline.game_clock() or last_play(history)
        self._choice, self._since = (
            PlayerChoice(each_of(scope.segment)),
            _since(scope, self._as_of, self._game.timezone),
        )
        self._first_day = day_of(self._since, self._game.timezone) if self._since else 0
        sample = self._sample = draw_sample(history, timeline, self._choice, self._since)
        self._features = executor.submit(
            study_features, self._game, sample.early.features(), sample.lifetime.features()
        )

    def study_models(self, learned: Learned) -> None:
        """Start the studies of the network. `learned` must have the draft's timeline."""
        self._learned = learned
        transitions = Transitions.total(each for day, each in learned.days.items() if day >= self._first_day)
        self._journeys = self._executor.submit(study_journeys, self._game, transitions, self._sample.paths.journeys())

    def finish(self, snapshot_id: str, value: ValueAtRisk | None) -> Snapshot:
        """Count the tables, wait for the studies, and put the snapshot together."""
        history, game, timeline, learned = self._history, self._game, self._timeline, self._learned
        counts = Counts(history, timeline, self._choice, self._since)
        players, sessions = count_players(history)
        revenue = Revenue(history, timeline)
        began = (
            replace(self._choice, since=as_date(day_of(self._since, game.timezone))) if self._since else self._choice
        )
        weekly_ltv, channel_ltv, forecast = revenue.overview(began)
        alarms = describe_alarms(learned.watch, learned.timeline, game).alarms
        snapshot = Snapshot(
            id=snapshot_id,
            as_of=format_time(self._as_of or now()),
            taken_at=format_time(now()),
            definition=game.fingerprint(),
            scope=self._scope,
            counts=SnapshotCounts(**dict(counts_of(history.progress)), players=players, sessions=sessions),
            game=summarise(game),
            track_record=learned.state.track.report(game),
            activity=counts.activity(),
            cohorts=counts.cohorts(),
            weekly_cohorts=counts.cohorts("week"),
            progress=counts.funnel(),
            comparisons=Counts(history, timeline, EVERYONE, self._since).comparisons(),
            ltv=revenue.lifetime_value(began, DEFAULT_DAYS, "day"),
            weekly_ltv=weekly_ltv,
            channel_ltv=channel_ltv,
            forecast=forecast,
            gaps=[gap for gap in report_gaps(timeline, game) if self._reaches_period(gap.end)],
            alarms=explain_alarms(history, timeline, [each for each in alarms if self._reaches_period(each.ended)]),
            value=value,
            value_record=learned.state.spending.track_record() if game.value else None,
            uncounted=find_uncounted(history),
            **beyond(self._scope),
            **self._features.result()._asdict(),
            **self._network_studies()._asdict(),
        )
        populations = _populations(snapshot, self._sample, timeline.cutoff - game.churn_after)
        return for_limits(snapshot.model_copy(update={"populations": populations}))

    def _reaches_period(self, end: str | None) -> bool:
        return end is None or parse_time(end) > self._since

    def _network_studies(self) -> NetworkStudies:
        studies, days = self._journeys.result(), self._learned.days
        if self._since and OLDER_DAYS in days and self._first_day <= max(days) - limits.COUNTED_DAYS:
            why = f"Counts are kept by day for the last {limits.COUNTED_DAYS} days only. Choose a later start."
            return studies._replace(network=Missing(unavailable=why))
        return studies


def _read_live(system: System, scope: Scope) -> tuple[Store, Learned, ValueAtRisk | None]:
    """Read all that a snapshot takes from Redis, from one generation.

    A rebuild deletes the old generation key by key after it has switched. What was read is therefore whole only if that
    generation is still live afterwards.
    """
    while True:
        store = system.namespace.refresh()
        try:
            learned = replace(read_learned(store), timeline=read_totals(store).archived_timeline(store.game))
            value = value_at_risk(store, scope.segment)
        except Unavailable:
            if system.namespace.refresh() is store:
                raise
        else:
            if system.namespace.refresh() is store:
                return store, learned, value


def _populations(snapshot: Snapshot, sample: StudySample, last_known: int) -> dict[str, Population]:
    players, impact, types = snapshot.counts.players, snapshot.impact, snapshot.player_types
    found = {
        name: rows.population(players, len(rows) if isinstance(part, Missing) else part.players)
        for name, rows, part in (
            ("early", sample.early, impact.early),
            ("lifetime", sample.lifetime, impact.lifetime),
            ("retention", sample.paths, snapshot.retention),
        )
    }
    if not isinstance(types, Missing):
        why = f"have fewer than {types.min_sessions} sessions with a known outcome, too few to tell a type"
        found["player_types"] = sample.paths.population(players, types.players, why)
    if not isinstance(network := snapshot.network, Missing):
        period = "before the period, or " if snapshot.scope.since or snapshot.scope.days else ""
        why = f"ended {period}just before a gap in the feed, or {too_lately(last_known)} for their outcome to be known"
        others = snapshot.counts.sessions - network.sessions
        left_out = [Omission(count=others, reason=why)] if others > 0 else []
        found["network"] = Population(unit="session", studied=network.sessions, left_out=left_out)
    return found


def _since(scope: Scope, as_of: int, zone: str) -> int:
    """Return when the period begins, or 0 without one."""
    if scope.days:
        return max(as_of - scope.days * DAY, 0)
    start = max(parse_time(scope.since), 0) if scope.since else 0
    # A scope keeps a date as its midnight in UTC, which in the game's zone may fall on the day before.
    return start if start % DAY or not start else day_start(start // DAY, zone)
