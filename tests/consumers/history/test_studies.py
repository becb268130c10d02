from consumers.history.choice import EVERYONE
from consumers.history.sessions import player_groups, players_ending_in
from consumers.history.studies import draw_sample
from consumers.jobs.snapshots import take_snapshot
from consumers.log.partitioning import player_key
from consumers.players.timeline import GameTimeline, Gap
from schemas.snapshot import Scope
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
