"""Enters the players who match a trigger. Their windows, their messages and the day's count are one commit."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from consumers.jobs.experiments import eligible
from consumers.jobs.triggers.gate import FeedState, Gate
from consumers.models.ranking import RankedRows, is_listed, keys_of, matching, rows_of, scored, silences
from consumers.players.days import day_of
from consumers.players.player import Player
from consumers.players.timeline import NEVER
from consumers.store.destinations import is_disabled, why_waiting
from consumers.store.experiments import Entrant, Ledger, Window, entering, open_windows, windows
from consumers.store.fence import Conflict
from consumers.store.namespace import Store
from consumers.store.outbox import Outbox, QueuedMessage
from consumers.store.players import PlayerKey, read_players
from consumers.store.ranking import Ranking, read_ranking, select
from consumers.store.ranking.layout import Scoring
from consumers.store.ranking.writer import latest_scoring
from consumers.store.triggers import (
    EntryCounts,
    StoredTrigger,
    counting_entries,
    list_triggers,
    read_entry_counts,
    read_trigger,
)
from schemas.filters import Filters, ListedState, check_filters
from schemas.problems import BadInput
from schemas.times import SECOND, format_time

_AT_ONCE = 250
"""Redis answers nothing else during a commit, so each is kept to a few milliseconds."""
_ASKED_AGAIN_AFTER = 30 * SECOND


@dataclass
class _TriggerMemory:
    """Only spares work. It is dropped when the stored counts are not those that it left, as after Redis lost writes."""

    counts: EntryCounts
    scanned: Ranking | None = None
    """The last ranking in which everyone was dealt with."""
    barred: dict[bytes, tuple[int, int]] = field(default_factory=dict)
    """By digest: the end of a last session, and until when that silence cannot enter."""


class TriggerEntry:
    """For the triggers of one state, since the churned players are many and must not hold up the rest."""

    def __init__(self, gate: Gate, destinations: Collection[str], state: ListedState) -> None:
        self._gate, self._destinations, self._state = gate, destinations, state
        self._store: Store | None = None
        self._memories: dict[tuple[str, int], _TriggerMemory] = {}

    def step(self) -> bool:
        """Older triggers choose first."""
        store = self._gate.namespace.current()
        triggers = {
            (each.name, each.created): each
            for each in list_triggers(store)
            if each.plan.state == self._state and each.plan.destination in self._destinations and not each.paused
        }
        if not triggers or (feed := self._gate.look()).hold:
            return False
        if self._store is not store:
            self._store, self._memories = store, {}
        # A step that fails half-way may have entered some, so the next trusts nothing that it remembers.
        memories, self._memories = self._memories, {}
        if ranking := read_ranking(store):
            for key, trigger in triggers.items():
                counts, memory = read_entry_counts(store, trigger), memories.get(key)
                memories[key] = memory if memory and memory.counts == counts else _TriggerMemory(counts)
                self._scan(ranking, feed, trigger, memories[key])
        self._memories = {key: memory for key, memory in memories.items() if key in triggers}
        return False

    def _scan(self, ranking: Ranking, feed: FeedState, trigger: StoredTrigger, memory: _TriggerMemory) -> None:
        """Everyone after a tick or a new model, and otherwise those whose rows are new."""
        since, memory.scanned = memory.scanned, None
        everyone = since is None or since.scoring.id != ranking.scoring.id
        if obstacle(feed.store, trigger, memory.counts, feed.now):
            return
        rows = select(feed.store, ranking, trigger.plan, "value_at_risk", None if everyone else since).rows()
        if everyone:
            memory.barred = {key: memory.barred[key] for key in rows["player"].tolist() if key in memory.barred}
        places = []
        for place, end in zip(keys_of(rows), rows["end"].tolist(), strict=True):
            barred_end, until = memory.barred.get(place[1], (0, 0))
            if barred_end != end or until <= feed.now:
                places.append(place)
        with suppress(Conflict):
            for at in range(0, len(places), _AT_ONCE):
                if not self._enter(trigger, memory, places[at : at + _AT_ONCE]):
                    return
            memory.scanned = ranking

    def _enter(self, trigger: StoredTrigger, memory: _TriggerMemory, places: list[PlayerKey]) -> bool:
        """Says whether there was room for all of them who may enter. Raises Conflict."""
        ledger, feed = Ledger(self._gate.namespace.current()), self._gate.look()
        store, plan, counts = feed.store, trigger.plan, memory.counts
        if feed.hold or read_trigger(store, plan.id) != trigger or read_entry_counts(store, trigger) != counts:
            return False
        opens, outbox = max(feed.now, feed.totals.clock), Outbox(store, trigger.name)
        day = day_of(opens, store.rules.timezone)
        room = min(outbox.room(), plan.max_per_day - counts.on(day) if plan.max_per_day else len(places))

        scoring = latest_scoring(store)
        rows, earlier = _free(feed, scoring, trigger, memory, places, opens)
        found = eligible(store, scoring, rows)
        # Whoever has played in the moment since their row was made is judged again at the next step.
        seen = dict(rows[["player", "last_seen"]].tolist())
        moved = {entrant.player for entrant, player in found if player.last_seen != seen[entrant.player]}
        found = [(entrant, player) for entrant, player in found if entrant.player not in moved]
        chosen = found[: max(room, 0)]
        for entrant, _ in chosen:
            before = earlier[entrant.player]
            entrant.treated, entrant.repeat = (
                before[0].treated if before else trigger.treats(entrant.player),
                bool(before),
            )
        if chosen:
            first = [entrant.treated for entrant, _ in chosen if not entrant.repeat]
            counts = EntryCounts(
                counts.treated + sum(first), counts.holdout + first.count(False), day, counts.on(day) + len(chosen)
            )
            messages = [_message(trigger, *each, opens, feed.now) for each in chosen if each[0].treated]
            also = [counting_entries(store, trigger, counts), *outbox.adding(messages)]
            entrants = [entrant for entrant, _ in chosen]
            ledger.commit([*also, *entering(store, trigger.name, entrants, opens, opens + plan.window, feed.now)])
            memory.counts = counts
        if whole := len(chosen) == len(found):
            memory.barred |= {key: (end, NEVER) for key, end in rows[["player", "end"]].tolist() if key not in moved}
        return whole


def obstacle(store: Store, trigger: StoredTrigger, counts: EntryCounts, now: int) -> str | None:
    """What keeps players out of this one trigger."""
    # Treated players who can get no message would dilute the lift, and spend their cooldown for nothing.
    if is_disabled(store, trigger.plan.destination):
        return why_waiting(store, trigger.plan.destination, now)
    try:
        check_filters(store.game, trigger.plan)
    except BadInput as error:
        return f"The game's definition no longer suits its filters. {error}"
    if (most := trigger.plan.max_per_day) and counts.on(day_of(now, store.rules.timezone)) >= most:
        return f"Today's {most:,} players have entered."
    if Outbox(store, trigger.name).room() <= 0:
        return "Its outbox is full. Check the destination."
    return None


def _free(
    feed: FeedState,
    scoring: Scoring,
    trigger: StoredTrigger,
    memory: _TriggerMemory,
    places: list[PlayerKey],
    opens: int,
) -> tuple[RankedRows, dict[bytes, list[Window]]]:
    """The rows of those who still match and whom nothing bars, and their earlier entries."""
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
    """Those of them who pass the filters as they are stored at this moment, in the same order."""
    game, found = store.game, zip(places, read_players(store, places), strict=True)
    players = {place: player for place, player in found if player and is_listed(player, store.rules)}
    rows = rows_of(players.items(), store.rules)
    rows = scored(rows, scoring.model, scoring.timeline, filters.horizon or game.churn_after)
    in_state = (silences(rows, scoring.timeline) < game.churn_after) == (filters.state == "active")
    return rows[in_state & matching(rows, game, filters)], players


def _message(trigger: StoredTrigger, entrant: Entrant, player: Player, opens: int, now: int) -> QueuedMessage:
    data = {
        "trigger": trigger.plan.id,
        "risk": entrant.risk,
        "value": entrant.value,
        "value_at_risk": entrant.value_at_risk,
        "last_seen": format_time(player.last_seen),
        "reasons": entrant.reasons,
        "segments": entrant.segments,
    }
    # By the session's start, which stays the same while the session grows.
    message_id = trigger.message_id(entrant.player, player.open[-1].first if player.open else player.past.end)
    return QueuedMessage(
        message_id, "player.at_risk", opens, now, data, (entrant.shard, entrant.player), player.last_seen
    )
