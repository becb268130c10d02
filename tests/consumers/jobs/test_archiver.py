"""The archiver copies each record of the log once, and accounts for all of them."""

import json
import random
import time
from contextlib import closing

import pytest

from consumers.archive import Archive
from consumers.jobs import archiver as archiver_module
from consumers.jobs import staging
from consumers.jobs.archiver import RETENTION, accept_loss
from consumers.log import Entry, Origin
from consumers.log.embedded import EmbeddedLog
from consumers.runtime import wall_clock
from consumers.worker import control
from schemas import limits
from schemas.errors import OnemoreError, Unavailable
from schemas.times import DAY, HOUR
from tests.support.archiving import SHARDS
from tests.support.needs import eventually
from tests.support.pipeline import at, event, guest_event, link
from tests.support.processes import Redis


def step_until(archiver, condition, what):
    eventually(lambda: archiver.step(0.01) is None or condition(), what)


def test_each_kind_of_record_becomes_a_row_as_it_was_sent(make_rig):
    rig = make_rig()
    inner = [{"name": "pass", "properties": {"yards": 12}}]
    rig.send(
        event("ada", 1, id=7, level=3, ratio=float("nan"), note="é\0"),
        event("ada", 2, "match", type="session", duration=1.5, events=inner, guest_id="phone"),
        guest_event("tablet", 3),
        link("tablet", "ada", 4),
        event("either", 5, maybe_guest=True) | {"time_estimated": True},
        partition=1,
    )
    traits = control.Traits("tablet", at(6), {"platform": "ios"}, "guest")
    rig.log.append([Entry(1, control.encode(traits), "~guest:tablet", "traits")])
    rows = rig.drain().query("""
        SELECT player_id, guest_id, maybe_guest, name, epoch_us(time), id, type, duration, time_estimated, properties,
            events, source, log_partition, log_offset
        FROM events ORDER BY time
    """)
    assert [row[:9] for row in rows] == [
        ("ada", None, False, "play", at(1), "7", "event", None, False),
        ("ada", "phone", False, "match", at(2), None, "session", 1.5, False),
        (None, "tablet", False, "play", at(3), None, "event", None, False),
        ("ada", "tablet", False, None, at(4), None, "link", None, False),
        ("either", None, True, "play", at(5), None, "event", None, True),
        (None, "tablet", False, None, at(6), None, "traits", None, False),
    ]
    assert json.loads(rows[0][9]) == {"level": 3, "ratio": None, "note": "é\0"}
    assert (json.loads(rows[1][10]), json.loads(rows[5][9])) == (inner, {"platform": "ios"})
    assert [row[11:] for row in rows] == [("live", 1, offset) for offset in range(6)]


def test_a_record_counts_where_it_first_landed_and_not_where_it_was_forwarded(make_rig):
    rig = make_rig().send(event("ada", 1), b"{", partition=0)
    rejection = control.encode(control.RejectionRecord("invalid_json", "Not JSON."))
    rig.log.append(
        [
            Entry(1, json.dumps(event("ada", 1)).encode(), "ada", origin=Origin(0, 0, at(1), -1)),
            Entry(1, rejection, None, "rejection", Origin(0, 1, at(1), 0)),
        ]
    )
    progress = rig.accept("phone", "ada", 1).drain().published()
    assert (progress.applied, progress.duplicate, progress.rejected) == (1, 0, {"invalid_json": 1})
    assert progress.positions == {partition: end for partition, (_, end) in rig.log.offset_ranges().items()}


def test_a_late_event_is_archived_and_counted_once_and_one_from_the_future_is_rejected(make_rig):
    rig = make_rig().send(event("ada", 1, id=1)).tick(20).drain()
    future = event("ada", 0) | {"time": wall_clock.now() + 2 * HOUR}
    rig.send(event("ada", 12, id=2), event("ada", 12, id=2), event("ada", 1, id=1), event("ada", 12.01), future)
    progress = rig.send(link("phone", "ada", 1)).drain().published()
    assert (progress.applied, progress.duplicate, progress.late) == (4, 2, 1)
    assert (progress.rejected, progress.ticked) == ({"time_out_of_range": 1}, dict.fromkeys(range(SHARDS), at(20)))


