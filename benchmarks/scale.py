"""The worker on other traffic than `make bench` gives it. Give a number of players."""

import json
import sys

from benchmarks import streams, testbed
from benchmarks.job import Result
from benchmarks.meters import machine


def report(title: str, result: Result) -> float:
    print(
        f"{title:32} {result.events:>10,} events, {result.microseconds:7.2f} µs of CPU each "
        f"({result.redis_cpu / result.events * 1e6:.2f} in Redis), worker's peak {result.megabytes:.0f} MB",
        flush=True,
    )
    return result.microseconds


def football(servers: str) -> None:
    matches = list(streams.football_matches(2_000, 60))
    plays = sum(len(json.loads(each[1])["events"]) for each in matches if not isinstance(each, int))
    streams.publish(servers, "football", matches)
    result = testbed.run("onemore", servers, "football")
    rate = plays / result.events * 1e6 / report("football summaries", result)
    print(f"  {plays / result.events:.0f} plays a summary, {rate:,.0f} plays a CPU-second")


def keys(servers: str, size: int) -> None:
    """Without ticks, which written in advance would overtake the forwards."""
    events = [each for each in streams.puzzle(size // 4) if not isinstance(each, int)]
    streams.publish(servers, "puzzle-right", events)
    streams.publish(servers, "puzzle-wrong", events, keyed_well=False)
    right, wrong = (testbed.run("onemore", servers, game) for game in ("puzzle-right", "puzzle-wrong"))
    assert right.totals == wrong.totals
    usual = report("Keyed as Onemore does, no ticks", right)
    print(f"  {report('Keyed as librdkafka does', wrong) / usual:.1f} times the CPU")


def players(servers: str, size: int) -> None:
    streams.publish(servers, "puzzle-few", streams.puzzle(size))
    streams.publish(servers, "puzzle-many", streams.puzzle(10 * size))
    few = report(f"{size:,} players", testbed.run("onemore", servers, "puzzle-few"))
    many = report(f"{10 * size:,} players", testbed.run("onemore", servers, "puzzle-many"))
    print(f"  {many / few:.2f} times the CPU")


def main(size: int = 200_000) -> None:
    print(machine())
    with testbed.kafka() as servers:
        football(servers)
        keys(servers, size)
        players(servers, size)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
