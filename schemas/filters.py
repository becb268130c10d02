"""Which players a list, a campaign or a snapshot is about."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    computed_field,
    field_serializer,
    model_validator,
)

from schemas import limits
from schemas.errors import BadInput
from schemas.game import Game
from schemas.horizon import ABOUT_HORIZON, Horizon, check_horizon

Segment = Annotated[str, Field(pattern=r"^[^:]+:.+$", max_length=400, examples=["platform:ios"])]
Probability = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
SessionCount = Annotated[int, Field(ge=0, le=2**31)]
ListedState = Literal["active", "churned"]
Sort = Literal["risk", "value_at_risk", "value", "last_seen", "lifetime_value", "expected_value", "pay_probability"]
OneOrMore = str | tuple[str, ...] | None


def each_of(given: OneOrMore) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else given or ()


def _in_one_form(given: OneOrMore) -> OneOrMore:
    """Normalise a filter's values, so that equal filters compare equal. A value that is given alone stays a string."""
    texts = tuple(sorted(set(each_of(given))))
    return texts[0] if len(texts) == 1 else texts or None


def _as_segments(given: OneOrMore) -> OneOrMore:
    for name, _, value in (each.partition(":") for each in each_of(given)):
        if not name or not value:
            raise ValueError("write NAME:VALUE, such as platform:ios")
    return given


_Choice = Annotated[str, Field(max_length=400)]
Choices = Annotated[
    Annotated[tuple[_Choice, ...], Field(max_length=limits.FILTER_VALUES)] | _Choice | None,
    AfterValidator(_in_one_form),
]
Segments = Annotated[
    Choices,
    AfterValidator(_as_segments),
    Field(
        description="Take only players with this NAME:VALUE. It may be repeated: "
        "values of one name are alternatives, and different names must all hold.",
        examples=["platform:ios"],
    ),
]


class BySegment(BaseModel):
    """In an answer `segment` is always text, so several are joined there and listed in `segments`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    segment: Segments = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def segments(self) -> tuple[str, ...] | None:
        """Null unless there are several."""
        return self.segment if isinstance(self.segment, tuple) else None

    @field_serializer("segment", when_used="json")
    def _as_text(self, given: OneOrMore) -> str | None:
        return ", ".join(each_of(given)) or None

    @model_validator(mode="before")
    @classmethod
    def _read_an_answer(cls, data: Any) -> Any:
        if not isinstance(data, dict) or "segments" not in data:
            return data
        several, data = data["segments"], {key: value for key, value in data.items() if key != "segments"}
        if several is None:
            return data
        if data.get("segment") not in (
            None,
            several,
            ", ".join(map(str, several if isinstance(several, list) else ())),
        ):
            raise ValueError("segment and segments disagree; give only segment, as one NAME:VALUE or a list")
        return data | {"segment": several}


class Filters(BySegment):
    min_risk: Probability | None = Field(None, description="Take only players whose risk is at least this.")
    max_risk: Probability | None = Field(None, description="Take only players whose risk is at most this.")
    min_sessions: SessionCount | None = Field(None, description="Take only players with at least this many sessions.")
    max_sessions: SessionCount | None = Field(None, description="Take only players with at most this many sessions.")
    min_value: FiniteFloat | None = Field(
        None, description="Take only players who paid at least this in their last `value.window`."
    )
    min_lifetime_value: FiniteFloat | None = Field(
        None, description="Take only players who have paid at least this in all."
    )
    min_expected_value: FiniteFloat | None = Field(
        None, description="Take only players who are expected to pay at least this in the next 30 days."
    )
    min_pay_probability: Probability | None = Field(
        None, description="Take only players who are at least this likely to pay in the next 30 days."
    )
    activated: Choices = Field(None, description="Take only players who have reached all of these activations.")
    not_activated: Choices = Field(None, description="Take only players who have reached none of these activations.")
    state: ListedState = Field("active", description="Take players who are in this state.")
    horizon: Horizon | None = Field(None, description=ABOUT_HORIZON)


def check_filters(game: Game, filters: Filters, sort: Sort = "risk") -> None:
    """Raise BadInput for what this game cannot answer, and for filters that contradict each other."""
    find_segments(game, filters.segment)
    check_horizon(game, filters.horizon)
    for key, names in (("activated", filters.activated), ("not_activated", filters.not_activated)):
        if unknown := [name for name in each_of(names) if name not in game.activations]:
            raise BadInput(
                f"{key}: {unknown[0]!r} is not one of the definition's activations "
                f"({', '.join(game.activations) or 'it has none'})."
            )
    about_value = {
        "sort": sort not in ("risk", "last_seen"),
        "min_value": filters.min_value is not None,
        "min_lifetime_value": filters.min_lifetime_value is not None,
        "min_expected_value": filters.min_expected_value is not None,
        "min_pay_probability": filters.min_pay_probability is not None,
    }
    for key, asked in about_value.items():
        if asked and game.value is None:
            raise BadInput(f"{key}: players have no value. Add [value] to game.toml, and run `onemore rebuild`.")
    refuse_contradictions(game, filters)


def refuse_contradictions(game: Game, filters: Filters) -> None:
    """Raise BadInput for filters that nobody could pass.

    They are a slip, which an empty list or an idle trigger would hide.
    """
    ranges = {"risk": (filters.min_risk, filters.max_risk), "sessions": (filters.min_sessions, filters.max_sessions)}
    for name, (low, high) in ranges.items():
        if low is not None and high is not None and low > high:
            raise BadInput(
                f"max_{name}: the range of {name} runs backwards, from {low} down to {high}, so nobody could ever "
                "match. Swap the two."
            )
    if both := sorted({*each_of(filters.activated)} & {*each_of(filters.not_activated)}):
        raise BadInput(
            f"not_activated: {both[0]!r} must be both on and off, so nobody could ever match. Take it out of one of "
            "the two filters."
        )
    risk_is_certain = filters.state == "churned" and (filters.horizon or 0) <= game.churn_after
    if risk_is_certain and filters.max_risk is not None and filters.max_risk < 1:
        raise BadInput(
            "max_risk: a churned player's risk is 100%, so nobody could ever match. Remove the upper bound, or ask "
            "about a horizon that is longer than churn_after."
        )


def find_segments(game: Game, segments: OneOrMore) -> dict[int, set[str]]:
    """Return the wanted values of each named segment, by its place in the definition. Raises BadInput."""
    wanted: dict[int, set[str]] = {}
    for place, value in (find_segment(game, each) for each in each_of(segments)):
        wanted.setdefault(place, set()).add(value)
    return wanted


def find_segment(game: Game, segment: str) -> tuple[int, str]:
    """Return the place of the segment in the definition, and the wanted value. Raises BadInput."""
    name, _, value = segment.partition(":")
    if name not in game.segments or not value:
        raise BadInput(
            f"segment: write NAME:VALUE, where NAME is one of the definition's segments "
            f"({', '.join(game.segments) or 'it has none'})."
        )
    return game.segments.index(name), value
