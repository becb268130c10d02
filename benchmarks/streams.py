"""Seeded streams of events, and a producer that writes them to Kafka as a game's backend would."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import msgspec
import numpy as np
from confluent_kafka import Producer

from benchmarks.job import SHARDS
from consumers.log.kafka.log import KafkaLog
from consumers.log.kafka.records import KIND_HEADER
from consumers.runtime.wall_clock import now
from consumers.worker.control import Tick, encode
from schemas.times import DAY, HOUR, MINUTE, SECOND, parse_time
from service.simulate import football

START = parse_time("2025-01-01T00:00:00Z")
DAYS = 30
DUPLICATED, DELAYED = 0.01, 0.05

Sent = tuple[str, bytes]
"""A player and their event."""

_AT_ONCE = 100_000
_EVENT = '{"player_id":"%s","name":"%s","time":"%sZ","id":"%032x","properties":%s}'
_DISCOVERIES = [
    *((name, {}) for name in ("replay_opened", "ghost_shown", "graph_opened", "hint_shown")),
    ("shop_opened", {"spent": 0.99}),
    *(("world_cleared", {"world": world}) for world in ("meadow", "caves", "glacier")),
    ("trick", {"trick": "tunnel"}),
]


def puzzle(players: int, seed: int = 1) -> Iterator[Sent | int]:
    """A month of the `puzzle` game in order of arrival, with the time of a tick at each midnight.

    A player's number of sessions follows Zipf's law, up to 200. A session opens the game and goes on for 3.5 events on
    average, 10 seconds to 2 minutes apart. Some events arrive up to six hours late, and some arrive twice.
    """
    rng = np.random.default_rng(seed)
    sessions = np.minimum(rng.zipf(3, players), 200)
    owner = np.repeat(np.arange(players), sessions)
    last_start = DAYS * DAY - 12 * HOUR
    joined = rng.integers(last_start, size=players)[owner]
    starts = np.where(np.diff(owner, prepend=-1), joined, rng.integers(joined, last_start))
    sizes = 2 + rng.geometric(0.4, len(owner))
    session, opening = np.repeat(np.arange(len(owner)), sizes), np.cumsum(sizes) - sizes
    elapsed = np.cumsum(rng.integers(10 * SECOND, 2 * MINUTE, len(session)))
    times = START + starts[session] + elapsed - elapsed[opening][session]

    openers, others = _kinds(rng)
    kinds = rng.integers(len(others), size=len(session)) + len(openers)
    kinds[opening] = rng.integers(len(openers), size=len(opening))
    sent = np.concatenate([np.arange(len(session)), np.flatnonzero(rng.random(len(session)) < DUPLICATED)])
    late = (rng.random(len(sent)) < DELAYED) | (np.arange(len(sent)) >= len(session))
    arrivals = times[sent] + late * rng.integers(6 * HOUR, size=len(sent))
    order = np.argsort(arrivals, kind="stable")
    midnights = START + DAY * np.arange(1, DAYS + 1)
    shapes = [(name, msgspec.json.encode(properties).decode()) for name, properties in openers + others]
    days = np.split(sent[order], np.searchsorted(arrivals[order], midnights[:-1]))
    for midnight, day in zip(midnights.tolist(), days, strict=True):
        for part in np.array_split(day, 1 + len(day) // _AT_ONCE):
            stamps = np.datetime_as_string(times[part].astype("datetime64[us]"), "ms")
            columns = (column.tolist() for column in (part, owner[session[part]], kinds[part], stamps))
            for number, player, kind, stamp in zip(*columns, strict=True):
                player_id, (name, properties) = f"player-{player}", shapes[kind]
                yield player_id, (_EVENT % (player_id, name, stamp, _scrambled(number), properties)).encode()
        yield midnight


def live(players: int, seed: int) -> Iterator[Sent]:
    """Endless play that is dated now, each event by a player drawn at random."""
    rng = np.random.default_rng(seed)
    openers, others = _kinds(rng)
    shapes = [(name, msgspec.json.encode(properties).decode()) for name, properties in openers[::3] + others]
    while True:
        stamp = np.datetime_as_string(np.datetime64(now(), "us"), "ms")
        for player, kind, number in rng.integers([players, len(shapes), 2**63], size=(1000, 3)).tolist():
            player_id, (name, properties) = f"player-{player}", shapes[kind]
            yield player_id, (_EVENT % (player_id, name, stamp, _scrambled(number), properties)).encode()


def football_matches(players: int, days: int) -> Iterator[Sent | int]:
    return with_ticks(football.events(players, START, START + days * DAY, seed=1))


def with_ticks(events: Iterable[dict[str, Any]]) -> Iterator[Sent | int]:
    """A simulator's events, with the time of a tick at each midnight."""
    midnight = START + DAY
    for event in events:
        while parse_time(event["time"]) >= midnight:
            yield midnight
            midnight += DAY
        yield event["player_id"], msgspec.json.encode(event)
    yield midnight


def publish(servers: str, game: str, stream: Iterable[Sent | int]) -> None:
    """Make the game's topic and fill it."""
    with closing(KafkaLog(servers, game, SHARDS)):
        topic = f"onemore.{game}.events"
    producer = connect(servers, linger_ms=50)
    producer.list_topics(topic)
    for count, item in enumerate(stream, 1):
        if isinstance(item, int):
            tick = encode(Tick(item, SHARDS, generation=1))
            for shard in range(SHARDS):
                # Onemore's ticks have no key, but Quix Streams gives no state to a record without one.
                producer.produce(topic, tick, "clock", shard, headers={KIND_HEADER: "tick"})
        else:
            producer.produce(topic, item[1], item[0])
        if count % 20_000 == 0:
            producer.flush()
    producer.flush()


def connect(servers: str, *, linger_ms: int = 5) -> Producer:
    return Producer(
        {
            "bootstrap.servers": servers,
            "partitioner": "murmur2_random",
            "compression.type": "lz4",
            "enable.idempotence": True,
            "linger.ms": linger_ms,
            "log_level": 3,
        }
    )


def _kinds(rng: np.random.Generator) -> tuple[list[tuple[str, dict[str, Any]]], list[tuple[str, dict[str, Any]]]]:
    """Events that open a session, and those that follow, of which a fifth are discoveries."""
    openers = [
        ("game_opened", {"platform": platform, "theme": theme, "load_seconds": round(rng.lognormal(1.4, 0.6), 1)})
        for platform in ("android", "ios", "web")
        for theme in ("light", "dark") * 100
    ]
    attempts = [
        ("attempt", {"puzzle": number, "solved": solved, "moves": moves})
        for number in range(1, 13)
        for solved in (True, False)
        for moves in range(5, 60)
    ]
    return openers, attempts + _DISCOVERIES * (len(attempts) // 4 // len(_DISCOVERIES))


def _scrambled(number: int) -> int:
    """128 bits that compress no better than a UUID's."""
    return (number + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128
