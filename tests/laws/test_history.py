"""Law 9: history may come in any order, at any age, in any number of imports."""

import itertools
import random
import time

import pytest

from consumers.jobs.upkeep import restore, why_rebuild
from consumers.players.fold import fold
from consumers.runtime.wall_clock import now
from schemas.times import DAY, HOUR, SECOND
from service.importer.importing import rebuild_from_files
from tests.support.feeds import Play, history, with_hole
from tests.support.pipeline import at
from tests.support.studio import as_event, assert_learned_alike, learned, load, run_clock, status_of

PLATFORMS = 'segments = "platform"'
PLAYS = with_hole(history(150, 30, 3, every=0.8), 13, 16)


class Interrupted(Exception):
    pass


def between(start, end):
    return [play for play in PLAYS if at(start) <= play.time < at(end)]


@pytest.fixture
def at_once(make_pipeline):
    pipeline = make_pipeline(PLATFORMS)
    assert len(load(pipeline, PLAYS).gaps) == 1
    assert learned(pipeline)["learned"].version > 0
    return learned(pipeline)


STEPS = [
    "service.importer.importing.archive_history",
    "consumers.jobs.rebuild.update_parts",
    "consumers.jobs.rebuild.recent_event_ids",
    "consumers.jobs.rebuild.record_identity",
    "consumers.jobs.rebuild.switch",
]


def interrupt(pipeline, plays, monkeypatch, step):
    """Stops an import just before one of its steps."""

    def failing(*_, **__):
        raise Interrupted

    with monkeypatch.context() as patched:
        patched.setattr(step, failing)
        with pytest.raises(Interrupted):
            load(pipeline, plays)


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_files_in_any_order_with_interruptions_give_one_import(make_pipeline, at_once, monkeypatch, seed):
    chance, pipeline = random.Random(seed), make_pipeline(PLATFORMS, shards=1 + seed % 3)
    cuts = [0, *sorted(chance.uniform(1, 29) for _ in range(2)), 30]
    files = [between(start - chance.uniform(0, 4), end) for start, end in itertools.pairwise(cuts)]
    steps = [*files, *chance.sample(files, 2)]
    chance.shuffle(steps)
    applied = 0
    for index, file in enumerate(steps):
        if any(file is later for later in steps[index + 1 :]):
            interrupt(pipeline, file, monkeypatch, chance.choice(STEPS))
        else:
            report = load(pipeline, file)
            applied += report.applied
            assert report.rejected == 0
    assert_learned_alike(pipeline, at_once)
    assert (applied <= len(PLAYS) == pipeline.totals().counts.applied, status_of(pipeline).notes) == (True, [])


@pytest.mark.parametrize("step", STEPS)
def test_an_interrupted_import_leaves_nothing_or_is_finished_by_the_trainer(make_pipeline, at_once, monkeypatch, step):
    pipeline = make_pipeline(PLATFORMS)
    interrupt(pipeline, PLAYS, monkeypatch, step)
    assert pipeline.totals().players == 0
    if step == STEPS[0]:
        assert (pipeline.system.archive.progress().applied, why_rebuild(pipeline.system)) == (0, None)
    else:
        assert "because it was interrupted" in status_of(pipeline).notes[0]
        restore(pipeline.system)
        assert_learned_alike(pipeline, at_once)
    assert (status_of(pipeline).notes, why_rebuild(pipeline.system)) == ([], None)


