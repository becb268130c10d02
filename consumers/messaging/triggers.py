"""A trigger is an experiment that enrols players as they come to match its filters, and messages the treated."""

import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from consumers.messaging.enrolment import eligible, experiment_key
from consumers.messaging.gate import FeedState, Gate
from consumers.messaging.hours import check_zone_property, describe_hours, next_opening, next_sending_time
from consumers.messaging.ledger import POLL_SECONDS, Change, Ledger, open_ledger
from consumers.messaging.variants import assign_variant, kept_variants
from consumers.models.ranking import (
    RankedRows,
    is_listed,
    keys_of,
    matching,
    rows_of,
    scored,
    silences,
    why_no_forecast,
)
from consumers.models.risk.learning import ServingModel
from consumers.players.days import day_of
from consumers.players.player import Player
from consumers.players.timeline import NEVER
from consumers.store.destinations import is_disabled, why_waiting
from consumers.store.experiments import (
    Enrolment,
    Entrant,
    EntryCounts,
    StoredTrigger,
    Window,
    list_triggers,
    open_windows,
    read_trigger,
    windows,
)
from consumers.store.namespace import Store
from consumers.store.outbox import Outbox, QueuedMessage
from consumers.store.players import PlayerKey, read_players
from consumers.store.ranking import Ranking, read_ranking, select
from consumers.store.ranking.layout import Scoring
from consumers.store.ranking.writer import latest_scoring
from schemas import limits
from schemas.errors import BadInput
from schemas.filters import Filters, ListedState, check_filters
from schemas.game import Game
from schemas.times import SECOND, describe_span, format_time
from schemas.trigger import TriggerPlan, TriggerRules

if TYPE_CHECKING:
    from consumers.archive import Archive

_AT_ONCE = 4_000
"""The most entries in one commit of the archive. Other writers, such as a pause, wait for one such batch."""
_ASKED_AGAIN_AFTER = 30 * SECOND


def create_trigger(store: Store, archive: "Archive", plan: TriggerPlan, created: int) -> StoredTrigger | None:
    """Make a trigger durably and return it, or return the one that has this id already. None means too many."""
    with open_ledger(store, archive) as ledger:
        if earlier := read_trigger(store, plan.id):
            return earlier
        if len(list_triggers(store)) >= limits.TRIGGERS:
            return None
        trigger = StoredTrigger(plan=plan, created=created, key=experiment_key(store, plan.id))
        ledger.commit(Change(saved=[trigger]))
    return trigger


def pause_trigger(store: Store, archive: "Archive", trigger_id: str, *, paused: bool) -> StoredTrigger | None:
    """Pause or resume a trigger. Once this has returned, no entry that was on its way is made."""
    with open_ledger(store, archive) as ledger:
        trigger = read_trigger(store, trigger_id)
        if trigger and trigger.paused != paused:
            trigger = trigger.model_copy(update={"paused": paused})
            ledger.commit(Change(saved=[trigger]))
    return trigger


@dataclass
class _TriggerMemory:
    """What earlier scans found. It only spares work."""

    scanned: Ranking | None = None
    """The last ranking in which everyone was dealt with."""
    barred: dict[bytes, tuple[int, int]] = field(default_factory=dict)
    """By digest: the end of a last session, and until when that silence cannot enter."""

    def has_scanned(self, ranking: Ranking) -> bool:
        return self.scanned is not None and self.scanned.id == ranking.id


