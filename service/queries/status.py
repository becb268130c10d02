"""Answers about the game as a whole: status, the overview and the models."""

from consumers.messaging.holds import unreleased
from consumers.models.feed.report import report_gaps, report_shortfalls
from consumers.models.network.sdbn import TENURES, Network
from consumers.models.risk.learning import FEWEST_SESSIONS
from consumers.runtime.wall_clock import now
from consumers.store.lease import is_worker_running
from consumers.store.models import read_trainer_state
from consumers.store.ranking import read_ranking
from consumers.store.regressors import read_online_report
from consumers.store.totals import read_uncounted, summarise
from schemas.model import Models, ModelStatus, NetworkParameters, RiskParameters
from schemas.responses import Missing
from schemas.status import Hour, Overview, RiskBand, Status
from schemas.times import HOUR, describe_span, format_time
from service.queries.game_state import GameState, GameStateCache
from service.queries.notes import letter_case_notes, upkeep_notes

_SEGMENT_VALUES = 20


def status(game_state: GameState) -> Status:
    store, totals = game_state.store, game_state.totals
    timeline = totals.timeline
    return Status(
        game=summarise(store.game),
        counts=totals.counts,
        rejected_by_reason=dict(totals.rejected.most_common()),
        missing_values=dict(totals.unusable.most_common()),
        unknown_fields=dict(totals.unknown_fields.most_common()),
        players=totals.players,
        sessions=totals.sessions,
        lag=game_state.lag,
        worker_running=is_worker_running(store.server, store.keys),
        clock=format_time(totals.clock) if totals.clock else None,
        last_play=format_time(totals.played) if totals.played else None,
        stale=game_state.scorer.stale,
        model=_model_status(game_state),
        linked_guests=totals.aliases,
        refused_links=totals.refused_links,
        excluded_players=totals.excluded,
        gaps=report_gaps(totals.timeline, store.game),
        shortfalls=report_shortfalls(timeline.shortfalls, unreleased(store, timeline), timeline.clock),
        uncounted=read_uncounted(store),
        notes=[*upkeep_notes(store, totals, now()), *letter_case_notes(store)],
    )


def overview(states: GameStateCache) -> Overview:
    game_state, hours = states.latest, states.analytics.events_by_hour()
    totals, ranking = game_state.totals, read_ranking(game_state.store)
    active, churned = (ranking.players, ranking.churned) if ranking else (0, 0)
    valued = game_state.store.game.value is not None
    joined = ranking.joined if ranking else 0
    if ranking and joined and hours:  # Without hours the archive is away, and asking it again would only add a wait.
        # A stored player has no install date, so the ranking takes a veteran's first session for their beginning.
        after = ranking.timeline.game_clock() - game_state.store.game.churn_after
        joined -= states.analytics.veterans_first_seen(after)
    return Overview(
        as_of=format_time(ranking.as_of) if ranking and ranking.as_of else None,
        active=active,
        joined=max(joined, 0),
        churned=churned,
        new=totals.new,
        finished=totals.finished,
        risk=[
            RiskBand(min_risk=band / 100, players=players, expected_to_churn=round(risks, 2))
            for band, (players, risks) in enumerate(ranking.spread if ranking and ranking.model else [])
        ],
        segments={
            name: {value: players for value, players in list(counts.items())[:_SEGMENT_VALUES] if players}
            for name, counts in (ranking.segments if ranking else {}).items()
        },
        events_by_hour=[Hour(time=format_time(hour * HOUR), events=events) for hour, events in hours.items()],
        value=round(ranking.value, 6) if ranking and valued else None,
        value_at_risk=round(ranking.value_at_risk, 6) if ranking and ranking.model and valued else None,
    )


def models(game_state: GameState) -> Models:
    store = game_state.store
    learned = read_trainer_state(store)
    network: NetworkParameters | Missing = Missing(
        unavailable=f"The network needs {FEWEST_SESSIONS} sessions whose outcome is known, "
        f"and has {learned.lessons:,}. "
        f"An outcome is known {describe_span(store.game.horizon)} (churn_after + lateness) after its session ends."
    )
    risk: RiskParameters | Missing = Missing(unavailable=game_state.scorer.needs)
    if learned.network:
        network = _parameters(Network.from_json(learned.network), list(store.game.activations))
    if learned.served:
        risk = RiskParameters(
            **dict(learned.served.parameters()),
            quit_rate=round(learned.quits / max(learned.quits + learned.comebacks, 1), 5),
        )
    return Models(
        **dict(_model_status(game_state)),
        network=network,
        risk=risk,
        track_record=learned.track.report(store.game),
        regressors=read_online_report(store),
    )


def _model_status(game_state: GameState) -> ModelStatus:
    model, learned = game_state.model, read_trainer_state(game_state.store)
    return ModelStatus(
        status="ready" if model else "warming_up",
        version=model.version if model else None,
        lessons=learned.lessons,
        learned_at=format_time(model.time) if model else None,
        behind=learned.version != (model.version if model else 0)
        or game_state.totals.trainer_is_behind(learned.position, game_state.store.game),
        needs=None if model else game_state.scorer.needs,
        young=model.risk.young(game_state.store.game.churn_after) if model else None,
    )


def _parameters(network: Network, names: list[str]) -> NetworkParameters:
    sources = ["$bias", *names, *(f"$sessions_{sessions}" for sessions in TENURES)]
    return NetworkParameters(
        bias=dict(zip(names, network.bias.tolist(), strict=True)),
        weights={
            target: {source: weight for source, weight in zip(names, row, strict=True) if source != target}
            for target, row in zip(names, network.weights.tolist(), strict=True)
        },
        quit=dict(zip(sources, network.quit.tolist(), strict=False)),
        quit_with_tenure=dict(zip(sources, network.quit_with_tenure.tolist(), strict=True)),
    )
