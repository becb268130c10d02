"""Applies an event to a player. Every change commutes, so events may come in any order.

`consumers.history` computes the same result by column, and a property test holds the two equal.
"""

from bisect import bisect_left, bisect_right, insort

from consumers.players.features import add
from consumers.players.fold import fold_oldest
from consumers.players.player import Outages, Player, Session
from consumers.players.rules import EventEffect, Rules
from consumers.players.signals import note
from consumers.players.values import label
from schemas import limits
from schemas.events import Event, InnerEvent, Properties


def apply(player: Player, event: Event, rules: Rules, unusable: dict[str, int], outages: Outages = ()) -> None:
    """Update the player's segments, value, sessions, activations and features with one event.

    An event that is not play changes only the segments and the value.
    `unusable` counts, by property, the values that a rule needed as a number and could not read as one.
    """
    time, properties = event.time, event.properties
    if rules.segments:
        apply_traits(player, time, properties, rules)
    if valuation := rules.valuation:
        for amount in valuation.amounts(event, unusable):
            player.value = valuation.add(player.value, time, amount)
    if not rules.is_play(event):
        return

    player.events += 1
    if time > player.last_seen:
        player.last_seen = time
    if time < player.first_seen or not player.first_seen:
        player.first_seen = time

    parts = [(event.name, properties)]
    if event.inner:
        parts += _inner_parts(event.inner, properties, rules)

    session = player.open[-1] if player.open else None
    if rules.by_summaries:
        session = Session(time, time, len(parts)) if event.summary or event.name in rules.summaries else None
    elif session and session.first <= time <= session.end + rules.gap and not event.duration:
        session.size += len(parts)
        if time > session.end:
            session.end, session.exit = time, 0
    else:
        session = _add_session(player, event, len(parts), rules)

    for name, properties in parts:
        effect = rules.effect(name, properties)
        if session:
            note(session, name, properties, effect.signal, time == session.end)
        if effect.attempt:
            effect.attempt.count_unusable(name, properties, unusable)
        if effect.firsts or effect.steps:
            _reach(player, effect, time)
        if effect.additions:
            add(player.aggregates, effect.additions, name, properties, unusable)

    if session and rules.by_summaries:
        insort(player.open, session)  # It is whole only now, and summaries of one instant are ordered by content.
    if len(player.open) > limits.OPEN_SESSIONS:
        fold_oldest(player, rules, outages)


def apply_traits(player: Player, time: int, traits: Properties, rules: Rules) -> None:
    """Keep the latest value of each segment. Of two at the same time, the greater text wins."""
    segments = player.segments
    for index, name in rules.segments:
        value = traits.get(name)
        if value is not None and (text := label(value)) and (time, text) > segments[index]:
            segments[index] = time, text


def _inner_parts(events: list[InnerEvent], inherited: Properties, rules: Rules) -> list[tuple[str, Properties]]:
    return [
        (inner["name"], inherited | (inner.get("properties") or {}))
        for inner in events
        if inner["name"] not in rules.ignored
    ]


def _reach(player: Player, effect: EventEffect, time: int) -> None:
    reached = player.reached
    for threshold in effect.firsts:
        if time < reached[threshold] or not reached[threshold]:
            reached[threshold] = time
    for threshold, place, times in effect.steps:
        if time < reached[threshold] or not reached[threshold]:
            reached[threshold] = _count_towards(player.progress[place], time, times)


def _add_session(player: Player, event: Event, size: int, rules: Rules) -> Session | None:
    """Make one session of the event and of the open sessions that it touches, and return it."""
    sessions, time, gap = player.open, event.time, rules.gap
    if time <= player.past.end + gap:
        return None  # The event belongs to a session that has been folded.
    # Bounded so that an event that arrives in time can never reach back into a session that has been folded.
    start = time - min(event.duration, rules.churn_after - gap - 1) if event.duration else time
    session = Session(time, time, size, time - start)
    if not sessions or sessions[-1].end < start - gap:
        sessions.append(session)
        return session
    low = bisect_left(sessions, start - gap, key=_end)
    high = bisect_right(sessions, time + gap, low, key=_start)
    for touched in sessions[low:high]:
        session.absorb(touched)
    sessions[low:high] = [session]
    return session


def _start(session: Session) -> int:
    return session.first - session.lead


def _end(session: Session) -> int:
    return session.end


def _count_towards(progress: list[int], time: int, times: int) -> int:
    """Note one more match, and return the time of the `times`-th earliest, or 0 while there are too few."""
    insort(progress, time, 1)
    needed = times - progress[0]
    if len(progress) <= needed:
        return 0
    del progress[max(needed, 1) + 1 :]
    return progress[-1]
