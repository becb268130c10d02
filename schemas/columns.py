"""The `[columns]` and `[files]` tables of game.toml: how to read a flat file."""

import io
from datetime import UTC, datetime
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator

from schemas.table import Names, Table, Text

NAMED_TIME_FORMATS = ("day-first", "month-first", "excel")


def _time_format(text: str) -> str:
    if text in NAMED_TIME_FORMATS:
        return text
    moment = datetime(2026, 3, 14, tzinfo=UTC)
    try:
        if datetime.strptime(moment.strftime(text), text).replace(tzinfo=UTC).date() == moment.date():
            return text
    except Exception:  # A repeated directive raises re.error, an unknown one ValueError.
        pass
    raise ValueError(
        f'write {", ".join(NAMED_TIME_FORMATS)} or a strptime pattern with year, month and day, like "%d/%m/%Y %H:%M"'
    )


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'{name!r} is not a time zone; write a name such as "Europe/Berlin"') from None
    return name


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise ValueError(f'{name!r} is not a text encoding; write a name such as "windows-1251"') from None
    return name


class Columns(Table):
    player_id: Names = ()
    """The first of these with a value counts. "a.b" reaches into a JSON column."""
    guest_id: Names = ()
    """The device or anonymous id: the player of a row that has no `player_id`, and otherwise a link to it."""
    time: Names = ()
    """One column, or a date column and a time-of-day column."""
    name: Text | None = None
    event: Text | None = None
    """One name for all of a file's rows."""
    joined: Text | None = None
    """In a table of players, the column that says when each one began."""
    id: Text | None = None
    duration: Text | None = None
    duration_unit: Literal["us", "ms", "s", "m", "h"] | None = None
    order: Text | None = None
    time_format: Annotated[Text, AfterValidator(_time_format)] | None = None
    timezone: Annotated[Text, AfterValidator(_timezone)] | None = None
    encoding: Annotated[Text, AfterValidator(_encoding)] | None = None
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a file whose numbers all look like 1,234 or 1.234."""
