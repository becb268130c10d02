"""Backups, restores and stored formats, as docs/guides/back-up-and-restore.md gives them."""

import json
import shutil
import sqlite3
import threading
from contextlib import closing
from itertools import count

import pytest

from consumers.store.keys import GameKeys
from schemas.errors import OnemoreError
from service.bootstrap import restore as restoring
from service.bootstrap.backup import back_up
from service.bootstrap.restore import restore
from service.bootstrap.settings import Settings
from service.bootstrap.system import open_system
from tests.formats.old_stores import thaw
from tests.support.archives import files_holding
from tests.support.needs import eventually
from tests.support.pipeline import Pipeline, event, guest_event, link, players_of
from tests.support.processes import Redis, onemore

pytestmark = pytest.mark.slow


class Game(Pipeline):
    """A pipeline on a data folder, or on other settings, opened as any command opens it."""

    def __init__(self, where):
        self._opened = open_system(where if isinstance(where, Settings) else Settings(None, where))
        self.system = self._opened.__enter__()
        self.namespace, self.log = self.system.namespace, self.system.log

    def __exit__(self, *_):
        self._opened.__exit__(None, None, None)

    def events_by_player(self):
        return {name: player.events for name, player in players_of(self.store).items() if player.events}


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
        for batch in count():
            events = [{"player_id": f"p{batch % 7}", "name": "x"}] * 50
            acknowledged.append(service.post("/v1/events", json=events).json()["accepted"])
            if done.wait(0.02):
                return

    (thread := threading.Thread(target=load)).start()
    try:
        before = {}
        for number in range(3):
            batches = len(acknowledged)
            eventually(lambda batches=batches: len(acknowledged) > batches + 5, "more events")
            before[tmp_path / str(number)] = 2 + sum(acknowledged)
            back_up(Settings(None, tmp_path / "data"), tmp_path / str(number))
        said = onemore("backup", tmp_path / "last", "--data", tmp_path / "data").stdout
    finally:
        done.set()
        thread.join()

    assert "the archive of game and the log of game" in said
    assert "is running" in onemore("restore", tmp_path / "last", "--data", tmp_path / "data", expect=1).stderr
    for copy, least in before.items():
        with Game(copy) as restored:
            assert least <= restored.work().totals().counts.applied == sum(restored.events_by_player().values())
    restored = serve("--role", "api", "--data", tmp_path / "last")
    assert restored.read("/v1/campaigns/c") == campaign.json()


def test_a_backup_needs_the_whole_store_and_overwrites_nothing(tmp_path):
    settings = Settings(None, tmp_path / "data")
    with pytest.raises(OnemoreError, match="nothing to back up"):
        back_up(settings, tmp_path / "copy")
    with Game(settings), pytest.raises(OnemoreError, match="exists already"):
        back_up(settings, tmp_path)
    with pytest.raises(OnemoreError, match="Give the same --archive"):
        back_up(Settings(None, tmp_path / "data", archive=str(tmp_path / "mistyped")), tmp_path / "copy")
    assert [each.name for each in tmp_path.iterdir()] == ["data"]


def history_with_a_backup(game, settings, backup):
    """Back up four players. The guest `secret-guest` then logs in as `secret-two`, and two are erased."""
    game.send(event("stays", 1), event("secret-one", 1), guest_event("secret-guest", 1), event("secret-two", 1)).work()
    game.send(event("secret-one", 1.5), event("stays", 1.5))  # These are in the log alone.
    back_up(settings, backup)
    game.send(link("secret-guest", "secret-two", 2), event("later", 2)).erase("secret-one", 3).work()
    game.erase("secret-two", 3)  # Nothing has read this one.


@pytest.mark.parametrize("lost", [None, "archive", "archive/game/events/_delta_log"])
def test_a_restore_applies_later_erasures_even_from_the_log_alone(tmp_path, lost):
    data, backup = tmp_path / "data", tmp_path / "backup"
    with Game(data) as game:
        history_with_a_backup(game, Settings(None, data), backup)
    if lost:
        shutil.rmtree(data / lost)
    untouched = contents(backup)

    said = onemore("restore", backup, "--data", data)
    assert "Restored game" in said.stdout
    assert ("Erase again" in said.stderr) == (lost == "archive")
    assert files_holding(backup, "secret-")
    assert files_holding(data, "secret-") == []
    assert contents(backup) == untouched
    with Game(data) as game:
        assert game.work().events_by_player() == {"stays": 2}


