"""Forecasts a daily total, of active players or of revenue, by summing over cohorts:

    total on day d  =  level · weekday[d] · (Σ over cohorts c of  players[c] · rate[d − c]  +  others[d])

The rate at each age is measured over the last weeks, and extended by `decay`. Future cohorts arrive at the recent rate
for each weekday. `others` are the players of no known age, such as veterans, whose total decays as it has lately.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from consumers.models.analytics.calendar import WEEK, as_date
from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.revenue.decay import fit_slope, fit_tail
from consumers.models.revenue.projection import COVERAGE
from schemas.responses import Missing
from schemas.revenue import FORECAST_DAYS, ForecastRecord, PastForecast

FEWEST_DAYS = 2 * WEEK
WINDOW = 8 * WEEK
"""The days from which a forecast learns."""
_CUT_OFFS = 26
KEPT_DAYS = WINDOW + _CUT_OFFS * WEEK
"""The days that a forecast and its track record need."""

_HORIZON = FORECAST_DAYS + 1
"""A forecast begins with today, which is not over and is usually not shown."""
_Z = NormalDist().inv_cdf((1 + COVERAGE) / 2)
_DAILY = np.array([0, 0.02, 0.04, 0.07, 0.1, 0.14, 0.2, 0.28, 0.4, 0.6, 0.9])
_WALKS = np.array([0, 0.005, 0.01, 0.015, 0.02, 0.03, 0.045, 0.065, 0.09, 0.13, 0.2])
_CAUTION = 1.2
"""The errors that suit the past best are too small for the future, which has surprises of its own."""

# Half-lives in days: of a day's weight in the rates, in the present level and in the arrivals, and of that level.
_RATE_MEMORY, _LEVEL_MEMORY, _ARRIVAL_MEMORY, _LEVEL_FADES = 21, 4, 5, 30


class Errors(NamedTuple):
    """Standard deviations, in logs, beyond chance: of one day by itself, and of one day's step in a random walk."""

    daily: float
    walk: float


_USUAL_ERRORS = Errors(0.07, 0.03)


