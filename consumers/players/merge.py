"""Makes one player of a guest and an account.

While neither has a settled session, the result is just what all of their events would have made of one player. Two
settled pasts cannot be interleaved: counts add, and what depends on order comes from the id that was seen first.
"""

import math

from msgspec.structs import replace

from consumers.players import aggregates, early
from consumers.players.player import EarlyWindow, Player, Session, SessionStats, unpack_aggregates
from consumers.players.presence import shifted
from consumers.players.rules import Rules
from consumers.players.settle import close_oldest
from consumers.players.waits import note_return
from schemas import limits
from schemas.times import DAY, HOUR, SECOND


def merge(account: Player, guest: Player, rules: Rules) -> Player:
    """The account, with the play of both. Neither argument may be used afterwards."""
    merged = without_play(account, rules)
    merged.excluded |= guest.excluded
    if merged.excluded:
        return merged
    first, second = sorted((account, guest), key=lambda each: (not each.past.sessions, each.first_seen))
    merged.events = first.events + second.events
    merged.first_seen = _earliest(first.first_seen, second.first_seen)
    merged.last_seen = max(first.last_seen, second.last_seen)
    for each in (first, second):
        merged.hours |= shifted(each.hours, merged.last_seen // HOUR - each.last_seen // HOUR)
    merged.segments = list(map(max, first.segments, second.segments))
    if rules.valuation:
        merged.value = rules.valuation.merge(first.value, second.value)
    _merge_pasts(merged, first, second, rules)
    _merge_thresholds(merged, first, second, rules)
    merged.open = sorted(first.open + second.open) if rules.by_summaries else _joined(first.open + second.open, rules)
    _merge_aggregates(merged, first, second, rules)
    merged.record = first.record
    merged.record.absorb(second.record)
    if merged.record.stopped != merged.last_end:
        merged.record.stopped = 0
    while len(merged.open) > limits.OPEN_SESSIONS:
        close_oldest(merged, rules)
    return merged


def without_play(player: Player, rules: Rules) -> Player:
    """Only who they are: their ids, and whether they were erased or are excluded."""
    bare = rules.new_player(player.id)
    bare.erased, bare.guests, bare.excluded = player.erased, player.guests, player.excluded
    bare.sent_as = player.sent_as
    return bare


def _earliest(*times: int) -> int:
    """0 stands for never."""
    return min(filter(None, times), default=0)


def _joined(sessions: list[Session], rules: Rules) -> list[Session]:
    joined: list[Session] = []
    for session in sorted(sessions, key=lambda each: each.first - each.lead):
        if joined and session.first - session.lead <= joined[-1].end + rules.gap:
            joined[-1].absorb(session)
        else:
            joined.append(session)
    return joined


def _merge_pasts(merged: Player, first: Player, second: Player, rules: Rules) -> None:
    """The second's settled sessions are numbered after the first's."""
    before = first.past.sessions
    merged.past = _added(first.past, second.past, rules.churn_after) if second.past.sessions else first.past
    merged.activated_in = [
        own or (other and before + other) for own, other in zip(first.activated_in, second.activated_in, strict=True)
    ]
    merged.lapses = (first.lapses + second.lapses)[: limits.FOLLOWED_LAPSES]
    for each in (first, second):
        note_return(merged, each.past.start)
        note_return(merged, each.past.end)
    if first.run:
        merged.run, merged.lapsed = first.run, first.lapsed
    elif second.run:
        merged.run, merged.lapsed = before + second.run, second.lapsed


def _added(first: SessionStats, second: SessionStats, churn_after: int) -> SessionStats:
    """Exact where the second began after the first had ended, on a later day."""
    older, newer = sorted((first, second), key=lambda past: past.end)
    between, fading = max(newer.start - older.end, 0), (older.end - newer.end) / churn_after
    start = min(first.start, second.start)
    return replace(
        newer,
        sessions=first.sessions + second.sessions,
        start=start,
        events=first.events + second.events,
        days=min(first.days + second.days, newer.end // DAY - start // DAY + 1),
        gap=newer.gap if newer.sessions > 1 else between // SECOND,
        idle=min(first.idle + second.idle + between // SECOND, (newer.end - start) // SECOND),
        lapses=first.lapses + second.lapses + (between >= churn_after),
        fast=newer.fast + round(older.fast * math.exp(fading * 7)),
        medium=newer.medium + round(older.medium * math.exp(fading)),
        slow=newer.slow + round(older.slow * math.exp(fading / 4)),
    )


def _merge_thresholds(merged: Player, first: Player, second: Player, rules: Rules) -> None:
    merged.reached = list(map(_earliest, first.reached, second.reached))
    for threshold, place, times in rules.counted:
        one, other = first.progress[place], second.progress[place]
        needed = max(times - one[0] - other[0], 0)
        matches = sorted(one[1:] + other[1:])[:needed]
        merged.progress[place] = [one[0] + other[0], *matches]
        if len(matches) == needed:
            merged.reached[threshold] = _earliest(merged.reached[threshold], matches[-1] if needed else merged.past.end)


def _merge_aggregates(merged: Player, first: Player, second: Player, rules: Rules) -> None:
    if window := first.early_window or second.early_window:
        other = second if window is first.early_window else first
        if window.end and other.past.sessions and window.sessions is not None:
            window.sessions += other.past.sessions
    elif merged.past.sessions >= rules.early_sessions:
        # Neither past filled the window alone, so nobody knows where it ends, and it teaches nothing.
        window = EarlyWindow(early.features(first, rules), 0, None)
    if window:
        merged.early_window, merged.latest = window, aggregates.merge(first.aggregates, second.aggregates)
        return
    for player in (first, second):
        parts = [*map(unpack_aggregates, player.early_aggregates), player.latest]
        for time, part in zip(player.early_times, parts, strict=False):
            early.include(merged, time, time, time, part, rules)
    for session in merged.open:
        early.include(merged, session.first, session.first, session.end, None, rules)
