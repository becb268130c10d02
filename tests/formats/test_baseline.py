"""A store of release 1.1 on Kafka is upgraded, whether or not its log has lost its start."""

import json

import pytest
from msgspec.structs import replace

from consumers.history.counts import Counts
from consumers.jobs.rebuild import rebuild
from consumers.log import Entry
from consumers.log.partitioning import digest, owning_shard, player_key
from consumers.runtime.wall_clock import now
from consumers.store.models import read_learned
from consumers.store.namespace import drop_game
from consumers.store.totals import read_totals
from consumers.worker.control import Erasure, encode
from schemas.errors import OnemoreError
from schemas.game import parse_game
from schemas.times import DAY
from service.importer.history import read_history
from service.importer.importing import import_history, load_events, rebuild_from_files
from tests.formats.old_stores import RECOMPUTED, OldKafkaStore, assert_holds_as_corrected
from tests.support.pipeline import at, event, guest_event, link, players_of

LATER = [event(f"p{3 + hour % 70}", 40 + hour / 24, "attempt", id=hour, moves=hour % 7) for hour in range(24 * 12)]


@pytest.fixture
def make_store(redis, tmp_path, game_name):
    return lambda name="", broker=None: OldKafkaStore(tmp_path / f"store{name}", game_name + name, redis, broker)


def stored_players(system):
    """Leave out the matches that led to a threshold, which were not kept, and the role, which a file may now give."""
    return {
        name: replace(each, progress=[], sent_as=0) for name, each in players_of(system.namespace.refresh()).items()
    }


def tables(system):
    with system.history() as history:
        timeline = read_totals(system.namespace.refresh()).timeline
        counts = Counts(history, timeline)
        # A baseline lacks the times of steps, so its stop rates are exact only once it is `churn_after` old.
        later = Counts(history, replace(timeline, clock=timeline.clock + history.game.churn_after))
        return counts.activity(), counts.cohorts(), later.funnel(), counts.comparisons()


def history_of(store, system, until=None):
    """Read the file that release 1.1 imported. Its one guest has a `player_id`, so today it must say that it may be."""
    path = store.folder / "again.jsonl"
    sent = map(json.loads, (store.folder / "history.jsonl").read_text().splitlines())
    path.write_text("\n".join(json.dumps(each | {"maybe_guest": each["player_id"] == "guest"}) for each in sent))
    return read_history([path], system.namespace.current().game, at(500), until=until)


@pytest.mark.xdist_group("kafka")
def test_a_store_whose_log_has_lost_its_start_gives_all_of_its_answers(make_store, serve, broker):
    store = make_store(broker=broker).lose_start()
    service = serve("--role", "api", *store.flags, cwd=store.folder)
    for path, frozen in store.answers.items():
        assert_holds_as_corrected(
            service.read(path), frozen, path, RECOMPUTED | {"name"} if path == "/v1/status" else RECOMPUTED
        )


@pytest.mark.xdist_group("kafka")
def test_later_play_on_a_baseline_gives_what_it_gives_on_the_whole_history(make_store, broker):
    outcomes = []
    for store in (make_store("whole", broker), make_store("trimmed", broker).lose_start()):
        # The old workers never read these. The first is a retry.
        store.produce(event("visitor", 39.5, "attempt", id="recent", moves=3.25), *LATER[:20])
        with store.open() as system:
            store.produce(guest_event("visitor", 39.5, "attempt", id="recent"), link("visitor", "p5", 41))
            load_events(system, LATER[20:])
            players = stored_players(system)
            outcomes.append((players, tables(system), read_totals(system.namespace.current()).counts))
            lessons = read_learned(system.namespace.current()).state.lessons
            assert lessons > store.answers["/v1/model"]["lessons"]
            drop_game(system.namespace.server, system.wiring.game)
        with store.open() as system:
            assert stored_players(system) == players
    whole, trimmed = outcomes
    assert trimmed[0] == whole[0]
    assert trimmed[1:] == whole[1:]
    assert trimmed[2].duplicate == 2


def test_a_file_that_was_imported_before_the_upgrade_counts_once_after_it(make_store):
    store = make_store()
    with store.open() as system, history_of(store, system) as history:
        before = stored_players(system)
        report = import_history(system, history)
        assert report.replaced == report.events - report.rejected_by_reason["erased"]
        assert stored_players(system) == before


def test_files_cannot_be_added_to_a_baseline_and_can_replace_it(make_store):
    store = make_store().lose_start()
    with store.open() as system:
        before = stored_players(system), tables(system)
        with history_of(store, system) as history, pytest.raises(OnemoreError, match="onemore rebuild FILE… --cut"):
            import_history(system, history)
        with history_of(store, system, at(10)) as history, pytest.raises(OnemoreError, match="every event only from"):
            rebuild_from_files(system, history, cut=at(10) + 1)
        with history_of(store, system, at(35)) as history:
            rebuild_from_files(system, history, cut=at(35) + 1)
        assert (stored_players(system), tables(system)) == before
        assert system.archive.progress().baseline is None
        assert not system.archive.table_names("baseline")


def test_an_erasure_reaches_the_baseline(make_store):
    with make_store().lose_start().open() as system:
        before = stored_players(system)
        system.log.append([Entry(owning_shard("guest", 2), encode(Erasure(digest("guest"), at(41))), kind="erasure")])
        rebuild(system)
        assert before.keys() - stored_players(system).keys() == {"p4"}

        def stored_keys():
            table = system.archive.find_table("baseline")
            with system.archive.connect() as db:
                return {
                    key for (key,) in db.execute(f"SELECT key FROM {table.scan(table.snapshot().files)}").fetchall()
                }

        system.archive.maintain(now() + DAY)
        assert stored_keys() == set(map(player_key, before.keys() - {"p4"}))


def test_a_new_definition_keeps_what_it_can_by_name_and_says_what_it_cannot(make_store, caplog):
    def described(system):
        store = system.namespace.refresh()
        game, rules = store.game, store.rules
        return {
            name: dict(zip(game.activations, each.reached, strict=False))
            | dict(zip(game.all_features(), rules.features.read(each.aggregates, each.sessions), strict=True))
            for name, each in players_of(store).items()
        }

    store = make_store().lose_start()
    with store.open() as system:
        before, game = described(system), system.namespace.current().game
        added = parse_game('[activations.tried]\nevent = "attempt"\n[features.all_moves]\nsum = "moves"', "added")
        reordered = {
            "activations": added.activations | dict(reversed(game.activations.items())),
            "features": added.features | dict(reversed(game.features.items())),
        }
        rebuild(system, game.model_copy(update=reordered))
        after = described(system)
    assert {name: {key: after[name][key] for key in old} for name, old in before.items()} == before
    assert not any(each["tried"] for each in after.values())
    assert "later play: activations.tried; features.all_moves; the risk model, which learns again." in caplog.text
