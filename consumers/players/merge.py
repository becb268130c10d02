"""Makes one player of a guest and an account.

The result is what all of their events would have made of one player, as long as neither id has a session that falls
among the other's folded ones. Two folded pasts cannot be interleaved. Their counts add, and the terms that depend on
order are approximate until the next rebuild.
"""

import math

from msgspec.structs import replace

from consumers.players import aggregates
from consumers.players.fold import fold_oldest
from consumers.players.player import Outages, Player, Session, SessionStats
from consumers.players.rules import Rules
from schemas import limits
from schemas.times import DAY, SECOND


def merge(account: Player, guest: Player, rules: Rules, outages: Outages = ()) -> Player:
    """Return the account with the play of both. Neither argument may be used afterwards."""
    merged = without_play(account, rules)
    merged.excluded |= guest.excluded
    if merged.excluded:
        return merged
    first, second = sorted((account, guest), key=lambda each: (not each.past.sessions, each.first_seen))
    merged.events = first.events + second.events
    merged.first_seen = _earliest(first.first_seen, second.first_seen)
    merged.last_seen = max(first.last_seen, second.last_seen)
    merged.segments = list(map(max, first.segments, second.segments))
    merged.aggregates = aggregates.merge(first.aggregates, second.aggregates)
    if rules.valuation:
        merged.value = rules.valuation.merge(first.value, second.value)
    _merge_pasts(merged, first, second, rules, outages)
    _merge_thresholds(merged, first, second, rules)
    merged.open = sorted(first.open + second.open) if rules.by_summaries else _joined(first.open + second.open, rules)
    while len(merged.open) > limits.OPEN_SESSIONS:
        fold_oldest(merged, rules, outages)
    return merged


def without_play(player: Player, rules: Rules) -> Player:
    """Return a player with only their identity: their ids, and whether they were erased or are excluded."""
    bare = rules.new_player(player.id)
    bare.erased, bare.guests, bare.excluded = player.erased, player.guests, player.excluded
    bare.sent_as = player.sent_as
    return bare


def _earliest(*times: int) -> int:
    """Return the earliest of these times, where 0 stands for never."""
    return min(filter(None, times), default=0)


def _joined(sessions: list[Session], rules: Rules) -> list[Session]:
    joined: list[Session] = []
    for session in sorted(sessions, key=lambda each: each.first - each.lead):
        if joined and session.first - session.lead <= joined[-1].end + rules.gap:
            joined[-1].absorb(session)
        else:
            joined.append(session)
    return joined


def _merge_pasts(merged: Player, first: Player, second: Player, rules: Rules, outages: Outages) -> None:
    """Join two players' folded sessions. The second player's are numbered after the first's."""
    before = first.past.sessions
    merged.past = (
        join_pasts(first.past, second.past, rules.churn_after, outages) if second.past.sessions else first.past
    )
    merged.activated_in = [
        own or (other and before + other) for own, other in zip(first.activated_in, second.activated_in, strict=True)
    ]


def join_pasts(first: SessionStats, second: SessionStats, churn_after: int, outages: Outages = ()) -> SessionStats:
    """Join the folded sessions of two ids. It is exact if one began after the other had ended, on a later day."""
    older, newer = sorted((first, second), key=lambda past: past.end)
    between, fading = max(newer.start - older.end, 0), (older.end - newer.end) / churn_after
    between -= sum(max(min(end, newer.start) - max(start, older.end), 0) for start, end in outages)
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
