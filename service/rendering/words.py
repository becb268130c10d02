"""Numbers, times and terms as the pages show them."""

import datetime
import math
import re

from markupsafe import Markup, escape

from consumers.runtime.wall_clock import now
from schemas.filters import each_of
from schemas.snapshot import Population, Scope
from schemas.times import MINUTE, describe_span, parse_span, parse_time, to_datetime

REGRESSORS = {
    "zero_r": "The mean",
    "mean": "The mean",
    "linear": "Linear",
    "m5": "Model tree",
    "tree": "Tree",
    "additive": "Boosted trees",
}
DIRECTIONS = {"+": "Higher goes with more play", "-": "Higher goes with less play", "mixed": "No single direction"}
_RECENT = 5 * MINUTE


def count(number: float) -> str:
    return f"{number:,.0f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(number: float) -> str:
    """Format a number to three significant digits, or whole."""
    return count(number) if abs(number) >= 100 else f"{round(number, 4):.3g}"


def money(number: float) -> str:
    """Format an amount of money without its unit."""
    return count(number) if abs(number) >= 1000 or not number else f"{number:,.2f}"


def percent(share: float, digits: int = 0) -> str:
    return f"{share:.{digits}%}"


def chance(probability: float) -> str:
    """Format a probability so that it never rounds to a certainty."""
    return ">99%" if 0.99 < probability < 1 else "<1%" if 0 < probability < 0.01 else percent(probability)


def times(log_odds: float) -> str:
    ratio = math.exp(min(log_odds, 20))
    return f"×{ratio:,.0f}" if ratio >= 9.95 else f"×{ratio:.1f}" if ratio >= 0.95 else f"×{ratio:.2f}"


def day(time: str | int) -> str:
    return date(to_datetime(parse_time(time)))


def date(when: datetime.date) -> str:
    return f"{when.day} {when:%b %Y}"


def moment(time: str | int) -> str:
    return f"{day(time)}, {to_datetime(parse_time(time)):%H:%M} UTC"


def until(start: str, end: str) -> str:
    return describe_span(max(parse_time(end) - parse_time(start), 0))


def is_recent(time: str | int, within: int = _RECENT) -> bool:
    """Say whether a figure as of then still describes the present."""
    return abs(now() - parse_time(time)) < within


def before(time: str, as_of: str) -> str:
    """Say how long ago a time was. A reader counts "ago" from the present, so figures that stand still get a date."""
    if not is_recent(as_of):
        return day(time)
    return "Just now" if parse_time(as_of) - parse_time(time) < MINUTE else f"{until(time, as_of)} ago"


def span(written: str | int) -> str:
    """Write a span in words, such as "7 days" for "7d"."""
    words = describe_span(parse_span(written) if isinstance(written, str) else written)
    whole = re.fullmatch(r"(\d+) (d|h)", words)
    return counted(int(whole[1]), "day" if whole[2] == "d" else "hour") if whole else words


def scope(limit: Scope) -> str:
    since = f"since {day(limit.since)}" if limit.since else f"last {counted(limit.days, 'day')}" if limit.days else None
    return ", ".join(filter(None, [*each_of(limit.segment), since]))


def population(who: Population) -> str:
    whole = who.studied + sum(each.count for each in who.left_out)
    if not who.left_out:
        return f"It covers all {counted(whole, who.unit)}."
    reasons = "; ".join(f"{each.count:,} {each.reason}" for each in who.left_out)
    return f"It covers {who.studied:,} of {counted(whole, who.unit)}. Left out: {reasons}."


def prose(message: str) -> Markup:
    """Render a message of the service, with its `commands` set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(message))))


def in_currency(label: str, currency: str | None) -> str:
    """Return a label such as "Revenue (USD)"."""
    return f"{label} ({currency})" if currency else label
