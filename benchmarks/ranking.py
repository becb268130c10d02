"""What the ranking's columns save at each tick, over scoring players one by one. Give the number of active players."""

import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from benchmarks.meters import machine
from consumers.jobs.ranker import Ranker
from consumers.jobs.system import System
from consumers.log.partitioning import digest, owning_shard
from consumers.models.ranking import keys_of
from consumers.players.player import pack
from consumers.runtime.wall_clock import now
from consumers.store.changed import noting_changed
from consumers.store.namespace import Store
from consumers.store.players import all_players, key_of, read_players
from consumers.store.ranking import read_ranking, select
from consumers.store.shards import Changes, ShardStore
from consumers.worker.control import Tick, tick_entries
from consumers.worker.loop import Worker
from schemas.filters import Filters
from service.bootstrap.settings import Settings
from service.bootstrap.system import open_system
from service.queries.game_state import GameStateCache
from service.simulate import definition
from service.simulate.sender import Sender

PLAYERS = 100_000


@contextmanager
def crowded(folder: str, players: int) -> Iterator[System]:
    """The demo's game, with its active players copied under new ids until there are so many."""
    with open_system(Settings(definition("showcase"), Path(folder))) as system:
        Sender("showcase", 2_000, 40, 1, now(), follow=False).send_history(system)
        store = system.namespace.current()
        active = read_players(store, keys_of(select(store, read_ranking(store), Filters()).rows()))
        originals, numbers = cycle(active), iter(range(players - len(active)))
        while names := [f"copy{number}" for number in islice(numbers, 8_000)]:
            changes = [Changes() for _ in range(store.shards)]
            for name in names:
                copy = replace(next(originals), id=name, guests={})
                changes[owning_shard(name, store.shards)].players[digest(name)] = pack(copy)
            for shard, change in enumerate(changes):
                state = (writer := ShardStore(store, shard)).load()
                state.players += len(change.players)
                writer.commit(state, change)
        yield system


def cpu(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def catch_up(ranker: Ranker) -> None:
    while ranker.step(range(ranker.store.shards)):
        pass


def costs(system: System) -> tuple[float, float]:
    """Return the CPU-seconds to read and score each player, from a sample, and those of the ranking at a tick."""
    store, ranker = system.namespace.current(), Ranker(system.namespace.current())
    catch_up(ranker)
    scorer, players = GameStateCache(system).latest.scorer, read_ranking(store).players
    sample = islice(all_players(store), sampled := min(players, 20_000))
    per_player = cpu(lambda: [scorer.risk(each, explained=False) for _, each in sample]) * players / sampled

    worker, ticks = Worker(system.namespace.current, system.log, shared=False), []
    for _ in range(3):
        system.log.append(tick_entries(Tick(now(), store.shards, store.identity.generation)))
        while worker.step(0):
            pass
        touch(store, [f"copy{number}" for number in random.sample(range(players // 2), players // 1000)])
        ticks.append(cpu(lambda: catch_up(ranker)))
    worker.close()
    return per_player, median(ticks)


def touch(store: Store, names: list[str]) -> None:
    for shard, key in (key_of(store, name) for name in names):
        store.server.calls(list(noting_changed(store.shard_keys[shard], [key])))


def ratio(players: int = PLAYERS) -> float:
    """How many times less CPU it takes to bring the ranking up to a new clock than to score each player."""
    with tempfile.TemporaryDirectory() as folder, crowded(folder, players) as system:
        per_player, tick = costs(system)
    return round(per_player / tick, 1)


if __name__ == "__main__":
    print(machine())
    print(f"The ranking takes {ratio(*map(int, sys.argv[1:]))} times less CPU.")
