"""The game definition, game.toml, which holds all that is particular to one game.

The docstrings of these tables and their fields become docs/reference/game-keys.md.
"""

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
from schemas.errors import BadInput
from schemas.experiment import BUILT_IN_MEASURES, MONEY_MEASURES, ExperimentPlan, activation_measure
from schemas.feed import FeedSettings, with_local_dates
from schemas.money import currency_in_name
from schemas.play import is_listed
from schemas.table import Names, Table, Text
from schemas.times import DAY, SECOND, Span

Value = bool | int | FiniteFloat | str
Values = Value | tuple[Value, ...]
Kind = Literal["ui", "milestone", "technique"]


class Bounds(Table):
    """In place of a value, a condition may give a table of these keys."""

    at_least: FiniteFloat | None = None
    """The property must be a number that is at least this."""
    at_most: FiniteFloat | None = None
    """The property must be a number that is at most this."""
    not_: Values | None = Field(None, alias="not")
    """The property must have a value other than this one, or than any in this list."""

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
    """A rule picks events by their name and their properties."""

    event: Names = ()
    """The event must have this name, or any name in this list. Without it, every name matches."""
    where: Where = Field(default_factory=dict)
    """The event must meet all of these conditions, each of which names a property. `"$name"` is the event's name."""


class Threshold(Rule):
    """A threshold is a rule that a player reaches after some number of matching events."""

    times: int = Field(1, ge=1, le=limits.ACTIVATION_TIMES, strict=True)
    """The player reaches it with this many matching events."""


class Activation(Threshold):
    """An activation is something that a player has ever done. Once it is reached, it stays on."""

    kind: Kind = "milestone"
    """Player types are described by these kinds. The kind has no other effect."""
    label: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)] | None = None
    """Reasons use these words: "joined a guild" gives "Has not joined a guild". A label that begins with a capital is
    quoted as a title.
    """


MEASURES = ("share", "mean", "sum", "max", "distinct", "diversity", "per_session")


class Feature(Rule):
    """A feature is a rule with exactly one measure. If a player has no matching event, `sum`, `distinct` and
    `per_session` are 0, and the other measures are missing.
    """

    share: Where | None = None
    """The feature is the share of matching events that also meet these conditions."""
    mean: Text | None = None
    """The feature is the mean of this property."""
    sum: Text | None = None
    """The feature is the sum of this property, to a millionth."""
    max: Text | None = None
    """The feature is the largest value of this property."""
    distinct: Text | None = None
    """The feature is the number of different values that this property has had."""
    diversity: Text | None = None
    """The feature is the number of different values of this property, divided by how often it occurred."""
    per_session: Literal[True] | None = None
    """The feature is the number of matching events per session."""
    weight: Text | None = None
    """With `share`, each event is weighted by this property."""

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
    """These keys say how a player's events are divided into sessions."""

    by: Literal["gaps", "summaries"] = "gaps"
    """By `gaps`, a session ends after more than `gap` of silence. By `summaries`, each summary event is a session:
    silence counts from the last summary, and any other event belongs to the next one.
    """
    gap: Span = Field(default="30m")  # type: ignore[assignment]
    """A silence longer than this ends a session. An event's `duration` counts as play."""
    events: Names = ()
    """Events with these names are summaries, for a source that cannot send `"type": "session"`."""


class Modes(Table):
    """Game modes add the feature `usage_<mode>`, which is the share of a player's matches in that mode."""

    event: Names = ()
    """Events with these names are matches. Without it, every event is."""
    property: Text = "mode"
    """This property holds the mode."""
    values: tuple[Text | int, ...] = Field(min_length=1)
    """These modes are studied."""
    won: Where | None = None
    """A match that meets these conditions is a win. Giving them adds the feature `win_<mode>` and the win-ratio study.
    """