class Band(NamedTuple):
    mean: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class Series:
    """A daily total by the age of the players behind it. Days are numbered from the first cohort's, up to yesterday."""

    first_day: int
    """The first cohort's day, since 1970."""
    new: Ints
    """(days,). The players of each cohort."""
    doubtful: Bools
    """(days,). The days whose number of new players says nothing about the future."""
    blind: Bools
    """(days,). The days whose total may be too low."""
    by_age: Floats
    """(K, days). The total of each age, on each of the latest K days."""
    others: Floats
    """(K,). The total of the players who are in no cohort."""
    dispersion: float
    """The variance that chance gives a day's total, divided by its mean. It is 1 for a count of players."""
    mean: float = 1
    """What one player adds to a day's total, if they add anything."""
    excess: Floats | float = 0
    """(days,). The part of giant payments that the other fields leave out, since it is not expected again."""

    @property
    def today(self) -> int:
        return len(self.new)

    @cached_property
    def totals(self) -> Floats:
        """Return each day's total, with shape (days,). It is zero before the latest K days."""
        latest = self.by_age.sum(axis=1) + self.others
        return np.concatenate([np.zeros(self.today - len(latest)), latest])

    @cached_property
    def actuals(self) -> Floats:
        """Return the totals as they were, with giant payments in full. The shape is (days,)."""
        return np.asarray(self.totals + self.excess)

    def sound_days(self, cut_off: int) -> Ints:
        """Return the days that a forecast made as this day began learns from."""
        days = np.arange(max(cut_off - WINDOW, self.today - len(self.others)), cut_off)
        return days[~self.blind[days]]

    def arrivals(self, cut_off: int) -> Floats:
        """Return the new players of each day from the cut-off on, at the recent rate of its weekday.

        The shape is (_HORIZON,).
        """
        days = self.sound_days(cut_off)
        days = days[~self.doubtful[days]] if not self.doubtful[days].all() else days
        new = self.new[days].astype(np.float64)
        weekday = _weekdays(days, new, _local_level(new), 1)
        plain = new / weekday[days % WEEK]
        # One day in a store's shop window does not last, so no day counts for much more than the last week's median.
        usual = float(np.median(plain[-WEEK:]))
        plain = np.minimum(plain, 1.5 * usual + 3 * np.sqrt(usual) + 3)
        # Few players a day are mostly chance, and need more days to measure.
        half_life = float(np.clip(60 / max(usual, 1), _ARRIVAL_MEMORY, 14))
        level = np.average(plain, weights=0.5 ** ((days[-1] - days) / half_life))
        # When a campaign starts or stops, the days before it say nothing.
        latest = float(np.median(new[-5:] / weekday[days[-5:] % WEEK]))
        if not latest / 1.5 - np.sqrt(latest) <= level <= 1.5 * latest + np.sqrt(latest) + 1:
            level = latest
        return np.asarray(level * weekday[np.arange(cut_off, cut_off + _HORIZON) % WEEK])

    def predict(self, cut_off: int) -> Floats:
        """Return the total of each day from the cut-off on, from nothing but the days before it.

        The shape is (_HORIZON,).
        """
        days, ahead = self.sound_days(cut_off), np.arange(cut_off, cut_off + _HORIZON)
        rows = days - (self.today - len(self.others))
        ages = np.arange(cut_off + _HORIZON)
        new = np.concatenate([self.new[:cut_off], self.arrivals(cut_off)])
        seen = np.pad(self.by_age[rows, :cut_off], ((0, 0), (0, _HORIZON)))
        exposure = np.where(ages <= days[:, None], new[np.maximum(days[:, None] - ages, 0)], 0)
        weights = 0.5 ** ((days[-1] - days) / _RATE_MEMORY)
        rate = self._rate(weights @ seen, weights @ exposure)

        firsts = new * rate[0]  # The weekday of a first day is in `arrivals` already.
        returning = np.convolve(new, np.append(0, rate[1:]))[: len(new)]
        others = np.maximum(self.others[rows], 0) / self.dispersion
        decay = fit_slope(days / WINDOW, others * weights, weights / self.dispersion, 0, 1, 0)
        returning += decay.at(ages / WINDOW)
        actual = np.maximum(self.totals[days] - seen[:, 0], 0)
        local = returning[days] * _local_level(actual / np.maximum(returning[days], 1e-9))
        returning *= _weekdays(days, actual, local, self.dispersion)[ages % WEEK]

        recent = 0.5 ** ((days[-1] - days) / _LEVEL_MEMORY) / self.dispersion
        level = (recent @ actual + 50) / (recent @ returning[days] + 50)
        return np.asarray(firsts[ahead] + returning[ahead] * level ** (0.5 ** (np.arange(_HORIZON) / _LEVEL_FADES)))

    def _rate(self, totals: Floats, exposure: Floats) -> Floats:
        """Return the total per player at each age: the tail's law, corrected in bands of ages that widen with age."""
        if not exposure.any():
            return np.zeros(len(totals))
        reached = np.cumsum(exposure[::-1])[::-1]
        oldest = max(int(np.count_nonzero(reached >= 0.002 * reached[0])), 1)
        tail = fit_tail(totals, exposure, oldest, self.dispersion)
        ages, last = np.minimum(np.arange(len(totals)), oldest - 1), oldest - 1
        beyond = tail.rate * tail.power[last] / max(tail.rate[last], 1e-300)
        law = np.maximum(np.where(ages < last, tail.power, beyond), 1e-9 * self.mean)
        late_bands = 2 * WEEK + 1 + 5 * np.log(np.maximum(ages / (2 * WEEK), 1))
        bands = np.where(ages <= 2 * WEEK, ages, late_bands).astype(np.int64)
        # The first ages may differ from any law, and the later ones only on good evidence.
        prior = np.where(np.arange(bands[-1] + 1) < WEEK, 1e-9 * self.mean, 3 * self.mean)
        ratio = (np.maximum(np.bincount(bands, totals), 0) + prior) / (np.bincount(bands, exposure * law) + prior)
        return np.asarray(law * ratio[bands])

    def naive(self, cut_off: int) -> Floats:
        """Repeat the latest sound day of each weekday. The shape is (_HORIZON,)."""
        days = self.sound_days(cut_off)
        latest = np.full(WEEK, self.actuals[days[-WEEK:]].mean())
        for day in days:
            latest[day % WEEK] = self.actuals[day]
        return latest[np.arange(cut_off, cut_off + _HORIZON) % WEEK]


