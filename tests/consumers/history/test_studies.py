import re

from consumers.history.choice import EVERYONE
from consumers.history.sessions import player_groups, players_ending_in
from consumers.history.studies import draw_sample
from consumers.jobs.snapshots import take_snapshot
from consumers.log.partitioning import player_key
from consumers.players.timeline import GameTimeline, Gap
from schemas.advice import for_files
from schemas.snapshot import Scope, Snapshot
from service.reports.findings import findings_by_topic
from service.reports.report import report
from tests.support.pipeline import at, event

GAME = 'segments = ["platform"]\nimpact = { early_sessions = 2, outcome_window = "10d" }'


def test_every_player_is_studied_or_left_out_for_a_reason(make_pipeline):
    days_played = {"old": [1, 2], "once": [1], "lately": [12, 13], "new": [19, 19.5]}
    pipeline = make_pipeline(GAME)
    for number, (name, days) in enumerate(days_played.items(), 1):
        pipeline.send(*(event(f"{name}{n}", day, platform="ios") for n in range(number) for day in days))
    pipeline.send(event("other", 1, platform="pc")).tick(20.5).work().train()

    found = take_snapshot(pipeline.system, "now", Scope(segment="platform:ios")).populations
    reasons = {
        name: {each.reason.partition(",")[0]: each.count for each in who.left_out} for name, who in found.items()
    }
    outside = {"are not in platform:ios": 1}
    assert [found[name].studied for name in ("early", "retention", "lifetime")] == [1, 6, 10]
    lately = {"got that far after 2024-01-10 12:00 UTC": 7}
    assert reasons["early"] == outside | lately | {"played fewer than 2 sessions": 2}
    assert reasons["retention"] == outside | {"first played after 2024-01-13 12:00 UTC": 4}
    assert reasons["lifetime"] == outside


def sample_of(pipeline, cutoff, *gaps):
    with pipeline.work().history() as history:
        return draw_sample(history, GameTimeline(at(cutoff), cutoff=at(cutoff), gaps=gaps), EVERYONE, 0)


def test_the_sample_is_the_players_with_the_lowest_keys_however_they_are_chunked(make_pipeline, monkeypatch):
    pipeline = make_pipeline('features.n = { max = "n" }').send(*(event(f"p{n}", 0, n=n) for n in range(40)))
    monkeypatch.setattr("consumers.history.studies.SAMPLED", 15)
    monkeypatch.setattr("consumers.history.sessions.CHUNK_PARTS", 6)
    sample, lowest = sample_of(pipeline, 50), sorted(range(40), key=lambda n: player_key(f"p{n}"))[:15]
    assert sample.early.features().features[:, 0].tolist() == lowest
    assert [(each.count, each.reason) for each in sample.early.population(40, 15).left_out] == [
        (25, "were not drawn for the sample")
    ]
    assert (sample.early.population(40, 15).is_sample, sample.early.population(15, 15).is_sample) == (True, False)


def test_a_path_ends_at_the_first_lapse_finish_or_gap(make_pipeline):
    pipeline = make_pipeline('segments = ["os"]\nactivations.a = { event = "a" }\nfinished = { event = "end" }')
    played = {
        "lapsed": [event("lapsed", 0), event("lapsed", 1), event("lapsed", 12, "a")],
        "playing": [event("playing", 20, "a"), event("playing", 25)],
        "finished": [event("finished", 0, "end")],
        "unseen": [event("unseen", 0, os="web"), event("unseen", 3, os="web")],
        "late": [event("late", 0), event("late", 28, "a")],
    }
    pipeline.send(*(each for events in played.values() for each in events))
    sample = sample_of(pipeline, 30, Gap(at(8), at(9), segment=0, value="web", final=True))
    # Each row is the settled sessions, the run, whether it ended in a lapse, and the session of the activation.
    assert dict(zip(sorted(played, key=player_key), sample.paths.table.tolist(), strict=True)) == {
        "lapsed": [3, 2, 1, 3],
        "playing": [1, 2, 0, 1],
        "finished": [1, 1, 0, 0],
        "unseen": [2, 2, 0, 0],
        "late": [1, 1, 1, 0],
    }


def test_a_gap_in_the_outcome_window_holds_a_player_back_and_then_leaves_them_out(make_pipeline):
    pipeline = make_pipeline('impact.outcome_window = "10d"').send(
        event("before", 0), event("before", 2), event("in", 9)
    )
    for final, reason in ((False, "are held back"), (True, "have no known outcome")):
        early = sample_of(pipeline, 30, Gap(at(12), at(13), final=final)).early
        [omission] = early.population(2, 1).left_out
        assert (early.features().sessions.tolist(), omission.count) == ([1], 1)
        assert omission.reason.startswith(reason)


def test_a_learning_step_reads_veterans_a_few_at_a_time_and_gets_the_same_rows(make_pipeline, monkeypatch):
    pipeline = make_pipeline().send(*(event(f"p{n}", day) for n in range(4) for day in range(5))).tick(20).work()
    at_once = pipeline.labels()
    monkeypatch.setattr("consumers.history.sessions.CHUNK_PARTS", 10)
    with pipeline.history() as history:
        groups = player_groups(history, players_ending_in(history, [(0, at(20))]))
    assert [len(group) for group in groups] == [2, 2]
    assert len(at_once) == 20
    assert pipeline.labels() == at_once


def test_each_part_of_a_limited_snapshot_honours_its_period_or_is_marked(make_pipeline):
    """Level 3 was a wall until a patch on day 10, in a zone where that day begins after it does in UTC."""
    pipeline = make_pipeline(
        'timezone = "Etc/GMT+5"\nchurn_after = "1d"\nprogress = { property = "level" }\nfeatures.n = { mean = "level" }'
    )
    for day, players, stuck in ((10.1, 60, 30), (10.3, 40, 0)):
        for number in range(players):
            last = 3 if number < stuck else 6
            pipeline.send(*(event(f"{day}-{number}", day, level=level) for level in range(1, last + 1)))
    pipeline.tick(20, Gap(at(2), at(3), final=True)).work().train()

    whole, limited = (
        take_snapshot(pipeline.system, name, Scope(since=since)) for name, since in (("a", None), ("b", "2024-01-11"))
    )
    assert [each.progress.steps[2].stop_rate for each in (whole, limited)] == [0.3, 0]
    assert (len(whole.gaps), limited.gaps, whole.all_time) == (1, [], [])
    assert {"counts", "track_record"} <= set(limited.all_time)
    assert "progress" not in limited.all_time
    assert re.search(r"received.* rejected\. <span[^>]*>All time</span>", report(limited))
    assert findings_by_topic(limited)["Churn risk"][0].startswith("All time: ")

    assert "Load more history" in whole.impact.lifetime.unavailable
    assert "Take a snapshot of a longer period" in limited.impact.lifetime.unavailable
    assert "more history" not in limited.impact.model_dump_json()
    assert "onemore rebuild" in report(whole)
    assert not re.search("onemore (rebuild|import)|running service", report(for_files(whole)))

    stored_by_an_older_release = limited.model_dump_json(exclude={"all_time", "all_players"})
    assert "progress" in Snapshot.model_validate_json(stored_by_an_older_release).all_time