def test_a_restore_on_a_new_machine_gives_what_the_live_store_had_and_its_keys(tmp_path):
    with Game(tmp_path / "data") as game:
        state = play(game, range(10)).dump()
        (tmp_path / "data/keys.json").write_text("the keys")
        back_up(Settings(None, tmp_path / "data"), tmp_path / "backup")
    assert "Erase again" in restore(tmp_path / "backup", Settings(None, tmp_path / "new")).notes[0]
    assert (tmp_path / "new/keys.json").read_text() == "the keys"
    with Game(tmp_path / "new") as game:
        found = game.work().train().dump()
    for part in ("players", "labels", "intervals", "counts", "totals"):
        assert found[part] == state[part], part

    (tmp_path / "new/keys.json").write_text("keys that replaced leaked ones")
    assert restore(tmp_path / "backup", Settings(None, tmp_path / "new")).notes == []
    assert (tmp_path / "new/keys.json").read_text() == "keys that replaced leaked ones"


def test_an_interrupted_restore_keeps_the_store_shut_and_forgets_no_erasure(tmp_path, monkeypatch):
    settings, backup = Settings(None, tmp_path / "data"), tmp_path / "backup"
    with Game(settings) as game:
        history_with_a_backup(game, settings, backup)

    def remove_and_die(*_):
        for part in ("archive", "logs"):
            shutil.rmtree(settings.data / part)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(restoring, "remove_archive", remove_and_die)
        with pytest.raises(KeyboardInterrupt):
            restore(backup, settings)
    with pytest.raises(OnemoreError, match="run `onemore restore` again"):
        Game(settings)
    restore(backup, settings)
    with Game(settings) as game:
        assert game.work().events_by_player() == {"stays": 2}


def test_a_damaged_backup_replaces_nothing(tmp_path):
    settings, backup = Settings(None, tmp_path / "data"), tmp_path / "backup"
    with Game(settings) as game:
        history_with_a_backup(game, settings, backup)
    next(backup.rglob("month=*/*.parquet")).write_bytes(b"PAR1")
    before = contents(settings.data)
    for source, words in ((backup, "is damaged"), (tmp_path / "absent", "holds no archive"), (settings.data, "itself")):
        with pytest.raises(OnemoreError, match=words):
            restore(source, settings)
    assert contents(settings.data) == before


def test_a_data_folder_of_release_1_is_backed_up_with_its_redis_and_upgraded_as_it_is_restored(tmp_path):
    answers = thaw("format-2", tmp_path)
    assert "the embedded Redis" in back_up(Settings(None, tmp_path / "onemore-data"), tmp_path / "backup")
    assert restore(tmp_path / "backup", Settings(None, tmp_path / "new")).games == ["puzzle"]
    with Game(tmp_path / "new") as game:
        assert game.totals().players == answers["/v1/status"]["players"]


@pytest.mark.xdist_group("kafka")
def test_on_kafka_and_s3_a_backup_needs_no_redis_and_catches_up_from_the_topic(broker, game_name, s3, tmp_path):
    (definition := tmp_path / "game.toml").write_text(f'name = "{game_name}"')
    with Redis(tmp_path / "redis") as redis:
        settings = Settings(definition, tmp_path / "data", redis.url, broker.servers, 3, s3)
        with Game(settings) as game:
            history_with_a_backup(game, settings, tmp_path / "backup")
        assert [each.name for each in (tmp_path / "backup").iterdir()] == ["archive"]

        restore(tmp_path / "backup", settings)
        assert not redis.client.keys(f"om:{game_name}:*")
        with Game(settings) as game:
            assert game.work(shared=False).events_by_player() == {"stays": 2, "later": 1}
            back_up(settings, tmp_path / "after")
    assert files_holding(tmp_path / "after", "secret-") == []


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
    assert (found["labels"], found["counts"]) == (state["labels"], state["counts"])


def test_a_log_older_than_redis_is_refused_before_any_event_can_hide_the_gap_and_a_forced_rebuild_mends_it(ages):
    old, new, state = ages
    put(old / "logs", new / "logs")
    assert "ahead of the log" in onemore("serve", "--role", "api", "--port", 0, "--data", new, expect=1).stderr
    onemore("rebuild", "--force", "--data", new)
    with Game(new) as found:
        assert found.events_by_player() == {name: each.events for name, each in state["players"].items() if each.events}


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
