"""What an import reports, how it moves the watermark, and what it does to a store that already has history."""

import pytest

from consumers.runtime.wall_clock import now
from schemas.times import DAY, format_time
from service.importer.history import read_history
from service.importer.importing import import_history, load_events
from tests.support.pipeline import at, event, guest_event, link


@pytest.fixture
def load(tmp_path):
    def load(pipeline, *rows, start=at(0)):  # noqa: B008
        path = tmp_path / "history.csv"
        path.write_text(
            "player_id,time\n" + "".join(f"{player},{start + round(days * DAY)}\n" for player, days in rows)
        )
        with read_history([path], pipeline.game, now()) as history:
            report = import_history(pipeline.system, history)
            assert report.rows == report.applied + report.duplicate + report.rejected + report.skipped
            return report, list(history.rejections())

    return load


def daily(player, days):
    return [(player, day + 0.5) for day in days]


def test_two_sessions_59_days_apart_are_no_evidence_that_the_feed_worked_between_them(make_pipeline, load):
    pipeline = make_pipeline()
    report, _ = load(pipeline, ("recent", -1), ("old", -60), start=now())
    assert [(each["state"], each["risk"]) for each in map(pipeline.risk, ("old", "recent"))] == [("active", None)] * 2
    assert ([gap.cause for gap in report.gaps], pipeline.labels()) == (["silence"], [])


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
    for part in ("players", "labels", "intervals", "clock", "days", "learned"):
        assert in_parts.dump()[part] == at_once.dump()[part]


def test_rows_of_an_erased_player_are_listed_and_never_reach_the_archive(make_pipeline, load):
    pipeline = make_pipeline()
    load(pipeline, ("forget-me", 20), *daily("a", range(20, 40)))
    pipeline.erase("forget-me", 40).work()
    report, rejected = load(pipeline, ("b", 1), ("forget-me", 2))
    assert ([(row.line, row.code) for row in rejected], report.applied) == ([(3, "erased")], 1)
    assert "1 rows were left out" in " ".join(report.notes)
    assert pipeline.player("forget-me") is None
    assert (report.rejected_by_reason, pipeline.totals().rejected["erased"]) == ({"erased": 1}, 1)
    with pipeline.system.archive.read() as reading:
        assert reading.db.execute("FROM events WHERE player_id = 'forget-me'").fetchall() == []


def test_an_account_that_is_erased_during_an_import_takes_the_guests_that_the_files_give_it(make_pipeline, monkeypatch):
    pipeline = make_pipeline().send(event("account", 1)).work()
    archive, add_events = pipeline.system.archive, pipeline.system.archive.add_events

    def erase_first(db, relation, **options):
        if relation == "arriving":
            pipeline.erase("account", 10).work()
        return add_events(db, relation, **options)

    monkeypatch.setattr(archive, "add_events", erase_first)
    load_events(pipeline.system, [guest_event("guest", 2), link("guest", "account", 3), event("other", 4)])
    with archive.read() as reading:
        assert reading.db.execute("SELECT player_id, guest_id FROM events").fetchall() == [("other", None)]
    assert pipeline.player("guest") is None


def test_stragglers_are_counted_and_reported_but_the_clock_does_not_follow_them(make_pipeline, load):
    pipeline = make_pipeline()
    report, _ = load(pipeline, ("early", -900), *((f"p{n}", n / 10) for n in range(300)), ("late", 400))
    assert (report.applied, report.clock) == (302, format_time(at(29.9)))
    assert [any(each in note for note in report.notes) for each in ("long before", "long after")] == [True, True]
    assert pipeline.risk("p299")["state"] == "active"


def test_each_outcome_is_counted_and_the_store_agrees(make_pipeline, load):
    pipeline = make_pipeline()
    load(pipeline, ("a", 0))
    report, rejected = load(pipeline, ("a", 0), ("a", 1), ("b", 1), ("null", 1))
    assert (report.applied, report.duplicate, report.rejected_by_reason) == (2, 1, {"placeholder_player": 1})
    assert [(row.line, row.text[:5]) for row in rejected] == [(5, "null,")]
    assert dict(pipeline.totals().counts) == {"received": 5, "applied": 3, "duplicate": 1, "rejected": 1}


def test_events_are_loaded_as_they_would_be_sent_in_any_order(make_pipeline):
    events = [guest_event("g", 1, level="007"), link("g", "ada", 2), event("ada", 3, duration=60), event("bo", 3, id=7)]
    sent, loaded = make_pipeline().send(*events).work().rebuild(), make_pipeline()
    report = load_events(loaded.system, [*reversed(events), event("bo", 3, id=7), {"name": "x"}])
    assert (report.applied, report.duplicate, report.rejected_by_reason) == (4, 1, {"missing_field": 1})
    assert loaded.dump()["players"] == sent.dump()["players"]
    assert loaded.player("g").events == 2


def test_a_second_import_counts_nothing_twice_in_a_game_where_nothing_settles(make_pipeline, load):
    pipeline = make_pipeline('sessions.by = "summaries"')
    assert [load(pipeline, *daily("a", range(30)))[0].applied for _ in range(2)] == [30, 0]


def test_a_rebuild_under_a_shorter_churn_after_keeps_history_that_came_late(make_pipeline, load):
    pipeline = make_pipeline()
    load(pipeline, *daily("a", range(30, 36)), ("b", 30))
    load(pipeline, *daily("a", range(30)))
    assert pipeline.rebuild('churn_after = "3d"').player("a").events == 36
