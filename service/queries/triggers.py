"""Answers about triggers and destinations."""

from consumers.messaging.confirmation import NotConfirmed, confirm
from consumers.messaging.destinations.settings import DestinationSettings
from consumers.messaging.preview import count_matching, preview_trigger
from consumers.messaging.triggers import check_rules, needs_a_model, obstacle
from consumers.players.days import day_of
from consumers.runtime.wall_clock import now
from consumers.store.destinations import is_disabled, why_waiting
from consumers.store.experiments import (
    StoredTrigger,
    list_triggers,
    read_dispatcher,
    read_results,
    read_trigger,
)
from consumers.store.namespace import Store
from consumers.store.outbox import ALARMS, Outbox
from consumers.store.ranking import Ranking, read_ranking
from schemas.campaign import GroupResult, VariantResult
from schemas.delivery import DestinationSummary
from schemas.times import describe_span, format_time
from schemas.trigger import Trigger, TriggerGroup, TriggerPreview, TriggerRules, TriggerVariant
from service.queries.game_state import GameState
from service.web.errors import RequestError


def find_trigger(store: Store, trigger_id: str) -> StoredTrigger:
    if trigger := read_trigger(store, trigger_id):
        return trigger
    raise unknown_trigger()


def unknown_trigger() -> RequestError:
    return RequestError(404, "unknown_trigger", "There is no trigger with this id. See the list of triggers.")


def all_triggers(game_state: GameState) -> list[Trigger]:
    return [describe_trigger(game_state, trigger) for trigger in reversed(list_triggers(game_state.store))]


def describe_trigger(game_state: GameState, trigger: StoredTrigger) -> Trigger:
    store, plan = game_state.store, trigger.plan
    counts, results = trigger.counts, read_results(store, trigger)
    parts = dict(results) if results else {}
    if not plan.holdout:
        parts["message"] = "Nobody is held out, so the lift cannot be measured."
    elif results is None:
        parts["message"] = f"It is too early to tell: a player is measured {describe_span(plan.window)} after entering."
    for group in ("treated", "holdout"):
        measured = parts.get(group, GroupResult(players=0))
        parts[group] = TriggerGroup(
            **dict(measured) | {"players": getattr(counts, group), "measured": measured.players}
        )
    by_name = {each.variant: each for each in results.variants} if results else {}
    parts["variants"] = []
    for name in plan.variants or ():
        measured = by_name.get(name, VariantResult(variant=name, players=0))
        sizes = {"players": counts.variants.get(name, 0), "measured": measured.players}
        parts["variants"].append(TriggerVariant(**dict(measured) | sizes))
    return Trigger(
        **parts,
        id=plan.id,
        plan=plan,
        created_at=format_time(trigger.created),
        paused=trigger.paused,
        waiting=None if trigger.paused else _waiting(game_state, trigger),
        status="provisional" if results else "too_early",
        entered_today=counts.on(day_of(now(), store.rules.timezone)),
        messages=Outbox(store, trigger.name).deliveries(),
    )


def preview(game_state: GameState, rules: TriggerRules) -> TriggerPreview:
    store = game_state.store
    check_rules(store.game, rules)
    ranking = _ranking(store)
    if ranking.model is None and needs_a_model(store.game, rules):
        raise RequestError(409, "warming_up", f"Players have no risk yet. {game_state.scorer.needs}")
    return preview_trigger(store, ranking, rules)


def check_confirmation(store: Store, rules: TriggerRules, confirmation: str) -> None:
    """Raise RequestError unless a trigger with these rules is still what the preview showed."""
    try:
        confirm(confirmation, rules, count_matching(store, _ranking(store), rules))
    except NotConfirmed as refusal:
        raise RequestError(409, refusal.code, str(refusal)) from None


def all_destinations(store: Store, settings: DestinationSettings) -> list[DestinationSummary]:
    return [describe_destination(store, settings, name) for name in settings.addresses]


def describe_destination(store: Store, settings: DestinationSettings, name: str) -> DestinationSummary:
    return DestinationSummary(
        name=name,
        kind=settings.kind(name),
        disabled=is_disabled(store, name),
        waiting=why_waiting(store, name, now()),
        alarms=Outbox(store, ALARMS).deliveries() if name == settings.alarms_to else None,
    )


def _ranking(store: Store) -> Ranking:
    if (ranking := read_ranking(store)) is None:
        raise RequestError(409, "no_ranking", "There is no ranking yet to estimate from. Is a worker running?")
    return ranking


def _waiting(game_state: GameState, trigger: StoredTrigger) -> str | None:
    dispatcher, destination = read_dispatcher(game_state.store), trigger.plan.destination
    if dispatcher is None or destination not in dispatcher.destinations:
        return f"No trainer is running with --destination {destination}=…, so nothing can be sent."
    if game_state.model is None and needs_a_model(game_state.store.game, trigger.plan):
        return f"Players have no risk yet. {game_state.scorer.needs}"
    store, moment = game_state.store, now()
    # Each cause has its own remedy, so none may hide another. A disabled destination is given by two of them.
    own = dispatcher.hold or obstacle(store, trigger, game_state.model, moment)
    causes = own, why_waiting(store, destination, moment)
    return " ".join(dict.fromkeys(filter(None, causes))) or None
