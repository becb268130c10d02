"""The game definition, game.toml: all that is particular to one game."""

import hashlib
import json
import tomllib
import zoneinfo
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    FiniteFloat,
    StringConstraints,
    Tag,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from schemas import limits
from schemas.columns import Columns
from schemas.feed import FeedSettings, with_local_dates
from schemas.money import currency_in_name
from schemas.play import is_listed
from schemas.problems import BadInput
from schemas.table import Names, Table, Text
from schemas.times import DAY, SECOND, Span

Value = bool | int | FiniteFloat | str
Values = Value | tuple[Value, ...]
Kind = Literal["ui", "milestone", "technique"]


class Bounds(Table):
    at_least: FiniteFloat | None = None
    at_most: FiniteFloat | None = None
    not_: Values | None = Field(None, alias="not")

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.at_least is None and self.at_most is None and self.not_ is None:
            raise ValueError("give at_least, at_most or not")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError("at_least is above at_most, so nothing can match")
        return self


Condition = Annotated[
    Annotated[Bounds, Tag("[table]")] | Annotated[Values, Tag("[value]")],
    Discriminator(lambda value: "[table]" if isinstance(value, dict | Bounds) else "[value]"),
]
Where = dict[str, Condition]


class Rule(Table):
    """Matches events with one of these names (any, if there are none) that meet every condition."""

    event: Names = ()
    where: Where = Field(default_factory=dict)


class Threshold(Rule):
    """Reached at the `times`-th matching event."""

    times: int = Field(1, ge=1, le=limits.ACTIVATION_TIMES, strict=True)


class Activation(Threshold):
    kind: Kind = "milestone"
    label: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)] | None = None
    """What reasons call it, such as "joined a guild"."""


MEASURES = ("share", "mean", "sum", "max", "distinct", "diversity", "per_session")


class Feature(Rule):
    share: Where | None = None
    mean: Text | None = None
    sum: Text | None = None
    max: Text | None = None
    distinct: Text | None = None
    diversity: Text | None = None
    per_session: Literal[True] | None = None
    weight: Text | None = None

    @property
    def measure(self) -> str:
        return next(name for name in MEASURES if getattr(self, name) is not None)

    @model_validator(mode="after")
    def _has_one_measure(self) -> Self:
        given = [name for name in MEASURES if getattr(self, name) is not None]
        if len(given) != 1:
            raise ValueError(f"give exactly one of {', '.join(MEASURES)}; found {' and '.join(given) or 'none'}")
        if self.weight and self.share is None:
            raise ValueError("weight goes only with share")
        return self


class Sessions(Table):
    by: Literal["gaps", "summaries"] = "gaps"
    gap: Span = Field(default="30m")  # type: ignore[assignment]
    events: Names = ()


class Modes(Table):
    event: Names = ()
    property: Text = "mode"
    values: tuple[Text | int, ...] = Field(min_length=1)
    won: Where | None = None


class Progress(Rule):
    """Matching events are attempts at the step that `property` holds: a number, or else one of `steps`."""

    property: Text = "level"
    steps: tuple[Text | int, ...] = Field((), max_length=limits.STEPS)
    completed: Where | None = None
    """Without it, a step is completed by reaching a later one."""
    attempts: Text | None = None
    """For rows that are totals: the property that counts the attempts."""

    @model_validator(mode="after")
    def _has_each_step_once(self) -> Self:
        if len(set(map(str, self.steps))) < len(self.steps):
            raise ValueError("steps names a step twice, so its place in the order is unclear")
        return self


Currency = Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True, min_length=1, max_length=40)]
Factor = Annotated[float, Field(gt=0, le=1e12, allow_inf_nan=False)]

INVALID_RECEIPT = Rule(where={"invalid_receipt": True})
"""The mark of a purchase whose receipt failed validation. Its amount never counts."""
_SANDBOX_MARKS = (
    Rule(where={"sandbox": True}),
    Rule(where={"is_sandbox": True}),
    Rule(where={"environment": ("sandbox", "Sandbox", "SANDBOX")}),
)