class Progress(Rule):
    """Each event that this rule picks is an attempt at a step of the game, such as a level."""

    property: Text = "level"
    """This property holds the step, as a number or as one of `steps`."""
    steps: tuple[Text | int, ...] = Field((), max_length=limits.STEPS)
    """Steps that are not plain numbers come in this order."""
    completed: Where | None = None
    """An attempt that meets these conditions completes its step. Without it, a step is completed by reaching a later
    one.
    """
    attempts: Text | None = None
    """This property counts the attempts, for a source whose rows are totals."""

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
    """The events that this rule picks are purchases. A player's revenue is the sum of their amounts, less refunds."""

    property: Text
    """This property holds the amount."""
    window: Span = Field(default="28d")  # type: ignore[assignment]
    """A player's `value` covers this many whole days, up to their last play or a later payment."""
    currency: Currency | None = None
    """Totals are in this currency. An amount that states no currency is taken to be in it."""
    currency_is_assumed: SkipJsonSchema[bool] = False
    """Set by Onemore when the definition names no currency, the amounts have several, and it took the commonest."""
    currency_property: Text | None = None
    """This property holds each amount's currency. The default is `currency`, unless `property` itself names a currency,
    as `price_usd` does.
    """
    rates: dict[Currency, Factor] = Field(default_factory=dict)
    """One unit of each other currency is worth this much in `currency`, for all time. An amount in a currency without a
    rate is left out.
    """
    scale: Factor = 1.0
    """Each amount is multiplied by this: 0.01 for cents, or 0.000001 for millionths."""
    refunds: Rule | None = None
    """The amounts of these events are subtracted, whatever their sign. A negative amount needs no rule, and nor does an
    event that `event` picks and that is named as a refund.
    """
    sandbox: Rule | None = None
    """These events are test purchases, and are left out. By default they are those where `sandbox` or `is_sandbox` is
    true, or `environment` is `Sandbox`.
    """
    transaction: Text | None = None
    """This property holds a transaction's id. Of a player's amounts with one id, the earliest counts. A refund may have
    the id of its purchase, and refunds of different sizes all count.
    """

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
    """These keys apply to all campaigns and triggers."""

    global_holdout: float = Field(0, ge=0, lt=1, allow_inf_nan=False)
    """This share of players enters no campaign and no trigger."""


