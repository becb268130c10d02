"""Counts of the top-level fields that events have and Onemore does not read, so that a misspelling shows."""

from collections.abc import Mapping

from schemas import limits

OTHER = "(other)"


def capped(counts: Mapping[str, int]) -> dict[str, int]:
    """Keep the counts of the alphabetically first names, and add up the rest as `(other)`.

    Choosing by name means that neither the batches nor the order of events can change a count.
    """
    names = sorted(counts.keys() - {OTHER})[: limits.UNKNOWN_FIELDS]
    kept = {name: counts[name] for name in names}
    rest = sum(counts.values()) - sum(kept.values())
    return kept | {OTHER: rest} if rest else kept
