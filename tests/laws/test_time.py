"""Law 6: nothing learns from the future, and nothing is labelled early."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from consumers.jobs.clock import ARCHIVER_PATIENCE, Clock
from consumers.log.partitioning import player_key
from consumers.models.network.sdbn import quit_logit
from consumers.players.timeline import Gap
from consumers.runtime.wall_clock import now
from consumers.store.models import read_model, read_trainer_state
from consumers.worker import control
from schemas.times import DAY, HOUR, MINUTE, format_time
from tests.support.pipeline import at, event


def test_a_return_and_a_quit_are_both_released_at_churn_after_plus_lateness(make_pipeline):
    pipeline = make_pipeline().send(event("stays", 0), event("quits", 0), event("stays", 1))
    assert pipeline.tick(7.999).work().labels() == []
    pipeline.tick(8).work()
    assert [each.silence for each in (*pipeline.labels("stays"), *pipeline.labels("quits"))] == [DAY, 7 * DAY]


def test_a_return_that_arrives_half_a_day_late_is_still_a_return(make_pipeline):
    pipeline = make_pipeline().send(event("a", 0)).tick(7.4).work()
    assert pipeline.risk("a")["state"] == "churned"
    pipeline.send(event("a", 6.9)).tick(8).work()
    assert [label.silence for label in pipeline.labels("a")] == [at(6.9) - at(0)]
    assert pipeline.risk("a")["state"] == "active"


def test_a_label_is_not_retracted_and_a_player_who_returns_keeps_their_state(make_pipeline):
    pipeline = make_pipeline('activations.hinted = { event = "hint" }')
    pipeline.send(event("a", 0, "hint")).tick(8).send(event("a", 9)).tick(17).work()
    labels = [(each.before, each.after, each.silence, each.past.lapses) for each in pipeline.labels("a")]
    assert labels == [(0, 1, 7 * DAY, 0), (1, 1, 7 * DAY, 1)]


def test_a_label_holds_nothing_that_came_after_its_session(make_pipeline):
    definition = 'activations.hinted = { event = "hint" }'
    pipelines = [make_pipeline(definition).send(event("a", 0), event("a", 1)) for _ in range(2)]
    pipelines[1].send(*(event("a", 1 + hour / 24, "hint") for hour in range(100)))
    quiet, busy = (pipeline.tick(8).work().labels("a") for pipeline in pipelines)
    assert quiet == busy
    assert len(quiet) == 1


def test_the_model_of_a_moment_is_the_same_whatever_follows_it(make_pipeline):
    dice = random.Random(1)
    play = sorted((dice.uniform(0, 30), f"p{dice.randrange(150)}") for _ in range(600))
    models = []
    for last_day in (20, 30):
        pipeline = make_pipeline()
        for day in range(1, 21):
            pipeline.send(*(event(player, time) for time, player in play if day - 1 <= time < day)).tick(day)
            # The second store is told of days 20 to 30 long before its clock gets there.
            pipeline.send(*(event(player, time) for time, player in play if day == 1 and 20 <= time < last_day))
        models.append(read_model(pipeline.work().train().store))
    assert models[0] == models[1]
    assert models[0].lessons > 100


def test_the_track_record_finds_no_skill_where_only_the_future_could_give_it(make_pipeline):
    """Whether a day's players return is a coin flip for the whole day, which shows in their activation only after."""
    days = range(24)
    nodes = "\n".join(f'day_{day} = {{ event = "day_{day}" }}' for day in days)
    pipeline = make_pipeline(f'churn_after = "2d"\nlateness = "1h"\n[activations]\n{nodes}')
    for day in days:
        stay = day % 2 == 0
        for player in range(60):
            again = [event(f"{day}-{player}", day + 1.99, "x")] if stay else []
            pipeline.send(event(f"{day}-{player}", day, f"day_{day}"), *again)
        pipeline.tick(day + 0.99)
    learned = read_trainer_state(pipeline.tick(30).work().train().store)

    first_sessions = 1 / (
        1 + np.exp(-quit_logit(np.array(learned.network["quit_with_tenure"]), 1 << np.array(days), 1))
    )
    assert max(first_sessions[::2]) < 0.1 < 0.9 < min(first_sessions[1::2])
    # Two thirds of the moments are of first sessions, where a coin flip's log-loss is 0.69.
    assert learned.track.report(pipeline.store.game).log_loss > 0.4


def test_a_silence_that_meets_a_gap_labels_nobody_whatever_its_outcome_and_learning_goes_on(make_pipeline):
    pipeline = make_pipeline().send(event("left_before", 0), event("unlucky", 6), event("patient", 6))
    pipeline.send(event("prompt", 6), event("prompt", 7), event("patient", 15))
    pipeline.tick(24, Gap(at(10), at(15), final=True)).work()
    assert [label.silence for label in pipeline.labels("left_before")] == [7 * DAY]
    assert pipeline.labels("unlucky") == pipeline.labels("prompt") == []
    assert [label.past.sessions for label in pipeline.labels("patient")] == [2]


