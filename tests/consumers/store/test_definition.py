"""Every process follows the definition that the latest `serve` has stored."""

from contextlib import closing

from consumers.jobs.clock import Clock
from consumers.store.namespace import Namespace, read_identity, stored_game
from schemas.game import parse_game
from schemas.times import SECOND
from service.importer.rebuild import rebuild
from tests.support.pipeline import at, event

HOLDOUT = "campaigns.global_holdout = 0.25"


def holdout(game):
    return game.campaigns.global_holdout


def test_a_running_process_follows_an_edit_that_another_has_started_with(make_pipeline):
    pipeline = make_pipeline()
    before = pipeline.namespace.refresh()
    assert pipeline.namespace.refresh() is before
    pipeline.restart_with(HOLDOUT)
    assert holdout(pipeline.namespace.refresh().game) == 0.25
    pipeline.restart_with("")
    assert holdout(pipeline.namespace.refresh().game) == 0


def test_the_identity_that_is_handed_to_child_processes_holds_the_edit(make_pipeline):
    assert holdout(stored_game(make_pipeline().restart_with(HOLDOUT).current().identity)) == 0.25


def test_a_child_process_that_was_handed_an_old_store_never_uses_it(make_pipeline):
    pipeline = make_pipeline()
    handed_over = pipeline.store
    pipeline.restart_with(HOLDOUT)
    assert holdout(Namespace(handed_over).current().game) == 0.25


def test_a_command_uses_its_own_file_and_changes_nothing_for_the_service(make_pipeline):
    pipeline = make_pipeline()
    game = parse_game(f'name = "{pipeline.game.name}"\n{HOLDOUT}')
    assert holdout(Namespace.open(pipeline.store.server, game, pipeline.log, None).refresh().game) == 0.25
    assert holdout(pipeline.namespace.refresh().game) == 0


def test_an_edit_outlasts_the_loss_of_redis_last_writes(make_pipeline):
    pipeline = make_pipeline()
    server, key = pipeline.store.server, pipeline.store.keys.identity
    earlier = server.call("GET", key)
    edited = pipeline.restart_with(HOLDOUT)
    for loss in (("SET", key, earlier), ("DEL", key)):
        server.call(*loss)
        assert holdout(edited.refresh().game) == 0.25
        assert holdout(stored_game(read_identity(server, pipeline.game.name))) == 0.25


def test_the_time_between_ticks_follows_a_rebuild_under_another_churn_after(make_pipeline):
    pipeline, wall = make_pipeline('churn_after = "7d"').send(event("p", 1)).work(), [at(1)]
    game = parse_game(f'name = "{pipeline.game.name}"\nchurn_after = "10m"\nsessions.gap = "1m"')

    def ticks_after(seconds):
        wall[0] += seconds * SECOND
        ticked = clock.step()
        pipeline.work()
        return ticked

    with closing(Clock(pipeline.namespace, pipeline.log, None, lambda: wall[0])) as clock:
        assert [ticks_after(1), ticks_after(11), ticks_after(50)] == [True, False, True]
        clock.close()
        rebuild(game, pipeline.store.server, pipeline.log, shards=None, force=False, progress=lambda *_: None)
        pipeline.follow()
        assert [ticks_after(11), ticks_after(5), ticks_after(6)] == [True, False, True]
