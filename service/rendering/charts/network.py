"""Charts of the activation network, the retention curve and player types.

Weights are shown as odds ratios, and those into `quit` are turned round into the odds of playing again, so that blue
and "above 1" mean more of something good everywhere.
"""

import math
from itertools import cycle

from schemas.network import QUIT_NODE, Edge, NetworkPart, PlayerType, RetentionPart, TypesPart
from service.rendering.charts import axes
from service.rendering.charts.figure import Chart
from service.rendering.charts.marks import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    Cell,
    CellGrid,
    Dash,
    Key,
    Line,
    Mark,
    Points,
    Ribbon,
    Upright,
    blend,
    interval,
)
from service.rendering.words import times

_AGAIN = "play again"
_FEWEST_SEEN = 5
"""Players behind a point of a curve."""
_LESS, _BLANK, _MORE = "#e8802e", "#f0f2f6", "#3d9fd8"
"""Light enough for dark text."""
_WEIGHTS = [(-2, _LESS), (-0.3, "#f9dcc4"), (0, _BLANK), (0.3, "#c9e2f2"), (2, _MORE)]
_SHARES = [(0, _BLANK), (0.5, "#6db1d9"), (1, "#004a75")]
_TYPES: list[tuple[str, Dash]] = [
    (BLUE, "solid"),
    (AMBER, "dash"),
    (GREEN, "dot"),
    (PINK, "dashdot"),
    (INK, "longdash"),
]


def influence(network: NetworkPart) -> Chart:
    sources = [node.name for node in network.nodes if node.name != QUIT_NODE]
    targets = [QUIT_NODE, *sources]
    nested = any(edge.implied for edge in network.edges)
    cells = [
        Cell(
            targets.index(edge.target),
            sources.index(edge.source),
            "#fff" if edge.implied else blend(_WEIGHTS, _turned(edge)[0] if edge.found else 0),
            _described(edge),
            times(_turned(edge)[0]) if edge.found else "",
        )
        for edge in network.edges
    ]
    return Chart(
        "Influence matrix",
        "Read along a row: ×2 means that players who have that activation have twice the odds of what the column "
        "names, with the other activations held fixed. Only links that are sizeable and stand out from chance are "
        "filled in. They are associations, not proof of cause."
        + " A pair in which one implies the other, as a higher score does a lower, is left blank."
        * nested,
        [CellGrid(cells), Upright(0.5, "solid")],
        axes.columns("Odds of this in a session", [_AGAIN, *sources]),
        axes.rows("Players who have this", sources),
        [Key("More likely", _MORE, "box"), Key("Less likely", _LESS, "box"), Key("Weak or unclear", "#e4e8ee", "box")],
        pointing="nearest",
    )


def staying(network: NetworkPart) -> Chart | None:
    edges = sorted((e for e in network.edges if e.target == QUIT_NODE and e.sessions), key=lambda edge: edge.weight)
    if not edges:
        return None
    stay, leave = Key("Associated with staying", BLUE, "point"), Key("Associated with quitting", ORANGE, "point")
    unclear, tenure = Key("Weak or unclear", GREY, "point"), Key("At equal sessions played", INK, "ring")
    ending, endings = Key("Looks like an ending", INK, "point"), {node.name for node in network.nodes if node.ending}
    keys = [
        ending if edge.source in endings else unclear if not edge.found else stay if edge.weight < 0 else leave
        for edge in edges
    ]
    marks: list[Mark] = [Upright(1)]
    for row, (edge, key) in enumerate(zip(edges, keys, strict=True)):
        value, low, high = map(math.exp, _turned(edge))
        marks += interval(key, row, value, low, high, _described(edge))
    alike = [-(edge.weight_with_tenure or 0) for edge in edges]
    texts = [f"{tenure.name}: {times(weight)}" for weight in alike]
    reached = [-0.25, 0.25, *alike, *(end for edge in edges for end in _turned(edge))]
    return Chart(
        "What goes with staying",
        "To the right of the line, players who have the activation play again more often than others with the same "
        "other activations. Whiskers are 95% intervals. A link counts if it is sizeable, and also holds among players "
        "with as many sessions (the ring).",
        [*marks, Points(tenure, list(map(math.exp, alike)), range(len(edges)), texts, radius=3.5)],
        axes.logarithmic(
            "Odds of playing again", math.exp(min(reached) - 0.05), math.exp(max(reached) + 0.05), axes.ratio
        ),
        axes.rows("Activation", [edge.source for edge in edges]),
        [*(key for key in (stay, leave, ending, unclear) if key in keys), tenure],
        pointing="y",
    )


