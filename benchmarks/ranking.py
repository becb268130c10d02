"""What the ranking costs, and how old a running service's lists are. Give the number of active players.

The last line is JSON. `ratio` is for `make bench`.
"""

import json
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from benchmarks.meters import cpu_seconds, machine, peak_megabytes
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
from schemas.times import MINUTE, parse_time
from service.bootstrap.settings import Settings
from service.bootstrap.system import open_system
from service.queries.game_state import GameStateCache
from service.simulate import definition
from service.simulate.sender import Sender
from tests.support.needs import eventually
from tests.support.processes import Service

RATIO_PLAYERS, EVENTS_A_SECOND, SECONDS = 100_000, 1_000, 150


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


def costs(system: System) -> dict[str, float]:
    """CPU-seconds. `per_player` is the way without columns: read each player and score them, here for a sample."""
    store, ranker = system.namespace.current(), Ranker(system.namespace.current())
    found = {"first": cpu(lambda: catch_up(ranker))}
    scorer, players = GameStateCache(system).latest.scorer, read_ranking(store).players
    sample = islice(all_players(store), sampled := min(players, 20_000))
    found["per_player"] = cpu(lambda: [scorer.risk(each, explained=False) for _, each in sample]) * players / sampled
    pages = [cpu(lambda: select(store, read_ranking(store), Filters()).rows(0, 100)) for _ in range(4)]
    found["cold_page"], found["page"] = pages[0], median(pages[1:])
    found["whole_sort"] = cpu(lambda: select(store, read_ranking(store), Filters()).sample(1))

    worker, ticks = Worker(system.namespace.current, system.log, shared=False), []
    for _ in range(3):
        system.log.append(tick_entries(Tick(now(), store.shards, store.identity.generation)))
        while worker.step(0):
            pass
        touch(store, [f"copy{number}" for number in random.sample(range(players // 2), players // 1000)])
        ticks.append(cpu(lambda: catch_up(ranker)))
    worker.close()
    return found | {"tick": median(ticks)}


def touch(store: Store, names: list[str]) -> None:
    for shard, key in (key_of(store, name) for name in names):
        store.server.calls(list(noting_changed(store.shard_keys[shard], [key])))


def ratio(players: int = RATIO_PLAYERS) -> float:
    """How many times less CPU it takes to bring the ranking up to a new clock than to score each player."""
    with tempfile.TemporaryDirectory() as folder, crowded(folder, players) as system:
        found = costs(system)
    return round(found["per_player"] / found["tick"], 1)


def keep_playing(service: Service, players: int, done: threading.Event) -> None:
    rng, due = random.Random(0), time.monotonic()
    while not done.wait(max((due := due + 0.1) - time.monotonic(), 0)):
        names = (f"copy{rng.randrange(players // 2)}" for _ in range(EVENTS_A_SECOND // 10))
        service.post("/v1/events", json=[{"player_id": name, "name": "menu"} for name in names]).raise_for_status()


def delays(service: Service) -> tuple[list[float], list[float]]:
    """Seconds from sending a listed player's event until a page lacks them, and from a tick until a page has it."""
    returns, ticks, seen, deadline = [], [], None, time.monotonic() + SECONDS

    def top() -> list[str]:
        nonlocal seen
        page = service.read("/v1/risk", limit=25)
        if seen not in (None, page["as_of"]):
            ticks.append((now() - parse_time(page["as_of"])) / 1e6)
        seen = page["as_of"]
        return [each["player_id"] for each in page["players"]]

    while time.monotonic() < deadline:
        player, began = top()[0], time.monotonic()
        service.post("/v1/events", json=[{"player_id": player, "name": "menu"}]).raise_for_status()
        while player in top():
            time.sleep(0.05)
        returns.append(time.monotonic() - began)
        time.sleep(random.random())
    return sorted(returns), ticks


def live(folder: str, players: int) -> dict[str, float]:
    with Service("serve", "--game", definition("showcase"), "--data", folder) as service:
        done = threading.Event()
        (play := threading.Thread(target=keep_playing, args=(service, players, done), daemon=True)).start()
        eventually(lambda: now() - parse_time(service.read("/v1/risk")["as_of"]) < MINUTE // 4, "a tick", timeout=300)
        spent = cpu_seconds(service.process.pid)
        returns, ticks = delays(service)
        done.set()
        play.join()
        return {
            "return_median": median(returns),
            "return_p95": returns[int(0.95 * len(returns))],
            "return_max": returns[-1],
            "tick_age_max": max(ticks),
            "cores": (cpu_seconds(service.process.pid) - spent) / SECONDS,
            "megabytes": peak_megabytes(service.process.pid),
        }


def main() -> None:
    players = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        with crowded(folder, players) as system:
            found, store = costs(system), system.namespace.current()
            stored = [
                store.server.call("MEMORY", "USAGE", key, "SAMPLES", 0) for key in store.server.scan("*:ranked:*")
            ]
        found |= {"ratio": found["per_player"] / found["tick"], "redis_bytes": sum(stored) / players}
        print(", ".join(f"{name} {value:.3g}" for name, value in found.items()), flush=True)
        found |= live(folder, players)
    print(json.dumps({name: round(value, 3) for name, value in found.items()}))


if __name__ == "__main__":
    main()
