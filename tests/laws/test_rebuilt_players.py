"""Law 10, through the log, Redis and the archive: the worker and a rebuild make the same player."""

from random import Random

import pytest
from msgspec.structs import asdict

from consumers.jobs.rebuild import rebuild
from consumers.log import Entry
from consumers.log.partitioning import owning_shard
from consumers.players.fold import fold
from consumers.players.timeline import NEVER
from consumers.store.players import key_of, read_stored
from consumers.worker.control import Tick, Traits, encode, tick_entries
from schemas.events import guest_twin
from schemas.game import parse_game
from schemas.times import HOUR
from tests.consumers.history.random_games import random_game, random_records

SPELLINGS = [*(f"p{number}" for number in range(10)), "7", "solo"]


def entry(record, shards):
    spelling = record.get("player_id") or record["guest_id"]
    if record.get("type") != "traits":
        return Entry(owning_shard(spelling, shards), encode(record))
    role = "guest" if "player_id" not in record else "unknown" if record.get("maybe_guest") else "account"
    traits = Traits(spelling, record["time"], record["properties"], role)
    return Entry(owning_shard(spelling, shards), encode(traits), kind="traits")


def stored(pipeline):
    """What Redis holds under every id, with all sessions folded, since the worker folds only when it next writes."""
    store, ids = pipeline.store, [*SPELLINGS, *map(guest_twin, SPELLINGS)]
    found = dict(zip(ids, read_stored(store, [key_of(store, each) for each in ids]), strict=True))
    kept = {name: player for name, player in found.items() if player and (player.events or player.account)}
    for player in kept.values():
        fold(player, NEVER, store.rules)
    return {name: asdict(player) for name, player in kept.items()}


@pytest.mark.parametrize("seed", range(12))
def test_a_rebuild_gives_every_player_that_the_worker_built(make_pipeline, seed):
    random, shards = Random(seed), 1 + seed % 3
    (game, keys), pipeline = random_game(random), make_pipeline(shards=shards)
    # It holds under one definition, and a rebuild would add a currency to one that names none.
    game = game.assuming_currency("USD")
    # The law holds given the same gaps. These ticks carry none, so the rebuild must find none.
    trusted = parse_game("feed.trust = [{ from = 2001-01-01 }]").feed
    rebuild(pipeline.system, game.model_copy(update={"name": pipeline.game.name, "feed": trusted}))
    # The law does not hold for a spelling that is sent as an account, as a guest, and as either.
    records = [
        each
        for each in random_records(random, keys, 150)
        if not (each.get("maybe_guest") and each["player_id"] == "p2")
    ]
    records += random.sample([each for each in records if "id" in each], 20)
    arrivals = [(each["time"] + random.randrange(game.lateness), entry(each, shards)) for each in records]
    if ticks := seed % 2:
        # With ticks, sessions are folded, and the law needs each link to come before that.
        arrivals = [
            (0 if {"player_id", "guest_id"} <= each.keys() else time, sent)
            for each, (time, sent) in zip(records, arrivals, strict=True)
        ]
        generation, times = (
            pipeline.store.identity.generation,
            range(records[0]["time"], max(arrivals, key=_first)[0], 6 * HOUR),
        )
        arrivals += [(time, tick) for time in times for tick in tick_entries(Tick(time, shards, generation))]
    arrivals.sort(key=_first)
    for start in range(0, len(arrivals), 25):
        pipeline.log.append([sent for _, sent in arrivals[start : start + 25]])
        pipeline.apply(batch=random.randint(5, 40))

    live, totals = stored(pipeline.work()), pipeline.totals()
    assert bool(totals.timeline.clock) == ticks
    assert totals.counts.duplicate == 20
    rebuilt = rebuild(pipeline.system)
    found = stored(pipeline)
    assert found.keys() == live.keys()
    for name, player in live.items():
        assert found[name] == player
    for total in ("players", "sessions", "new", "finished", "aliases", "excluded", "refused_links"):
        assert getattr(rebuilt, total) == getattr(totals, total), total


def _first(pair):
    return pair[0]
