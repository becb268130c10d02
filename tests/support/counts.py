"""The analysts' tables worked out the plain way, in pandas, from a frame with a row for each event.

Its columns are `player` and `time`, and where the game has them `value`, `step`, `won` and its properties.
"""

from datetime import date, timedelta

import pandas as pd

from consumers.history.choice import PlayerChoice
from schemas.times import DAY, MINUTE, SECOND
from service.queries.analytics import Analytics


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

    def cohorts(self, by="day", until=None):
        table = pd.DataFrame({f"d{after}": self.returned(after) for after in (1, 3, 7, 14, 30)}).assign(players=1)
        rows = []
        for start, row in table.groupby(self.first.map(lambda day: period_start(as_date(day), by))).sum().iterrows():
            days = (start + timedelta(later) for later in range(31))
            last = max(day for day in days if period_start(day, by) == start and day <= (until or date.max))
            over = ["players", *(f"d{after}" for after in range((as_date(self.today) - last).days))]
            rows.append({"cohort": start} | {name: count if name in over else None for name, count in row.items()})
        return rows

    def returned(self, after):
        return pd.Series(self.first.index.isin(self.events.player[self.events.after == after]), self.first.index)

    def funnel(self, churn_after=7 * DAY, finished=()):
        cutoff = self.clock - churn_after
        silent = self.events.groupby("player").time.max() <= cutoff
        attempts = self.events.dropna(subset="step")
        furthest = attempts.groupby("player").step.max()
        rows = []
        for step, at in attempts.groupby("step"):
            players, is_last = set(at.player), step == self.last_step
            passed = {player for player in players if furthest[player] > step} | (players & set(finished))
            completed = set(at.player[at.won == 1]) if "won" in at else passed
            known = at.player[at.time <= cutoff].nunique()
            if is_last and "won" not in at and not len(finished):
                completed, known = players, 0
            stopped = int(sum(silent[player] for player in players - passed - (completed if is_last else set())))
            counts = {"players": len(players), "completed": len(completed), "attempts": len(at), "stopped": stopped}
            rows.append({"step": step, **counts, "stop_rate": round(stopped / known, 6) if known else None})
        return rows

    def periods(self, by, since, until):
        """The distinct players, new players, sessions and value of each period that has any play."""
        events = self.events.assign(begins=~(self.events.groupby("player").time.diff() <= 30 * MINUTE))
        events["date"] = events.day.map(as_date)
        events = events[events.date.between(since or date.min, until or date.max)]
        return {
            start: (rows.player.nunique(), rows.player[rows.after == 0].nunique(), rows.begins.sum(), rows.value.sum())
            for start, rows in events.groupby(events.date.map(lambda day: period_start(day, by)))
        }

    def event_funnel(self, steps, within):
        """For each step, the seconds from the step before for each player who reached it, by trying every start."""
        gaps = [[] for _ in steps]
        for _, own in self.events.groupby("player"):
            done, best = list(zip(own.time, own.name, strict=True)), []
            for start in (at for at, (_, name) in enumerate(done) if name == steps[0]):
                path = []
                for time, name in done[start:]:
                    if len(path) < len(steps) and name == steps[len(path)] and time - done[start][0] <= within:
                        path.append(time)
                best = max(best, path, key=len)
            for place, time in enumerate(best):
                gaps[place].append((time - best[max(place - 1, 0)]) / SECOND)
        return gaps


def period_start(day, by):
    return {"day": day, "week": day - timedelta(day.weekday()), "month": day.replace(day=1), "all": date.min}[by]


def plain_groups(events, zone, choice, activations, ranking=(None, None)):
    """The events of the chosen players, for each value of the split. `activations` gives each one's name and times.

    The split's values are ranked by the players who played between the two dates of `ranking`.
    """
    players = events.sort_values("time").groupby("player")
    latest = players.last().astype(object).fillna("(not set)")
    began = day_numbers(players.time.min(), zone).map(as_date)
    keep = began.between(choice.since or date.min, choice.until or date.max)
    for name in {each.split(":")[0] for each in choice.segments}:
        keep &= (name + ":" + latest[name]).isin(choice.segments)
    for names, wanted in ((choice.activated, True), (choice.not_activated, False)):
        for name, times in map(activations.get, names):
            keep &= ((events.name == name).groupby(events.player).sum() >= times) == wanted
    events = events[events.player.map(keep)]
    if not choice.split:
        return {None: events} if len(events) else {}
    values = latest[choice.split][keep]
    dates = day_numbers(events.time, zone).map(as_date)
    played = values.index.isin(events.player[dates.between(ranking[0] or date.min, ranking[1] or date.max)])
    sizes = pd.Series(played, values.index).groupby(values).agg(["sum", "size"])
    largest = sizes.sort_values(["sum", "size"], ascending=False, kind="stable").index[:10]
    return dict(list(events.groupby(events.player.map(values.where(values.isin(largest), "other")))))


def player_choice(segments):
    return PlayerChoice(tuple(segments))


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
