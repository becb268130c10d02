"""Law 8, from events to labels: silence counts, and teaches, only where the feed can be seen to have worked."""

from collections import Counter

import numpy as np
import pytest

from consumers.history.attendance import read_attendance
from consumers.history.counts import Counts
from consumers.jobs import upkeep
from consumers.jobs.ranker import Ranker
from consumers.players.timeline import Gap
from consumers.runtime.wall_clock import now
from consumers.store.models import read_model, read_trainer_state
from consumers.store.ranking import read_ranking, select
from schemas.filters import Filters
from schemas.times import DAY, HOUR
from service.queries.scoring import Scorer
from service.rendering.charts.counts import retention
from tests.support.feeds import Play, attendance_of, history, simulate, with_hole
from tests.support.pipeline import START, at, event
from tests.support.studio import as_event, load, run_clock, status_of, stream

PLATFORMS = 'segments = "platform"'
LARGE, SMALL = history(3000, 56, 1), history(300, 28, 2)


def quit_rate(pipeline):
    learned = read_trainer_state(pipeline.store)
    return learned.quits / learned.lessons


def true_quit_rate(plays, pipeline):
    """Of the whole feed, in plain Python."""
    game, times, ends = pipeline.game, {}, []
    for play in plays:
        times.setdefault(play.player, []).append(play.time)
    for own in times.values():
        waits = zip(own, [*own[1:], 2**62], strict=True)
        ends += [(end, later - end >= game.churn_after) for end, later in waits if later - end > game.sessions.gap]
    position = read_trainer_state(pipeline.store).position
    labelled = [left for end, left in ends if end + game.churn_after <= position]
    return sum(labelled) / len(labelled)


def answers(pipeline, players):
    store, totals = pipeline.store, pipeline.totals()
    scorer = Scorer(store.rules, read_model(store), totals.timeline, totals.played, now())
    return {player: scorer.risk(pipeline.player(player)) for player in players}


def test_the_archive_gives_the_attendance_that_plain_python_counts(make_pipeline):
    bot = [Play(at(3) + hour * HOUR, "bot", "ios") for hour in range(40)]
    movers = [play._replace(platform="pc") if play.time > at(9) and play.player < "p2" else play for play in SMALL]
    pipeline, plays = make_pipeline(f'{PLATFORMS}\ntimezone = "Asia/Kolkata"'), sorted(movers + bot)
    wanted = attendance_of(plays, pipeline.game)
    with pipeline.send(*map(as_event, plays)).archive().history() as archived:
        found = read_attendance(archived)
    assert found.keys() == wanted.keys()
    for audience, counts in wanted.items():
        assert [rows.tolist() for rows in found[audience]] == [rows.tolist() for rows in counts]


def test_one_test_event_after_an_old_export_changes_nothing_and_answers_stay_stale(make_pipeline):
    pipeline, shift = make_pipeline(), now() // DAY * DAY - at(28 + 21)
    load(pipeline, [play._replace(time=play.time + shift) for play in SMALL])
    players = {play.player for play in SMALL}
    before = answers(pipeline, players)
    assert Counter(each["state"] for each in before.values())["active"] > 100

    run_clock(pipeline.send(as_event(Play(now(), "tester"))), now() - HOUR).train()
    after, status = answers(pipeline, players), status_of(pipeline)
    assert after == before
    assert all(each["stale"] for each in after.values())
    assert (status.stale, [gap.end for gap in status.gaps]) == (True, [None])
    assert "import what is missing" in status.gaps[0].message


@pytest.mark.parametrize(
    ("start", "end", "options", "segment"),
    [(25, 31, {"kept": 0.01}, None), (25, 28, {}, None), (22, 34, {"platform": "ios"}, "platform:ios")],
)
def test_a_hole_does_not_move_the_quit_rate(make_pipeline, start, end, options, segment):
    pipeline = make_pipeline(PLATFORMS)
    report = load(pipeline, with_hole(LARGE, start, end, **options))
    assert [(gap.segment, gap.provisional) for gap in report.gaps] == [(segment, False)]
    assert quit_rate(pipeline) == pytest.approx(true_quit_rate(LARGE, pipeline), abs=0.003)


def test_days_without_a_worker_or_a_clock_lose_nothing_while_the_log_is_complete(make_pipeline):
    pipeline = stream(make_pipeline(), SMALL, at(0), at(10), every=DAY)
    pipeline.send(*(as_event(play) for play in SMALL if at(10) < play.time <= at(20)))
    stream(pipeline, SMALL, at(20), at(28), every=DAY)
    steady = stream(make_pipeline(), SMALL, at(0), at(28), every=DAY)
    assert pipeline.totals().timeline.gaps == ()
    assert pipeline.labels() == steady.labels()
    assert len(pipeline.labels()) > 500


