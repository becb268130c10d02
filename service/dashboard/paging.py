"""Cuts a table of dates into pages, and offers the usual periods."""

from collections.abc import Iterable
from datetime import date, timedelta
from typing import NamedTuple


class DatePage(NamedTuple):
    """The dates of one page, which is named by its latest date so that it stays the same as days are added."""

    dates: list[date]
    """Newest first."""
    total: int
    newer: date | None
    older: date | None


def page_of(dates: Iterable[date], latest: date | None, size: int) -> DatePage:
    """Return the page that begins at `latest`, or else at the newest date. One before all dates gives the oldest."""
    every = sorted(set(dates), reverse=True)
    start = min(sum(day > latest for day in every), max(len(every) - 1, 0)) if latest else 0
    newer = every[max(start - size, 0)] if start else None
    older = every[start + size] if start + size < len(every) else None
    return DatePage(every[start : start + size], len(every), newer, older)


def usual_periods(today: date) -> dict[str, tuple[date | None, date | None]]:
    """Return the first and last day of each period that a page links to."""
    month = today.replace(day=1)
    end_of_last_month = month - timedelta(1)
    return {
        "All time": (None, None),
        "Last 30 days": (today - timedelta(29), None),
        "Last 90 days": (today - timedelta(89), None),
        f"{month:%B}": (month, None),
        f"{end_of_last_month:%B}": (end_of_last_month.replace(day=1), end_of_last_month),
    }