def test_no_record_stops_it(make_rig, monkeypatch):
    rig, chance = make_rig(), random.Random(3)
    samples = [
        json.dumps(event("ada", 1, id=1, big=10**30, deep=json.loads("[" * 150 + "]" * 150))).encode(),
        b'{"player_id": "\\ud800", "name": "x"}',
        b'{"player_id": "a", "name": "x", "\\udc00": 1, "properties": {"\\ud800": 1e999}}',
        b'{"player_id": "a", "time": 95000000000000000, "traits": {}}',
        b'{"player_id": "a", "time": 1700000000000000, "traits": {"a": ' + b"[" * 900 + b"]" * 900 + b"}}",
        b'{"code": "c", "message": "\\ud800", "player_id": "~guest:"}',
        b'{"player": "AAAAAAAAAAAAAAAA", "time": "soon"}',
        b"",
    ]
    samples += [bytes(byte ^ (chance.random() < 0.02) for byte in each) for each in samples * 10]
    kinds = "event", "traits", "rejection", "tick", "erasure", "link"
    rig.log.append([Entry(0, each, None, kind) for each in samples for kind in kinds])

    def parse(value, received, parse=staging.parse_event):
        return parse(value, received) if value != b"unforeseen" else 1 / 0

    monkeypatch.setattr(staging, "parse_event", parse)
    progress = rig.send(b"unforeseen", event("last", 1), partition=0).drain().published()
    assert progress.applied + progress.duplicate + sum(progress.rejected.values()) == len(samples) * len(kinds) + 2
    assert progress.rejected["unprocessable"] >= 1
    assert "last" in rig.senders()


def test_the_latest_rejections_are_kept_newest_first_and_forged_codes_are_capped(make_rig):
    rig = make_rig().send(*(b"%d" % number for number in range(limits.KEPT_REJECTIONS + 50)), partition=0).drain()
    kept = rig.rejections()
    assert [int(each.text) for each in kept] == list(range(limits.KEPT_REJECTIONS + 49, 49, -1))
    rig.log.append([control.RejectionRecord(f"code_{number}", "").entry(SHARDS) for number in range(300)])
    rejected = rig.drain().published().rejected
    assert (len(rejected), sum(rejected.values())) == (101, limits.KEPT_REJECTIONS + 350)


@pytest.mark.parametrize(("seed", "batch"), [(0, 50), (1, 500)])
def test_unread_fields_of_applied_events_are_counted_by_name_within_a_cap_in_any_order(make_rig, seed, batch):
    events = [event(f"p{n % 9}", 1, id=n) | {"Time": 1, f"x{n % 80:02}": 0} for n in range(160)]
    events += [*events[:20], event("p0", 1)]
    random.Random(seed).shuffle(events)
    rig = make_rig()
    for start in range(0, len(events), batch):
        rig.send(*events[start : start + batch]).drain()

    named = {f"x{n:02}": 2 for n in range(limits.UNKNOWN_FIELDS - 1)}
    assert rig.published().unknown_fields == {"Time": 160, **named, "(other)": 160 - 2 * len(named)}


def test_commits_are_bounded(make_rig, monkeypatch):
    monkeypatch.setattr(archiver_module, "_POLL_RECORDS", 30)
    monkeypatch.setattr(staging, "COMMIT_ROWS", 60)
    rig = make_rig().send(*(event(f"p{number}", 1) for number in range(200))).drain()
    sizes = [size for (size,) in rig.query("SELECT count(*) FROM events GROUP BY batch")]
    assert (sum(sizes), max(sizes)) == (200, 60)


def test_it_commits_after_a_quiet_spell_then_in_time_and_an_erasure_at_once(make_rig, monkeypatch):
    monkeypatch.setattr(archiver_module, "_QUICK_COMMITS", 1)
    skipped, monotonic = [0], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + skipped[0])
    monkeypatch.setattr(archiver_module, "_LONGEST_WAIT", 1000)
    rig = make_rig()

    def applied_after_a_few_steps():
        for _ in range(4):
            archiver.step(0)
        return rig.published().applied

    with rig.archiver() as archiver:
        rig.send(event("ada", 1))
        assert applied_after_a_few_steps() == 1
        rig.send(event("bo", 1))
        assert applied_after_a_few_steps() == 1
        rig.erase("ada", 2)
        assert (applied_after_a_few_steps(), rig.senders()) == (2, {"bo"})
        rig.send(event("cy", 1))
        assert applied_after_a_few_steps() == 2
        monkeypatch.setattr(archiver_module, "_QUICK_COMMITS", 0)
        skipped[0] = 1000
        assert applied_after_a_few_steps() == 3


