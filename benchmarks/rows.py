"""Early and lifetime rows for the regressors' benchmarks: simulated football, and Dodge the Mud in plain pandas."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from consumers.models.arrays import FeatureRows
from schemas.game import Game, parse_game
from schemas.times import SECOND
from service.simulate import football
from tests.support import football_rows

ROOT = Path(__file__).parent.parent
DODGE_THE_MUD = ROOT.parent / "shared" / "data" / "dodge-the-mud.csv.gz"
FOOTBALL_PLAYERS, FOOTBALL_DAYS = 90_000, 120
"""Enough for 25,000 early rows."""


def data_option(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--dodge-the-mud", type=Path, default=DODGE_THE_MUD, metavar="FILE", help="skipped if absent")
    return Path(parser.parse_args().dodge_the_mud)


def games(dodge_the_mud: Path) -> Iterator[tuple[str, Game, FeatureRows, FeatureRows]]:
    """Each game's title, definition, early rows and lifetime rows."""
    yield "football (simulated)", football.game(), *football_rows.rows(FOOTBALL_PLAYERS, FOOTBALL_DAYS, seed=1)
    if not dodge_the_mud.exists():
        print(f"Skipping Dodge the Mud: {dodge_the_mud} does not exist.")
        return
    game = parse_game((ROOT / "docs" / "examples" / "dodge-the-mud.toml").read_text(encoding="utf-8"))
    yield "Dodge the Mud (Kim, Choi, Lee and Rhee, 2017)", game, *_dodge_the_mud(game, dodge_the_mud)


def _dodge_the_mud(game: Game, path: Path) -> tuple[FeatureRows, FeatureRows]:
    """Early rows come in the order of their release."""
    plays = pd.read_csv(path).dropna(subset="player_id").sort_values(["player_id", "time"])
    plays["time"] *= SECOND
    starts = ~(plays.groupby("player_id").time.diff() <= game.sessions.gap)
    plays["session"] = starts.groupby(plays.player_id).cumsum()

    def features(some: pd.DataFrame) -> pd.DataFrame:
        players = some.assign(scoreless=some.score == 0).groupby("player_id")
        table = {
            "plays": players.size() / players.session.max(),
            "mean_score": players.score.mean(),
            "best_score": players.score.max(),
            "scoreless_share": players.scoreless.mean(),
            "score_diversity": players.score.nunique() / players.size(),
        }
        return pd.DataFrame(table)[list(game.all_features())]

    closes = plays[plays.session == game.early_sessions].groupby("player_id").time.max() + game.impact.outcome_window
    released = closes[closes + game.lateness <= plays.time.max()].sort_values(kind="stable").index
    counted = starts & (plays.session > game.early_sessions) & (plays.time <= plays.player_id.map(closes))
    early = features(plays[plays.session <= game.early_sessions]).loc[released]
    return (
        FeatureRows(early.to_numpy(np.float64), counted.groupby(plays.player_id).sum()[released].to_numpy(np.float64)),
        FeatureRows(
            features(plays).to_numpy(np.float64), plays.groupby("player_id").session.max().to_numpy(np.float64)
        ),
    )
