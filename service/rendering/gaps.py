"""Gaps in the feed, as the banner and the findings tell of them."""

from collections.abc import Sequence

from schemas.feed import FeedGap
from schemas.status import Status
from schemas.times import describe_span, parse_span, parse_time
from service.rendering import words


def present(status: Status) -> list[FeedGap]:
    """Return the gaps that bear on the players who are active now.

    The open ones come first, and the whole game's before all.
    """
    since = parse_time(status.clock) - parse_span(status.game.churn_after) if status.clock else 0
    found = [gap for gap in status.gaps if gap.end is None or gap.provisional or parse_time(gap.end) > since]
    return sorted(found, key=lambda gap: (gap.end is None, gap.segment is None, gap.start), reverse=True)


def period(gap: FeedGap) -> str:
    if gap.end is None:
        return f"since {words.day(gap.start)}"
    return f"of {describe_span(parse_time(gap.end) - parse_time(gap.start))} from {words.day(gap.start)}"


def sentences(gaps: Sequence[FeedGap]) -> list[str]:
    if not gaps:
        return []
    last = max(gaps, key=lambda gap: gap.start)
    which = f"{period(last)}{f', in {last.segment} only' if last.segment else ''}"
    found = f"a gap {which}" if len(gaps) == 1 else f"{len(gaps)} gaps, the latest {which}"
    return [
        f"The feed has had {found}.",
        "No silence in a gap counts as churn, and counts that span one may be too low.",
        "New players just after one may be too high.",
    ]
