"""Every process follows the definition that the latest `serve` has stored."""

from consumers.jobs.clock import Clock
from consumers.jobs.upkeep import why_rebuild
from consumers.store.namespace import read_identity
from schemas.times import SECOND
from tests.support.pipeline import at, event
from tests.support.processes import onemore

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


def test_a_command_that_only_reads_changes_nothing_for_the_service(make_pipeline, tmp_path):
    pipeline = make_pipeline()
    wiring, edited = pipeline.system.wiring, tmp_path / "edited.toml"
    edited.write_text(f'name = "{wiring.game}"\n{HOLDOUT}')
    onemore("status", "--game", edited, "--redis", wiring.redis, "--data", tmp_path / wiring.game)
    assert holdout(pipeline.store.game) == 0


def test_an_edit_outlasts_the_loss_of_redis_last_writes(make_pipeline):
    pipeline = make_pipeline()
    server, key = pipeline.store.server, pipeline.store.keys.identity
    earlier = server.call("GET", key)
    edited = pipeline.restart_with(HOLDOUT)
    server.call("SET", key, earlier)
    assert holdout(edited.refresh().game) == holdout(read_identity(server, pipeline.game.name).game) == 0.25


def test_an_edit_outlasts_the_loss_of_all_of_redis(make_pipeline):
    pipeline = make_pipeline()
    pipeline.restart_with(HOLDOUT)
    assert why_rebuild(pipeline.system) is None
    assert holdout(pipeline.lose_redis().store.game) == 0.25


def test_the_time_between_ticks_follows_a_rebuild_under_another_churn_after(make_pipeline):
    pipeline, wall = make_pipeline('churn_after = "7d"').send(event("p", 1)).work(), [at(1)]

    def ticks_after(seconds):
        wall[0] += seconds * SECOND
        ticked = clock.step()
        pipeline.work()
        return ticked

    clock = Clock(pipeline.system, None, lambda: wall[0])
    assert [ticks_after(1), ticks_after(11), ticks_after(50)] == [True, False, True]
    pipeline.rebuild('churn_after = "10m"\nsessions.gap = "1m"')
    assert [ticks_after(11), ticks_after(5), ticks_after(6)] == [True, False, True]
