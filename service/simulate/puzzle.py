"""A simulated puzzle game that streams events, after Quantum Moves 2. Its definition is puzzle.toml.

Players follow the network `TRUTH` exactly: 8 interface, 4 milestone and 2 technique nodes, with the biases and edges
in `_NODES` and `_QUIT`. All other weights are 0, those of tenure included, and there are no player types. A player
who quits never returns, and one who stays is back within six days, so every label is true.

Planted early effects act on how soon a player returns, which leaves the network as it is. Players come back sooner
with a high `solve_rate` and later with a high `load_seconds`. `replays` and `shop_visits` matter a little, through
their nodes' edges into quit. `moves`, `dark_theme`, `puzzle_diversity` and the platform have no effect.
"""

import math
import random
from collections.abc import Iterator

import numpy as np

from consumers.models.arrays import Floats, Journeys
from consumers.models.network.forward import play
from consumers.models.network.sdbn import TENURES, Network
from schemas.events import Properties
from schemas.times import DAY, MINUTE, SECOND, format_time
from service.simulate.schedule import Life, in_time_order, next_visit, sign_ups

# node: (bias, edges into it by source, the event that shows it)
_NODES: dict[str, tuple[float, dict[str, float], tuple[str, Properties]]] = {
    "used_replay": (-1.8, {}, ("replay_opened", {})),
    "used_ghost": (-2.8, {"used_replay": 1.2}, ("ghost_shown", {})),
    "used_optimizer": (-2.8, {"used_graph": 1.0, "cleared_meadow": 0.5}, ("optimizer_run", {})),
    "used_graph": (-2.4, {}, ("graph_opened", {})),
    "used_hint": (-1.9, {"cleared_meadow": -0.7}, ("hint_shown", {})),
    "saw_leaderboard": (-2.8, {"cleared_caves": 0.9}, ("leaderboard_opened", {})),
    "changed_settings": (-2.3, {}, ("settings_changed", {})),
    "saw_shop": (-2.6, {}, ("shop_opened", {})),
    "cleared_meadow": (-1.6, {"used_hint": 0.7}, ("world_cleared", {"world": "meadow"})),
    "cleared_caves": (-3.0, {"cleared_meadow": 1.2, "used_ghost": 0.6}, ("world_cleared", {"world": "caves"})),
    "cleared_glacier": (-3.5, {"cleared_caves": 1.2, "used_optimizer": 0.8}, ("world_cleared", {"world": "glacier"})),
    "cleared_volcano": (-3.9, {"cleared_glacier": 1.2, "tunnelling": 0.9}, ("world_cleared", {"world": "volcano"})),
    "tunnelling": (-3.4, {"used_ghost": 1.0}, ("trick", {"trick": "tunnel"})),
    "slingshot": (-3.5, {"used_optimizer": 0.9}, ("trick", {"trick": "slingshot"})),
}
_QUIT = -1.5, {"used_replay": -0.5, "saw_shop": 0.5, "cleared_meadow": -0.6, "cleared_caves": -0.5, "tunnelling": -0.5}


def _planted() -> Network:
    def vector(bias: float, edges: dict[str, float]) -> Floats:
        return np.array([bias, *(edges.get(source, 0.0) for source in _NODES)])

    plain = vector(*_QUIT)
    nodes = [vector(bias, edges) for bias, edges, _ in _NODES.values()]
    return Network.from_parameters([*nodes, plain, np.pad(plain, (0, len(TENURES)))])


NODES = tuple(_NODES)
TRUTH = _planted()

INTERFACE_NODES = 8
_MOST_SESSIONS = 100_000  # never reached: the keenest player quits after 2.7% of sessions
PLAYERS_AT_ONCE = 512


def events(players: int, start: int, end: int, seed: int, *, doubling: bool = False) -> Iterator[Properties]:
    """Yield the events from `start` up to `end`, lazily and in time order.

    Sign-ups are flat, or double every 14 days.
    """
    rng = np.random.default_rng(seed)

    def lives() -> Iterator[Life]:
        for player, joined in enumerate(sign_ups(players, start, end, rng, doubling=doubling).tolist()):
            if (row := player % PLAYERS_AT_ONCE) == 0:
                block = journeys(PLAYERS_AT_ONCE, int(rng.integers(2**63)))
            dice = random.Random(int(rng.integers(2**63)))
            yield _life(f"p{player + 1}", joined, int(block.sessions[row]), block.activated_in[row].tolist(), dice)

    return in_time_order(lives(), end)


def journeys(
    players: int, seed: int, network: Network = TRUTH, *, aptitude: Floats | float = 0, restlessness: Floats | float = 0
) -> Journeys:
    """Return whole lives as arrays, with no events. `aptitude` and `restlessness` make players differ, as in `play`."""
    limits = np.full(players, _MOST_SESSIONS)
    return play(network, limits, np.random.default_rng(seed), aptitude=aptitude, restlessness=restlessness)


def activation_events(session: int, activated_in: list[int], dice: random.Random) -> Iterator[tuple[str, Properties]]:
    """Yield the events of the nodes that switch on in this session.

    Now and then it adds one of the interface that is known already.
    """
    for node, (first, (*_, shown)) in enumerate(zip(activated_in, _NODES.values(), strict=True)):
        if first == session or (node < INTERFACE_NODES and 0 < first < session and dice.random() < 0.1):
            yield shown


def _life(player_id: str, moment: int, sessions: int, activated_in: list[int], dice: random.Random) -> Life:
    skill, slowness, count = dice.uniform(-1, 1), dice.uniform(-1, 1), 0
    usual_gap = 1.2 * DAY * math.exp(0.7 * slowness - skill)
    usual_moves = dice.uniform(10, 40)
    device = {
        "platform": dice.choices(("android", "ios", "web"), (5, 3, 2))[0],
        "theme": dice.choice(("light", "dark")),
    }
    for session in range(1, sessions + 1):
        steps: list[tuple[str, Properties]] = []
        for _ in range(dice.randint(2, 4)):
            solved, moves = dice.random() < 0.5 + 0.45 * skill, round(usual_moves * dice.uniform(0.5, 1.5))
            steps.append(("attempt", {"puzzle": dice.randint(1, 12), "solved": solved, "moves": moves}))
        for shown in activation_events(session, activated_in, dice):
            steps.insert(dice.randint(1, len(steps)), shown)
        load_seconds = round(4 * math.exp(slowness + dice.gauss(0, 0.15)), 1)
        for name, properties in [("game_opened", device | {"load_seconds": load_seconds}), *steps]:
            count += 1
            event = {"player_id": player_id, "name": name, "time": format_time(moment), "id": str(count)}
            yield moment, event | {"properties": dict(properties)}
            moment += int(dice.uniform(10 * SECOND, 2 * MINUTE))
        moment = next_visit(moment, usual_gap, dice)
