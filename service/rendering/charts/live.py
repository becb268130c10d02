"""Charts of the present: the spread of risk, the flow of events, one player, and a campaign."""

from collections.abc import Sequence

from consumers.runtime.wall_clock import now
from schemas.analytics import Verdict
from schemas.answers import PlayerDetails, Risk
from schemas.campaign import Breakdown, Lift, VariantResult
from schemas.feed import FeedGap
from schemas.status import Hour, RiskBand
from schemas.times import DAY, HOUR, parse_time
from service.rendering.charts import axes
from service.rendering.charts.figure import Chart
from service.rendering.charts.marks import (
    BLUE,
    GAP,
    GREY,
    INK,
    ORANGE,
    Bars,
    Key,
    Line,
    Mark,
    Points,
    Shade,
    Upright,
    interval,
)
from service.rendering.words import chance, counted, moment

_BANDS_PER_BAR = 5
_FLOW_HOURS = 7 * 24
_PART_GAP = Key("Gap in a segment's feed", "#ecd3e2", "box")

_LIFT_KEYS = {
    "better": Key("Returned more", BLUE, "point"),
    "unclear": Key("Could be chance", GREY, "point"),
    "worse": Key("Returned less", ORANGE, "point"),
}


def spread(bands: list[RiskBand], churn_after: str) -> Chart:
    starts = range(0, len(bands), _BANDS_PER_BAR)
    players = [sum(band.players for band in bands[at : at + _BANDS_PER_BAR]) for at in starts]
    likely, unlikely = Key("More likely to churn", ORANGE, "box"), Key("More likely to return", BLUE, "box")
    bars = Bars(
        [(at + _BANDS_PER_BAR / 2) / 100 for at in starts],
        players,
        [(unlikely if at < 50 else likely).colour for at in starts],
        [f"Risk {at}–{at + _BANDS_PER_BAR}%\n{counted(n, 'player')}" for at, n in zip(starts, players, strict=True)],
        _BANDS_PER_BAR / 100,
    )
    return Chart(
        "Spread of risk",
        f"Active players by the chance that their present silence lasts {churn_after}. Silence moves a player to the "
        "right, and playing moves them back.",
        [bars],
        axes.shares("Churn risk"),
        axes.from_zero("Active players", players),
        [unlikely, likely],
    )