class Impact(Table):
    """These keys set up the studies of how early play relates to later play."""

    early_sessions: int | None = Field(None, ge=1, le=100, strict=True)
    """Early features come from this many of a player's first sessions. The default is 1 if sessions are by gaps, and 3
    if they are by summaries.
    """
    outcome_window: Span = Field(default="28d")  # type: ignore[assignment]
    """The regressors predict the number of sessions in this span after the early ones."""
    every: Span = Field(default="6h")  # type: ignore[assignment]
    """The trainer takes a snapshot each time that the watermark has moved this far."""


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
    """These keys stand at the top of the file, before any table."""

    name: Annotated[str, AfterValidator(_usable_as_a_namespace)] = "game"
    """The name is part of the Redis keys, the Kafka topic and the archive's path. Another name is another game, with a
    store of its own.
    """
    description: str = ""
    """The status and the dashboard show this text."""
    churn_after: Span = Field(default="7d")  # type: ignore[assignment]
    """A player who is silent for this long has churned."""
    lateness: Span = Field(default="1d")  # type: ignore[assignment]
    """An event may arrive this late and still count as on time. Learning waits this much longer for each outcome."""
    stale_after: Span = Field(default="6h")  # type: ignore[assignment]
    """If nobody plays for this long, the watermark stops and answers are marked `stale`."""
    timezone: Annotated[str, AfterValidator(_known_zone)] = "UTC"
    """Days begin at midnight in this IANA time zone."""
    ignore: Names = ()
    """Events with these names are not play, besides those on the built-in list."""
    play: Names = ()
    """Events with these names are play in this game, though they are on the built-in list."""
    exclude: Rule | None = None
    """A player who ever meets this rule is a bot or a tester. They are in no list or count and, after an import or a
    rebuild, in no model. In this rule alone, `"$player"` is the player's id.
    """
    segments: Names = Field((), max_length=limits.SEGMENTS)
    """Each player keeps their latest value of these properties, for filters and studies."""
    compare: Names = Field((), max_length=limits.COMPARED)
    """Players are compared by their first value of these properties or traits, such as a test's arm or the game's
    version.
    """
    finished: Threshold | None = None
    """A player who reaches this has completed the game, which is not churn."""
    progress: Progress | None = None
    """This table names the levels or steps of the game."""
    sessions: Sessions = Sessions()
    """This table says what a session is."""
    columns: Columns = Columns()
    """This table says how to read imported files."""
    files: dict[str, Columns] = Field(default_factory=dict)
    """Each of these tables overrides `[columns]` for the files, folders, archive members or sheets that match its name,
    as in `[files."payments*"]`.
    """
    activations: dict[Text, Activation] = Field(default_factory=dict)
    """Each entry names something that a player may have done."""
    features: dict[Text, Feature] = Field(default_factory=dict)
    """Each entry names a measure of a player's play."""
    modes: Modes | None = None
    """This table names the modes of the game."""
    impact: Impact = Impact()
    """This table sets up the impact studies."""
    value: ValueRule | None = None
    """This table says which amounts are revenue."""
    campaigns: CampaignSettings = CampaignSettings()
    """This table holds the global holdout."""
    experiments: dict[Text, ExperimentPlan] = Field(default_factory=dict)
    """Each table is the plan of one A/B test, under the name of the property that holds its arms. That property is
    compared whether or not `compare` lists it.
    """
    feed: FeedSettings = FeedSettings()
    """This table declares outages, and periods that were none."""

    @property
    def horizon(self) -> int:
        """Return how long a session stays open. An event that is later than this misses the live player."""
        return self.churn_after + self.lateness

    @property
    def only_reads_files(self) -> bool:
        """Say whether the definition only tells how to read files, and nothing about the game itself."""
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
        """Return the declared features, then `usage_<mode>` and `win_<mode>`. Feature vectors are in this order."""
        return self.features | self._mode_features()

    def fingerprint(self) -> str:
        """Return a hash of all that shapes stored state, including the order of activations and features."""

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

    @model_validator(mode="before")
    @classmethod
    def _compares_its_experiments(cls, written: Any) -> Any:
        if not isinstance(written, dict) or not isinstance(tests := written.get("experiments"), dict) or not tests:
            return written
        listed = written.get("compare", ())
        listed = [listed] if isinstance(listed, str) else listed
        if not isinstance(listed, list | tuple):
            return written
        return written | {"compare": [*listed, *(name for name in tests if name not in listed)]}

    @model_validator(mode="after")
    def _has_its_primary_measures(self) -> Self:
        measures = [each for each in BUILT_IN_MEASURES if self.value or each not in MONEY_MEASURES]
        measures += map(activation_measure, self.activations)
        for name, plan in self.experiments.items():
            if plan.primary in MONEY_MEASURES and not self.value:
                raise ValueError(f"experiments.{name}.primary: {plan.primary} needs [value], which says what was paid")
            if plan.primary and plan.primary not in measures:
                raise ValueError(f"experiments.{name}.primary: {plan.primary!r} is not one of {', '.join(measures)}")
        return self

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
    """Parse the text of a game.toml. Raise BadInput, with a line for each mistake."""
    try:
        return Game.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{source} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise BadInput(*describe_mistakes(error, source)) from None


def describe_mistakes(error: ValidationError, source: str) -> list[str]:
    """Return one line for each key at fault, without the branches of unions that pydantic lists."""
    mistakes: dict[str, str] = {}
    for found in error.errors(include_url=False):
        path, message = [str(part) for part in found["loc"]], found["msg"].removeprefix("Value error, ")
        if "[value]" in path:
            path, message = path[: path.index("[value]")], "give a value, a list of values, or a table of bounds"
        mistakes.setdefault(".".join(part for part in path if part != "[table]"), message)
    return [f"{source}: {key + ': ' if key else ''}{message}." for key, message in mistakes.items()]