class TriggerEntry:
    """The entry of players into the triggers of one state. Churned players are many, and must not hold up the rest."""

    def __init__(self, gate: Gate, destinations: Collection[str], state: ListedState) -> None:
        self._gate, self._destinations, self._state = gate, destinations, state
        self._store: Store | None = None
        self._memories: dict[tuple[str, int], _TriggerMemory] = {}

    def step(self) -> bool:
        """Enter the players who match each trigger. Older triggers choose first."""
        store = self._gate.namespace.current()
        triggers = {
            (each.name, each.created): each
            for each in list_triggers(store)
            if each.plan.state == self._state and each.plan.destination in self._destinations and not each.paused
        }
        if self._store is not store:
            self._store, self._memories = store, {}
        if not triggers or (ranking := read_ranking(store)) is None:
            return False
        outdated = [key for key in triggers if not self._memories.get(key, _TriggerMemory()).has_scanned(ranking)]
        if not outdated or (feed := self._gate.look()).hold:
            return False
        # A step that fails half-way may have entered some, so the next trusts nothing that it remembers.
        memories, self._memories = self._memories, {}
        for key in outdated:
            self._scan(ranking, feed, triggers[key], memories.setdefault(key, _TriggerMemory()))
        self._memories = {key: memory for key, memory in memories.items() if key in triggers}
        return False

    def _scan(self, ranking: Ranking, feed: FeedState, trigger: StoredTrigger, memory: _TriggerMemory) -> None:
        """Enter the players who match.

        All are considered after a tick or a new model, and otherwise only those whose rows are new.
        """
        since, memory.scanned = memory.scanned, None
        everyone = since is None or since.scoring.id != ranking.scoring.id
        if obstacle(feed.store, trigger, ranking.model, feed.now):
            return
        rows = select(feed.store, ranking, trigger.plan, trigger.plan.sort, None if everyone else since).rows()
        if everyone:
            memory.barred = {key: memory.barred[key] for key in rows["player"].tolist() if key in memory.barred}
        places = []
        for place, end in zip(keys_of(rows), rows["end"].tolist(), strict=True):
            barred_end, until = memory.barred.get(place[1], (0, 0))
            if barred_end != end or until <= feed.now:
                places.append(place)
        for at in range(0, len(places), _AT_ONCE):
            if at:
                time.sleep(2 * POLL_SECONDS)  # This lets a writer who is waiting take a turn.
            with open_ledger(self._gate.namespace.current(), self._gate.archive()) as ledger:
                if not self._enter(ledger, trigger, memory, places[at : at + _AT_ONCE]):
                    return
        memory.scanned = ranking

    def _enter(self, ledger: Ledger, scanned: StoredTrigger, memory: _TriggerMemory, places: list[PlayerKey]) -> bool:
        """Commit the entries with their messages and the day's count. Say whether there was room for all of them."""
        feed = self._gate.look()
        store, trigger = feed.store, read_trigger(feed.store, scanned.plan.id)
        if feed.hold or trigger is None or trigger.paused or trigger.created != scanned.created:
            return False
        scoring = latest_scoring(store)
        if obstacle(store, trigger, scoring.model, feed.now):
            return False
        plan, counts = trigger.plan, trigger.counts
        opens, outbox = max(feed.now, feed.totals.clock), Outbox(store, trigger.name)
        day = day_of(opens, store.rules.timezone)
        room = min(outbox.room(), plan.max_per_day - counts.on(day) if plan.max_per_day else len(places))

        rows, earlier = _free(feed, scoring, trigger, memory, places, opens)
        found = eligible(store, scoring, rows, plan.horizon)
        # Whoever has played in the moment since their row was made is judged again at the next step.
        seen = dict(rows[["player", "last_seen"]].tolist())
        moved = {entrant.player for entrant, player in found if player.last_seen != seen[entrant.player]}
        found = [(entrant, player) for entrant, player in found if entrant.player not in moved]
        chosen = found[: max(room, 0)]
        _assign(self._gate.archive(), trigger, chosen, [earlier[entrant.player] for entrant, _ in chosen])
        if chosen:
            enrolment = Enrolment(trigger.name, opens, opens + plan.window, feed.now, [each for each, _ in chosen])
            messages = [_message(trigger, *each, opens, feed.now) for each in chosen if each[0].treated]
            counted = _counting(trigger, enrolment, day)
            ledger.commit(Change(saved=[counted], enrolments=[enrolment], queued={trigger.name: messages}))
        if whole := len(chosen) == len(found):
            memory.barred |= {key: (end, NEVER) for key, end in rows[["player", "end"]].tolist() if key not in moved}
        return whole


def check_rules(game: Game, rules: TriggerRules) -> None:
    """Raise BadInput for rules that this game cannot follow."""
    # The default order needs no [value]: where all values are 0, it falls back on risk.
    check_filters(game, rules, "risk" if rules.sort == "value_at_risk" else rules.sort)
    check_zone_property(game, rules)


def obstacle(store: Store, trigger: StoredTrigger, model: ServingModel | None, now: int) -> str | None:
    """Return the reason why nobody can enter this one trigger, or None."""
    # Treated players who can get no message would dilute the lift, and spend their cooldown for nothing.
    if is_disabled(store, trigger.plan.destination):
        return why_waiting(store, trigger.plan.destination, now)
    try:
        check_rules(store.game, trigger.plan)
    except BadInput as error:
        return f"Its settings cannot be followed under the game's present definition. {error}"
    if reason := why_too_young(store.game, trigger.plan, model) or why_no_forecast(
        model, trigger.plan, trigger.plan.sort
    ):
        return reason
    if (most := trigger.plan.max_per_day) and trigger.counts.on(day_of(now, store.rules.timezone)) >= most:
        return f"Today's {most:,} players have entered."
    if Outbox(store, trigger.name).room() <= 0:
        return "Its outbox is full. Check the destination."
    return _why_closed(store.game, trigger.plan, now)


def _why_closed(game: Game, rules: TriggerRules, now: int) -> str | None:
    """Explain that the trigger is outside its sending hours, or return None.

    Where players have zones of their own, it may always be day for some of them.
    """
    if rules.send_between is None or rules.timezone_property:
        return None
    if (opening := next_opening(rules.send_between, game.timezone, now)) == now:
        return None
    return f"It sends only {describe_hours(game, rules)}, and goes on by itself in {describe_span(opening - now)}."


def needs_a_model(game: Game, filters: Filters) -> bool:
    """Say whether the filters put a threshold on a risk that the model gives, and not on one that is certain."""
    uncertain = filters.state == "active" or (filters.horizon or 0) > game.churn_after
    return uncertain and bool(filters.min_risk or filters.max_risk is not None)