class ValueRule(Rule):
    """What a player is worth: the sum of `property` over the matching events, less refunds."""

    property: Text
    window: Span = Field(default="28d")  # type: ignore[assignment]
    currency: Currency | None = None
    """The currency that totals are in."""
    currency_is_assumed: SkipJsonSchema[bool] = False
    """Set by Onemore when the definition names no currency, the amounts have several, and it took the commonest."""
    currency_property: Text | None = None
    rates: dict[Currency, Factor] = Field(default_factory=dict)
    """What one unit of each other currency is worth in `currency`."""
    scale: Factor = 1.0
    refunds: Rule | None = None
    """The amounts of these events are subtracted, whatever their sign. So are those of events named as refunds."""
    sandbox: Rule | None = None
    """The amounts of these events are left out. By default, those with one of the stores' usual marks."""
    transaction: Text | None = None

    def currency_key(self) -> str | None:
        """Return the property that holds an amount's currency. One such as `price_usd` needs none."""
        return self.currency_property or (None if currency_in_name(self.property) else "currency")

    def sandbox_rules(self) -> tuple[Rule, ...]:
        return (self.sandbox,) if self.sandbox else _SANDBOX_MARKS

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.currency is None and (self.rates or self.currency_property):
            raise ValueError('rates and currency_property need the currency that totals are in, as currency = "USD"')
        if self.rates.get(self.currency or "", 1) != 1:
            raise ValueError(f"totals are in {self.currency}, so its rate can only be 1")
        for key, rule in (("refunds", self.refunds), ("sandbox", self.sandbox)):
            if rule and not (rule.event or rule.where):
                raise ValueError(f"give {key} an event or a condition, or it would match every purchase")
        return self

    @model_validator(mode="after")
    def _is_whole_days(self) -> Self:
        if self.window % DAY or not DAY <= self.window <= limits.VALUE_DAYS * DAY:
            raise ValueError(f"window must be a whole number of days, from 1d to {limits.VALUE_DAYS}d")
        return self


class CampaignSettings(Table):
    global_holdout: float = Field(0, ge=0, lt=1, allow_inf_nan=False)
    """The share of players who enter no campaign and no trigger."""


class Impact(Table):
    early_sessions: int | None = Field(None, ge=1, le=100, strict=True)
    outcome_window: Span = Field(default="28d")  # type: ignore[assignment]
    every: Span = Field(default="6h")  # type: ignore[assignment]


def _usable_as_a_namespace(name: str) -> str:
    if not 0 < len(name) <= 64 or not name.isascii() or not name.replace("-", "a").replace("_", "a").isalnum():
        raise ValueError("use up to 64 letters, digits, - and _, since it names Redis keys and a Kafka topic")
    return name


def _known_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'{name!r} is not a time zone; write its IANA name, such as "Europe/Berlin"') from None
    return name


