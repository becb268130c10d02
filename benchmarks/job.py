"""What every contender is given and must report. Quix Streams' environment imports this too, so it stays light."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from consumers.players.apply import apply
from consumers.players.fold import fold
from consumers.players.player import Player, SentAs, pack
from consumers.players.rules import Rules
from consumers.runtime.collector import collect_seldom
from schemas.events import Event
from schemas.game import Game, parse_game

SHARDS = 8
ROOT = Path(__file__).parent.parent
FULL_GAME = "puzzle-full"
"""With all that a definition can add to the worker's job."""
_SWITCHED_ON = 'compare = ["theme"]\nexclude = { where = { tester = true } }\n'
_SWITCHED_ON_TABLES = """
[value]
event = "shop_opened"
property = "spent"

[progress]
event = "attempt"
property = "puzzle"
completed = { solved = true }
"""


class Job(Struct):
    servers: str
    redis: str
    archive: str
    game: str
    """A simulated game's name, then a hyphen and anything, so that one game can have several topics."""
    ends: dict[int, int]
    """The partitions to read, and the offset at which each ends."""

    @property
    def topic(self) -> str:
        return f"onemore.{self.game}.events"


class Totals(Struct):
    """Of one partition."""

    applied: int = 0
    players: int = 0
    checksum: int = 0
    """Of every byte of every player."""

    def count(self, player: Player, clock: int, rules: Rules) -> None:
        """Old sessions are folded whenever a player is next written, so here all players are folded alike."""
        fold(player, clock - rules.game.horizon, rules)
        self.applied += player.events
        self.players += 1
        self.checksum ^= xxh3_64_intdigest(pack(player))


class Result(Struct):
    events: int
    wall: float
    cpu: float
    """Seconds in all of the contender's threads."""
    redis_cpu: float = 0.0
    megabytes: float = 0.0
    totals: dict[int, Totals] = {}
    stages: dict[str, float] = {}
    """The part of `cpu` that each stage took, where a contender has several."""

    @property
    def microseconds(self) -> float:
        """Of CPU for an event, Redis's included."""
        return (self.cpu + self.redis_cpu) / self.events * 1e6


class Stopwatch:
    def __init__(self) -> None:
        self._wall, self._cpu = time.perf_counter(), time.process_time()

    def read(self) -> tuple[float, float]:
        return time.perf_counter() - self._wall, time.process_time() - self._cpu


def definition_text(game: str) -> str:
    text = (ROOT / "service" / "simulate" / f"{game.partition('-')[0]}.toml").read_text(encoding="utf-8")
    return _SWITCHED_ON + text + _SWITCHED_ON_TABLES if game.startswith(FULL_GAME) else text


def definition(game: str) -> Game:
    return parse_game(definition_text(game)).model_copy(update={"name": game})


def id_hash(event: Event) -> bytes:
    return xxh3_64_digest(f"{event.player_id}\0{event.name}\0{event.id}".encode())


def update(player: Player | None, event: Event, clock: int, rules: Rules) -> Player:
    """Do a peer's whole work on a player."""
    if player is None:
        player = rules.new_player(event.player_id)
        player.sent_as = SentAs.ACCOUNT
    apply(player, event, rules, {})
    if player.open and player.open[0].end <= (until := clock - rules.game.horizon):
        fold(player, until, rules)
    return player


def answer(contender: Callable[[Job], Result]) -> None:
    """Each contender runs in a process of its own, from a job on standard input to a result on standard output."""
    collect_seldom()  # As the command line does. The peers get it too.
    sys.stdout.buffer.write(msgspec.json.encode(contender(msgspec.json.decode(sys.stdin.read(), type=Job))))