def flow(hours: list[Hour], gaps: list[FeedGap]) -> Chart:
    events = {parse_time(hour.time): hour.events for hour in hours}
    end = max(events) + HOUR
    if any(gap.end is None and gap.segment is None for gap in gaps):  # It may begin where the events end.
        end = max(end, min(now() // HOUR * HOUR, end + 2 * DAY))
    times = range(max(min(events), end - _FLOW_HOURS * HOUR), end, HOUR)
    start = min(times[0], end - DAY)
    spans = [(gap.segment, parse_time(gap.start), parse_time(gap.end or end)) for gap in gaps]
    spans = [(segment, low, high) for segment, low, high in spans if low < end and high > start]
    shades = [Shade(_PART_GAP if segment else GAP, low, high) for segment, low, high in spans]

    def text(time: int) -> str:
        feeds = [f" of {segment}" if segment else "" for segment, low, high in spans if low - HOUR < time < high]
        notes = "".join(f"\nIn a gap in the feed{whose}" for whose in feeds)
        return f"{moment(time)}\n{counted(events.get(time, 0), 'event')}{notes}"

    applied, counts = Key("Applied events", BLUE, "box"), [events.get(time, 0) for time in times]
    middles = [time + HOUR / 2 for time in times]
    return Chart(
        "Event flow",
        "Events by the hour in which they happened, for the latest week of play."
        + " Shaded hours are in a gap in the feed, where no silence counts as churn." * bool(shades),
        [*shades, Bars(middles, counts, [applied.colour] * len(times), list(map(text, times)), HOUR)],
        axes.times(start, end),
        axes.from_zero("Events per hour", counts),
        [applied, *dict.fromkeys(shade.key for shade in shades)],
    )


def risk_ahead(player: PlayerDetails, risk: Risk) -> Chart:
    curve = [(parse_time(point.time), point.risk) for point in player.risk_ahead]
    latest, present = parse_time(risk["as_of"]), risk["risk"] or 0
    so_far, ahead, today = Key("So far", GREY, "solid"), Key("If silent", ORANGE, "dot"), Key("Latest", INK, "point")
    parts = {so_far: curve}
    if player.state == "active":
        parts = {
            so_far: [*(point for point in curve if point[0] < latest), (latest, present)],
            ahead: [(latest, present), *(point for point in curve if point[0] > latest)],
        }
    marks: list[Mark] = [
        Line(
            key,
            [time for time, _ in part],
            [value for _, value in part],
            [f"{moment(time)}\nRisk {chance(value)}" for time, value in part],
            dotted=False,
        )
        for key, part in parts.items()
    ]
    if ahead in parts:
        marks.append(Points(today, [latest], [present], [today.name], radius=5.5))
    times = [time for part in parts.values() for time, _ in part]
    return Chart(
        "How risk climbs with silence",
        "From the end of the last session to the moment when the silence counts as churn. A new session starts a new "
        "curve.",
        marks,
        axes.times(min(times), max(times)),
        axes.shares("Churn risk"),
        [so_far, ahead, today] if ahead in parts else [],
    )


def lift(found: Lift, verdict: Verdict) -> Chart:
    value, low, high = (100 * each for each in (found.value, found.low, found.high))
    key = Key("Lift, with its 95% interval", {"better": BLUE, "worse": ORANGE, "unclear": GREY}[verdict], "point")
    return Chart(
        "Lift in return rate",
        "The treated group's return rate less the holdout's, adjusted for who was in each. "
        "If the line crosses zero, the difference could be chance.",
        [Upright(0), *interval(key, 0, value, low, high, _points(value, low, high))],
        axes.around_zero("Percentage points", [low, high, 1]),
        axes.rows("Treated less holdout", ["All"]),
        [key],
        pointing="y",
    )


def _points(value: float, low: float, high: float) -> str:
    return f"{value:+z.1f} points ({low:+z.1f} to {high:+z.1f})"


def lift_by_variant(variants: Sequence[VariantResult]) -> Chart:
    """Draw the lift of each variant that has one."""
    lifts = [(each.variant, each.lift, each.verdict) for each in variants if each.lift and each.verdict]
    marks: list[Mark] = [Upright(0)]
    for row, (name, found, verdict) in enumerate(lifts):
        value, low, high = (100 * each for each in (found.value, found.low, found.high))
        text = f"{name}\n{_points(value, low, high)}"
        marks += interval(_LIFT_KEYS[verdict], row, value, low, high, text)
    return Chart(
        "Lift by variant",
        "Each variant's return rate less the holdout's, with its 95% interval.",
        marks,
        axes.around_zero("Percentage points", [100 * end for _, found, _ in lifts for end in (found.low, found.high)]),
        axes.rows("Variant", [name for name, _, _ in lifts]),
        list(_LIFT_KEYS.values()),
        pointing="y",
    )


def lift_by_group(family: Breakdown, variant: str | None = None) -> Chart:
    keys = list(_LIFT_KEYS.values())
    marks: list[Mark] = [Upright(0)]
    for row, group in enumerate(family.groups):
        value, low, high = (100 * each for each in (group.value, group.low, group.high))
        text = f"{group.name}\n{_points(value, low, high)}, {group.players:,} players"
        marks += interval(keys[0 if low > 0 else 2 if high < 0 else 1], row, value, low, high, text)
    return Chart(
        f"Lift {f'of {variant} ' if variant else ''}by {family.by.removeprefix('segment:')}",
        "Each group's lift in return rate, with its 95% interval. Each is drawn towards the mean, to allow for luck.",
        marks,
        axes.around_zero(
            "Percentage points", [100 * end for group in family.groups for end in (group.low, group.high)]
        ),
        axes.rows("At entry", [group.name for group in family.groups]),
        keys,
        pointing="y",
    )
