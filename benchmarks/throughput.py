"""Events per CPU-second: Onemore's worker beside its peers and the floor."""

import sys
from statistics import median

from benchmarks import streams, testbed
from benchmarks.job import FULL_GAME, SHARDS, Result
from consumers.log.partitioning import owning_shard

PLAYERS = 200_000
SAMPLE, SAMPLE_GAME = 4 * SHARDS, f"{FULL_GAME}-sample"
"""The per-event loop gets one player in this many, all from partition 0. A round of them all would take six minutes."""
TITLES = {
    "onemore": "Onemore's worker",
    "whole": "With archiver and trainer",
    "per_event": f"Per-event loop (1 in {SAMPLE})",
    "quix": "Quix Streams",
    "floor": "Floor, KafkaConsumer.poll",
    "own_floor": "Floor, Onemore's reader",
}
RATIOS = {"vs_per_event": "per_event", "vs_quix": "quix", "of_floor": "floor", "of_own_floor": "own_floor"}


def play_round(servers: str, sampled: Result) -> dict[str, Result]:
    results = {}
    for name, title in TITLES.items():
        game, partitions = (SAMPLE_GAME, [0]) if name == "per_event" else (FULL_GAME, range(SHARDS))
        result = results[name] = testbed.run(name, servers, game, partitions)
        print(
            f"{title:30} {result.events:>10,} {result.wall:7.1f} {result.cpu:7.1f} {result.redis_cpu:8.1f} "
            f"{result.microseconds:9.2f} {1e6 / result.microseconds:13,.0f}",
            flush=True,
        )
        if result.stages:
            shares = (f"{stage} {cpu / result.events * 1e6:.1f}" for stage, cpu in result.stages.items())
            print(f"  µs an event: {', '.join(shares)}")
        ours = sampled if name == "per_event" else results["onemore"]
        expected = [ours.totals[partition] for partition in partitions]
        if result.events != ours.events:
            sys.exit(f"{title} read {result.events:,} events, and Onemore {ours.events:,}.")
        if "floor" not in name and (found := [result.totals[partition] for partition in partitions]) != expected:
            sys.exit(f"{title} ended with {found}, and Onemore with {expected}.")
    return results


def ratios(times: int, players: int = PLAYERS) -> dict[str, float]:
    """Onemore's rate over that of each of the others, as the median of so many rounds."""
    if not testbed.QUIX_PYTHON.exists():
        sys.exit("Quix Streams needs an environment of its own. Run `make bench`, which makes it.")
    with testbed.kafka() as servers:
        stream = list(streams.puzzle(players))
        streams.publish(servers, FULL_GAME, stream)
        sample = (each for each in stream if isinstance(each, int) or not owning_shard(each[0], SAMPLE))
        streams.publish(servers, SAMPLE_GAME, sample)
        sampled = testbed.run("onemore", servers, SAMPLE_GAME)
        rounds = []
        for number in range(1, times + 1):
            print(f"\nRound {number:<24}     events  wall s   CPU s  Redis s  µs/event  events/CPU-s")
            rounds.append(play_round(servers, sampled))
    totals = rounds[0]["onemore"].totals.values()
    counts = (f"{sum(getattr(each, name) for each in totals):,} {name}" for name in ("applied", "players"))
    print(f"\nThe peers' counts and players equal Onemore's: {', '.join(counts)}.")
    return {
        ratio: round(median(each[name].microseconds / each["onemore"].microseconds for each in rounds), 2)
        for ratio, name in RATIOS.items()
    }