def why_too_young(game: Game, filters: Filters, model: ServingModel | None) -> str | None:
    """Explain that the model is too young for these filters, or return None.

    A young model ranks players well, but its figures may be far off, so a threshold would take the wrong ones.
    """
    if model and needs_a_model(game, filters) and (young := model.risk.young(filters.horizon or game.churn_after)):
        return f"A trigger with a risk threshold waits for a grown model, and one without starts at once. {young}"
    return None


def _assign(
    archive: "Archive", trigger: StoredTrigger, chosen: list[tuple[Entrant, Player]], earlier: list[list[Window]]
) -> None:
    """Give each entrant a group and a variant. One who has entered before, under any id, keeps what they had."""
    kept = kept_variants(archive, trigger.name, [player for _, player in chosen], earlier)
    for (entrant, _), before, variant in zip(chosen, earlier, kept, strict=True):
        entrant.repeat = bool(before)
        entrant.treated = before[0].treated if before else trigger.treats(entrant.player)
        if entrant.treated:
            entrant.variant = variant or assign_variant(trigger.key, trigger.plan.variants, entrant.player)


def _counting(trigger: StoredTrigger, enrolment: Enrolment, day: int) -> StoredTrigger:
    """Return the trigger with these entries counted."""
    before, first = trigger.counts, [each for each in enrolment.entrants if not each.repeat]
    groups = [each.treated for each in first]
    counts = EntryCounts(
        treated=before.treated + groups.count(True),
        holdout=before.holdout + groups.count(False),
        day=day,
        that_day=before.on(day) + len(enrolment.entrants),
        variants=Counter(before.variants) + Counter(each.variant for each in first if each.variant),
    )
    return trigger.model_copy(update={"counts": counts, "closes": max(trigger.closes, enrolment.closes)})


def _free(
    feed: FeedState,
    scoring: Scoring,
    trigger: StoredTrigger,
    memory: _TriggerMemory,
    places: list[PlayerKey],
    opens: int,
) -> tuple[RankedRows, dict[bytes, list[Window]]]:
    """Return the rows of the players who still match and whom nothing bars, and their earlier entries."""
    store = feed.store
    rows, stored = _matching_now(store, places, scoring, trigger.plan)
    players, earlier, free = [stored[place] for place in keys_of(rows)], {}, []
    entered = zip(players, windows(store, trigger.name, players), open_windows(store, players, opens), strict=True)
    for (key, end), (player, here, anywhere) in zip(rows[["player", "end"]].tolist(), entered, strict=True):
        last = max((window.opens for window in here), default=0)
        if end <= last or len({window.treated for window in here}) > 1:
            until = NEVER  # One silence has one message id, and a player with an id in each group has no group.
        elif here and opens < last + trigger.plan.cooldown:
            until = last + trigger.plan.cooldown
        elif anywhere or feed.is_stale(player):
            until = opens + _ASKED_AGAIN_AFTER  # A campaign may be deleted, or a gap withdrawn.
        elif (opening := next_sending_time(store.game, trigger.plan, player, feed.now)) > feed.now:
            until = max(opening, opens + 1)
        else:
            until = player.last_seen  # Play that is dated ahead would count as a return.
        free.append(until <= opens)
        earlier[key] = here
        if until > opens:
            memory.barred[key] = end, until
    return rows[free], earlier


def _matching_now(
    store: Store, places: list[PlayerKey], scoring: Scoring, filters: Filters
) -> tuple[RankedRows, dict[PlayerKey, Player]]:
    """Return the players who pass the filters as they are stored at this moment, in the same order."""
    game, found = store.game, zip(places, read_players(store, places), strict=True)
    players = {place: player for place, player in found if player and is_listed(player, store.rules)}
    rows = rows_of(players.items(), store.rules, scoring.timeline.outages())
    rows = scored(rows, scoring.model, scoring.timeline, filters.horizon or game.churn_after)
    in_state = (silences(rows, scoring.timeline) < game.churn_after) == (filters.state == "active")
    return rows[in_state & matching(rows, game, filters)], players


def _message(trigger: StoredTrigger, entrant: Entrant, player: Player, opens: int, now: int) -> QueuedMessage:
    data = {
        "trigger": trigger.plan.id,
        "variant": entrant.variant,
        "risk": entrant.risk,
        "young": entrant.young,
        "value": entrant.value,
        "value_at_risk": entrant.value_at_risk,
        "pay_probability": entrant.pay_probability,
        "expected_value": entrant.expected_value,
        "last_seen": format_time(player.last_seen),
        "reasons": entrant.reasons,
        "segments": entrant.segments,
    }
    # By the session's start, which stays the same while the session grows.
    message_id = trigger.message_id(entrant.player, player.open[-1].first if player.open else player.past.end)
    place = entrant.shard, entrant.player
    return QueuedMessage(message_id, "player.at_risk", opens, now, data, place, player.last_seen, guest=entrant.guest)
