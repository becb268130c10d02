"""How an import moves the clock, and what it does to a store that already has history."""

import pytest
from service.importer.rebuild import rebuild

from consumers.runtime.wall_clock import now
from schemas.game import parse_game
from schemas.times import DAY, format_time
from service.importer.history import read_history
from service.importer.importing import import_history
from tests.support.pipeline import at, event


@pytest.fixture
def load(tmp_path):
    def load(pipeline, *rows, start=at(0)):  # noqa: B008
        path = tmp_path / "history.csv"
        path.write_text(
            "player_id,time\n" + "".join(f"{player},{start + round(days * DAY)}\n" for player, days in rows)
        )
        with read_history([path], pipeline.game, now()) as history:
            report, rejected = import_history(pipeline.system, history)
            pipeline.follow()
            assert report.rows == report.applied + report.duplicate + report.rejected + report.skipped
            return report, list(rejected())

    return load


def daily(player, days):
    return [(player, day + 0.5) for day in days]


def test_two_sessions_59_days_apart_are_no_evidence_that_the_feed_worked_between_them(make_pipeline, load):
    pipeline = make_pipeline()
    report, _ = load(pipeline, ("recent", -1), ("old", -60), start=now())
    assert [(each["state"], each["risk"]) for each in map(pipeline.risk, ("old", "recent"))] == [("active", None)] * 2
    assert ([gap.cause for gap in report.gaps], pipeline.lessons()) == (["silence"], [])


def test_identical_rows_are_two_events_and_still_two_after_an_overlapping_file(make_pipeline, load):
    pipeline = make_pipeline()
    load(pipeline, ("a", 0), ("a", 0))
    report, _ = load(pipeline, ("b", 1), ("a", 0), ("a", 0))
    assert (report.applied, report.duplicate, pipeline.player("a").events) == (1, 2, 2)


def test_older_history_gives_what_one_import_would_and_the_report_counts_its_own_rows(make_pipeline, load):
    in_parts, at_once = make_pipeline(), make_pipeline()
    old, recent = [*daily("a", range(31)), ("b", 3), ("c", 26)], [*daily("a", range(30, 45)), ("b", 34.7)]
    load(in_parts, *recent)
    in_parts.send(event("live", 44, "event"), event("live", 2, "event"))
    report, _ = load(in_parts, *old)
    assert (report.applied, report.duplicate, report.rejected, report.rebuilt) == (32, 1, 0, True)
    load(at_once, *{*old, *recent, ("live", 44), ("live", 2)})
    for part in ("players", "lessons", "clock", "days", "learned", "counters"):
        assert in_parts.dump()[part] == at_once.dump()[part]


def test_rows_of_an_erased_player_are_listed_and_never_reach_the_log(make_pipeline, load, tmp_path):
    pipeline = make_pipeline()
    load(pipeline, ("forget-me", 20), *daily("a", range(20, 40)))
    pipeline.erase("forget-me", 40).work()
    report, rejected = load(pipeline, ("b", 1), ("forget-me", 2))
    assert ([(row.line, row.code) for row in rejected], report.applied) == ([(3, "erased")], 1)
    assert "1 rows were left out" in " ".join(report.notes)
    assert pipeline.player("forget-me") is None
    assert not any(b"forget-me" in path.read_bytes() for path in (tmp_path / pipeline.game.name).iterdir())


def test_stragglers_are_counted_and_reported_but_the_clock_does_not_follow_them(make_pipeline, load):
    pipeline = make_pipeline()
    report, _ = load(pipeline, ("early", -900), *((f"p{n}", n / 10) for n in range(300)), ("late", 400))
    assert (report.applied, report.clock) == (302, format_time(at(29.9)))
    assert [any(each in note for note in report.notes) for each in ("long before", "long after")] == [True, True]
    assert pipeline.risk("p299")["state"] == "active"


def test_a_tick_from_the_clock_that_an_import_replaced_is_ignored(make_pipeline, load):
    pipeline = make_pipeline()
    load(pipeline, ("a", 0))
    pipeline.epoch = 0
    assert pipeline.send(event("a", 1)).tick(50).work().totals().clock == at(0)


def test_a_second_import_counts_nothing_twice_in_a_game_where_nothing_settles(make_pipeline, load):
    pipeline = make_pipeline('sessions.by = "summaries"')
    assert [load(pipeline, *daily("a", range(30)))[0].applied for _ in range(2)] == [30, 0]


def test_a_rebuild_under_a_shorter_churn_after_keeps_history_that_came_late(make_pipeline, load):
    pipeline = make_pipeline()
    load(pipeline, *daily("a", range(30, 36)), ("b", 30))
    load(pipeline, *daily("a", range(30)))
    shorter = parse_game(f'name = "{pipeline.game.name}"\nchurn_after = "3d"')
    rebuild(shorter, pipeline.store.server, pipeline.log, shards=None, force=False, progress=lambda *_: None)
    assert pipeline.follow().player("a").events == 36
