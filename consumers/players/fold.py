"""Folds a player's old sessions into their past, so that a stored player does not grow with their history.

A session stays open while an event that arrives in time could still extend it, or join it to another. After that only
its contribution to `SessionStats` matters. Folding changes no answer, so the worker does it whenever it next writes the
player, and needs no timer.
"""

from bisect import bisect_right
from itertools import compress

from consumers.players.player import Outages, Player
from consumers.players.rules import Rules


def fold(player: Player, until: int, rules: Rules, outages: Outages = ()) -> None:
    """Move every open session that had ended by `until` into the player's past."""
    while player.open and player.open[0].end <= until:
        fold_oldest(player, rules, outages)


def fold_oldest(player: Player, rules: Rules, outages: Outages = ()) -> None:
    """Move the oldest open session into the player's past."""
    past = player.past = player.past.then(player.open.pop(0), rules.churn_after, outages)
    for node in compress(range(rules.nodes), player.reached):
        if not player.activated_in[node] and player.reached[node] <= past.end:
            player.activated_in[node] = past.sessions
    for progress in player.progress:
        folded = bisect_right(progress, past.end, 1)
        progress[:folded] = [progress[0] + folded - 1]