def _turned(edge: Edge) -> tuple[float, float, float]:
    return (-edge.weight, -edge.high, -edge.low) if edge.target == QUIT_NODE else (edge.weight, edge.low, edge.high)


def _described(edge: Edge) -> str:
    value, low, high = map(times, _turned(edge))
    link = f"{edge.source} → {_AGAIN if edge.target == QUIT_NODE else edge.target}"
    if edge.implied:
        return f"{link}\nLeft out: by definition, one implies the other"
    if not edge.sessions:
        return f"{link}\nNever seen in this order"
    return f"{link}\nOdds {value} (95% interval {low} to {high}){'' if edge.found else ', weak or unclear'}"


def retention(part: RetentionPart, churn_after: str) -> Chart:
    observed, full = Key("Observed", INK, "solid"), Key("Network with tenure, and its quartiles", BLUE, "dash")
    plain, flat = Key("Network alone", AMBER, "dashdot"), Key("Constant quit rate", GREY, "dot")
    # Past the last few players, the observed curve is noise.
    sessions = part.sessions[: max(sum(seen >= _FEWEST_SEEN for seen in part.seen), 2)]
    band = part.sdbn_with_tenure

    def shown(curve: list[float]) -> list[float]:
        return [max(value, 0.01) for value in curve[: len(sessions)]]

    curves = ((observed, part.observed), (full, band.mean), (plain, part.sdbn.mean), (flat, part.exponential))
    lines = [
        Line(
            key,
            sessions,
            shown(y),
            [f"Session {at}\n{key.name}: {left:,.0f}" for at, left in zip(sessions, y, strict=False)],
            dotted=key == observed,
        )
        for key, y in curves
    ]
    fewest = max(part.observed[len(sessions) - 1] / 3, 0.8)
    return Chart(
        "Retention curve",
        f"Players who reach each session without a silence of {churn_after}. On this scale a constant quit rate is a "
        "straight line; a curve that flattens means that those who stay grow less likely to leave.",
        [Ribbon(BLUE, sessions, shown(band.q25), shown(band.q75)), *lines],
        axes.linear("Session number", 1, sessions[-1], whole=True),
        axes.logarithmic("Players left (log scale)", fewest, part.observed[0] * 1.15),
        [key for key, _ in curves],
        height=240,
    )


def type_retention(part: TypesPart) -> Chart:
    keys = [Key(f"{each.id}. {each.name}", *style) for each, style in zip(part.types, cycle(_TYPES), strict=False)]
    curves = [each.retention[: sum(n >= _FEWEST_SEEN for n in each.seen) or None] for each in part.types]
    least = min((share for curve in curves for share in curve if share > 0), default=1)
    lines = [
        Line(
            key,
            range(1, len(curve) + 1),
            [share or None for share in curve],
            [f"Session {at}\n{key.name}: {share:.0%}" for at, share in enumerate(curve, 1)],
        )
        for key, curve in zip(keys, curves, strict=True)
    ]
    return Chart(
        "Retention of each type",
        f"The share who reach each session without a lapse. Only players with {part.min_sessions} sessions or more "
        f"have a type, so all curves start high. Each ends where fewer than {_FEWEST_SEEN} players have got to.",
        lines,
        axes.linear("Session number", 1, max(len(line.x) for line in lines), whole=True),
        axes.logarithmic("Share left (log scale)", min(max(least, 0.005), 0.4) * 0.9, 1.05, axes.percentage),
        keys,
    )


def timeline(group: PlayerType, part: TypesPart) -> Chart:
    """Chart when a group's players reach each activation.

    Rows are in the same order for all groups: what most players have soonest comes first.
    """
    pace = {
        nodes[0].node: sum(sum(each.by_session) for each in nodes)
        for nodes in zip(*(each.timeline for each in part.types), strict=True)
    }
    nodes = sorted(group.timeline, key=lambda each: -pace[each.node])
    cells = [
        Cell(at, row, blend(_SHARES, share), f"{node.node}\n{share:.0%} by session {at}")
        for row, node in enumerate(nodes)
        for at, share in enumerate(node.by_session, 1)
    ]
    return Chart(
        f"Timeline: {group.name}",
        "The darker a cell, the more of these players have the activation by that session.",
        [CellGrid(cells)],
        axes.linear("Session number", 0.5, max(len(node.by_session) for node in nodes) + 0.5, whole=True),
        axes.rows("Activation", [each.node for each in nodes]),
        [Key("None have it", "#e4e8ee", "box"), Key("Half", "#6db1d9", "box"), Key("All", "#004a75", "box")],
        pointing="nearest",
    )
