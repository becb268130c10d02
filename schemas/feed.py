"""Gaps and shortfalls in the feed: what the operator says of them in game.toml, and how they are reported."""

from contextlib import suppress
from datetime import date, datetime, time
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator

from schemas import limits
from schemas.responses import ResponseModel
from schemas.table import Table, Text
from schemas.times import Time, format_time, parse_time


def _instant(written: object) -> int:
    """Parse a time of the definition. A time with no zone is UTC. `with_local_dates` has made a time of each date."""
    if not isinstance(written, str | date | datetime):
        raise ValueError(f"{written!r} is not a time; write one such as 2026-03-01T12:00:00Z")
    return parse_time(str(written))


def with_local_dates(written: object, zone: str) -> object:
    """Return the table `[feed]` as it was written, with each date replaced by its midnight in the game's time zone."""
    if isinstance(written, dict):
        return {key: value if key == "segment" else with_local_dates(value, zone) for key, value in written.items()}
    if isinstance(written, list):
        return [with_local_dates(each, zone) for each in written]
    if isinstance(written, str | date):
        with suppress(ValueError):
            return datetime.combine(date.fromisoformat(str(written).strip()), time(), ZoneInfo(zone))
    return written


_Instant = Annotated[int, BeforeValidator(_instant), PlainSerializer(format_time, return_type=str)]


class FeedPeriod(Table):
    """A period is a stretch of time. A date means its midnight in the game's `timezone`, and a time without a zone is
    UTC.
    """

    start: _Instant = Field(alias="from")
    """The period begins at this date or time."""
    end: _Instant | None = Field(None, alias="to")
    """The period ends at this date or time. Without it, the period is still going on."""

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if self.end is not None and self.end <= self.start:
            raise ValueError("to must be later than from")
        return self


class DeclaredGap(FeedPeriod):
    """A declared gap is a period in which you know that events were lost."""

    segment: Text | None = None
    """The gap covers only these players, such as `platform:ios`. Without it, the gap is the whole game's."""


class FeedSettings(Table):
    """These keys overrule the detection of gaps and shortfalls in the feed."""

    gaps: tuple[DeclaredGap, ...] = Field((), max_length=limits.GAPS)
    """Silence does not count in these periods, whatever the detection finds."""
    trust: tuple[FeedPeriod, ...] = Field((), max_length=limits.GAPS)
    """The feed worked in these periods, so no gap or shortfall is found in them."""


class FeedGap(ResponseModel):
    """A time over which the feed cannot be seen to have worked. No silence counts in it."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    start: Time = Field(alias="from")
    end: Time | None = Field(alias="to")
    """Null while it is open."""
    segment: str | None
    """Such as platform:ios, or null for the whole game."""
    expected: int
    """The returns that were due. This and `observed` count each player once in each hour."""
    observed: int
    cause: Literal["shortfall", "silence", "declared"]
    provisional: bool
    """Late events may still shrink it or withdraw it."""
    message: str
    """What it means, and what to do."""


class FeedShortfall(ResponseModel):
    """Clearly less play than was expected. It holds the triggers' messages, and changes no figure."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    start: Time = Field(alias="from")
    cause: Literal["quiet", "regulars", "restart"]
    """Few play in the last minutes, many regulars stopped together, or nobody has played since Onemore was down."""
    expected: int
    """This and `observed` count players. Both are 0 for a restart."""
    observed: int
    holds: Literal["everyone", "silent_players", "nobody"]
    """Whose messages wait: all, only those of the players who fell silent at its start, or none since a release."""
    message: str
    """What it means, and what to do."""


class FeedRelease(ResponseModel):
    released: list[FeedShortfall]
    """The shortfalls that were holding messages. It is empty if none was."""
