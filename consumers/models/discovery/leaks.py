"""Stand-ins for the outcome: whatever says how long a player stayed, instead of what the player did.

A model that is given one looks accurate and teaches nothing, so none is ever proposed.
"""

import numpy as np
import pandas as pd

from consumers.models.discovery.names import names_the_outcome


def is_constant(rows: pd.DataFrame) -> bool:
    """Say whether a property describes the player and not the event, so that nearly nobody has two values of it."""
    by_player = rows.groupby("player").value.agg(["size", "nunique"])
    repeated = by_player[by_player["size"] > 1]
    return len(repeated) > 0 and bool((repeated["nunique"] == 1).mean() >= 0.9)


def why_property_leaks(name: str, rows: pd.DataFrame) -> str | None:
    """Return why a property gives away how long a player stayed, or None if it does not."""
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
    """Say whether those who do this are hardly ever seen in a later session, though they had come back before."""
    firsts = matches.drop_duplicates("player")
    stayed = firsts[firsts.sessions > 1]
    return len(stayed) >= 10 and bool((stayed.session == stayed.sessions).mean() >= 0.85)


def _tells_the_stay(rows: pd.DataFrame) -> bool:
    """Say whether a property reveals how long players stayed.

    A column that was joined from a table of players does so, if it was filled in after the fact.
    """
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
