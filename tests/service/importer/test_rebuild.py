import itertools
import json
import threading

import pytest

from consumers.runtime.wall_clock import now
from schemas.errors import OnemoreError
from service import simulate
from service.importer.history import read_history
from service.importer.importing import rebuild_from_files
from tests.service.importer.reading import json_lines, save
from tests.support.needs import eventually
from tests.support.pipeline import Pipeline, at, event, guest_event
from tests.support.processes import onemore, onemore_json

ADDED = '[features.hints]\nevent = "hint_shown"\nper_session = true\n'


@pytest.mark.slow
def test_a_rebuild_that_adds_a_feature_equals_a_fresh_import(redis, tmp_path):
    history = tmp_path / "history.jsonl"
    history.write_text("\n".join(map(json.dumps, simulate.events("puzzle", 300, at(0), at(40), 1))))
    puzzle = simulate.definition("puzzle").read_text().replace('name = "puzzle"', "")

    def run(command, name, definition, *files, **options):
        (tmp_path / "game.toml").write_text(f'name = "{name}"\n{definition}')
        return onemore(command, *files, "--redis", redis.url, cwd=tmp_path, **options)

    run("import", "rebuilt", puzzle, history)
    assert "(features changed). Run `onemore rebuild`" in run("status", "rebuilt", puzzle + ADDED, expect=1).stderr
    run("rebuild", "rebuilt", puzzle + ADDED)
    run("import", "fresh", puzzle + ADDED, history)

    data = tmp_path / "onemore-data"
    with (
        Pipeline("rebuilt", puzzle + ADDED, redis.url, data) as rebuilt,
        Pipeline("fresh", puzzle + ADDED, redis.url, data) as fresh,
    ):
        assert rebuilt.dump() == fresh.dump()
        assert len(rebuilt.dump()["players"]) == 300
    assert redis.client.keys("om:rebuilt:1:*") == []


@pytest.mark.slow
def test_events_and_queries_go_on_during_a_rebuild_and_none_is_lost(serve, tmp_path):
    service = serve("--data", tmp_path / "data")
    service.publish({"player_id": "a", "name": "hint_shown"})
    statuses, done = [], threading.Event()

    def keep_busy():
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            sent = service.post("/v1/events", json={"player_id": "a", "name": "hint_shown", "id": number})
            statuses.append((sent.status_code, service.get("/v1/risk/a").status_code))

    busy = threading.Thread(target=keep_busy)
    busy.start()
    (tmp_path / "new.toml").write_text(ADDED)
    try:
        report = onemore_json("rebuild", "--data", tmp_path / "data", "--game", tmp_path / "new.toml")
    finally:
        done.set()
        busy.join()

    status = service.drained()
    assert set(statuses) == {(200, 200)}
    assert status["game"]["definition"] == report["definition"]
    assert service.read("/v1/players/a")["features"] == {"hints": len(statuses) + 1}
    assert eventually(lambda: service.read("/v1/risk")["players"], "a ranking of the new state")


def interrupt(done, whole):
    raise KeyboardInterrupt


def test_an_interrupted_rebuild_leaves_the_old_state_serving_and_the_next_one_starts_afresh(make_pipeline):
    pipeline = make_pipeline().send(event("a", 0, "hint_shown", x=1)).tick(9).work().train()
    before, identity = pipeline.dump(), pipeline.store.identity
    with pytest.raises(KeyboardInterrupt):
        pipeline.rebuild('features.x = { max = "x" }', progress=interrupt)
    assert (pipeline.store.identity, pipeline.dump()) == (identity, before)

    pipeline.rebuild(ADDED)
    assert pipeline.store.rules.features.read(pipeline.player("a").aggregates, 1) == [1]


def from_files(pipeline, folder, days, **options):
    path = save(folder, json_lines(*(event("a", day) for day in days)))
    with read_history([path], pipeline.game, now(), until=at(10) - 1) as history:
        return rebuild_from_files(pipeline.system, history, cut=at(10), **options)


def test_files_take_the_place_of_the_events_before_the_cut_and_links_stand(make_pipeline, tmp_path):
    pipeline = make_pipeline().send(event("a", 1, guest_id="g"), event("a", 2), guest_event("g", 11)).work()
    pipeline.send(event("a", 2.5))  # The archiver has not read this one yet.
    from_files(pipeline, tmp_path, [0, 1, 2, 3, 12])
    assert (pipeline.player("a").events, pipeline.player("g").id) == (5, "a")


def test_files_that_lack_a_day_of_the_store_need_force(make_pipeline, tmp_path):
    pipeline = make_pipeline().send(*(event("a", day) for day in range(4))).work()
    with pytest.raises(OnemoreError, match=r"none on 2 of the days.*from 2024-01-01 to 2024-01-02.*--force"):
        from_files(pipeline, tmp_path, [2, 3])
    assert pipeline.rebuild().player("a").events == 4
    from_files(pipeline, tmp_path, [2, 3], force=True)
    assert pipeline.player("a").events == 2


@pytest.mark.parametrize("step", ["consumers.archive.appending.Append._commit", "consumers.jobs.rebuild.switch"])
def test_a_plain_rebuild_after_an_interrupted_one_from_files_doubles_nothing(
    step, make_pipeline, tmp_path, monkeypatch
):
    pipeline = make_pipeline().send(*(event("a", day) for day in range(6))).work()
    with monkeypatch.context() as patched:
        patched.setattr(step, lambda *_: interrupt(0, 0))
        with pytest.raises(KeyboardInterrupt):
            from_files(pipeline, tmp_path, range(6))
    assert pipeline.rebuild().player("a").events == 6
