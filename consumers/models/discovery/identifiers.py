"""Numbers that name something. Task 12 is not twice task 6, so such numbers are never averaged."""

import re

import numpy as np
import pandas as pd

from consumers.players.values import is_label
from schemas.play import words

_THING = re.compile(
    r"\b(puzzle|level|stage|map|item|quest|mission|chapter|type|mode|kind|variant|character|task|problem|exercise"
    r"|question|lesson|course|module|unit|step|topic|track|song|card|deck|hero|weapon|product|room|world|zone|server"
    r"|team|guild|clan|opponent|category|class|status)( (number|num|no|nr))?$|\b(code|key|sku)$"
)


def is_identifier(name: str, values: pd.Series) -> bool:
    """Say whether a numeric property names things, judging by its name and by its values."""
    if is_label(name):
        return True
    if (values % 1).any():
        return False
    return bool(_THING.search(words(name))) or _never_repeats(values) or _is_jagged(values)


def _never_repeats(values: pd.Series) -> bool:
    """Say whether no value repeats, though so many measurements in so small a range would do so twenty times."""
    return bool(values.is_unique and len(values) ** 2 > 40 * (values.max() - values.min() + 1))


def _is_jagged(values: pd.Series) -> bool:
    """Say whether the counts of neighbouring values are unrelated.

    Neighbouring quantities are about equally common, but how common one name is says nothing of the next.

    Prices and rewards are jagged too, but are mostly round.
    """
    counts = values.value_counts().sort_index().to_numpy()
    if len(counts) < 12 or np.median(counts) < 20 or ((values % 5 == 0) | (values % 10 == 9)).mean() > 0.6:
        return False
    logs = np.log(counts)
    return bool(logs.var() > 4 * np.mean(1 / counts) and np.corrcoef(logs[1:], logs[:-1])[0, 1] < 0.3)
