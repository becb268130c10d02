"""Events per CPU-second: Onemore's worker beside its peers and the floor. `make bench` sets it up and runs it.

The last line is JSON: Onemore's rate over that of each of the others, as the median of the rounds.
"""

import json
import sys
from statistics import median

from benchmarks import arena, streams
from benchmarks.job import SHARDS, Result
from benchmarks.meters import machine

PLAYERS, ROUNDS = 200_000, 3
TITLES = {
    "onemore": "Onemore's worker",
    "per_event": "Per-event loop (1 partition)",
    "quix": "Quix Streams",
    "floor": "Floor, KafkaConsumer.poll",
    "own_floor": "Floor, Onemore's reader",
}
RATIOS = {"vs_per_event": "per_event", "vs_quix": "quix", "of_floor": "floor", "of_own_floor": "own_floor"}


def play_round(servers: str) -> dict[str, Result]:
    results = {}
    for name, title in TITLES.items():
        # One round of the per-event loop on every partition would take five minutes.
        partitions = [0] if name == "per_event" else range(SHARDS)
        result = results[name] = arena.run(name, servers, "puzzle", partitions)
        print(
            f"{title:30} {result.events:>10,} {result.wall:7.1f} {result.cpu:7.1f} {result.redis_cpu:8.1f} "
            f"{result.microseconds:9.2f} {1e6 / result.microseconds:13,.0f}",
            flush=True,
        )
        ours = results["onemore"]
        expected = [ours.totals[partition] for partition in partitions]
        if result.events != sum(each.applied + each.duplicate + each.rejected for each in expected):
            sys.exit(f"{title} read {result.events:,} events, and Onemore counted {expected}.")
        if "floor" not in name and (found := [result.totals[partition] for partition in partitions]) != expected:
            sys.exit(f"{title} ended with {found}, and Onemore with {expected}.")
    return results


def main() -> None:
    if not arena.QUIX_PYTHON.exists():
        sys.exit("Quix Streams needs an environment of its own. Run `make bench`, which makes it.")
    print(machine())
    with arena.kafka() as servers:
        streams.publish(servers, "puzzle", streams.puzzle(PLAYERS))
        rounds = []
        for number in range(1, ROUNDS + 1):
            print(f"\nRound {number:<24}     events  wall s   CPU s  Redis s  µs/event  events/CPU-s")
            rounds.append(play_round(servers))
    totals = rounds[0]["onemore"].totals.values()
    counts = (f"{sum(getattr(each, name) for each in totals):,} {name}" for name in ("applied", "duplicate", "players"))
    print(f"\nThe peers' counts and players equal Onemore's: {', '.join(counts)}.")
    ratios = {
        ratio: round(median(each[name].microseconds / each["onemore"].microseconds for each in rounds), 2)
        for ratio, name in RATIOS.items()
    }
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
