"""Measures experiments against history: who played in their window, what they spent, and how much of it gaps hid."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from consumers.messaging.enrolment import decode_entrant
from consumers.messaging.ledger import Change, open_ledger
from consumers.models.experiments.members import MemberOutcome
from consumers.models.experiments.results import results_of
from consumers.players.timeline import NEVER, WHOLE_GAME, GameTimeline, Gap
from consumers.players.valuation import MILLION
from consumers.store.experiments import (
    Experiment,
    Measurement,
    StoredCampaign,
    StoredTrigger,
    list_triggers,
    read_measurements,
    read_stored_campaign,
    running,
    save_measurement,
)
from consumers.store.namespace import Store
from consumers.store.totals import read_totals
from schemas.game import Game
from schemas.times import DAY, parse_time

if TYPE_CHECKING:
    from consumers.archive import Archive
    from consumers.history import History


def measure_all(store: Store, archive: "Archive") -> None:
    """Measure every experiment whose result may have changed."""
    clock, triggers = read_totals(store).clock, list_triggers(store)
    closed = {name for name, closes in running(store).items() if closes <= clock} - {each.name for each in triggers}
    campaigns = [found for name in sorted(closed) if (found := read_stored_campaign(store, name))]
    measure(store, archive, [*campaigns, *triggers])


def measure(store: Store, archive: "Archive", experiments: Sequence[Experiment]) -> None:
    """Store the results of these experiments, over the members whose windows have closed.

    The watermark is the archive's, so a return that has not been archived yet cannot look like an absence. History is
    opened only if some result may have changed.
    """
    totals = read_totals(store)
    timeline = totals.archived_timeline(store.game)
    clock = timeline.game_clock()
    experiments = [each for each in experiments if each.is_running and _first_closing(each) <= clock]
    if not experiments:
        return

    gaps = [(gap.start, gap.end, gap.segment, gap.value) for gap in timeline.gaps]
    shared = store.identity.generation, archive.progress().applied, archive.last_link(), archive.last_erasure(), gaps
    outdated = []
    for experiment, old in zip(experiments, read_measurements(store, experiments), strict=True):
        inputs = hashlib.sha256(repr((shared, experiment.closes)).encode()).hexdigest()[:16]
        if old and old.withheld_in == store.identity.generation:
            continue  # Only a new definition can change it.
        if old is None or old.inputs != inputs or old.next_closing <= clock or _is_final(store, timeline, experiment):
            outdated.append((experiment, inputs))
    if outdated:
        _measure(store, archive, timeline, outdated)


def _measure(
    store: Store, archive: "Archive", timeline: GameTimeline, outdated: Sequence[tuple[Experiment, str]]
) -> None:
    from consumers.history import open_history
    from consumers.history.messaging import LedgerReading, treatment_events

    with open_history(archive, store.game) as history:
        ledger = LedgerReading(history.reading)
        for experiment, inputs in outdated:
            outcomes = list(_outcomes(history, experiment.name, timeline))
            ongoing = isinstance(experiment, StoredTrigger)
            since = ledger.first_opening(experiment.name)
            variants, one_sided = list(experiment.plan.variants or ()), {}
            if outcomes:
                has_holdout = not all(each.treated for each in outcomes)
                one_sided = treatment_events(
                    history, experiment.name, timeline.game_clock(), since, variants, has_holdout=has_holdout
                )
            measurement = Measurement(
                created=experiment.created,
                inputs=inputs,
                next_closing=ledger.next_closing(experiment.name, timeline.game_clock()) or NEVER,
                results=results_of(outcomes, ongoing=ongoing, variants=variants, treatment_events=one_sided)
                if outcomes or not ongoing
                else None,
            )
            if not (isinstance(experiment, StoredCampaign) and _is_final(store, timeline, experiment)):
                save_measurement(store, experiment.name, measurement)
            elif one_sided:
                # It stays provisional, so that the rebuild which its message asks for can still give it a lift.
                withheld = measurement.model_copy(update={"withheld_in": store.identity.generation})
                save_measurement(store, experiment.name, withheld)
            else:
                _finish(store, archive, experiment, measurement)


def _finish(store: Store, archive: "Archive", stored: StoredCampaign, measurement: Measurement) -> None:
    """Archive a final result, unless another process has done so or has deleted the campaign."""
    final = stored.campaign.model_copy(update=dict(measurement.results or {}) | {"status": "final"})
    with open_ledger(store, archive) as ledger:
        if read_stored_campaign(store, stored.name) == stored:
            ledger.commit(Change(saved=[StoredCampaign(campaign=final)]))


def _first_closing(experiment: Experiment) -> int:
    """Return a time before which none of its windows closes."""
    if isinstance(experiment, StoredTrigger):
        return min(experiment.created + experiment.plan.window, experiment.closes) if experiment.closes else NEVER
    return experiment.closes


def _is_final(store: Store, timeline: GameTimeline, experiment: Experiment) -> bool:
    """Say whether late events can no longer reach a campaign's window. Those of a gap are taken for longer."""
    if isinstance(experiment, StoredTrigger):
        return False
    opens, closes = parse_time(experiment.campaign.starts), experiment.closes
    gaps = (gap for gap in timeline.gaps if gap.start < closes and gap.end > opens)
    return closes <= timeline.cutoff and all(gap.end + store.game.horizon <= timeline.clock for gap in gaps)


def _outcomes(history: "History", name: str, timeline: GameTimeline) -> Iterator[MemberOutcome]:
    from consumers.history.messaging import member_outcomes

    game = history.game
    for body, opens, closes, returned, millionths in member_outcomes(history, name, timeline.game_clock()):
        entrant = decode_entrant(body)
        if entrant.settled:
            returned, value, unseen = entrant.settled
        else:
            value = millionths / MILLION if game.value else None
            unseen = _unseen(game, timeline.gaps, opens, closes, entrant.segments)
        if returned is None:
            continue
        yield MemberOutcome(
            treated=entrant.treated,
            risk=entrant.risk,
            sessions=entrant.sessions,
            segments=entrant.segments,
            returned=returned,
            value=value,
            unseen=unseen,
            variant=entrant.variant,
            value_before=entrant.value,
            silent_days=(opens - entrant.last_seen) / DAY if entrant.last_seen else None,
            expected_value=entrant.expected_value,
        )


def _unseen(game: Game, gaps: Sequence[Gap], opens: int, closes: int, segments: dict[str, str]) -> float:
    """Return the share of a window that gaps cover. Segments are those at entry, which a return cannot have changed."""
    hidden, reached = 0, opens
    for gap in gaps:
        if gap.segment == WHOLE_GAME or segments.get(game.segments[gap.segment]) == gap.value:
            hidden += max(min(gap.end, closes) - max(gap.start, reached), 0)
            reached = max(reached, gap.end)
    return hidden / (closes - opens)
