import json
from itertools import pairwise

import pytest

from consumers.jobs.snapshot_schedule import Schedule, new_request
from consumers.jobs.snapshots import take_snapshot
from consumers.store.models import read_learned
from consumers.store.snapshots import (
    list_snapshots,
    read_player_studies,
    read_requests,
    read_snapshot,
    save_request,
    save_snapshot,
)
from schemas import limits
from schemas.snapshot import Scope
from schemas.times import DAY, format_time, parse_time
from tests.support.needs import eventually
from tests.support.pipeline import event

pytestmark = pytest.mark.slow


def test_an_empty_or_tiny_game_gives_a_snapshot_that_says_what_each_part_lacks(make_pipeline):
    pipeline = make_pipeline('activations.a = { event = "a" }\nfeatures.b = { mean = "b" }\nmodes.values = ["solo"]')
    for number in range(2):
        snapshot = json.loads(take_snapshot(pipeline.system, str(number), Scope()).model_dump_json())
        parts = [
            *snapshot["impact"].values(),
            *map(snapshot.get, ("win_ratio", "retention", "player_types", "track_record")),
        ]
        assert [list(part) for part in parts] == [["unavailable"]] * 6
        pipeline.send(event("x", 0, "a", b=1), event("y", 0)).tick(40).work().train()


def test_old_snapshots_are_thinned_evenly_and_none_ever_changes(make_pipeline, monkeypatch):
    monkeypatch.setattr(limits, "SNAPSHOTS", 10)
    system = make_pipeline().system
    archive, first = system.archive, take_snapshot(system, "000", Scope())
    save_snapshot(archive, first.model_copy(update={"definition": "other"}))
    assert read_snapshot(archive, "000") == first
    for day in range(1, 25):
        taken_at = format_time(parse_time(first.taken_at) + day * DAY)
        save_snapshot(archive, first.model_copy(update={"id": f"{day:03}", "taken_at": taken_at}))
    kept = sorted(int(each.id) for each in list_snapshots(archive))
    assert (len(kept), kept[0], kept[-5:]) == (limits.SNAPSHOTS, 0, list(range(20, 25)))
    assert max(later - earlier for earlier, later in pairwise(kept)) <= 8
    assert sum(read_snapshot(archive, f"{day:03}") is not None for day in range(25)) == limits.SNAPSHOTS


def test_snapshots_follow_the_clock_and_a_failed_one_harms_nothing(make_pipeline):
    pipeline = make_pipeline('impact.every = "2d"').send(event("a", 0)).tick(1).work().train()
    schedule, archive = Schedule(pipeline.system), pipeline.system.archive

    def run_until(condition):
        return eventually(lambda: [schedule.step(), condition()][1], "the schedule", timeout=120)

    [first] = run_until(lambda: list_snapshots(archive))
    pipeline.tick(2.9).work().tick(3).work().train()
    run_until(lambda: len(list_snapshots(archive)) == 2)
    save_request(archive, new_request(Scope(segment="platform:ios")))
    [failed] = run_until(lambda: [each for each in read_requests(archive) if each.status == "failed"])
    schedule.close()

    assert "no event or trait has a value of 'platform'" in failed.message
    assert [each.as_of[:10] for each in list_snapshots(archive)] == ["2024-01-04", "2024-01-02"]
    assert list_snapshots(archive)[1] == first


@pytest.mark.parametrize("rebuilt", ["before", "after"])
def test_a_snapshot_that_overlaps_a_rebuild_has_every_player_and_the_models(make_pipeline, monkeypatch, rebuilt):
    pipeline = make_pipeline('activations.a = { event = "a" }')
    pipeline.send(*(event(f"p{n}", n / 4, "ab"[n % 2]) for n in range(80))).work().rebuild()
    calm, rebuilds = take_snapshot(pipeline.system, "calm", Scope()), [pipeline.rebuild]

    def read_beside_a_rebuild(store):
        if rebuilds and rebuilt == "before":
            rebuilds.pop()()
        learned = read_learned(store)
        if rebuilds:
            rebuilds.pop()()
        return learned

    monkeypatch.setattr("consumers.jobs.snapshots.read_learned", read_beside_a_rebuild)
    take_snapshot(pipeline.system, "overlapping", Scope())
    latest = read_snapshot(pipeline.system.archive, "latest")
    assert (latest.id, latest.counts.players, latest.network) == ("overlapping", 80, calm.network)
    assert latest.network.sessions > 40
    assert (latest.as_of, latest.counts, latest.populations) == (calm.as_of, calm.counts, calm.populations)


def test_snapshots_and_waiting_requests_survive_the_loss_of_redis(make_pipeline):
    pipeline = make_pipeline().send(event("a", 0)).tick(1).work().train()
    system, server = pipeline.system, pipeline.store.server
    first = take_snapshot(system, "0", Scope())
    save_request(system.archive, request := new_request(Scope(days=3)))
    for key in set(server.scan(f"{pipeline.store.keys.prefix}*")):
        server.call("DEL", key)
    schedule = Schedule(pipeline.rebuild().system)

    eventually(lambda: [schedule.step(), not read_requests(system.archive)][1], "the request", timeout=120)
    schedule.close()
    assert read_snapshot(system.archive, "latest") == first
    assert read_snapshot(system.archive, request.id).counts.players == 1
    assert read_player_studies(pipeline.store).network == first.network
