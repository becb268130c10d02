"""The filters that every question takes, as parameters of a route or a page."""

import re
from datetime import date
from typing import Annotated, Any

from fastapi import Depends, Query
from pydantic import BeforeValidator, Field
from xxhash import xxh32_hexdigest

from consumers.history.choice import PlayerChoice
from schemas import limits
from schemas.analytics import ActivityPeriod, Period
from schemas.filters import Segment

_LONGEST_FILE_NAME = 150


def _as_written(given: Any) -> Any:
    """Refuse the other spellings that pydantic takes for a date, such as a number of seconds."""
    if isinstance(given, str) and not re.fullmatch(r"\d{4}-\d\d-\d\d", given):
        raise ValueError("write a date such as 2026-03-01")
    return given


Day = Annotated[date, BeforeValidator(_as_written), Field(ge=date(1900, 1, 1), le=date(2999, 12, 31))]
Name = Annotated[str, Field(min_length=1, max_length=400)]
ActivityBy = Annotated[
    ActivityPeriod,
    Query(description="A row for each day, week or month, or one for `all` of the period. Weeks start on Monday."),
]
CohortsBy = Annotated[Period, Query(description="A cohort for each day, week or month. Weeks start on Monday.")]


def _repeated(description: str) -> Any:
    return Query(default_factory=list, max_length=limits.FILTER_VALUES, description=description)


async def _read_choice(
    segment: Annotated[
        list[Segment],
        _repeated(
            "NAME:VALUE keeps the players whose latest value of a segment, or of any other property, is VALUE. It may "
            "repeat: values of one name are alternatives, and different names must all hold."
        ),
    ],
    activated: Annotated[list[Name], _repeated("Keeps the players who have reached this activation. It may repeat.")],
    not_activated: Annotated[
        list[Name], _repeated("Keeps the players who have not reached this activation. It may repeat.")
    ],
    since: Annotated[
        Day | None,
        Query(
            description="The first day of the period, in the game's time zone. Activity shows the period's days, and "
            "the other tables take the players who began in it."
        ),
    ] = None,
    until: Annotated[Day | None, Query(description="The last day of the period, which is included.")] = None,
    split: Annotated[
        Name | None,
        Query(
            description=f"A property. The table is repeated for its {limits.SPLIT_VALUES} commonest values and for "
            "`other`, with the value in the column `split`."
        ),
    ] = None,
) -> PlayerChoice:
    """Read a question's filters.

    Equal filters give equal choices, however they were ordered, so that they share a cached answer.
    """
    segments, on, off = (tuple(sorted(set(each))) for each in (segment, activated, not_activated))
    return PlayerChoice(segments, on, off, since, until, split)


Choice = Annotated[PlayerChoice, Depends(_read_choice)]
"""A route or page that has a parameter of this type takes all of the shared filters."""


def choice_parameters(choice: PlayerChoice) -> list[tuple[str, str]]:
    """Return the query parameters that ask for this choice."""
    single = {"since": choice.since, "until": choice.until, "split": choice.split}
    return [
        *(("segment", each) for each in choice.segments),
        *(("activated", each) for each in choice.activated),
        *(("not_activated", each) for each in choice.not_activated),
        *((name, str(value)) for name, value in single.items() if value),
    ]


def download_name(table: str, choice: PlayerChoice, *more: str) -> str:
    """Name a download for its filters, as in `cohorts_country-US_since-2026-03-01`, without the extension.

    Only ASCII letters and digits are safe in every header and file system. A name that loses more than punctuation
    ends in a hash, so that different filters still give different files.
    """
    filters = [value if name == "segment" else f"{name}-{value}" for name, value in choice_parameters(choice)]
    words = [table, *more, *filters]
    name = "_".join(re.sub(r"[^A-Za-z0-9_.]+", "-", word).strip("-") for word in words)
    if len(name) > _LONGEST_FILE_NAME or not all(word.isascii() for word in words):
        return f"{name[:_LONGEST_FILE_NAME]}_{xxh32_hexdigest(repr(words).encode())}"
    return name
