"""Gaps and shortfalls as status, snapshots and imports show them, each with what to do."""

from collections.abc import Collection, Iterable
from typing import Literal

from consumers.players.timeline import NEVER, GameTimeline, Gap, Shortfall
from schemas.feed import FeedGap, FeedShortfall
from schemas.game import Game
from schemas.times import describe_time, format_time

_TRUST = "add this time to `trust` under [feed] in game.toml"
_REMEDY = "Check what sends the events. If the feed works, release the messages with `POST /v1/feed/release`."
_EFFECTS = {
    "everyone": f"Their events may be missing, so triggers hold all messages until play recovers. {_REMEDY}",
    "silent_players": f"Triggers send again, but not to the players who have been silent since then. {_REMEDY}",
    "nobody": "An operator has released the messages.",
}


def report_gaps(timeline: GameTimeline, game: Game) -> list[FeedGap]:
    """Describe each gap of the timeline, with what happened and what to do."""
    return [
        FeedGap(
            start=format_time(gap.start),
            end=None if gap.end > timeline.clock else format_time(gap.end),
            segment=gap.label(game),
            expected=gap.expected,
            observed=gap.observed,
            cause=gap.cause,
            provisional=not gap.final,
            message=f"{_what_happened(gap, timeline, game)} {_what_to_do(gap, timeline)}",
        )
        for gap in timeline.gaps
    ]


def _what_happened(gap: Gap, timeline: GameTimeline, game: Game) -> str:
    feed = f"The feed of {label}" if (label := gap.label(game)) else "The feed"
    is_open = gap.end > timeline.clock
    when = (
        f"has had a gap since {describe_time(gap.start)}"
        if is_open
        else f"had a gap from {describe_time(gap.start)} to {describe_time(gap.end)}"
    )
    evidence = {
        "declared": "as game.toml declares",
        "silence": "when nobody played for too long to be chance, though too few returns were due to judge by",
        "shortfall": f"with {gap.observed:,} player-hours where {gap.expected:,} were expected",
    }[gap.cause]
    whose = "those players" if label else "players"
    effect = (
        f"Answers about {whose} stay as they were then, and are stale."
        if is_open
        else "No silence in it counts as churn."
    )
    return f"{feed} {when}, {evidence}. {effect}"


def _what_to_do(gap: Gap, timeline: GameTimeline) -> str:
    if gap.cause == "declared":
        return (
            "When it has ended, give it a `to` in game.toml."
            if gap.end == NEVER
            else "Import its events if you have them."
        )
    if gap.end > timeline.clock:
        return f"Check the sender, and import what is missing. If players really have left, {_TRUST}."
    lasted = "It closed because it had lasted: the play since then is taken as normal. " * gap.new_normal
    return f"{lasted}Import its events if you have them. If the feed did work, {_TRUST}, and run `onemore rebuild`."


def report_shortfalls(
    shortfalls: Iterable[Shortfall], holding: Collection[Shortfall], clock: int
) -> list[FeedShortfall]:
    """Describe each shortfall, with whose messages it holds. `holding` has those that no operator has released."""
    reports = []
    for each in shortfalls:
        holds: Literal["everyone", "silent_players", "nobody"] = "nobody"
        if each in holding:
            holds = "everyone" if each.end > clock else "silent_players"
        reports.append(
            FeedShortfall(
                start=format_time(each.start),
                cause=each.cause,
                expected=each.expected,
                observed=each.observed,
                holds=holds,
                message=f"{describe_shortfall(each)} {_EFFECTS[holds]}",
            )
        )
    return reports


def describe_shortfall(shortfall: Shortfall) -> str:
    """Return a sentence that gives the evidence for a shortfall."""
    since, counts = describe_time(shortfall.start), f"{shortfall.observed:,} where {shortfall.expected:,} were expected"
    return {
        "quiet": f"Far fewer players than usual have been seen since {since}: {counts}.",
        "regulars": f"Many regular players stopped together around {since}, with returns at {counts}.",
        "restart": f"Onemore was down, and nobody has played since {since}.",
    }[shortfall.cause]
