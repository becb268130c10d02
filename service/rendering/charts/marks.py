"""What is drawn between the axes, as SVG.

Places are percentages of the field, and sizes are pixels. So a chart fills any screen or sheet with no script, and its
text and strokes keep their size.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from markupsafe import Markup

from service.rendering.charts.axes import Axis

# From Okabe and Ito's palette for colour-blind readers. Blue stands for staying and orange for leaving.
BLUE, ORANGE, GREEN, PINK, AMBER = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"
INK, GREY, PALE = "#1b2433", "#778396", "#c3cad6"

Dash = Literal["solid", "dash", "dot", "dashdot", "longdash"]

_STRETCHED = Markup('<svg viewBox="0 0 100 100" preserveAspectRatio="none"{}>{}</svg>')
_FEW_POINTS, _FEW_BARS = 12, 100


class Key(NamedTuple):
    """An entry of a legend, and the look of its marks."""

    name: str
    colour: str
    mark: Dash | Literal["box", "point", "ring"]


GAP = Key("Gap in the feed", "#f8e2b0", "box")


class Field(NamedTuple):
    x: Axis
    y: Axis

    def left(self, x: float) -> float:
        return round(100 * self.x.share(x), 2)

    def top(self, y: float) -> float:
        return round(100 - 100 * self.y.share(y), 1)


class Hover(NamedTuple):
    x: float
    y: float
    text: str


class Mark:
    def svg(self, field: Field) -> Markup:
        raise NotImplementedError

    def hovers(self, field: Field) -> Iterator[Hover]:
        yield from ()


@dataclass(frozen=True)
class _Series(Mark):
    key: Key
    x: Sequence[float]
    y: Sequence[float | None]
    texts: Sequence[str] = ()
    """What pointing at each value shows."""

    def hovers(self, field: Field) -> Iterator[Hover]:
        return (Hover(x, y, text) for x, y, text in zip(self.x, self.y, self.texts, strict=False) if y is not None)

    def _known(self) -> list[tuple[float, float]]:
        return [(x, y) for x, y in zip(self.x, self.y, strict=True) if y is not None]


@dataclass(frozen=True)
class Points(_Series):
    radius: float | Sequence[float] = 4.5
    opacity: float = 1

    def svg(self, field: Field) -> Markup:
        radii = self.radius if isinstance(self.radius, Sequence) else [self.radius] * len(self.x)
        circles = "".join(
            f'<circle cx="{field.left(x):g}%" cy="{field.top(y):g}%" r="{radius:.2g}"/>'
            for (x, y), radius in zip(self._known(), radii, strict=False)
        )
        paint = 'fill="none" stroke-width="1.5" stroke' if self.key.mark == "ring" else "fill"
        return Markup(f'<g {paint}="{self.key.colour}" fill-opacity="{self.opacity}">{circles}</g>')


@dataclass(frozen=True)
class Line(_Series):
    """It breaks at a None, and shows its points if it has few."""

    dotted: bool = True

    def svg(self, field: Field) -> Markup:
        pairs = zip(self.x, self.y, strict=True)
        places = [None if y is None else (field.left(x), field.top(y)) for x, y in pairs]
        runs = [[place for place in run if place] for known, run in groupby(places, bool) if known]
        route = "".join("M" + " ".join(f"{left:g} {top:g}" for left, top in run) for run in runs)
        thin = " thin" if len(places) > 400 else ""
        path = Markup(f'<path class="line {self.key.mark}{thin}" stroke="{self.key.colour}" d="{route}"/>')
        clipped = any(not 0 <= top <= 100 for run in runs for _, top in run)
        line = _STRETCHED.format(Markup("" if clipped else ' overflow="visible"'), path)
        few = self.dotted and self.texts and not clipped and sum(map(len, runs)) <= _FEW_POINTS
        return line + Points(self.key, self.x, self.y, radius=3.5).svg(field) if few else line


@dataclass(frozen=True)
class Bars(Mark):
    """They rise from zero, or lie along the rows if the chart has rows."""

    places: Sequence[float]
    lengths: Sequence[float]
    colours: Sequence[str]
    texts: Sequence[str]
    pitch: float = 1
    """The distance between two neighbours."""

    def svg(self, field: Field) -> Markup:
        lying, few = bool(field.y.names), len(self.places) <= _FEW_BARS
        half = self.pitch * (0.35 if lying else 0.43 if few else 0.5)
        boxes = "".join(
            _box(field, (0, length), (at - half, at + half), colour)
            if lying
            else _box(field, (at - half, at + half), (0, length), colour)
            for at, length, colour in zip(self.places, self.lengths, self.colours, strict=True)
            if length
        )
        return Markup(f'<g class="{"bars" if few else "crowded"}">{boxes}</g>')

    def hovers(self, field: Field) -> Iterator[Hover]:
        x, y = (self.lengths, self.places) if field.y.names else (self.places, self.lengths)
        return map(Hover, x, y, self.texts)


class Cell(NamedTuple):
    column: int
    row: int
    colour: str
    text: str
    label: str = ""


@dataclass(frozen=True)
class CellGrid(Mark):
    cells: Sequence[Cell]

    def svg(self, field: Field) -> Markup:
        boxes = "".join(
            _box(field, (cell.column - 0.5, cell.column + 0.5), (cell.row - 0.5, cell.row + 0.5), cell.colour)
            for cell in self.cells
        )
        labels = Markup().join(
            Markup('<text x="{}%" y="{}%" dy=".35em">{}</text>').format(field.left(c.column), field.top(c.row), c.label)
            for c in self.cells
            if c.label
        )
        crowded = " small" if field.x.high > 13 else ""
        return Markup(f'<g class="cells{crowded}">{boxes}{labels}</g>')

    def hovers(self, field: Field) -> Iterator[Hover]:
        return (Hover(cell.column, cell.row, cell.text) for cell in self.cells)


@dataclass(frozen=True)
class Whisker(Mark):
    """Along a row, perhaps with a sign after it."""

    colour: str
    row: int
    low: float
    high: float
    width: float = 1.5
    sign: Key | None = None

    def svg(self, field: Field) -> Markup:
        left, right, top = field.left(self.low), field.left(self.high), field.top(self.row)
        ends = f'x1="{left}%" x2="{right}%" y1="{top}%" y2="{top}%"'
        line = f'<line {ends} stroke="{self.colour}" stroke-width="{self.width}"/>'
        sign = Markup('<text class="sign" x="{}%" y="{}%" dx="4" dy=".35em" fill="{}">{}</text>')
        return Markup(line) + (sign.format(right, top, self.sign.colour, self.sign.name) if self.sign else "")


@dataclass(frozen=True)
class Upright(Mark):
    """A line across the whole height."""

    x: float
    dash: Dash = "dash"

    def svg(self, field: Field) -> Markup:
        left = field.left(self.x)
        return Markup(f'<line class="upright {self.dash}" x1="{left}%" x2="{left}%" y2="100%"/>')


@dataclass(frozen=True)
class Shade(Mark):
    """The whole height, from one x to another."""

    key: Key
    low: float
    high: float

    def svg(self, field: Field) -> Markup:
        inside = max(self.low, field.x.low), min(self.high, field.x.high)
        return Markup(f'<g class="shade">{_box(field, inside, (field.y.low, field.y.high), self.key.colour)}</g>')


@dataclass(frozen=True)
class Ribbon(Mark):
    """The space between two curves."""

    colour: str
    x: Sequence[float]
    lows: Sequence[float]
    highs: Sequence[float]

    def svg(self, field: Field) -> Markup:
        outline = zip([*self.x, *self.x[::-1]], [*self.highs, *self.lows[::-1]], strict=True)
        route = " ".join(f"{field.left(x):g} {field.top(y):g}" for x, y in outline)
        return _STRETCHED.format("", Markup(f'<path fill="{self.colour}" opacity=".16" d="M{route}"/>'))


def interval(key: Key, row: int, value: float, low: float, high: float, text: str) -> list[Mark]:
    return [Whisker(key.colour, row, low, high, 2), Points(key, [value], [row], [text])]


def blend(stops: Sequence[tuple[float, str]], value: float) -> str:
    """Return the colour at that value, between the stops on either side."""
    value = min(max(value, stops[0][0]), stops[-1][0])
    (low, start), (high, end) = next(pair for pair in pairwise(stops) if value <= pair[1][0])
    channels = zip(bytes.fromhex(start[1:]), bytes.fromhex(end[1:]), strict=True)
    return "#" + bytes(round(a + (b - a) * (value - low) / (high - low)) for a, b in channels).hex()


def _box(field: Field, x: tuple[float, float], y: tuple[float, float], colour: str) -> str:
    (left, right), (top, bottom) = sorted(map(field.left, x)), sorted(map(field.top, y))
    size = f'width="{right - left:.4g}%" height="{bottom - top:.4g}%"'
    return f'<rect x="{left:g}%" y="{top:g}%" {size} fill="{colour}"/>'
