"""The early window: a player's first `early_sessions` sessions, whose features the regressors learn from.

A late event can add a session before them or join two, so what each event adds is kept with its time until the last
of those sessions settles.
"""

from bisect import bisect_left, bisect_right
from functools import reduce

from consumers.players.features import Additions, add, merge, pack_features
from consumers.players.player import Player, Tally, pack, unpack_tally
from consumers.players.rules import Rules
from schemas import limits
from schemas.events import Properties


def remember(
    player: Player, time: int, added: list[tuple[Additions, str, Properties]], first: int, end: int, rules: Rules
) -> None:
    """Keep what an event added, as one with all else from `first` to `end`, a span that nothing can split."""
    times, tallies = player.early_times, player.early_tallies
    if rules.by_summaries and player.sessions >= rules.early_sessions:
        # Summaries never join, so the window can only end sooner.
        window_end = _window_end(player, rules)
        kept = bisect_right(times, window_end)
        del times[kept:], tallies[kept:]
        if time > window_end:
            return
    low, high = bisect_left(times, first), bisect_right(times, end)
    if not added and high - low < 2:
        return
    tally = unpack_tally(tallies[low]) if high - low == 1 else _total(tallies[low:high], rules)
    for additions, name, properties in added:
        add(tally, additions, name, properties, {})
    if low < high and (times[low] < time or not added):
        time = times[low]
    times[low:high], tallies[low:high] = [time], [pack(tally)]
    if len(times) > limits.EARLY_CONTRIBUTIONS:
        # Merge the two that the end of the window is least likely to fall between.
        pair = 0 if rules.by_summaries else len(times) - 2
        tallies[pair : pair + 2] = [pack(_total(tallies[pair : pair + 2], rules))]
        del times[pair + 1]


def features(player: Player, rules: Rules) -> bytes:
    """The early window's features, packed: frozen if it has settled, else as they stand."""
    if player.row:
        return player.row.features
    kept = bisect_right(player.early_times, _window_end(player, rules))
    sessions = min(player.sessions, rules.early_sessions)
    return pack_features(rules.features.read(_total(player.early_tallies[:kept], rules), sessions))


def _window_end(player: Player, rules: Rules) -> int:
    ahead = player.open[: rules.early_sessions - player.past.sessions]
    return ahead[-1].end if ahead else player.past.end


def _total(tallies: list[bytes], rules: Rules) -> Tally:
    return reduce(merge, map(unpack_tally, tallies)) if tallies else rules.features.empty()