def test_an_archive_that_is_unavailable_loses_nothing(make_rig):
    rig = make_rig().send(event("ada", 1)).drain()
    table = rig.folder / "archive" / rig.game.name / "events"
    with rig.archiver() as archiver:
        rig.send(event("bo", 40), b"{")
        (obstacle := table / "month=2024-02").write_text("A file is where the month's folder should be.")
        for _ in range(2):
            with pytest.raises(Unavailable, match="archive"):
                archiver.drain()
            rig.send(event("cy", 1))
        obstacle.unlink()
        archiver.drain()
    assert (rig.published().applied, rig.published().rejected, len(rig.rejections())) == (4, {"invalid_json": 1}, 1)


def test_a_commit_whose_reply_was_lost_is_not_repeated(make_rig, monkeypatch):
    rig = make_rig().drain().send(event("ada", 1))

    def lose_reply(*arguments, add_events=Archive.add_events, **options):
        add_events(*arguments, **options)
        raise Unavailable("The reply was lost.")

    with rig.archiver() as archiver:
        monkeypatch.setattr(Archive, "add_events", lose_reply)
        with pytest.raises(Unavailable):
            archiver.drain()
        monkeypatch.undo()
        archiver.drain()
    assert rig.published().applied == 1


def test_it_goes_on_while_redis_is_down_and_publishes_when_an_empty_one_is_back(make_rig, tmp_path, monkeypatch):
    monkeypatch.setattr(archiver_module, "_REDIS_RETRY", 0.01)
    monkeypatch.setattr(archiver_module, "_CHECK_EVERY", 0.01)
    with Redis(tmp_path / "redis") as redis:
        rig = make_rig(redis_url=redis.url).send(event("ada", 1), event("bo", 1)).drain()
        with rig.archiver() as archiver:
            redis.kill()
            rig.send(event("cy", 1), event("cy", 1, ""), event("ada", 1, "")).erase("ada", 2)
            step_until(archiver, lambda: rig.senders() == {"bo", "cy"}, "the event and the erasure")
            redis.start()
            step_until(archiver, lambda: rig.published().applied == 3, "the progress")
        assert [json.loads(kept.text)["player_id"] for kept in rig.rejections()] == ["cy"]


def test_another_log_is_refused_until_the_loss_is_accepted(make_rig, tmp_path):
    rig = make_rig().send(event("ada", 1), event("ada", 2)).drain()
    with closing(EmbeddedLog(tmp_path / "other", SHARDS)) as rig.log:
        with pytest.raises(OnemoreError, match=r"another log.*rebuild --force"):
            rig.send(event("ada", 3)).drain()
        accept_loss(rig.archive, rig.log)
        assert rig.drain().published().applied == 3


def test_the_embedded_log_drops_what_is_archived_and_applied_and_a_week_old(make_rig, monkeypatch):
    rig = make_rig()
    for partition in range(SHARDS):
        rig.send(*(event(f"player-{partition}-{number}", 1) for number in range(3)), partition=partition)
    applied = {0: 3, 1: 1, 2: 99}

    def starts_after(age):
        monkeypatch.setattr(wall_clock, "now", lambda: time.time_ns() // 1000 + age)
        with rig.archiver(applied=lambda: applied) as archiver:
            for _ in range(3):
                archiver.step(0)
        return [start for start, _ in rig.log.offset_ranges().values()]

    rig.drain()
    assert starts_after(RETENTION - DAY) == [0, 0, 0]
    monkeypatch.setattr(archiver_module, "_QUICK_COMMITS", 0)
    rig.send(event("unarchived", 1), partition=2)
    assert starts_after(RETENTION + DAY) == [3, 1, 3]
    assert [name in rig.log_bytes() for name in (b"player-0", b"player-1-0", b"player-1-1")] == [False, False, True]
    assert len(rig.drain().senders()) == 10
