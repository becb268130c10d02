"""A chart, and its layout. `plot.html` puts it on the page, and `charts.js` shows its values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from markupsafe import Markup

from service.rendering.charts.axes import Axis
from service.rendering.charts.marks import Field, Key, Mark

_LETTER_PIXELS = 6.6
_FIELD_PIXELS = {"narrow": 150, "medium": 330, "wide": 620}
"""The least width at which style.css shows each set of ticks."""


class Label(NamedTuple):
    percent: float
    text: str


class Tip(NamedTuple):
    text: str
    left: float
    top: float


@dataclass(frozen=True)
class Chart:
    title: str
    reading: str
    """How to read it."""
    marks: Sequence[Mark]
    x: Axis
    y: Axis
    keys: Sequence[Key] = ()
    height: int = 220
    """The least, of the field. With rows, their names decide it."""
    pointing: Literal["x", "y", "nearest"] = "x"
    """Whether the pointer picks all values at one x, all in one row, or the nearest."""

    @property
    def field(self) -> Field:
        return Field(self.x, self.y)

    def svg(self) -> Markup:
        return Markup().join(mark.svg(self.field) for mark in self.marks)

    def x_labels(self) -> dict[str, list[Label]]:
        def room(label: str) -> float:
            return _LETTER_PIXELS * len(label) + 16

        return {
            width: [Label(self.field.left(value), text) for value, text in self.x.ticks(pixels, room)]
            for width, pixels in _FIELD_PIXELS.items()
        }

    def y_labels(self) -> list[Label]:
        return [Label(self.field.top(value), text) for value, text in self.y.ticks(self.height, lambda _: 27)]

    def column_labels(self) -> list[Label]:
        return [Label(self.field.left(at), name) for at, name in enumerate(self.x.names)]

    @staticmethod
    def pixels(labels: Sequence[Label]) -> int:
        """Estimate the width of the longest label in pixels, from its number of characters."""
        return round(_LETTER_PIXELS * max((len(label.text) for label in labels), default=0))

    def tips(self) -> list[Tip]:
        """Return the tooltips in the order of the arrow keys.

        Values that are picked together share one, with no line twice.
        """
        field, found = self.field, dict[tuple[float, float], Tip]()
        for x, y, text in (hover for mark in self.marks for hover in mark.hovers(field)):
            left, top = field.left(x), min(max(field.top(y), 0), 100)
            place = {"x": (x, 0), "y": (top, 0), "nearest": (top, left) if self.y.names else (left, top)}[self.pointing]
            first = found.setdefault(place, Tip(text, left, top))
            found[place] = first._replace(text="\n".join(dict.fromkeys(f"{first.text}\n{text}".split("\n"))))
        return [found[place] for place in sorted(found)]
