"""What a property's value means. Sources spell one thing in many ways: true, 1 and "TRUE"; 3, 3.0 and "3"."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from schemas import limits

NOT_SET = "(not set)"
"""In a split or a filter, the players who have never had a value of the property."""

_NUMERAL = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d{1,30})?", re.ASCII)
PADDED = r"-?[0-9]+\.[0-9]*[1-9]0+"
"""A decimal whose last zeros would be lost in a number. As a label, level 1.10 is not level 1.1."""
_PADDED = re.compile(PADDED)
_LARGEST = int(limits.LARGEST_NUMBER)
_TRUTHS = {"true": 1, "false": 0}


def plain(value: Any) -> int | float | str | None:
    """Return one form for all spellings of a value, or None for null, NaN, infinity, a list or an object."""
    if isinstance(value, str):
        numeral = _NUMERAL.fullmatch(value)
        if not numeral:
            return _TRUTHS.get(value.lower(), value) if len(value) < 6 else value
        value = float(value) if numeral[2] else int(value)
    if isinstance(value, float):
        return None if not math.isfinite(value) else int(value) if value.is_integer() else value
    return int(value) if isinstance(value, int) else None


def spelled(value: Any) -> int | float | str | None:
    """Return the form by which labels are compared. It is that of `plain`, except that "1.10" stays text."""
    return value if isinstance(value, str) and _PADDED.fullmatch(value) else plain(value)


def number(value: Any) -> int | float | None:
    """Return the value as a number, or None if it is other text, or is too large to be a measurement."""
    if type(value) is float:
        value = int(value) if value.is_integer() else value  # NaN and infinity fail the bounds.
    elif type(value) is not int:
        value = plain(value)
        if value is None or isinstance(value, str):
            return None
    return value if abs(value) <= _LARGEST else None


def label(value: Any) -> str:
    """Return a segment's value as text, which is empty if the value is missing."""
    if not isinstance(value, str):
        value = str(value).lower() if isinstance(value, bool) else plain(value)
    return "" if value is None else str(value)[: limits.SEGMENT_CHARACTERS]


def usual_label(value: str) -> str:
    """Return the label for a value as a program writes it: `true` for `True`, and `2` for `2.0`."""
    return value.lower() if value.lower() in _TRUTHS else label(spelled(value))


def labels_meant_by(values: Iterable[str]) -> set[str]:
    """Return every label that a filter's values may stand for. A player who has no value has the empty label."""
    return {form for value in values for form in (value, "" if value == NOT_SET else usual_label(value))}


@lru_cache(maxsize=4096)
def is_label(column: str) -> bool:
    """Say whether a column holds ids or versions, whose digits are no quantity: version 1.10 is not 1.1."""
    return re.search(r"(?i:(^|[\s_.-])id|version)$|[a-z]I[dD]$", column) is not None
