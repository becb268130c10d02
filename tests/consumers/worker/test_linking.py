"""One player, several ids, on a live log."""

import random
from contextlib import closing

import pytest

from consumers.log import Entry
from consumers.log.partitioning import owning_shard
from consumers.worker.loop import Worker
from schemas import limits
from tests.support.pipeline import at, event, guest_event, in_doubt, link, players_of

SHARDS = pytest.mark.parametrize("shards", [1, 3])


def events_and_sessions(pipeline):
    return {name: (player.events, player.sessions) for name, player in players_of(pipeline.store).items()}


@SHARDS
def test_a_guest_who_logs_in_is_one_player_with_one_session(make_pipeline, shards):
    pipeline = make_pipeline(shards=shards).send({"guest_id": "phone", "name": "play", "time": "2024-01-01"}).work()
    assert events_and_sessions(pipeline) == {"phone": (1, 1)}
    pipeline.send(event("ann", 0.01, guest_id="phone")).work().send(guest_event("phone", 0.02)).work()
    assert events_and_sessions(pipeline) == {"ann": (3, 1)}
    assert pipeline.player("phone").id == "ann"
    totals = pipeline.totals()
    assert (totals.players, totals.sessions, totals.aliases, totals.counts.received) == (1, 1, 1, 3)


@SHARDS
def test_retries_across_a_link_count_once(make_pipeline, shards):
    before, login, after = (
        guest_event("phone", 0, id=1),
        event("ann", 1, id=1, guest_id="phone"),
        guest_event("phone", 2, id=2),
    )
    pipeline = make_pipeline(shards=shards)
    for sent in ([before], [login, before], [before, login, after], [after, before]):
        pipeline.send(*sent).work()
    assert events_and_sessions(pipeline) == {"ann": (3, 3)}
    assert dict(pipeline.totals().counts) == {"received": 8, "applied": 3, "duplicate": 5, "rejected": 0}


@SHARDS
def test_two_accounts_on_one_tablet_stay_two(make_pipeline, shards):
    pipeline = make_pipeline(shards=shards).send(guest_event("tablet", 0), event("ann", 1, guest_id="tablet")).work()
    pipeline.send(event("bo", 2, guest_id="tablet"), guest_event("tablet", 3)).work()
    length = sum(end for _, end in pipeline.log.offset_ranges().values())
    pipeline.send(event("bo", 4, guest_id="tablet")).work()
    assert events_and_sessions(pipeline) == {"ann": (3, 3), "bo": (2, 2)}
    assert pipeline.totals().refused_links == 1
    assert sum(end for _, end in pipeline.log.offset_ranges().values()) == length + 1


@SHARDS
def test_two_ids_linked_to_each_other_at_once_count_each_event_once(make_pipeline, shards):
    pipeline = make_pipeline(shards=shards)
    pipeline.send(*in_doubt(event("a", 0), event("b", 1), link("a", "b", 2), link("b", "a", 2))).work()
    pipeline.send(*in_doubt(event("a", 3), event("b", 4))).work()
    assert sum(events for events, _ in events_and_sessions(pipeline).values()) == 4
    for each in in_doubt(link("a", "b", 5), link("b", "a", 5)):
        pipeline.send(each).work()
    assert events_and_sessions(pipeline) == {"b": (4, 4)}


def test_no_tangle_of_links_makes_a_chain_or_loses_an_event(make_pipeline):
    pipeline, names, total = make_pipeline(shards=3), [], 0
    for seed in range(8):
        chance, tangled = random.Random(seed), [f"{letter}{seed}" for letter in "abcdefg"]
        sent = [event(name, 0, id="first") for name in tangled]
        sent += [
            event(chance.choice(tangled), n / 9, id=n, guest_id=chance.choice([*tangled, None])) for n in range(25)
        ]
        for each in chance.sample(in_doubt(*sent) * 2, 2 * len(sent)):
            pipeline.send(each, partition=chance.randrange(3))
            if chance.random() < 0.2:
                with closing(Worker(pipeline.namespace.current, pipeline.log, batch=chance.randint(1, 9))) as worker:
                    worker.step(0)
        names, total = names + tangled, total + len(sent)
        pipeline.apply()
    players = events_and_sessions(pipeline.work())
    assert sum(events for events, _ in players.values()) == pipeline.totals().counts.applied == total
    assert {pipeline.player(name).id for name in names} == set(players)
    assert pipeline.totals().aliases == len(names) - len(players) > 8


def test_an_account_takes_no_more_guests_than_the_limit(make_pipeline):
    guests = [f"g{n}" for n in range(limits.GUESTS + 2)]
    pipeline = make_pipeline(shards=2).send(*(guest_event(each, 0) for each in guests))
    totals = pipeline.send(*(link(each, "kiosk", 1) for each in guests)).work().totals()
    assert (pipeline.player("kiosk").events, totals.players, totals.refused_links) == (limits.GUESTS, 3, 2)


def test_a_link_of_any_age_joins_folded_pasts(make_pipeline):
    definition = (
        'feed.trust = [{ from = 2024-01-01 }]\n[activations]\nhinted = { event = "hint" }\nthrice = { times = 3 }'
    )
    guest, account = [guest_event("phone", 0), guest_event("phone", 2)], [event("ann", 12, "hint"), event("ann", 13)]
    pipeline = make_pipeline(definition, shards=2).send(*guest, *account).work().rebuild(clock=at(30))
    merged = pipeline.send(link("phone", "ann", 12)).work().player("ann")
    one = [each | {"player_id": "ann", "guest_id": None} for each in guest + account]
    whole = make_pipeline(definition).send(*one).work().rebuild(clock=at(30)).player("ann")
    assert (merged.past.sessions, merged.past.start, merged.past.end) == (4, whole.past.start, whole.past.end)
    assert (merged.past.days, merged.past.idle, merged.past.lapses) == (4, whole.past.idle, 1)
    assert merged.activated_in[0] == whole.activated_in[0]
    assert all(merged.reached)
    assert (pipeline.totals().players, pipeline.totals().sessions) == (1, 4)


def linked_log(make_pipeline):
    pipeline = (
        make_pipeline(shards=3).send(guest_event("phone", 0), guest_event("tablet", 0), link("phone", "ann", 1)).work()
    )
    pipeline.send(event("ann", 2, guest_id="tablet")).work().send(
        event("bo", 3, guest_id="tablet"), guest_event("phone", 3)
    )
    return pipeline.work().tick(20).work()


def test_a_restored_redis_has_the_links_that_were_made(make_pipeline):
    pipeline = linked_log(make_pipeline)
    before = pipeline.train().dump()
    assert pipeline.lose_redis().dump() == before


def test_a_link_that_is_under_way_during_a_rebuild_merges_the_guest_once(make_pipeline):
    pipeline = make_pipeline(shards=3).send(guest_event("phone", 0)).work()

    def link_in_the_old_generation(*_):
        if not pipeline.totals().aliases:
            pipeline.send(link("phone", "ann", 1)).apply().send(guest_event("phone", 2)).apply()

    pipeline.rebuild('activations.played = { event = "play" }', progress=link_in_the_old_generation)
    assert events_and_sessions(pipeline.work()) == {"ann": (2, 2)}
    assert pipeline.player("phone").reached == [guest_event("phone", 0)["time"]]


def test_a_backend_cannot_write_a_step_of_a_link(make_pipeline):
    pipeline = make_pipeline()
    pipeline.log.append([Entry(owning_shard("ann", 1), b'{"guest_id": "phone", "player_id": "ann"}', kind="link")])
    assert pipeline.work().totals().rejected == {"invalid_control": 1}
