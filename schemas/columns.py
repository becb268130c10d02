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
    """These keys say how to read a flat file. Most files need none of them, because evident names are found in any
    spelling.
    """

    player_id: Names = ()
    """This column names the player. In a list, the first column with a value counts, and `a.b` reaches into a JSON
    column. By default it is `player_id`, `user_id`, `account_id` or the like, then a device's id, and then such a key
    in a JSON column. An id from a device's column, a `distinct_id` or any column but the first is read as
    `maybe_guest`.
    """
    guest_id: Names = ()
    """This column holds a device or anonymous id. It is the player of a row that has no `player_id`, and otherwise
    links to that player. By default it is `guest_id` or `anonymous_id`, or `device_id` and the like beside a `user_id`.
    """
    time: Names = ()
    """This column holds the time. Two columns are a date and a time of day. By default it is `time`, `timestamp`,
    `created_at`, `date` or the like, or the only column of times. A bare date or a load time gives way to a better
    column.
    """
    name: Text | None = None
    """This column holds the event's name. By default it is `event_name`, `event`, `event_type`, `name` or `action`."""
    event: Text | None = None
    """All of a file's rows get this name. Without it or a name column they are called `event`, or are named after their
    file when several tables are imported together.
    """
    joined: Text | None = None
    """In a table of players, this column says when each one began. By default it is `install_date`, `joined`,
    `signup_date`, `created_at` or the like.
    """
    id: Text | None = None
    """This column holds the event's id. By default it is `event_id`, `message_id`, `insert_id` or `id`, unless that
    repeats for different events.
    """
    duration: Text | None = None
    """This column holds the length of play that ended at the row's time, as a number, `00:01:25` or `PT85S`. By default
    it is `duration`, `duration_ms` or the like.
    """
    duration_unit: Literal["us", "ms", "s", "m", "h"] | None = None
    """Durations are in this unit. By default it is the unit in the column's name, or else seconds, or milliseconds if
    only those fit between a player's rows.
    """
    order: Text | None = None
    """This column holds a number that orders a player's rows with the same time, which are then moved apart by
    microseconds. By default such rows are ordered by their content.
    """
    time_format: Annotated[Text, AfterValidator(_time_format)] | None = None
    """Times are written in this format: `day-first`, `month-first`, `excel` (as in 46082.5) or a `strptime` pattern. By
    default it is guessed.
    """
    timezone: Annotated[Text, AfterValidator(_timezone)] | None = None
    """Times that state no zone are in this one. By default times are in UTC, and bare dates are in the game's
    `timezone`.
    """
    encoding: Annotated[Text, AfterValidator(_encoding)] | None = None
    """The file's text has this encoding, such as `shift_jis`. By default it is guessed."""
    decimal: Literal[".", ","] | None = None
    """Numbers use this decimal mark. It is needed only if they all look like 1,234 or 1.234."""
