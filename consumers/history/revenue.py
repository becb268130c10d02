"""The two questions about the future: what cohorts are worth, and what the next 30 days will bring."""

from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np

from consumers.history import History
from consumers.history.choice import EVERYONE, OTHER, ChosenPlayers, PlayerChoice, choose_players
from consumers.history.cohort_days import CohortDays
from consumers.history.spend import divided_by, read_spend, values_for_spend, values_that_players_have
from consumers.models.analytics.calendar import WEEK, as_date, as_day
from consumers.models.arrays import Bools, Ints
from consumers.models.revenue.forecast import FEWEST_DAYS, WINDOW, Forecaster, Series
from consumers.models.revenue.hindsight import Hindsight
from consumers.models.revenue.ledger import Ledger
from consumers.models.revenue.projection import FEWEST_IN_GROUP, FEWEST_PAYERS, Projection, adapt_curve, learn_curve
from consumers.models.revenue.spend import Attribution, Audience, Period
from consumers.models.revenue.tables import GroupTables
from consumers.players.timeline import GameTimeline
from schemas import limits
from schemas.game import ValueRule
from schemas.responses import Missing
from schemas.revenue import (
    DEFAULT_DAYS,
    FORECAST_DAYS,
    ActualDay,
    Forecast,
    ForecastDay,
    ForecastTotal,
    LifetimeValue,
    ProjectionRecord,
    Spend,
    UnmatchedSpend,
)

By = Literal["day", "week", "month"]

NO_VALUE = Missing(
    unavailable="The definition has no `[value]`, so nothing counts as revenue. Add one, whose `property` holds the "
    "amount of a purchase, and run `onemore rebuild`."
)
_FEWEST_PLAYERS = 100
"""Days of play, over the weeks that a forecast learns from."""
_FEWEST_RECENT_PAYERS = 30
_ALL_DAYS = range(-(10**7), 10**7)


def lifetime_value(
    history: History, timeline: GameTimeline, choice: PlayerChoice, days: int, by: By, _spend_version: int = 0
) -> LifetimeValue | Missing:
    """Answer `Revenue.lifetime_value`. The version of the spend only keeps a cached answer from outliving it."""
    return Revenue(history, timeline).lifetime_value(choice, days, by) if history.game.value else NO_VALUE


def forecast(history: History, timeline: GameTimeline, choice: PlayerChoice) -> Forecast | Missing:
    """Return the forecast of the chosen players' daily activity and revenue."""
    return Revenue(history, timeline).forecast(choice)


class Overview(NamedTuple):
    """What the Revenue page and the report show."""

    cohorts: LifetimeValue | Missing
    channels: LifetimeValue | Missing | None
    """The same players split as their spend is, unless there is no such spend or `cohorts` has a split."""
    forecast: Forecast | Missing


def overview(
    history: History, timeline: GameTimeline, choice: PlayerChoice, days: int | None, by: By, _spend_version: int = 0
) -> Overview:
    return Revenue(history, timeline).overview(choice, days, by)


class _Group(NamedTuple):
    split: str | None
    ledger: Ledger
    projection: Projection | None
    needs: str | None