class Forecaster:
    """A series' forecast, with intervals from the errors that the same method made in past weeks."""

    def __init__(self, series: Series) -> None:
        self._series = series
        earliest = 0 if len(series.others) == series.today else series.today - len(series.others) + WINDOW
        cut_offs = range(series.today - _CUT_OFFS * WEEK, series.today, WEEK)
        self._past = {
            day: series.predict(day)[:FORECAST_DAYS]
            for day in cut_offs
            if day >= earliest and len(days := series.sound_days(day)) >= FEWEST_DAYS and series.totals[days].any()
        }

    @cached_property
    def _now(self) -> tuple[Floats, Errors]:
        return self._series.predict(self._series.today), self._errors(self._series.today)

    def days(self) -> Band:
        """Forecast today and each of the next 30 days."""
        mean, errors = self._now
        return self._band(mean, errors.daily**2 + errors.walk**2 * np.arange(1, _HORIZON + 1))

    def total(self, days: slice) -> Band:
        """Forecast the sum over some of those days. The mean of a random walk has a third of its last variance."""
        mean, errors = self._now
        variance = errors.daily**2 / WEEK + errors.walk**2 * _HORIZON / 3
        # The same whales pay on many days, and the level that the forecast starts from was measured with error.
        return self._band(mean[days].sum(keepdims=True), np.array([variance]), lumpiness=4)

    def record(self) -> ForecastRecord | Missing:
        series, forecasts = self._series, []
        error = naive_error = total = 0.0
        inside = []
        for cut_off, mean in self._past.items():
            if not len(ahead := self._scored(cut_off, series.today)):
                continue
            errors, actual = self._errors(cut_off), series.actuals[cut_off + ahead]
            band = self._band(mean[ahead], errors.daily**2 + errors.walk**2 * (ahead + 1))
            naive = series.naive(cut_off)[ahead]
            error += float(np.abs(band.mean - actual).sum())
            naive_error += float(np.abs(naive - actual).sum())
            total += float(np.abs(actual).sum())
            inside += ((band.low <= actual) & (actual <= band.high)).tolist()
            forecasts.append(
                PastForecast(
                    made_on=as_date(series.first_day + cut_off),
                    days=len(ahead),
                    forecast=round(band.mean.mean(), 2),
                    naive=round(naive.mean(), 2),
                    actual=round(actual.mean(), 2),
                )
            )
        if not total:
            days = FEWEST_DAYS + WEEK
            return Missing(unavailable=f"No past forecast can be scored yet. That needs {days} days without a gap.")
        return ForecastRecord(
            error=round(error / total, 4),
            naive_error=round(naive_error / total, 4),
            coverage=round(sum(inside) / len(inside), 4),
            forecasts=forecasts,
        )

    def _scored(self, cut_off: int, today: int) -> Ints:
        """Return the days of a past forecast, counted from its cut-off, that were over and sound by a later day."""
        return np.flatnonzero(~self._series.blind[cut_off : min(cut_off + FORECAST_DAYS, today)])

    def _errors(self, today: int) -> Errors:
        """Find the errors under which the earlier forecasts' intervals would have had the best interval score.

        That score is the interval's width plus a penalty for each miss (Gneiting and Raftery, 2007). While few days
        have been scored, the result stays near `_USUAL_ERRORS`.
        """
        scored = [(day, self._scored(day, today)) for day in self._past if day < today]
        if not sum(len(ahead) for _, ahead in scored):
            return _USUAL_ERRORS
        mean = np.concatenate([self._past[day][ahead] for day, ahead in scored])
        actual = np.concatenate([self._series.totals[day + ahead] for day, ahead in scored])
        steps = np.concatenate([ahead + 1 for _, ahead in scored])
        band = self._band(mean, _DAILY[:, None, None] ** 2 + _WALKS[:, None] ** 2 * steps)
        low, high, actual = (np.log(np.maximum(each, 0) + self._series.dispersion) for each in (*band[1:], actual))
        misses = np.maximum(low - actual, 0) + np.maximum(actual - high, 0)
        scores = (high - low + 2 / (1 - COVERAGE) * misses).sum(axis=2)
        daily, walk = np.unravel_index(scores.argmin(), scores.shape)
        trust = len(steps) / (len(steps) + 2 * FORECAST_DAYS)
        found = np.array([_DAILY[daily], _WALKS[walk]])
        blended = np.sqrt(trust * found**2 + (1 - trust) * np.square(_USUAL_ERRORS))
        return Errors(*(_CAUTION * np.maximum(found, blended)).tolist())

    def _band(self, mean: Floats, variance: Floats, lumpiness: float = 1) -> Band:
        """Put a log-normal interval around a mean, with the given variance in logs and that of chance."""
        series, mean = self._series, np.maximum(mean, 0)
        chance = np.log1p(lumpiness * series.dispersion / np.maximum(mean, 1e-9))
        median, reach = mean * np.exp(-chance / 2), np.exp(_Z * np.sqrt(chance + variance))
        # Of three expected players, none comes one time in twenty.
        low = median / reach * (1 - (3 / np.maximum(mean / series.mean, 3)) ** 2)
        return Band(mean, low, np.maximum(median * reach, mean))


def _local_level(values: Floats) -> Floats:
    """Return the mean of the week around each value."""
    week = np.ones(min(WEEK, len(values)))
    return np.asarray(np.convolve(values, week, "same") / np.convolve(np.ones(len(values)), week, "same"))


def _weekdays(days: Ints, actual: Floats, expected: Floats, dispersion: float) -> Floats:
    """Return each weekday's factor on `expected`, shrunk towards 1 as far as it could be noise.

    The shape is (WEEK,).
    """
    is_known = expected > 0
    if np.count_nonzero(is_known) <= WEEK:
        return np.ones(WEEK)
    ratios, weekday = np.minimum(actual[is_known] / expected[is_known], WEEK), days[is_known] % WEEK
    weights = np.minimum(expected[is_known] / dispersion, 50)  # Beyond this, days differ by more than chance.
    evidence = np.bincount(weekday, weights, WEEK)
    means = (np.bincount(weekday, weights * ratios, WEEK) + 1e-9) / (evidence + 1e-9)
    within = float(weights @ (ratios - means[weekday]) ** 2) / (len(ratios) - WEEK)
    between = float(evidence @ (means - np.average(ratios, weights=weights)) ** 2) / (WEEK - 1)
    factors = np.maximum(1 + max(1 - within / max(between, 1e-12), 0) * (means - 1), 0.01)
    return np.asarray(factors / factors.mean())
