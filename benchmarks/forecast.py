"""Risk forward in time, beside LightGBM that is refitted at each cut-off on recency and frequency.

At each cut-off both score every active player, from what was known by then, and the next `churn_after` gives the
label. `python -m benchmarks.forecast [NAME…]` runs the real games that are in ../shared/data, then simulated ones.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.histories import FILES, example
from schemas.events import Event
from schemas.game import Game
from schemas.times import DAY, SECOND
from tests.support import habits
from tests.support.replay import Replay

DATA = Path(__file__).parents[2] / "shared" / "data"
REAL, SIMULATED = ("dodge-the-mud", "robotanik"), ("small", "bursty", "weekly", "veterans")
LIGHTGBM = {"n_estimators": 150, "learning_rate": 0.05, "num_leaves": 15, "min_child_samples": 50}
SIMULATED_DAYS, WARM_UP = 540, 8
"""The first cut-off comes this many times `churn_after` into the history."""


def available(name: str) -> bool:
    return (DATA / FILES[name]).exists()


def load(name: str) -> tuple[Game, list[Event]]:
    if name in SIMULATED:
        return habits.GAME, habits.parsed(getattr(habits, name)(1, SIMULATED_DAYS))
    rows = pd.read_csv(DATA / FILES[name]).dropna(subset="player_id")
    if not pd.api.types.is_numeric_dtype(rows.time):
        rows["time"] = pd.to_datetime(rows.time).dt.as_unit("s").astype("int64")
    events = [
        {"player_id": str(row.pop("player_id")), "time": row.pop("time"), "name": "play", "properties": row}
        for row in rows.sort_values("time", kind="stable").to_dict("records")
    ]
    return example(name), habits.parsed(events)


def examples(game: Game, events: list[Event]) -> pd.DataFrame:
    """Each active player at each midnight, with features and label, worked out in plain pandas."""
    rows = pd.DataFrame({"player": [each.player_id for each in events], "time": [each.time for each in events]})
    rows["session"] = (~(rows.groupby("player").time.diff() <= game.sessions.gap)).groupby(rows.player).cumsum()
    rows["events"] = rows.groupby("player").cumcount() + 1
    rows["first"], rows["next"] = rows.groupby("player").time.transform("min"), rows.groupby("player").time.shift(-1)
    rows["day"] = rows.time // DAY
    days = rows.groupby(["player", "day"], as_index=False).tail(1).copy()
    days["days"] = days.groupby("player").cumcount() + 1
    table = pd.concat(days.assign(day=days.day + ahead) for ahead in range(1, game.churn_after // DAY + 1))
    table = table[~(table.next < table.day * DAY) & (table.day * DAY - table.time < game.churn_after)]
    table = table.sort_values(["day", "player"], ignore_index=True)
    for back in (1, 3, 7, 14, 30):
        before = table[["player"]].assign(time=(table.day - back) * DAY)
        then = pd.merge_asof(before, days[["player", "time", "session", "events"]], on="time", by="player").fillna(0)
        table[f"x_sessions_{back}"], table[f"x_events_{back}"] = (
            table.session - then.session,
            table.events - then.events,
        )
    return table.assign(
        x_recency=(table.day * DAY - table.time) / SECOND,
        x_age=(table.day * DAY - table["first"]) / SECOND,
        x_sessions=table.session,
        x_events=table.events,
        x_days=table.days,
        churned=~(table.next - table.time < game.churn_after),
    )


def cut_offs(game: Game, events: list[Event]) -> list[int]:
    """Days with play before and after them, one more than `churn_after` apart so that they go round the week."""
    played, step = np.unique([each.time // DAY for each in events]), game.churn_after // DAY
    days = range(played[0] + WARM_UP * step, played[-1] - step, step + 1)
    return [
        day for day in days if all(np.any((start < played) & (played < start + step)) for start in (day - step, day))
    ]


def by_lightgbm(game: Game, table: pd.DataFrame, days: list[int]) -> pd.DataFrame:
    features, parts = table.filter(like="x_"), []
    for day in days:
        known, today = table.time + game.churn_after <= day * DAY, table.day == day
        model = LGBMClassifier(**LIGHTGBM, verbose=-1, n_jobs=1)
        model.fit(features[known], table.churned[known])
        parts.append(
            table[today][["day", "player", "churned"]].assign(lightgbm=model.predict_proba(features[today])[:, 1])
        )
    return pd.concat(parts)


def by_onemore(game: Game, events: list[Event], days: list[int]) -> pd.DataFrame:
    replay, parts = Replay(game, events), []
    for day in days:
        players, *inputs = replay.until(day * DAY).active()
        risks = replay.learned.served.risks(*inputs, game.churn_after)
        parts.append(pd.DataFrame({"day": day, "player": players, "onemore": risks}))
    return pd.concat(parts)


def measures(churned: pd.Series, risks: pd.Series) -> str:
    """Even true risks have a calibration error in a sample. Its expected size is given as chance."""
    tenths = np.minimum(risks * 10, 9).astype(int)
    error = (risks - churned).groupby(tenths).sum().abs().sum() / len(risks)
    chance = np.sqrt(2 / np.pi * (risks * (1 - risks)).groupby(tenths).sum()).sum() / len(risks)
    return (
        f"AUC {roc_auc_score(churned, risks):.4f}, log-loss {log_loss(churned, risks):.4f}, "
        f"calibration {error:.4f} (chance gives {chance:.4f})"
    )


def main(names: list[str]) -> None:
    for name in names or [*filter(available, REAL), *SIMULATED]:
        game, events = load(name)
        days = cut_offs(game, events)
        theirs, ours = by_lightgbm(game, examples(game, events), days), by_onemore(game, events, days)
        both = theirs.merge(ours)
        assert len(both) == len(theirs) == len(ours), "They disagree on who was active."
        print(f"{name}: {len(days)} cut-offs, {len(both):,} scores, {both.churned.mean():.1%} churned")
        for contender in ("onemore", "lightgbm"):
            print(f"  {contender:9} {measures(both.churned, both[contender])}")


if __name__ == "__main__":
    main(sys.argv[1:])
