"""Stand-ins for the outcome: whatever says how long a player stayed, instead of what the player did.

A model that is given one looks accurate and teaches nothing, so none is ever proposed.
"""

import re

import numpy as np
import pandas as pd

from schemas.play import words
from service.infer.sample import PlayerSample

_OUTCOME = re.compile(
    r"churn|retain|retention|lifetime|\bltv\b|uninstall|\bapp remove|\bdelete[d]? account|\baccount delete|tenure"
    r"|\b(last|final) (seen|login|session|active)|\b(days|hours|time) (since|until)|\bdays (played|active)"
    r"|\bsession (number|count|num|index)|\b(total|num|n) (sessions|days|logins)|\bis active|^returned|^d(1|7|14|30)$"
)


def names_the_outcome(name: str) -> bool:
    return _OUTCOME.search(words(name)) is not None


def is_constant(rows: pd.DataFrame) -> bool:
    """Whether a property describes the player and not the event: nearly nobody has two values of it."""
    by_player = rows.groupby("player").value.agg(["size", "nunique"])
    repeated = by_player[by_player["size"] > 1]
    return len(repeated) > 0 and bool((repeated["nunique"] == 1).mean() >= 0.9)


def why_property_leaks(name: str, rows: pd.DataFrame) -> str | None:
    if names_the_outcome(name):
        return "its name says that it records the outcome"
    if (rows.groupby("player").value.nunique() == 1).mean() >= 0.9 and _tells_the_stay(rows):
        return "it is fixed for each player and tells how long they stayed"
    if rows.value.dtype == float and not is_constant(rows):
        steps = rows.groupby("player").value.diff().dropna()
        moves = steps[steps != 0]
        # A count that starts again with each session steps down now and then.
        if len(moves) >= 5 and max((moves > 0).mean(), (moves < 0).mean()) >= 0.9:
            return "it only counts up or down as a player goes on"
    return None


def marks_the_end(matches: pd.DataFrame) -> bool:
    """Whether those who do this are hardly ever seen in a later session, though they had come back before."""
    firsts = matches.drop_duplicates("player")
    stayed = firsts[firsts.sessions > 1]
    return len(stayed) >= 10 and bool((stayed.session == stayed.sessions).mean() >= 0.85)


def marks_tenure(sample: PlayerSample, players: frozenset[int]) -> bool:
    """Whether being one of these players is much the same as having played some number of sessions."""
    has = sample.sessions.index.isin(players)
    stayed = sample.sessions.to_numpy() >= max(2, sample.sessions.quantile(1 - has.mean(), interpolation="higher"))
    return bool(min(has.sum(), (~has).sum()) >= 10 and 0 < stayed.mean() < 1 and np.corrcoef(has, stayed)[0, 1] >= 0.85)


def _tells_the_stay(rows: pd.DataFrame) -> bool:
    """As a column joined from a table of players does, when it was filled in after the fact."""
    players = rows.groupby("player").agg(value=("value", "last"), sessions=("sessions", "last"), last=("time", "max"))
    if players.value.nunique() < 2 or len(players) < 20:
        return False
    outcomes = players[["sessions", "last"]].rank()
    outcomes = outcomes.loc[:, outcomes.nunique() > 1]
    if players.value.nunique() <= len(players) / 10:
        explained = outcomes.groupby(players.value).transform("mean").var() / outcomes.var()
    elif players.value.dtype == float:
        explained = outcomes.corrwith(players.value.rank()) ** 2
    else:
        return False
    return bool(np.any(explained > 0.3))