class Game(Table):
    name: Annotated[str, AfterValidator(_usable_as_a_namespace)] = "game"
    description: str = ""
    """Shown in status and at the top of the dashboard."""
    churn_after: Span = Field(default="7d")  # type: ignore[assignment]
    lateness: Span = Field(default="1d")  # type: ignore[assignment]
    stale_after: Span = Field(default="6h")  # type: ignore[assignment]
    timezone: Annotated[str, AfterValidator(_known_zone)] = "UTC"
    """Where a day begins."""
    ignore: Names = ()
    """Events that are not play, besides those on the built-in list."""
    play: Names = ()
    """Names on the built-in list that are play in this game."""
    exclude: Rule | None = None
    """A player who ever meets it is a bot or a tester. Here alone, the property `$player` is the id."""
    segments: Names = Field((), max_length=limits.SEGMENTS)
    compare: Names = Field((), max_length=limits.COMPARED)
    """Properties or traits whose first value is kept for each player."""
    finished: Threshold | None = None
    progress: Progress | None = None
    sessions: Sessions = Sessions()
    columns: Columns = Columns()
    files: dict[str, Columns] = Field(default_factory=dict)
    activations: dict[Text, Activation] = Field(default_factory=dict)
    features: dict[Text, Feature] = Field(default_factory=dict)
    modes: Modes | None = None
    impact: Impact = Impact()
    value: ValueRule | None = None
    campaigns: CampaignSettings = CampaignSettings()
    feed: FeedSettings = FeedSettings()

    @property
    def horizon(self) -> int:
        """How long a session stays open, and how far behind the watermark an event is too late for the live player."""
        return self.churn_after + self.lateness

    @property
    def only_reads_files(self) -> bool:
        """Whether it says nothing of the game, as one that was written just to name the player's column."""
        return self.model_fields_set <= {"name", "description", "columns", "files"}

    @property
    def by_summaries(self) -> bool:
        return self.sessions.by == "summaries"

    @property
    def early_sessions(self) -> int:
        return self.impact.early_sessions or (3 if self.by_summaries else 1)

    def is_play(self, name: str) -> bool:
        """Say whether events of this name are play. One that was sent with `"play": false` never is."""
        return name not in self.ignore and (not is_listed(name) or name in self.play)

    def assuming_currency(self, currency: str | None) -> "Game":
        """Return this definition with its totals in that currency, unless it names one itself or has no `[value]`."""
        if currency is None or self.value is None or self.value.currency:
            return self
        value = self.value.model_copy(update={"currency": currency, "currency_is_assumed": True})
        return self.model_copy(update={"value": value})

    @property
    def assumed_currency(self) -> str | None:
        return self.value.currency if self.value and self.value.currency_is_assumed else None

    def all_features(self) -> dict[str, Feature]:
        """The declared features, then `usage_<mode>` and `win_<mode>`. Feature vectors are in this order."""
        return self.features | self._mode_features()

    def fingerprint(self) -> str:
        """A hash of all that shapes stored state. The order of activations, features and segments is part of it."""

        def shape(table: Table) -> Any:
            # Defaults are left out so that a key added in a later version does not change existing hashes.
            return table.model_dump(mode="json", exclude_none=True, exclude_defaults=True)

        parts: list[Any] = [
            [self.churn_after, self.lateness, self.early_sessions, self.impact.outcome_window],
            [self.sessions.by, self.sessions.gap, sorted(self.sessions.events), sorted(self.ignore), self.segments],
            self.finished and shape(self.finished),
            [(name, shape(rule.model_copy(update={"label": None}))) for name, rule in self.activations.items()],
            [(name, shape(rule)) for name, rule in self.all_features().items()],
        ]
        if self.compare:
            parts.append({"compare": self.compare})
        if self.progress:
            parts.append({"progress": shape(self.progress)})
        if self.timezone != "UTC":
            parts.append({"timezone": self.timezone})
        if self.value:
            parts.append({"value": shape(self.value.model_copy(update={"currency_is_assumed": False}))})
        if self.play:
            parts.append({"play": sorted(self.play)})
        if self.exclude:
            parts.append({"exclude": shape(self.exclude)})
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]

    def _mode_features(self) -> dict[str, Feature]:
        modes, features = self.modes, {}
        for mode in modes.values if modes else ():
            assert modes
            played: Where = {modes.property: mode}
            features[f"usage_{mode}"] = Feature(event=modes.event, share=played)
            if modes.won is not None:
                features[f"win_{mode}"] = Feature(event=modes.event, where=played, share=modes.won)
        return features

    @field_validator("feed", mode="before")
    @classmethod
    def _has_local_dates(cls, written: object, info: ValidationInfo) -> object:
        return with_local_dates(written, info.data.get("timezone", "UTC"))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(self.activations) > limits.ACTIVATIONS:
            raise ValueError(
                f"activations: there are {len(self.activations)} and the limit is {limits.ACTIVATIONS}, because the "
                "network's states multiply with each one. Keep those that matter most"
            )
        if self.exclude and not (self.exclude.event or self.exclude.where):
            raise ValueError("exclude: give an event or a condition, or it would leave out every player")
        for segment in (gap.segment for gap in self.feed.gaps if gap.segment):
            name, _, value = segment.partition(":")
            if name not in self.segments or not value:
                known = ", ".join(self.segments) or "there are none"
                raise ValueError(f"feed.gaps: write {segment!r} as NAME:VALUE, with a name from segments ({known})")
        for name in sorted(set(self.play) & set(self.ignore)):
            raise ValueError(f"play: {name!r} is in ignore too; keep it in one of the two")
        if "quit" in self.activations:
            raise ValueError("activations.quit: the network has a node of that name already; choose another")
        if len(self.all_features()) > limits.FEATURES:
            raise ValueError(f"features: there are {len(self.all_features())} and the limit is {limits.FEATURES}")
        for name in self.features.keys() & self._mode_features().keys():
            raise ValueError(f"features.{name}: [modes] adds a feature of that name; choose another")
        if min(self.churn_after, self.stale_after, self.impact.outcome_window) < SECOND:
            raise ValueError("churn_after, stale_after and impact.outcome_window must each be at least 1s")
        if self.impact.every < SECOND:
            raise ValueError("impact.every must be at least 1s")
        if not self.by_summaries and self.sessions.gap >= self.churn_after:
            raise ValueError("sessions.gap must be shorter than churn_after, or no session could end before churn")
        return self


def parse_game(text: str, source: str = "game.toml") -> Game:
    """Raises BadInput, with a line for each mistake."""
    try:
        return Game.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{source} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise BadInput(*describe_mistakes(error, source)) from None


def describe_mistakes(error: ValidationError, source: str) -> list[str]:
    """One line per key at fault, without the branches of unions that pydantic lists."""
    mistakes: dict[str, str] = {}
    for found in error.errors(include_url=False):
        path, message = [str(part) for part in found["loc"]], found["msg"].removeprefix("Value error, ")
        if "[value]" in path:
            path, message = path[: path.index("[value]")], "give a value, a list of values, or a table of bounds"
        mistakes.setdefault(".".join(part for part in path if part != "[table]"), message)
    return [f"{source}: {key + ': ' if key else ''}{message}." for key, message in mistakes.items()]
