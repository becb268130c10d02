"""Counts players, play and revenue by cohort and day, for the projections of value and the forecast.

SQL reduces history to arrays, and `consumers.models.revenue` does the rest.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from consumers.archive.engine import scalar
from consumers.history import History
from consumers.history.choice import ChosenPlayers, PlayerChoice
from consumers.history.counts import last_play
from consumers.models.analytics.calendar import WEEK, Calendar, as_date, gap_days, silent_days
from consumers.models.arrays import Bools, Ints
from consumers.models.giants import FEWEST_AMOUNTS, giant_limit
from consumers.models.revenue.doubts import OPENING_DAYS, days_of_veterans, days_without_payments, opening_day
from consumers.models.revenue.forecast import KEPT_DAYS, WINDOW, Series
from consumers.models.revenue.ledger import Ledger
from consumers.players.days import day_of
from consumers.players.timeline import WHOLE_GAME, GameTimeline
from consumers.players.valuation import MILLION
from schemas.limits import COHORT_DAYS
from schemas.times import format_time

_ALL = ChosenPlayers(None)


class CohortDays:
    """History as daily cohorts, as of the timeline's watermark.

    Each array has an element for each day from the first cohort's to today. A `cohort` in SQL is such an index.
    """

    def __init__(self, history: History, timeline: GameTimeline) -> None:
        self.history, self.game, self._timeline = history, history.game, timeline
        self.as_of = timeline.game_clock() or last_play(history)
        counted_from = history.baseline.header.counted_from if history.baseline else 0
        self._whole_from = day_of(counted_from, self.game.timezone) + 1 if counted_from else 0
        self.today = day_of(self.as_of, self.game.timezone)
        # One row for each player whose first day is known.
        history.db.execute(f"""
            CREATE OR REPLACE TEMP TABLE cohort_starts AS
            SELECT player, first_day FROM beginnings
            WHERE NOT is_veteran AND first_day BETWEEN {self._whole_from:d} AND {self.today:d}
        """)
        self.first_day = int(scalar(history.db, f"SELECT coalesce(min(first_day), {self.today:d}) FROM cohort_starts"))
        self.days = range(self.first_day, self.today + 1)
        history.db.execute(f"""
            CREATE OR REPLACE TEMP VIEW cohort_members AS
            SELECT player, first_day - {self.first_day:d} AS cohort FROM cohort_starts;

            -- One row for each player and day with an amount. `cohort` is NULL for a player who is in none.
            CREATE OR REPLACE TEMP TABLE paid_days AS
            SELECT player, cohort, greatest(amounts.day - {self.first_day:d}, cohort) AS day,
                sum(millionths) / {MILLION} AS amount
            FROM amounts LEFT JOIN cohort_members USING (player) WHERE amounts.day <= {self.today:d} GROUP BY ALL
        """)

    def heading(self, choice: PlayerChoice) -> dict[str, Any]:
        """Return the fields that every table of counts begins with."""
        return {
            "as_of": format_time(self.as_of) if self.as_of else None,
            "timezone": self.game.timezone,
            "segment": choice.label,
            "counted_from": as_date(self._whole_from) if self._whole_from else None,
            "currency": self.game.value.currency if self.game.value else None,
        }

    def players(self, chosen: ChosenPlayers) -> Ints:
        """Return how many of the chosen players began on each day."""
        return self._by_day(f"SELECT cohort, count(*) FROM {chosen.rows_of('cohort_members')} GROUP BY cohort")

    @cached_property
    def new(self) -> Ints:
        """Return the whole game's new players on each day."""
        return self.players(_ALL)

    @cached_property
    def has_play_today(self) -> bool:
        """Say whether anybody has played on the last day."""
        return bool(self._visits[-1])

    @cached_property
    def veterans(self) -> Bools:
        """Return the first cohorts, if they seem to hold players from before the history.

        Install dates settle the matter.
        """
        marked, start = np.zeros(len(self.days), np.bool_), opening_day(self.new)
        stop = min(start + OPENING_DAYS, len(self.days) - 1 - WEEK)
        if stop > start and not (self.history.has_install_dates or self._whole_from):
            returns = self._by_day(f"""
                SELECT cohort, count(*) FROM (
                    SELECT DISTINCT player, cohort, day FROM parts JOIN cohort_members USING (player)
                    WHERE cohort < {stop:d} AND day - {self.first_day:d} - cohort BETWEEN 1 AND {WEEK}
                ) GROUP BY cohort
            """)
            if length := days_of_veterans(self.new[start:stop], returns[start:stop]):
                marked[: start + length] = True
        return marked

    @cached_property
    def unpaid(self) -> Bools:
        """Return the days on which purchases seem not to have been recorded, besides those of gaps."""
        payers = self._by_day("SELECT day, count(*) FROM paid_days WHERE amount > 0 GROUP BY day")
        return np.append(days_without_payments(payers[:-1], self.new[:-1]), False)

    def gaps(self, choice: PlayerChoice) -> Bools:
        """Mark the days on which a gap in the feed may have hidden some of these players' events.

        An open gap of one segment may never close, as when a platform is shut down. So it counts only for questions
        about that segment, and `open_segments` names it for the others.
        """
        segments, timeline = choice.declared_segments(self.game), self._timeline
        gaps = [gap for gap in timeline.gaps if gap.end <= timeline.clock or gap.segment in (WHOLE_GAME, *segments)]
        relevant = GameTimeline(clock=timeline.clock, gaps=tuple(gaps))
        return np.isin(self.days, list(gap_days(relevant, self.game.timezone, segments)))

    def open_segments(self) -> list[str]:
        """Return the segments, as NAME:VALUE, that have an open gap in the feed."""
        return [label for gap in self._timeline.open_gaps() if (label := gap.label(self.game))]

    def doubtful(self, gaps: Bools) -> Bools:
        """Mark the cohorts that may hold earlier players. Those who began in a gap look new just after it."""
        if self.history.has_install_dates:
            return np.zeros(len(self.days), np.bool_)
        after = Calendar(self.today, gaps=frozenset(np.flatnonzero(gaps).tolist())).after_gaps
        return self.veterans | gaps | np.isin(np.arange(len(self.days)), list(after))

    def ledger(self, chosen: ChosenPlayers = _ALL, choice: PlayerChoice | None = None) -> Ledger:
        """Return the chosen players' cohorts, with what each payer spent at each age."""
        query = f"""
            SELECT dense_rank() OVER (ORDER BY player) AS payer, cohort, day - cohort AS age, amount
            FROM {chosen.rows_of("paid_days")} WHERE age < {COHORT_DAYS} AND amount <> 0 ORDER BY player, age
        """
        found = self.history.db.execute(query).fetchnumpy()
        payer, cohort, age = (np.asarray(found[name], np.int64) for name in ("payer", "cohort", "age"))
        gaps = self.gaps(choice or PlayerChoice())
        amount = np.asarray(found["amount"], np.float64)
        return Ledger(self.players(chosen), gaps | self.unpaid, self.doubtful(gaps), payer, cohort, age, amount)

    def outside_cohorts(self, chosen: ChosenPlayers) -> tuple[int, float]:
        """Return the number of payers whose first day is unknown or before the history, and their revenue."""
        query = f"SELECT count(DISTINCT player), sum(amount) FROM {chosen.rows_of('paid_days')} WHERE cohort IS NULL"
        [(payers, revenue)] = self.history.db.execute(query).fetchall()
        return payers, revenue or 0.0

    def active(self, chosen: ChosenPlayers, choice: PlayerChoice) -> Series:
        """Return the players of each day, by their age."""
        visits = f"SELECT DISTINCT player, day FROM {chosen.rows_of('parts')} WHERE day >= {self.today - KEPT_DAYS:d}"
        rows = f"SELECT day - {self.first_day:d} AS day, cohort, 1 AS amount FROM ({visits})"
        return self._series(f"{rows} LEFT JOIN cohort_members USING (player)", chosen, choice)

    def revenue(self, chosen: ChosenPlayers, choice: PlayerChoice) -> Series:
        """Return the revenue of each day, by the age of those who paid."""
        db, today = self.history.db, len(self.days) - 1
        paid = f"(FROM {chosen.rows_of('paid_days')} WHERE day >= {max(today - KEPT_DAYS, 0):d})"
        largest = db.execute(f"SELECT amount FROM {paid} ORDER BY amount DESC LIMIT {FEWEST_AMOUNTS}").fetchall()
        cap = f"'{giant_limit(np.array(largest, np.float64).ravel())!r}'::DOUBLE"
        capped = f"(SELECT day, cohort, greatest(-{cap}, least({cap}, paid.amount)) AS amount FROM {paid} AS paid)"
        series = self._series(f"FROM {capped}", chosen, choice)
        query = f"""
            SELECT coalesce(fsum(amount ** 2) / fsum(amount), 1), coalesce(favg(amount), 1)
            FROM {capped} WHERE amount > 0
        """
        [(dispersion, mean)] = db.execute(query).fetchall()
        excess = np.zeros(today + 1)
        query = f"SELECT day, amount - sign(amount) * {cap} FROM {paid} WHERE abs(amount) > {cap} ORDER BY ALL"
        for day, amount in db.execute(query).fetchall():
            excess[day] += amount
        blind = series.blind | self.unpaid[:-1]
        return replace(series, blind=blind, dispersion=dispersion, mean=mean, excess=excess[:-1])

    def count_payers(self, chosen: ChosenPlayers) -> tuple[int, int]:
        """Return how many players have ever paid, and how many did in the days that a forecast learns from."""
        query = f"""
            SELECT count(DISTINCT player), count(DISTINCT player) FILTER (day >= {len(self.days) - 1 - WINDOW:d})
            FROM {chosen.rows_of("paid_days")} WHERE amount > 0
        """
        [(ever, lately)] = self.history.db.execute(query).fetchall()
        return ever, lately

    def _series(self, rows: str, chosen: ChosenPlayers, choice: PlayerChoice) -> Series:
        """Sum rows with `day`, `cohort` and `amount` by day and age. Cohorts with veterans have no age to go by."""
        today = len(self.days) - 1
        kept = min(today, KEPT_DAYS)
        query = f"""
            SELECT day - {today - kept:d} AS place,
                CASE WHEN cohort >= {self.veterans.sum():d} THEN day - cohort ELSE {today:d} END AS age,
                fsum(amount) AS total
            FROM ({rows}) WHERE day >= {today - kept:d} AND day < {today:d} GROUP BY ALL
        """
        found = self.history.db.execute(query).fetchnumpy()
        cells = np.zeros((kept, today + 1))
        cells[np.asarray(found["place"], np.int64), np.asarray(found["age"], np.int64)] = found["total"]
        gaps = self.gaps(choice)
        visits = {day: count for day, count in enumerate(self._visits.tolist()) if count}
        silent = np.isin(np.arange(today + 1), list(silent_days(visits)))
        return Series(
            first_day=self.first_day,
            new=(self.players(chosen) * ~self.veterans)[:-1],
            doubtful=self.doubtful(gaps)[:-1],
            blind=(gaps | silent)[:-1],
            by_age=cells[:, :-1],
            others=cells[:, -1],
            dispersion=1,
        )

    @cached_property
    def _visits(self) -> Ints:
        return self._by_day(f"SELECT day - {self.first_day:d}, count(*) FROM parts GROUP BY day")

    def _by_day(self, query: str) -> Ints:
        """Run a query that gives days and counts."""
        counts = dict(self.history.db.execute(query).fetchall())
        return np.array([counts.get(day, 0) for day in range(len(self.days))], np.int64)
