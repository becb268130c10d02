import itertools
import json
import threading

import pytest
from service.importer.rebuild import rebuild

from consumers.store.namespace import read_identity
from schemas.game import parse_game
from service import simulate
from tests.support.needs import eventually
from tests.support.pipeline import Pipeline, at, event
from tests.support.processes import onemore, onemore_json

pytestmark = pytest.mark.slow

ADDED = '[features.hints]\nevent = "hint_shown"\nper_session = true\n'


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

    logs = tmp_path / "onemore-data" / "logs"
    with (
        Pipeline("rebuilt", puzzle + ADDED, redis.url, logs / "rebuilt") as rebuilt,
        Pipeline("fresh", puzzle + ADDED, redis.url, logs / "fresh") as fresh,
    ):
        assert rebuilt.dump() == fresh.dump()
        assert len(rebuilt.dump()["players"]) == 300
    assert redis.client.keys("om:rebuilt:1:*") == []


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


def test_an_interrupted_rebuild_leaves_the_old_state_serving_and_the_next_one_starts_afresh(make_pipeline):
    pipeline = make_pipeline().send(event("a", 0, "hint_shown", x=1)).tick(9).work().train()
    before, server, name = pipeline.dump(), pipeline.store.server, pipeline.game.name

    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    other = parse_game(f'name = "{name}"\nfeatures.x = {{ max = "x" }}')
    with pytest.raises(KeyboardInterrupt):
        rebuild(other, server, pipeline.log, shards=None, force=False, progress=interrupt)
    assert read_identity(server, name) == pipeline.store.identity
    assert pipeline.dump() == before

    rebuild(
        parse_game(f'name = "{name}"\n{ADDED}'),
        server,
        pipeline.log,
        shards=None,
        force=False,
        progress=lambda *_: None,
    )
    pipeline.store = pipeline.namespace.refresh()
    assert pipeline.store.rules.features.read(pipeline.player("a").aggregates, 1) == [1]
