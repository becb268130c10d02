"""The analysts' tables worked out the plain way, in pandas, from a frame with a row for each event.

Its columns are `player` and `time`, and where the game has them `value`, `step`, `won` and its properties.
"""

import pandas as pd

from schemas.times import DAY, MINUTE
from service.queries.analytics import Analytics, player_choice


def day_numbers(times, zone):
    local = pd.to_datetime(pd.Series(times), unit="us", utc=True).dt.tz_convert(zone).dt.tz_localize(None)
    return (local - pd.Timestamp("1970-01-01")).dt.days


def as_date(day):
    return (pd.Timestamp("1970-01-01") + pd.Timedelta(days=day)).date()


class PlainCounts:
    def __init__(self, events, zone, clock, *segments):
        events = events.sort_values(["player", "time"], ignore_index=True)
        self.last_step = events.step.max() if "step" in events else None
        wanted = pd.DataFrame([each.split(":") for each in segments], columns=["name", "value"])
        for name, values in wanted.groupby("name").value:
            events = events[events.groupby("player")[name].transform("last").isin(values)].reset_index(drop=True)
        events["day"] = day_numbers(events.time, zone)
        events["after"] = events.day - events.groupby("player").day.transform("min")
        self.events, self.clock, self.today = events, clock, day_numbers([clock], zone)[0]
        self.first = events.groupby("player").day.min()

    def activity(self):
        events = self.events
        players = events.groupby("day").player.agg(set).to_dict()
        sessions = events[~(events.groupby("player").time.diff() <= 30 * MINUTE)].day.value_counts().to_dict()
        new = self.first.value_counts().to_dict()
        value = events.groupby("day").value.sum().to_dict() if "value" in events else None

        def within(day, days):
            return len(set().union(*(players.get(day - back, ()) for back in range(days))))

        return [
            {
                "day": as_date(day),
                "active": within(day, 1),
                "new": new.get(day, 0),
                "weekly_active": within(day, 7),
                "monthly_active": within(day, 30),
                "sessions": sessions.get(day, 0),
                "value": value and round(value.get(day, 0), 6),
            }
            for day in range(events.day.min(), max(events.day.max(), self.today) + 1)
        ]

    def cohorts(self, by="day"):
        table = pd.DataFrame({f"d{after}": self.returned(after) for after in (1, 3, 7, 14, 30)}).assign(players=1)
        start = self.first - (self.first + 3) % 7 if by == "week" else self.first  # 1970 began on a Thursday.
        return [
            {"cohort": as_date(day)}
            | {
                name: count if name == "players" or day + 6 * (by == "week") + int(name[1:]) < self.today else None
                for name, count in row.items()
            }
            for day, row in table.groupby(start).sum().to_dict("index").items()
        ]

    def returned(self, after):
        return pd.Series(self.first.index.isin(self.events.player[self.events.after == after]), self.first.index)

    def funnel(self, churn_after=7 * DAY, finished=()):
        silent = self.events.groupby("player").time.max() <= self.clock - churn_after
        attempts = self.events.dropna(subset="step")
        furthest = attempts.groupby("player").step.max()
        rows = []
        for step, at in attempts.groupby("step"):
            players = set(at.player)
            further = {player for player in players if furthest[player] > step}
            completed = set(at.player[at.won == 1]) if "won" in at else further
            through = further | (players & set(finished)) | (completed if step == self.last_step else set())
            stopped = sum(silent[player] for player in players - through)
            known = stopped + len(through)
            rate = round(int(stopped) / int(known), 6) if known else None
            counts = {"players": len(players), "completed": len(completed), "attempts": len(at), "stopped": stopped}
            rows.append({"step": step, **counts, "stop_rate": rate})
        return rows

    def means(self, by, value_days):
        """For each first value and measure: the players for whom it is known, and their mean."""
        groups = self.events.groupby("player")[by].first()
        measures = {f"d{after}": (self.returned(after), after) for after in (1, 7, 30)}
        early = self.events.value.where(self.events.after < value_days, 0)
        measures["value"] = early.groupby(self.events.player).sum(), value_days - 1
        return {
            (value, measure): (len(own), round(own.mean(), 6))
            for measure, (outcomes, last) in measures.items()
            for value, own in outcomes[self.first + last < self.today].groupby(groups)
        }


def analytics(pipeline):
    return Analytics(pipeline.system)


def assert_rows(found, expected):
    assert len(found) == len(expected) > 0
    for row, wanted in zip(found, expected, strict=True):
        assert {name: getattr(row, name) for name in wanted} == wanted


def assert_days_and_cohorts(counts, plain, *segments):
    choice = player_choice(segments)
    assert_rows(counts.activity(choice).days, plain.activity())
    for by in ("day", "week"):
        assert_rows(counts.cohorts(choice, by).cohorts, plain.cohorts(by))