def test_a_newer_export_after_a_test_event_is_as_one_import_of_both(make_pipeline):
    pipeline, both, tester = make_pipeline(PLATFORMS), make_pipeline(PLATFORMS), Play(at(30.5), "tester", "ios")
    load(pipeline, between(0, 9))
    run_clock(pipeline.send(as_event(tester)), tester.time - HOUR // 6)
    report = load(pipeline, between(7, 30))
    assert (report.applied, report.duplicate, report.rejected) == (len(between(9, 30)), len(between(7, 9)), 0)
    load(both, [*PLAYS, tester])
    assert_learned_alike(pipeline, learned(both))


def test_a_playtest_of_under_an_hour_is_learned_to_its_end_however_it_is_cut(make_pipeline):
    rules = 'churn_after = "2m"\nlateness = "0s"\nsessions.gap = "20s"'
    plays = [Play(at(1) + 10 * SECOND * each, f"p{each % 150}") for each in range(300)]
    load(whole := make_pipeline(rules), plays)
    assert len(whole.labels()) == 300 - 12
    load(pipeline := make_pipeline(rules), plays[:100])
    load(pipeline, plays[100:])
    assert_learned_alike(pipeline, learned(whole))


def test_redis_that_is_emptied_after_a_backfill_comes_back_the_same(make_pipeline):
    pipeline = make_pipeline(PLATFORMS, shards=2)
    load(pipeline, between(10, 25))
    load(pipeline, between(0, 12))
    run_clock(pipeline.send(*map(as_event, between(25, 30))), at(30)).train()
    before = pipeline.dump()

    assert pipeline.lose_redis().dump() == before


@pytest.mark.parametrize("events_dated_wrongly", [False, True])
def test_a_date_that_was_a_year_ahead_does_no_lasting_harm(make_pipeline, monkeypatch, events_dated_wrongly):
    shift = now() // DAY * DAY - at(31)
    plays, pipeline, sound = [play._replace(time=play.time + shift) for play in PLAYS], make_pipeline(), make_pipeline()
    load(pipeline, plays)
    with monkeypatch.context() as patched:
        patched.setattr(time, "time_ns", lambda real=time.time_ns: real() + 365 * DAY * 1000)
        sent = [Play(now() if events_dated_wrongly else plays[-1].time + HOUR, f"p{each}") for each in range(9)]
        run_clock(pipeline.send(*map(as_event, sent)), now() - HOUR)
    if events_dated_wrongly:
        assert "ahead of this machine's date" in status_of(pipeline).notes[0]
        assert pipeline.rebuild().totals().sessions > rebuild_from_files(pipeline.system, None, force=True).sessions

    fresh = [Play(now() - 2 * HOUR, f"p{each}") for each in range(9)]
    run_clock(pipeline.send(*map(as_event, fresh)), now())
    load(sound, plays + sent * (not events_dated_wrongly))
    run_clock(sound.send(*map(as_event, fresh)), now())
    assert abs(pipeline.totals().clock - sound.totals().clock) < HOUR
    assert status_of(pipeline).notes == []
    # An open gap leaves each store's folding where its last tick had it, so both are folded to the same time here.
    timelines = [each.totals().timeline for each in (pipeline, sound)]
    until, players = (
        max(each.too_late_until for each in timelines),
        [each.dump()["players"] for each in (pipeline, sound)],
    )
    for timeline, own in zip(timelines, players, strict=True):
        for player in own.values():
            fold(player, until, pipeline.store.rules, timeline.outages())
    assert players[0] == players[1]


def test_a_rebuild_while_the_date_is_behind_forgets_nothing(make_pipeline, at_once, monkeypatch):
    pipeline = make_pipeline(PLATFORMS)
    load(pipeline, PLAYS)
    with monkeypatch.context() as patched:
        patched.setattr(time, "time_ns", lambda: at(3) * 1000)
        assert pipeline.rebuild().totals().clock <= at(3)
    assert_learned_alike(pipeline.rebuild(), at_once)


def test_late_events_count_at_once_and_reach_the_players_by_a_rebuild_that_starts_by_itself(make_pipeline, monkeypatch):
    pipeline, whole = make_pipeline(), make_pipeline()
    late = [play for play in history(150, 30, 3, every=0.8) if play not in set(PLAYS)]
    assert len(load(pipeline, PLAYS).gaps) == 1
    sessions = pipeline.totals().sessions
    totals = pipeline.send(*map(as_event, late)).work().totals()
    assert (totals.counts.applied, totals.counts.rejected, totals.sessions) == (len(PLAYS) + len(late), 0, sessions)
    assert why_rebuild(pipeline.system) is None

    monkeypatch.setattr("consumers.jobs.upkeep.now", lambda: now() + HOUR)
    for share in (0.001, 1):  # They are many, and they also fill a gap.
        monkeypatch.setattr("consumers.jobs.upkeep.LATE_SHARE", share)
        assert "too late" in why_rebuild(pipeline.system)
    restore(pipeline.system)
    assert (load(whole, PLAYS + late).gaps, why_rebuild(pipeline.system)) == ([], None)
    assert_learned_alike(pipeline, learned(whole))
