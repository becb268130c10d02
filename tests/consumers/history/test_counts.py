"""The analysts' counts, through the real log and archive, against pandas."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date, timedelta
from threading import Event

import numpy as np
import pandas as pd
import pytest

from consumers.history import update_parts
from consumers.history.choice import PlayerChoice
from consumers.history.counts import Counts
from consumers.history.explain import explain
from consumers.history.funnels import read_funnel
from consumers.jobs.ranker import Ranker
from consumers.players.timeline import Gap
from consumers.runtime.wall_clock import now
from schemas import limits
from schemas.errors import Unavailable
from schemas.funnel import Step
from schemas.responses import Missing
from schemas.times import DAY, HOUR, MINUTE, SECOND
from service.importer.history import read_history
from service.importer.importing import import_history
from service.queries.game_state import GameStateCache
from service.queries.status import overview
from tests.support.counts import (
    PlainCounts,
    analytics,
    assert_days_and_cohorts,
    assert_rows,
    period_start,
    plain_groups,
    player_choice,
)
from tests.support.needs import ROOT, eventually, real_data
from tests.support.pipeline import START, at, event, guest_event, link

ZONE = "Europe/Berlin"
GAME = f"""
timezone = "{ZONE}"
segments = ["version", "arm"]
compare = ["arm", "version"]
value = {{ property = "value", window = "10d" }}
progress = {{ property = "step", completed = {{ won = 1 }} }}
"""


def deliver_badly(pipeline, events, every):
    """Shuffled, some twice and some days late. One player in ten begins as a guest, and a few are erased.

    Gives the events that should count, and the clock.
    """
    dice = np.random.default_rng(1)
    events = events.sort_values("time", ignore_index=True)
    names = events.player.unique()
    guests, erased = (set(dice.choice(names, many, replace=False)) for many in (len(names) // 10, 8))
    rank, size = events.groupby("player").cumcount(), events.groupby("player").time.transform("size")
    as_guest, logs_in = (events.player.isin(guests) & each for each in (rank < size // 2, rank == size // 2))
    arrival = events.time + dice.choice([0, 5 * DAY], len(events), p=[0.9, 0.1]) * ~events.player.isin(guests)
    sent = [
        {
            "id": number,
            "name": row.pop("name", "play"),
            "time": row.pop("time"),
            **({} if guest else {"player_id": row["player"]}),
            **({"guest_id": f"guest-{row['player']}"} if guest or login else {}),
            "properties": {name: value for name, value in row.items() if name != "player" and value == value},
        }
        for number, (row, guest, login) in enumerate(zip(events.to_dict("records"), as_guest, logs_in, strict=True))
    ]
    clock = int(events.time.max())
    ticks = np.minimum(events.time.min() + ((arrival - events.time.min()) // every + 1) * every, clock)
    for tick, numbers in ticks.groupby(ticks).groups.items():
        pipeline.send(*(sent[each] for each in dice.permutation([*numbers, *numbers[::20]]))).work()
        pipeline.tick((tick - START) / DAY)
    update_parts(pipeline.system.archive, pipeline.game)  # The rest is counted from events that have no parts yet.
    for player in sorted(erased):
        pipeline.erase(player, (clock - START) / DAY)
    pipeline.work()
    assert pipeline.totals().aliases > len(guests) // 4
    assert not pipeline.totals().counts.rejected
    return events[~events.player.isin(erased)], pipeline.totals().clock


def simulated_events():
    """Over the start of summer time, with updates, purchases, and steps that are failed, skipped and played again."""
    dice, rows = random.Random(1), []
    for player in range(150):
        time, step, arm = at(55 + 50 * dice.random()), 1, dice.choice("AAB")
        while time < at(110) and dice.random() < 0.95:
            version = "2.0.0" if time > at(80 + player % 9) else "1.0.0"
            row = {"player": f"p{player}", "time": time, "version": version, "value": dice.choice([0, 0, 0.99, -0.5])}
            if dice.random() < 0.8:
                row |= {"step": dice.choice([step, step, step, 1]), "won": dice.randrange(2), "arm": arm}
                step = min(step + row["won"] * dice.choice([1, 1, 2, 30]), 70)
            rows.append(row)
            time += round(dice.choice([MINUTE, 20 * MINUTE, DAY, DAY, 4 * DAY]) * dice.expovariate(1)) + SECOND
    return pd.DataFrame(rows)


def test_every_count_equals_pandas_after_disorder_links_and_erasures(make_pipeline):
    pipeline = make_pipeline(GAME, shards=2)
    events, clock = deliver_badly(pipeline, simulated_events(), 10 * DAY)
    counts = analytics(pipeline)
    for segments in ([], ["version:1.0.0"], ["version:2.0.0", "arm:A"], ["arm:B", "arm:A", "arm:AA"]):
        plain = PlainCounts(events, ZONE, clock, *segments)
        assert_days_and_cohorts(counts, plain, *segments)
        assert_rows(counts.funnel(player_choice(segments)).steps, plain.funnel())


ACTIVATIONS = {"shopped": ("shop", 1), "fought_thrice": ("fight", 3)}
RULES = """
exclude = { where = { tester = true } }
activations = { shopped = { event = "shop" }, fought_thrice = { event = "fight", times = 3 } }
"""


def random_choice(dice):
    """`version` and `arm` are declared segments, and `country` is not."""
    values = ["version:1.0.0", "version:2.0.0", "arm:A", "arm:B", "arm:(not set)"]
    values += [f"country:c{number}" for number in range(4)]
    on, off = dice.sample(list(ACTIVATIONS), 2)
    since = date(2024, 2, 20) + timedelta(dice.randrange(35))
    return PlayerChoice(
        tuple(dice.sample(values, dice.randrange(4))),
        activated=(on,) * (dice.random() < 0.3),
        not_activated=(off,) * (dice.random() < 0.2),
        since=dice.choice([None, since]),
        until=dice.choice([None, since + timedelta(dice.randrange(10, 45))]),
        split=dice.choice([None, "arm", "country"]),
    )


@pytest.mark.parametrize(("zone", "with_country"), [("America/St_Johns", 0.2), ("Pacific/Auckland", 0.7)])
def test_random_combinations_of_filters_equal_pandas_with_links_exclusions_and_time_zones(
    make_pipeline, monkeypatch, zone, with_country
):
    monkeypatch.setattr("consumers.history.funnels.EVENTS_AT_ONCE", 1_000)
    dice, events = random.Random(zone), simulated_events()
    events["name"] = dice.choices(["fight", "shop", "menu"], [4, 1, 3], k=len(events))
    events["country"] = [
        f"c{int(dice.expovariate(0.2))}" if dice.random() < with_country else np.nan for _ in events.index
    ]
    events["tester"] = [True if dice.random() < 0.005 else np.nan for _ in events.index]
    pipeline = make_pipeline(GAME.replace(ZONE, zone) + RULES, shards=2)
    events, clock = deliver_badly(pipeline, events, 30 * DAY)
    assert events.tester.any()
    events = events[~events.player.isin(events.player[events.tester.notna()])].drop(columns="tester")
    last_step, timeline, compared = events.step.max(), pipeline.totals().timeline, 0

    def plain_tables(choice, *ranking):
        groups = plain_groups(events, zone, choice, ACTIVATIONS, *ranking)
        return {split: PlainCounts(own, zone, clock) for split, own in groups.items()}

    for choice in (random_choice(dice) for _ in range(10)):
        by, within = dice.choice(["day", "week", "month"]), dice.choice([None, HOUR, 2 * DAY])
        steps = dice.choices(["fight", "shop", "menu"], k=dice.choice([2, 3, 4]))
        with pipeline.history() as history:
            counts = Counts(history, timeline, choice)
            activity, cohorts, progress = counts.activity(by), counts.cohorts(by), counts.funnel()
            funnel = read_funnel(history, timeline, choice, [Step(name) for name in steps], within)

        of_all_time = plain_tables(replace(choice, since=None, until=None), (choice.since, choice.until))
        for period, rows in ((by, activity.days), ("all", activity.totals)):
            assert {
                (row.split, period_start(row.day, period)): (row.active, row.new, row.sessions, row.value)
                for row in rows
                if row.active
            } == {
                (split, start): pytest.approx(figures, abs=1e-6)
                for split, plain in of_all_time.items()
                for start, figures in plain.periods(period, choice.since, choice.until).items()
            }, choice

        began = plain_tables(choice)
        assert {row.split for row in cohorts.cohorts} == set(began), choice
        for split, plain in began.items():
            own = [row for row in cohorts.cohorts if row.split == split]
            assert_rows(own, plain.cohorts(by, choice.until))
            plain.last_step = last_step
            if expected := plain.funnel():
                assert_rows([row for row in progress.steps if row.split == split], expected)
            gaps = plain.event_funnel(steps, within or np.inf)
            own = [row for row in funnel.steps if row.split == split]
            assert [row.players for row in own] == [len(each) for each in gaps], (choice, steps, within)
            medians = [pytest.approx(np.median(each), abs=1e-5) if each else None for each in gaps[1:]]
            assert [row.median_seconds for row in own[1:]] == medians, (choice, steps, within)
            compared += 1
    assert compared > 10


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dodge-the-mud.csv.gz", "robotanik-solves.csv.gz"])
def test_a_real_game_equals_pandas_in_a_zone_with_summer_time(make_pipeline, name):
    file = pd.read_csv(real_data(name)).dropna(subset="player_id")
    events = pd.DataFrame({"player": file.player_id, "time": file.time * SECOND, "value": file.iloc[:, 1]})
    pipeline = make_pipeline(f'timezone = "{ZONE}"\nvalue = {{ property = "value" }}', shards=2)
    events, clock = deliver_badly(pipeline, events, 200 * DAY)
    assert_days_and_cohorts(analytics(pipeline), PlainCounts(events, ZONE, clock))


@pytest.mark.slow
@pytest.mark.parametrize("knows_the_ending", [True, False])
def test_jo_wilders_funnel_equals_pandas_and_its_ending_is_no_wall(make_pipeline, knows_the_ending):
    file = pd.read_csv(real_data("jo-wilder-levels.csv.gz"), dtype={"player_id": str})
    times = pd.to_datetime(file.session_start).astype("datetime64[us]").astype(int)
    events = pd.DataFrame({"player": file.player_id, "time": times, "step": file.level})
    left_out = ("name", *(() if knows_the_ending else ("finished",)))
    lines = (ROOT / "docs" / "examples" / "jo-wilder.toml").read_text().splitlines()
    pipeline = make_pipeline("\n".join(line for line in lines if not line.startswith(left_out)))
    rows = events.itertuples(index=False)
    pipeline.send(*({"player_id": p, "name": "event", "time": t, "properties": {"level": s}} for p, t, s in rows))
    clock = pipeline.tick((times.max() - START) / DAY).work().totals().clock

    steps, finished = analytics(pipeline).funnel().steps, events.player[(events.step == 23) & knows_the_ending]
    assert_rows(steps, PlainCounts(events, "UTC", clock).funnel(DAY, finished))
    assert (steps[-1].step, steps[-1].wall, steps[-1].stopped, steps[-1].completed) == (23, False, 0, 384)
    assert {3, 11, 12, 18} <= {step.step for step in steps if step.wall}
    # With a week to churn, a fifth of the players are too recent to have stopped.
    steps = analytics(pipeline.rebuild('progress = { property = "level" }').work()).funnel().steps
    assert steps[3].stop_rate == pytest.approx(0.28, abs=0.015)


def test_a_kept_answer_gives_way_to_a_new_event_a_link_and_an_erasure(make_pipeline):
    pipeline = make_pipeline().send(event("p", 0), guest_event("g", 0)).tick(0.5).work()
    counts = analytics(pipeline)

    def active():
        pipeline.work()
        return [day.active for day in counts.activity().days]

    assert counts.activity() is counts.activity()
    assert active() == [2]
    pipeline.send(event("q", 0.1))
    assert active() == [3]
    pipeline.send(link("g", "p", 0.2))
    assert active() == [2]
    pipeline.erase("p", 0.5).erase("q", 0.5)
    assert active() == []


def test_no_day_is_over_and_nobody_stops_while_the_archiver_lags(make_pipeline):
    pipeline = make_pipeline(GAME).send(event("p", 0, step=1)).tick(0.5).work()
    counts = analytics(pipeline.send(event("p", 0.6), event("p", 6)).tick(9).apply())
    assert [day.complete for day in counts.activity().days] == [False]
    assert counts.funnel().steps[0].stopped == 0
    pipeline.archive()
    assert [day.sessions for day in counts.activity().days if day.complete] == [2, 0, 0, 0, 0, 0, 1, 0, 0]


def test_sessions_that_overlap_in_any_way_are_counted_as_the_worker_joins_them(make_pipeline):
    dice, pipeline = random.Random(2), make_pipeline()
    for _ in range(4):  # Parts of different batches are not merged yet, and may lie inside one another.
        events = [
            event(f"p{dice.randrange(25)}", dice.randrange(40, 110) / 72, duration=dice.choice([0, 0, 600, 9000]))
            for _ in range(150)
        ]
        update_parts(pipeline.send(*events).work().system.archive, pipeline.game)
    starts = [session.first for number in range(25) for session in pipeline.player(f"p{number}").open]
    expected = [sum(start < at(1) for start in starts), sum(start >= at(1) for start in starts)]
    assert [day.sessions for day in analytics(pipeline).activity().days] == expected


def test_of_two_values_at_one_instant_the_greater_is_the_latest_and_the_lesser_the_first(make_pipeline):
    pipeline = make_pipeline(GAME)
    for arm in "BCA":
        update_parts(pipeline.send(event("p", 0, arm=arm, id=arm)).work().system.archive, pipeline.game)
    counts = analytics(pipeline)
    assert [len(counts.cohorts(player_choice([f"arm:{arm}"])).cohorts) for arm in "ABC"] == [0, 0, 1]
    assert [group.value for group in counts.comparisons().groups] == ["A"]


def test_a_filter_value_is_only_ever_text(make_pipeline):
    odd = "x'); DROP VIEW parts; --$a"
    counts = analytics(make_pipeline(GAME).send(event("p", 0, arm=odd), event("q", 0, arm="x")).work())
    assert [day.active for day in counts.activity(player_choice([f"arm:{odd}"])).days] == [1]
    assert counts.comparisons([odd]).groups[0].value == odd


def test_a_filter_takes_a_programs_spelling_of_a_value_unless_a_player_has_that_very_text(make_pipeline):
    events = event("p", 0, arm=True, tier=2.0, version="2"), event("q", 0, arm=False, tier=2.5, version="2.0")
    counts = analytics(make_pipeline(GAME).send(*events, event("r", 0, version="2")).work())
    asked = ["arm:True"], ["arm:True", "arm:true"], ["tier:2.0"], ["version:2.0"], ["version:2"]
    assert [counts.activity(player_choice(each)).totals[0].active for each in asked] == [1, 1, 1, 1, 2]


def test_menus_offer_the_fields_of_an_object_and_no_list(make_pipeline):
    sent = event("p", 0, device={"os": "ios", "OS": 1}, items=[1, {"a": 2}], level=1), event("p", 1, level="x")
    counts = analytics(make_pipeline().send(*sent, event("p", 2)).work())
    assert counts.known_names().properties == ["level", "device.OS", "device.os"]


def test_a_split_shows_the_largest_values_of_the_period_and_not_of_all_time(make_pipeline):
    old = [event(f"p{number}", 0, version=f"old{number // 2}") for number in range(24)]
    counts = analytics(make_pipeline(GAME).send(*old, event("q", 20, version="new")).tick(23).work())
    choice = PlayerChoice(since=date(2024, 1, 20), split="version")
    assert [row.split for row in counts.activity(choice).totals if row.active] == ["new"]
    assert [each.split for each in counts.ask(explain, choice, "d1").splits] == ["new"]


def test_a_funnel_says_so_if_a_gap_may_hide_its_steps(make_pipeline):
    pipeline = make_pipeline().send(event("p", 0), event("q", 6)).tick(9, Gap(at(2), at(3.5), final=True)).work()
    counts, steps = analytics(pipeline), (Step("play"), Step("play"))
    [note] = counts.ask(read_funnel, PlayerChoice(), steps, None).notes
    assert "gap (2024-01-03 to 2024-01-04)" in note
    assert counts.ask(read_funnel, PlayerChoice(since=date(2024, 1, 5)), steps, None).notes == []


def test_a_gap_of_a_segment_is_reported_however_its_value_is_spelled(make_pipeline):
    pipeline = make_pipeline(GAME).send(event("p", 0, arm=True), event("q", 0, arm=False))
    counts = analytics(pipeline.tick(9, Gap(at(2), at(3.5), segment=1, value="true", final=True)).work())
    choices = (PlayerChoice((f"arm:{value}",)) for value in ("true", "True", "False"))
    steps = Step("play"), Step("play")
    assert [len(counts.ask(read_funnel, each, steps, None).notes) for each in choices] == [1, 1, 0]


def test_a_step_that_nobody_gets_past_is_a_wall_if_the_game_is_known_to_go_on(make_pipeline):
    furthest = {"A": [1, 2, 3, 4, 5] * 2 + [6] * 20, "B": [1, 2, 3] * 2 + [4] * 24}
    pipeline = make_pipeline('segments = ["arm"]\nprogress = { property = "step" }').send(
        *(
            event(f"{arm}{number}", 0, step=step, arm=arm)
            for arm, ends in furthest.items()
            for number, end in enumerate(ends)
            for step in range(1, end + 1)
        )
    )

    def walls(choice):
        return [(row.split, row.step) for row in analytics(pipeline.work()).funnel(choice).steps if row.wall]

    pipeline.tick(9)
    assert walls(PlayerChoice(split="arm")) == [("B", 4)]
    assert walls(PlayerChoice(("arm:A",))) == walls(PlayerChoice(("step:4",))) == []
    pipeline.rebuild('segments = ["arm"]\nprogress = { property = "step", steps = [1, 2, 3, 4, 5, 6, 7] }').tick(10)
    assert walls(PlayerChoice(("arm:A",))) == [(None, 6)]


def test_a_veteran_is_no_new_player_on_the_overview(make_pipeline, tmp_path):
    pipeline, events, players = make_pipeline(), tmp_path / "events.csv", tmp_path / "players.csv"
    plays = ("old", 0), ("old", 9), ("back", 8), ("new", 8), ("undated", 9)
    events.write_text("player_id,time\n" + "".join(f"{player},{at(day)}\n" for player, day in plays))
    players.write_text("player_id,install_date\nold,2023-05-01\nback,2023-05-01\nnew,2024-01-09\n")
    with read_history([events], pipeline.game, now(), traits=[players]) as files:
        import_history(pipeline.system, files)
    Ranker(pipeline.tick(10).work().store).rank()
    found = overview(GameStateCache(pipeline.system))
    assert (found.active, found.joined) == (4, 2)


def test_events_by_hour_are_the_play_of_the_latest_hours(make_pipeline, monkeypatch):
    monkeypatch.setattr(limits, "FLOW_HOURS", 2)
    pipeline = make_pipeline('ignore = "ping"')
    pipeline.send(
        event("p", 0), event("p", 1), event("q", 1.01), event("q", 1, "ping"), event("q", 9), link("g", "p", 9)
    )
    assert analytics(pipeline.work()).events_by_hour() == {at(1) // HOUR: 2, at(9) // HOUR: 1}


def test_questions_beyond_those_that_may_wait_are_refused_at_once(make_pipeline, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_QUESTIONS", 1)
    counts, begun, finish = analytics(make_pipeline()), Event(), Event()
    monkeypatch.setattr("service.queries.analytics.count_hours", lambda *_: begun.set() or finish.wait(60))
    with ThreadPoolExecutor() as threads:
        threads.submit(counts.events_by_hour)
        eventually(begun.is_set, "the first question")
        with pytest.raises(Unavailable, match="busy"):
            counts.activity()
        finish.set()
    assert counts.activity().days == []


def test_a_player_stops_at_the_moment_of_churn_and_no_longer_after_a_return(make_pipeline):
    pipeline = make_pipeline(GAME).send(event("p", 0, step=1), event("p", 1, step=1), event("other", 8, step=2))

    def stopped():
        return analytics(pipeline.work()).funnel().steps[0].stopped

    assert [pipeline.tick(7.999) and stopped(), pipeline.tick(8) and stopped()] == [0, 1]
    assert [pipeline.send(event("p", 9)) and stopped(), pipeline.tick(16) and stopped()] == [0, 1]


def test_nobody_stops_by_the_silence_of_a_gap(make_pipeline):
    pipeline, gap = make_pipeline(GAME).send(event("p", 0, step=1)), Gap(at(2), at(12), final=True)
    stopped = [analytics(pipeline.tick(day, gap).work()).funnel().steps[0].stopped for day in (14, 16.999, 17)]
    assert stopped == [0, 0, 1]


def test_a_gap_of_one_segment_delays_only_its_own_players(make_pipeline):
    pipeline = make_pipeline(GAME).send(*(event(arm, 0, step=step, arm=arm) for step, arm in enumerate("AB")))
    gaps = Gap(at(1), at(3), final=True), Gap(at(2), at(6), segment=1, value="B", final=True)
    counts = analytics(pipeline)

    def stopped(day):
        pipeline.tick(day, *gaps).work()
        return [step.stopped for step in counts.funnel().steps]

    assert [stopped(day) for day in (8.999, 9, 11.999, 12)] == [[0, 0], [1, 0], [1, 0], [1, 1]]


def test_named_steps_keep_their_order_and_rows_may_be_totals(make_pipeline):
    pipeline = make_pipeline('progress = { property = "$name", steps = ["start", "fight", "boss"], attempts = "n" }')
    pipeline.send(event("p", 0, "fight", n=4), event("p", 0, "start"), event("p", 0, "shop"), event("q", 0, "start"))
    steps = analytics(pipeline.work()).funnel().steps
    assert [(each.step, each.players, each.completed, each.attempts) for each in steps] == [
        ("start", 2, 1, 2),
        ("fight", 1, 0, 4),
        ("boss", 0, 0, 0),
    ]


def test_a_period_limits_progress_to_the_players_who_began_in_it(make_pipeline):
    pipeline = make_pipeline(GAME)
    pipeline.send(event("early", 0, step=1), event("late", 9, step=1), event("late", 9.1, step=2)).tick(20).work()
    with pipeline.history() as history:
        whole, limited = (Counts(history, pipeline.totals().timeline, since=at).funnel() for at in (0, START + 5 * DAY))
    assert (whole.steps[0].stop_rate, limited.steps[0].stop_rate, limited.since) == (0.5, 0, date(2024, 1, 6))


def test_a_value_that_is_no_step_is_counted_as_missing(make_pipeline):
    pipeline = make_pipeline("[progress]")
    pipeline.send(*(event("p", 0, level=level) for level in ("3", 3.0, 2.5, -1, "boss", limits.STEPS + 1))).work()
    assert [(each.step, each.attempts) for each in analytics(pipeline).funnel().steps] == [(3, 2)]
    assert pipeline.totals().unusable == pipeline.rebuild().totals().unusable == {"level": 4}


def test_what_the_definition_lacks_is_named(make_pipeline):
    counts = analytics(make_pipeline())
    assert isinstance(counts.funnel(), Missing)
    assert "`compare`" in counts.comparisons().unavailable
