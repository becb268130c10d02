"""Backups, restores and stored formats, as docs/operations.md gives them."""

import json
import shutil
import sqlite3
import subprocess
import threading
from contextlib import closing, suppress
from itertools import count

import pytest

from consumers.log.kafka.log import KafkaLog
from consumers.store.keys import GameKeys
from consumers.store.server import Server
from schemas.problems import Problem, Unavailable
from service.bootstrap.embedded.backup import back_up
from service.bootstrap.embedded.server import embedded_redis
from service.bootstrap.settings import Settings
from service.bootstrap.system import open_system
from tests.support.needs import eventually, program
from tests.support.pipeline import Pipeline, event
from tests.support.processes import Redis, onemore

pytestmark = pytest.mark.slow


class Game(Pipeline):
    """A pipeline on a data folder, opened as any command opens it."""

    def __init__(self, data):
        self._opened = open_system(Settings(None, data))
        self.system = self._opened.__enter__()
        self.namespace, self.log, self.epoch = self.system.namespace, self.system.log, 0
        self.store = self.namespace.current()

    def __exit__(self, *_):
        self._opened.__exit__(None, None, None)


def play(game, days, **options):
    for day in days:
        game.send(*(event(f"p{day + n}", day, id=f"{day}") for n in range(12)), **options).tick(day + 0.5)
    return game.work(shared=False).train()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "server.log"}


def test_a_backup_taken_under_load_serves_all_that_was_acknowledged_before_it(serve, tmp_path):
    service, done, acknowledged = serve("--data", tmp_path / "data"), threading.Event(), []
    service.publish({"player_id": "a", "name": "x"}, {"player_id": "b", "name": "x"})
    campaign = eventually(lambda: (made := service.post("/v1/campaigns", json={"id": "c"})).is_success and made, "one")

    def load():
        with embedded_redis(tmp_path / "data/redis") as url, closing(Server(url)) as server:
            for batch in count():
                events = [{"player_id": f"p{batch % 7}", "name": "x"}] * 50
                acknowledged.append(service.post("/v1/events", json=events).json()["accepted"])
                with suppress(Unavailable):  # One is in progress.
                    server.call("BGREWRITEAOF")
                if done.is_set():
                    return

    (thread := threading.Thread(target=load)).start()
    try:
        before = {}
        for number in range(5):
            batches = len(acknowledged)
            eventually(lambda batches=batches: len(acknowledged) > batches, "more events")
            before[tmp_path / str(number)] = 2 + sum(acknowledged)
            back_up(tmp_path / "data", tmp_path / str(number))
        said = onemore("backup", tmp_path / "last", "--data", tmp_path / "data").stdout
    finally:
        done.set()
        thread.join()

    assert "the embedded Redis and the log of game" in said
    for copy, least in before.items():
        with Game(copy) as restored:
            applied = restored.work().totals().counts.applied
            assert least <= applied == sum(player.events for player in restored.dump()["players"].values())
    restored = serve("--role", "api", "--data", tmp_path / "last")
    assert restored.read("/v1/campaigns/c") == campaign.json()


def test_a_backup_needs_a_data_folder_and_overwrites_nothing(tmp_path):
    with pytest.raises(Problem, match="nothing to back up"):
        back_up(tmp_path / "data", tmp_path / "copy")
    with Game(tmp_path / "data"), pytest.raises(Problem, match="exists already"):
        back_up(tmp_path / "data", tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["data"]


@pytest.fixture
def ages(tmp_path):
    """A stopped data folder, a plain copy of it from before an erasure, and the state of the newer."""
    old, new = tmp_path / "old", tmp_path / "new"
    with Game(new) as game:
        play(game, range(10))
    shutil.copytree(new, old)
    with Game(new) as game:
        return old, new, play(game.erase("p3", 10), range(10, 20)).dump()


def put(source, target):
    shutil.rmtree(target)
    shutil.copytree(source, target)


@pytest.mark.parametrize("lost", [False, True], ids=["older", "lost"])
def test_a_redis_that_is_behind_the_log_catches_up_erasures_included(ages, lost):
    old, new, state = ages
    put(old / "redis", new / "redis")
    if lost:
        shutil.rmtree(new / "redis/appendonlydir")
    with Game(new) as game:
        found = game.work().train().dump()
    assert "p3" not in found["players"]
    assert found["players"] == state["players"]
    assert lost or found == state


def test_a_log_older_than_redis_is_refused_before_any_event_can_hide_the_gap_and_rebuild_mends_it(ages):
    old, new, _ = ages
    put(old / "logs", new / "logs")
    assert "ahead of the log" in onemore("serve", "--role", "api", "--port", 0, "--data", new, expect=1).stderr
    for data in (old, new):
        onemore("rebuild", "--data", data)
    with Game(old) as wanted, Game(new) as found:
        assert found.dump() | {"clock": None} == wanted.dump() | {"clock": None}
        assert found.totals().timeline.open_gaps()  # The play that the log lacks is no silence.


@pytest.mark.xdist_group("kafka")
def test_on_kafka_a_dump_of_a_running_redis_catches_up_from_the_topic(broker, game_name, tmp_path):
    def game(redis):
        return Pipeline(game_name, "", redis.url, None, 3, KafkaLog(broker.servers, game_name, 3))

    (tmp_path / "new").mkdir()
    settings = "--appendonly", "yes", "--repl-diskless-sync-delay", "0"
    with Redis(tmp_path / "lost", *settings) as redis, game(redis) as first:
        play(first, range(10), partition=0)  # Away from home, so that forwards are replayed too.
        dump = [program("redis-cli"), "-u", redis.url, "--rdb", tmp_path / "new/dump.rdb"]
        subprocess.run(dump, check=True, capture_output=True)
        state = play(first.erase("p3", 10), range(10, 20), partition=0).dump()

    with Redis(tmp_path / "new", "--appendonly", "no") as redis:
        redis.client.config_set("appendonly", "yes")
        eventually(lambda: any((tmp_path / "new").glob("appendonlydir/*.base.*")), "the append-only file")
        eventually(lambda: not redis.client.info()["aof_rewrite_in_progress"], "its rewrite")
    with Redis(tmp_path / "new", *settings) as redis, game(redis) as second:
        assert 0 < second.totals().counts.applied < state["counts"]["applied"]
        assert second.work(shared=False).train().dump() == state


@pytest.mark.parametrize("part", ["store", "log"])
def test_a_newer_format_is_refused_untouched(tmp_path, part):
    with Game(tmp_path) as game:
        play(game, range(3))
        if part == "store":
            key, server = GameKeys("game").identity, game.store.server
            server.call("SET", key, json.dumps({"format": 99, "anything": "else"}))
    if part == "log":
        with closing(sqlite3.connect(tmp_path / "logs/game/log.sqlite3")) as log:
            log.execute("PRAGMA user_version = 99")
    before = contents(tmp_path)
    for command in (["serve", "--port", 0], ["rebuild", "--force"]):
        said = onemore(*command, "--data", tmp_path, expect=1).stderr
        assert "has format 99" in said
        assert "upgrade Onemore" in said
    assert contents(tmp_path) == before