def test_events_that_are_uploaded_once_a_night_are_learned_as_if_they_had_come_on_time(make_pipeline):
    def after_midnight(time):
        return (time // DAY + 1) * DAY + 3 * HOUR

    nightly = stream(make_pipeline(), SMALL, at(0), at(28.5), arrives=after_midnight, every=12 * HOUR)
    timely = stream(make_pipeline(), SMALL, at(0), at(28.5), every=DAY)
    assert (nightly.totals().timeline.gaps, nightly.totals().counts.rejected) == ((), 0)
    settled = [[each for each in pipeline.labels() if each.past.end < at(19)] for pipeline in (nightly, timely)]
    assert settled[0] == settled[1] != []


def test_history_that_is_posted_is_learned_up_to_its_last_play(make_pipeline):
    posted = run_clock(make_pipeline().send(*map(as_event, SMALL)), now() - HOUR).train()
    assert posted.totals().clock == SMALL[-1].time
    assert quit_rate(posted) == true_quit_rate(SMALL, posted)


def test_a_game_that_is_played_only_at_weekends_learns(make_pipeline):
    pipeline = make_pipeline('churn_after = "10d"')
    load(pipeline, [play for play in history(900, 70, every=0.7) if (play.time - START) // DAY % 7 >= 5])
    assert read_model(pipeline.store) is not None
    with pipeline.history() as history_:
        until = read_trainer_state(pipeline.store).position - 10 * DAY
        [(old_enough,)] = history_.db.execute("SELECT count(*) FROM sessions WHERE last_time <= ?", [until]).fetchall()
    assert read_trainer_state(pipeline.store).lessons > 0.8 * old_enough > 1000


def test_players_who_really_leave_over_a_week_have_churned(make_pipeline):
    pipeline, leaving = make_pipeline(), {f"p{number}": at(14 + number % 70 / 10) for number in range(0, 300, 2)}
    plays = [play for play in SMALL if play.time < leaving.get(play.player, 2**62)]
    assert load(pipeline, plays).gaps == []
    assert {pipeline.risk(play.player)["state"] for play in plays if play.player in leaving} == {"churned"}


BUSY = history(1200, 32, 3)


@pytest.mark.parametrize("replayed_on", [22.25, 31])
def test_a_final_gap_goes_when_its_events_are_replayed_however_late(make_pipeline, monkeypatch, replayed_on):
    pipeline, sent = make_pipeline(), [play for play in BUSY if play.time < at(replayed_on)]
    holed = with_hole(sent, 18, 20.75)
    load(pipeline, holed)
    assert [gap.final for gap in run_clock(pipeline, at(replayed_on)).totals().timeline.gaps] == [True]
    run_clock(pipeline.send(*map(as_event, set(sent) - set(holed))), at(replayed_on) + HOUR)
    monkeypatch.setattr(upkeep, "now", lambda: now() + HOUR)
    monkeypatch.setattr(upkeep, "LATE_SHARE", 1)
    upkeep.restore(pipeline.system)
    assert pipeline.totals().timeline.gaps == ()


def test_an_outage_is_no_part_of_a_returning_players_silences_live_in_lists_or_rebuilt(make_pipeline):
    pipeline = make_pipeline("feed.gaps = [{ from = 2024-01-03, to = 2024-01-11 }]")
    ranker, gap = Ranker(pipeline.store), Gap(at(2), at(10), final=True, cause="declared")
    pipeline.send(event("a", 1), event("a", 11)).work()
    ranker.rank()
    pipeline.tick(11.5, gap).work()
    ranker.rank()
    [row] = select(pipeline.store, read_ranking(pipeline.store), Filters()).rows()
    assert (row["gap"], row["lapses"]) == (2 * 86_400, 0)

    live = pipeline.tick(20, gap).send(event("a", 20)).work().player("a")
    assert (live.past.gap, live.past.idle, live.past.lapses) == (2 * 86_400, 2 * 86_400, 0)
    assert pipeline.rebuild().player("a").past == live.past


def test_counts_that_span_a_gap_and_new_players_just_after_it_are_marked_and_the_chart_breaks(make_pipeline):
    pipeline = make_pipeline("feed.gaps = [{ from = 2024-01-16, to = 2024-01-18 }]")
    load(pipeline, with_hole(BUSY, 15, 17))
    with pipeline.history() as archived:
        counts = Counts(archived, pipeline.totals().timeline)
        days, cohorts = counts.activity().days, counts.cohorts()
    marked = {name: [day.day.day for day in days[:31] if name in day.gaps] for name in ("new", "weekly_active")}
    assert marked == {"new": [16, 17, 18, 19], "weekly_active": list(range(16, 24))}
    assert [each.cohort.day for each in cohorts.cohorts if "players" in each.gaps] == [18, 19]
    assert retention(cohorts, None).marks[0].y.count(None) == 1


def test_retention_on_a_day_without_any_data_is_marked(make_pipeline):
    pipeline = make_pipeline()
    load(pipeline, simulate(np.full(24, 60.0), loyal=0.05, calendar=np.arange(24) % 7 < 3).plays())
    with pipeline.history() as archived:
        cohorts = Counts(archived, pipeline.totals().timeline).cohorts().cohorts
    assert pipeline.totals().timeline.gaps == ()
    assert [each.cohort.day for each in cohorts if "d1" in each.gaps] == [3, 10, 17]


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Tokyo"])
def test_bare_dates_are_the_games_days_and_count_once_if_imported_before_it_had_a_zone(make_pipeline, zone):
    pipeline, plays = make_pipeline(), [Play("2024-01-05", "a"), Play("2024-01-06", "a"), Play("2024-01-06", "b")]
    load(pipeline, plays)
    load(pipeline.rebuild(f'timezone = "{zone}"'), plays)
    assert load(pipeline, plays).duplicate == 3
    with pipeline.history() as archived:
        days = Counts(archived, pipeline.totals().timeline).activity().days
        assert archived.db.execute("SELECT count(*) FROM events").fetchall() == [(3,)]
    assert [(day.day.day, day.active) for day in days] == [(5, 1), (6, 2)]