def test_an_open_gap_stops_the_clock_takes_late_events_and_leaves_no_trace_if_withdrawn(make_pipeline):
    pipeline = make_pipeline().send(event("a", 0)).tick(30, Gap(at(6.5))).work()
    assert pipeline.labels() == []
    assert [pipeline.risk("a")[field] for field in ("state", "stale", "as_of")] == [
        "active",
        True,
        format_time(at(6.5)),
    ]
    pipeline.send(event("a", 6.8)).tick(31).work()
    assert [label.silence for label in pipeline.labels("a")] == [at(6.8) - at(0), 7 * DAY]


def test_silence_leaves_out_a_gap_that_has_closed(make_pipeline):
    pipeline, gap = make_pipeline().send(event("a", 0)), Gap(at(2), at(12), final=True)
    assert [pipeline.tick(day, gap).work().risk("a")["state"] for day in (16.9, 17)] == ["active", "churned"]


def test_a_gap_of_a_segment_censors_only_the_sessions_that_ended_with_its_value(make_pipeline):
    pipeline, dark = make_pipeline('segments = "platform"'), Gap(at(3), segment=0, value="ios")
    pipeline.send(*(event(player, 0, platform=player) for player in ("ios", "pc")))
    pipeline.send(event("moved", 0, platform="ios"), event("moved", 4, platform="pc"), event("fresh", 20))
    pipeline.tick(20, dark).work()
    assert [(each.player, each.past.end) for each in pipeline.labels()] == [
        (player_key("pc"), at(0)),
        (player_key("moved"), at(4)),
    ]
    assert [(pipeline.risk(each)["state"], pipeline.risk(each)["stale"]) for each in ("ios", "pc")] == [
        ("active", True),
        ("churned", False),
    ]
    pipeline.tick(22, replace(dark, end=at(20), final=True)).work()
    assert (pipeline.labels("ios"), [each.past.end for each in pipeline.labels("moved")]) == ([], [at(4)])


@pytest.mark.parametrize("ahead", [30 * MINUTE, 400 * DAY])
def test_neither_an_event_nor_a_tick_from_the_future_moves_the_clock(make_pipeline, ahead):
    pipeline = make_pipeline().tick(0).send({"player_id": "a", "name": "x", "time": now() + ahead})
    pipeline.log.append(control.tick_entries(control.Tick(now() + ahead, 1, 1)))
    totals = pipeline.work().totals()
    assert totals.clock == at(0)
    assert totals.played <= now()


def test_the_clock_ticks_only_while_play_is_fresh_and_all_before_it_is_processed(make_pipeline):
    pipeline, wall = make_pipeline(shards=2), [at(1)]
    clock = Clock(pipeline.system, MINUTE, lambda: wall[0])
    assert not clock.step()
    pipeline.send(event("a", 1), partition=0).send(event("a", 1), partition=1)
    assert not clock.step()
    pipeline.work()
    assert clock.step()
    assert pipeline.work().totals().clock == at(1)
    assert not clock.step()
    wall[0] += 5 * HOUR
    assert clock.step()
    wall[0] += 2 * HOUR
    pipeline.work()
    assert not clock.step()
    assert pipeline.totals().clock == at(1) + 5 * HOUR


def test_while_the_archiver_lags_risk_moves_on_and_nothing_is_learned(make_pipeline):
    pipeline, wall = make_pipeline('churn_after = "2h"\nlateness = "0s"\nfeed.trust = [{ from = 2024-01-01 }]'), [at(1)]
    clock = Clock(pipeline.system, MINUTE, lambda: wall[0])
    pipeline.send(event("returns", 1), event("quits", 1)).work()
    assert clock.step()
    pipeline.work().send(event("returns", 1.05), event("other", 1.1)).apply()
    wall[0] += 3 * HOUR
    assert not clock.step()
    wall[0] += ARCHIVER_PATIENCE
    assert clock.step()
    assert (pipeline.apply().train().risk("quits")["state"], read_trainer_state(pipeline.store).lessons) == (
        "churned",
        0,
    )

    wall[0] += MINUTE
    pipeline.work()
    assert clock.step()
    learned = read_trainer_state(pipeline.work().train().store)
    assert (learned.comebacks, learned.quits) == (1, 1)


def test_the_clock_follows_a_feed_that_never_rests_and_is_always_late(make_pipeline):
    pipeline, wall, ticked = make_pipeline('stale_after = "1h"'), [0], []
    clock = Clock(pipeline.system, MINUTE, lambda: wall[0])
    for minutes in range(0, 75, 5):
        pipeline.send(event("a", 1 + minutes / 1440)).work()
        wall[0] = at(1.5) + minutes * MINUTE
        ticked += [minutes] * clock.step()
    assert (ticked, pipeline.work().totals().clock) == ([60, 65, 70], at(1) + 70 * MINUTE)