class Revenue:
    """Answers several questions from one reading of history, and fits the whole game's model once for them all."""

    def __init__(self, history: History, timeline: GameTimeline) -> None:
        self._history, self._cohorts = history, CohortDays(history, timeline)
        self._hindsight: dict[int, tuple[float, ProjectionRecord | Missing]] = {}

    @cached_property
    def spend_by(self) -> list[str]:
        return divided_by(self._history, self._spend)

    def lifetime_value(self, choice: PlayerChoice, days: int, by: By) -> LifetimeValue | Missing:
        """Project each cohort's value to an age. Raises BadInput for a filter that this game cannot answer.

        The dates choose which cohorts are shown. Older cohorts still supply the curve, so a row is the same whatever
        period it is asked for in, and whether its value is filtered by or split by.
        """
        if not (value := self._history.game.value):
            return NO_VALUE
        cohorts = self._cohorts
        chosen = choose_players(self._history, choice.of_all_time())
        groups = [self._group(choice, split, players) for split, players in chosen.groups()]
        spend = self._attribute(choice, chosen, [group.ledger.players for group in groups], value)
        drift, record = self._look_back(days)
        period = _period(choice)
        asked = np.array([day in period for day in cohorts.days])
        tables = [
            GroupTables(split, ledger, cohorts.first_day, days, asked, cohorts.veterans, projection, drift, costs)
            for (split, ledger, projection, _), costs in zip(groups, spend.costs, strict=True)
        ]
        needs = self._game_needs or self._too_far(days)
        totals = (table.total(needs or group.needs) for table, group in zip(tables, groups, strict=True))
        return LifetimeValue(
            **cohorts.heading(choice),
            days=days,
            by=by,
            split_by=choice.split,
            reach=self._game.curve.reach if self._game else 0,
            needs=needs or (groups[0].needs if groups and all(group.needs for group in groups) else None),
            notes=self._value_notes(choice, chosen, asked),
            cohorts=sorted((row for table in tables for row in table.cohorts(by)), key=attrgetter("cohort")),
            totals=[total for total in totals if total],
            returns=[each for table in tables if (each := table.return_on_spend())],
            spend_by=self.spend_by,
            unmatched_spend=spend.unmatched(),
            track_record=record,
        )

    def overview(self, choice: PlayerChoice, days: int | None = None, by: By = "week") -> Overview:
        """Return the overview of revenue.

        Without `days`, it projects to day 90, or to the latest usual age that a younger game allows.
        """
        if not self._history.game.value:
            return Overview(NO_VALUE, None, self.forecast(choice))
        reach = self._game.curve.reach if self._game else DEFAULT_DAYS
        days = days or next((age for age in (DEFAULT_DAYS, 60, 30, 14, 7) if age <= reach), DEFAULT_DAYS)
        channels = None
        if self.spend_by and not choice.split:
            channels = self.lifetime_value(replace(choice, split=self.spend_by[0]), days, "month")
        return Overview(self.lifetime_value(choice, days, by), channels, self.forecast(choice))

    def unmatched_spend(self) -> list[UnmatchedSpend]:
        """List the stored spend that the whole game's table cannot set against players."""
        value = self._history.game.value
        return self._attribute(EVERYONE, ChosenPlayers(None), [self._cohorts.new], value).unmatched() if value else []

    def forecast(self, choice: PlayerChoice = EVERYONE) -> Forecast | Missing:
        """Forecast the players of the chosen segments. The choice's other filters have no meaning for the future."""
        choice = PlayerChoice(choice.segments)
        cohorts, chosen = self._cohorts, choose_players(self._history, choice)
        active = cohorts.active(chosen, choice)
        if needs := _forecast_needs(active):
            return Missing(unavailable=needs)
        # Today is forecast only if none of it has been seen.
        ahead = slice(int(cohorts.has_play_today), int(cohorts.has_play_today) + FORECAST_DAYS)
        players, new = Forecaster(active), active.arrivals(active.today)[ahead]
        paid = cohorts.revenue(chosen, choice) if self._history.game.value else None
        needs = self._revenue_needs(paid, chosen, choice) if paid else NO_VALUE.unavailable
        revenue = Forecaster(paid) if paid and not needs else None
        columns = {
            "new": new.round(1).tolist(),
            **_columns("active", players, ahead, 1),
            **_columns("value", revenue, ahead, 2),
        }
        total = [round(float(each[0]), 2) for each in revenue.total(ahead)] if revenue else None
        notes = self._gap_notes(np.arange(len(cohorts.days)) >= active.today - WINDOW, choice)
        if paid and revenue and (giant_days := np.count_nonzero((paid.actuals > paid.totals)[-WINDOW:])):
            notes.append(
                f"On {giant_days} of the last {WINDOW} days, a player paid over ten times what the largest payers "
                "usually do. The forecast does not expect that again."
            )
        return Forecast(
            **cohorts.heading(choice),
            assumption=_assumption(float(new.mean())),
            needs=needs,
            notes=notes,
            days=[
                ForecastDay(day=as_date(cohorts.today + ahead.start + at), **{k: v[at] for k, v in columns.items()})
                for at in range(FORECAST_DAYS)
            ],
            total=ForecastTotal(value=total[0], low=total[1], high=total[2]) if total else None,
            recent=[
                ActualDay(
                    day=as_date(cohorts.first_day + day),
                    active=round(active.totals[day]),
                    value=round(paid.actuals[day], 2) if paid else None,
                    gap=bool(active.blind[day]),
                    value_gap=bool(paid and paid.blind[day]),
                )
                for day in range(max(active.today - WINDOW, 0), active.today)
            ],
            active_record=players.record(),
            value_record=revenue.record() if revenue else Missing(unavailable=needs or ""),
        )

    @cached_property
    def _spend(self) -> list[Spend]:
        return read_spend(self._history)

    @cached_property
    def _ledger(self) -> Ledger:
        return self._cohorts.ledger()

    @cached_property
    def _game(self) -> Projection | None:
        return None if self._game_needs else Projection(self._ledger, learn_curve(self._ledger))

    @cached_property
    def _game_needs(self) -> str | None:
        ledger = self._ledger
        if (payers := ledger.teaching_payers) < FEWEST_PAYERS:
            others = int(ledger.payers().sum()) - payers
            aside = f", besides {others:,} in cohorts that may hold earlier players" if others else ""
            return (
                f"A projection needs {FEWEST_PAYERS} payers, and the game has {payers:,}{aside}. With fewer, one "
                "player's spending would decide it. Load more history, or wait for more payers."
            )
        if not (ledger.sound[:, 0] & ~ledger.doubtful & (ledger.players > 0)).any() or ledger.age_reached_by() < 3:
            return "A projection needs players who have completed three days, with no gap in the feed. Wait for them."
        return None

    def _too_far(self, days: int) -> str | None:
        if not self._game or days <= (reach := self._game.curve.reach):
            return None
        oldest = self._ledger.age_reached_by()
        more = -(-days // 2) - oldest
        return (
            f"The oldest cohort is {oldest} days old, and value is projected to at most twice that. Day {days} needs "
            f"{more} more day{'s' * (more > 1)} of history. Until then, ask for {reach} days or fewer."
        )

    def _look_back(self, days: int) -> tuple[float, ProjectionRecord | Missing]:
        """Return the drift and the track record of the whole game's projections to an age."""
        if not self._game:
            return 0.0, Missing(unavailable="There is no projection to score yet.")
        if days not in self._hindsight:
            hindsight = Hindsight(self._ledger, self._cohorts.first_day, days)
            self._hindsight[days] = hindsight.drift, hindsight.record()
        return self._hindsight[days]

    def _group(self, choice: PlayerChoice, split: str | None, chosen: ChosenPlayers) -> _Group:
        if chosen.table is None:
            return _Group(split, self._ledger, self._game, None)
        if split not in (None, OTHER):
            others = (each for each in choice.segments if each.partition(":")[0] != choice.split)
            choice = replace(choice, segments=(*others, f"{choice.split}:{split}"))
        ledger, game = self._cohorts.ledger(chosen, choice), self._game
        if not game:
            return _Group(split, ledger, None, None)
        # Many players who hardly pay are good evidence too.
        rate = game.ledger.payers() / np.maximum(game.ledger.players, 1)
        usual_payers = float((ledger.players * ~ledger.doubtful) @ rate)
        if max(ledger.teaching_payers, usual_payers) < FEWEST_IN_GROUP:
            needs = (
                f"A group needs {FEWEST_IN_GROUP} payers for a projection, or as many players as usually have that "
                f"many, and this one has {ledger.teaching_payers:,}. Choose wider filters, or wait for more players."
            )
            return _Group(split, ledger, None, needs)
        return _Group(split, ledger, Projection(ledger, adapt_curve(game, ledger)), None)

    def _attribute(
        self, choice: PlayerChoice, chosen: ChosenPlayers, players: list[Ints], value: ValueRule
    ) -> Attribution:
        history, cohorts, splits = self._history, self._cohorts, chosen.splits or ()
        names = divided_by(history, self._spend, also=[*choice.wanted, *filter(None, [choice.split])])
        known = {name: values_that_players_have(history, self._spend, name) for name in names}
        audience = Audience(
            wanted={name: values_for_spend(name, each, known.get(name, {})) for name, each in choice.wanted.items()},
            by_activation=bool(choice.activated or choice.not_activated),
            split=choice.split,
            splits=splits,
            has_other=len(splits) > limits.SPLIT_VALUES,
            known=known,
        )
        days = cohorts.days if cohorts.new.any() else cohorts.days[:0]
        period = Period(_period(choice), days, days[int(cohorts.veterans.sum()) :])
        return Attribution(self._spend, audience, period, players, value)

    def _value_notes(self, choice: PlayerChoice, chosen: ChosenPlayers, asked: Bools) -> list[str]:
        cohorts, notes = self._cohorts, []
        if (cohorts.veterans & asked).any():
            notes.append(
                f"The cohorts up to {as_date(cohorts.days[cohorts.veterans.sum() - 1])} are larger and more loyal than "
                "later ones, so they seem to hold players who began before this history. They get no projection and "
                "are in no total. Import install dates with `--traits` to tell veterans from new players."
            )
        payers, revenue = cohorts.outside_cohorts(chosen)
        if payers:
            notes.append(
                f"Revenue of {revenue:,.2f} is in no cohort. Its {payers:,} payers began before this history, or have "
                "neither played nor an install date."
            )
        if self._game and (largest := self._ledger.amount.max()) > (cap := self._game.curve.caps.for_others):
            notes.append(
                f"The game's largest payer paid {largest:,.2f} in one day, far more than the others do. That counts as "
                f"observed, but for at most {cap:,.2f} in what is expected of other cohorts."
            )
        if choice.activated or choice.not_activated:
            notes.append(
                "Older cohorts have had longer to reach an activation, so under this filter the youngest hold a "
                "different kind of player, and their projections may be off by more than their intervals."
            )
        return notes + self._gap_notes(np.logical_or.accumulate(asked), choice)

    def _gap_notes(self, days: Bools, choice: PlayerChoice) -> list[str]:
        cohorts, notes = self._cohorts, []
        gaps = cohorts.gaps(choice)
        gaps[-1] = False
        for marked, what in (
            (gaps, "A gap in the feed touches"),
            (cohorts.unpaid & ~gaps, "No purchase is recorded on"),
        ):
            if len(found := np.flatnonzero(marked & days)):
                first, last = (as_date(cohorts.days[at]) for at in found[[0, -1]])
                when = f"{len(found):,} days from {first} to {last}" if first < last else str(first)
                notes.append(f"{what} {when}. Nothing is learned from such days, and they are not taken to be empty.")
        if segments := cohorts.open_segments():
            notes.append(f"Events are missing for {', '.join(segments)}, so totals that include them may be too low.")
        return notes

    def _revenue_needs(self, paid: Series, chosen: ChosenPlayers, choice: PlayerChoice) -> str | None:
        ever, lately = self._cohorts.count_payers(chosen)
        if ever < FEWEST_PAYERS or lately < _FEWEST_RECENT_PAYERS:
            advice = "Choose wider filters" if choice.segments else "Load more history"
            return (
                f"A forecast of revenue needs {FEWEST_PAYERS} payers, {_FEWEST_RECENT_PAYERS} of them in the last "
                f"eight weeks. There are {ever:,} and {lately:,}. {advice}, or wait for more payers."
            )
        if paid.blind[-WEEK:].all() or len(paid.sound_days(paid.today)) < FEWEST_DAYS:
            return (
                f"A forecast of revenue needs purchases from {FEWEST_DAYS} recent days, one of them in the last week. "
                "They seem to be missing: check their sender, or import them."
            )
        return None


def _period(choice: PlayerChoice) -> range:
    first = as_day(choice.since) if choice.since else _ALL_DAYS.start
    return range(first, as_day(choice.until) + 1 if choice.until else _ALL_DAYS.stop)


def _assumption(arrivals: float) -> str:
    new = f"new players keep arriving at the recent rate for each weekday, about {arrivals:,.0f} a day"
    if arrivals < 1:
        new = "next to no new players arrive, as in the last days"
    return (
        f"The forecast assumes that {new}, and that players go on as others of their age have lately. It knows of no "
        "campaign, sale or update."
    )


def _forecast_needs(active: Series) -> str | None:
    days = active.sound_days(active.today)
    if (played := int(np.count_nonzero(active.totals[days]))) < FEWEST_DAYS:
        return (
            f"A forecast needs {FEWEST_DAYS} whole days of play in the last eight weeks, outside gaps in the feed, and "
            f"these players have {played}. Load more history, or wait."
        )
    if (visits := active.totals[days].sum()) < _FEWEST_PLAYERS:
        return (
            f"A forecast needs {_FEWEST_PLAYERS} days of play by all players together in the last eight weeks, and "
            f"these players have {visits:.0f}. It appears when more play."
        )
    return None


def _columns(name: str, forecaster: Forecaster | None, ahead: slice, digits: int) -> dict[str, list[float | None]]:
    names = (name, f"{name}_low", f"{name}_high")
    if not forecaster:
        return {each: [None] * FORECAST_DAYS for each in names}
    return {each: values[ahead].round(digits).tolist() for each, values in zip(names, forecaster.days(), strict=True)}
