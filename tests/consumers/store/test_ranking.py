"""The ranking against each player's own answer, through changes, gaps, compactions and rival writers."""

import random
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from consumers.jobs.ranker import Ranker
from consumers.models import selection
from consumers.models.ranking import clocks, keys_of, silences
from consumers.players.timeline import NEVER, GameTimeline, Gap
from consumers.store.changed import take_changed
from consumers.store.fence import Conflict
from consumers.store.players import all_players, read_players
from consumers.store.ranking import read_ranking, select, writer
from consumers.store.ranking.layout import Scoring
from consumers.store.ranking.writer import ShardRanking, latest_scoring
from schemas.filters import Filters
from service.queries.game_state import GameStateCache
from service.queries.lists import list_players
from tests.support.pipeline import at, event, link

GAME = """segments = ["platform"]
value = { event = "buy", property = "usd" }
finished = { event = "credits" }
"""


@pytest.fixture(autouse=True)
def _compacting_often(monkeypatch):
    monkeypatch.setattr(writer, "SLACK", 8)


def listed(pipeline, cursor=None, sort="risk", **filters):
    return list_players(GameStateCache(pipeline.system).latest, Filters(**filters), sort, cursor)


def ids(found):
    return [each["player_id"] for each in found]


def keep_up(ranker):
    while ranker.step(range(ranker.store.shards)):
        pass
    return read_ranking(ranker.store)


def play_a_day(pipeline, rng, day):
    """Mostly newcomers, and now and then someone who had left."""

    def anyone():
        return f"p{rng.randrange(10 * day + 10) if rng.random() < 0.15 else 10 * day + rng.randrange(-20, 10)}"

    for _ in range(25):
        name = rng.choices(["play", "buy", "credits"], [30, 10, 1])[0]
        details = {"usd": rng.choice([-2, 0.99, 5]), "platform": rng.choice(["ios", "pc"])}
        pipeline.send(event(anyone(), day + rng.random(), name, maybe_guest=True, **details))
    if day % 5 == 4:
        pipeline.send(link(anyone(), f"account{day}", day)).erase(anyone(), day + 0.5)
    pipeline.tick(day + 1).work()


def test_lists_and_sums_are_those_of_the_players_own_answers_whatever_has_happened(make_pipeline):
    pipeline, rng, logs = make_pipeline(GAME, shards=2), random.Random(1), set()
    rankers = [Ranker(pipeline.store), Ranker(pipeline.store)]
    for day in range(36):
        play_a_day(pipeline, rng, day)
        ranking = keep_up(rankers[rng.random() < 0.2])
        logs |= {(log.id, log.rows > log.compacted) for log in ranking.archives if log.rows}
        if day % 6 != 5:
            continue
        pipeline.train()
        ranking, scorer = keep_up(rankers[0]), GameStateCache(pipeline.system).latest.scorer
        players = {player.id: player for _, player in all_players(pipeline.store)}
        own = {state: [] for state in ("active", "churned", "finished")}
        for name in sorted(players):
            answer = scorer.risk(players[name])
            own[answer["state"]].append(answer)
        for state in ("active", "churned"):
            assert sorted(listed(pipeline, state=state), key=lambda each: each["player_id"]) == own[state]
        active = own["active"]
        assert (ranking.players, ranking.churned) == (len(active), len(own["churned"]))
        assert ranking.value == pytest.approx(sum(each["value"] for each in active))
        assert ranking.value_at_risk == pytest.approx(sum(each["value_at_risk"] or 0 for each in active), abs=1e-3)
        assert sum(risks for _, risks in ranking.spread) == pytest.approx(sum(each["risk"] or 0 for each in active))
        assert ranking.segments == {"platform": Counter(players[name].segments[0][1] for name in ids(active))}
    assert ranking.model
    assert len(logs) > 4
    assert {extended for _, extended in logs} == {False, True}
    assert sum(log.rows for log in ranking.recent) < 2 * ranking.players < ranking.churned


@pytest.mark.parametrize("leavers", [2, 40], ids=["in the recent log", "archived"])
def test_a_value_that_only_churned_players_have_is_still_offered(make_pipeline, leavers):
    pipeline = make_pipeline(GAME)
    pipeline.send(*(event(f"p{n}", 0.5, platform="vita") for n in range(leavers))).tick(1).work()
    ranker = Ranker(pipeline.store)
    keep_up(ranker)
    for day in (20, 21):
        pipeline.send(event("stayer", day, platform="ios")).tick(day + 0.5).work()
        ranking = keep_up(ranker)
    assert bool(ranking.archives[0].rows) == (leavers > writer.SLACK)
    assert ranking.segments == keep_up(Ranker(pipeline.store)).segments == {"platform": {"ios": 1, "vita": 0}}


def test_a_return_changes_the_list_and_its_sums_with_no_tick_and_reads_one_player(make_pipeline):
    pipeline = make_pipeline(GAME)
    pipeline.send(*(event(f"p{n}", n / 10, "buy", usd=1, platform="ios") for n in range(60))).tick(9).work()
    ranker = Ranker(pipeline.store)
    before = keep_up(ranker)
    for player, change in (("p0", (1, -1, 4)), ("p59", (1, -1, 7))):
        pipeline.send(event(player, 9, "buy", usd=3, platform="pc")).work()
        after = keep_up(ranker)
        assert (after.players - before.players, after.churned - before.churned, after.value - before.value) == change
        assert ranker.read == 1
    assert after.segments == {"platform": {"ios": before.players - 1, "pc": 2}}
    assert ids(listed(pipeline, sort="last_seen"))[:2] in (["p0", "p59"], ["p59", "p0"])
    assert "p0" not in ids(listed(pipeline, state="churned"))
    assert len(select(pipeline.store, after, Filters(), since=before)) == 2


def test_gaps_count_as_they_do_for_one_player_and_one_found_late_revives_the_archived(make_pipeline):
    pipeline, rng = make_pipeline(GAME), random.Random(2)
    store, platforms = pipeline.store, ["ios", "pc"]
    pipeline.send(*(event(f"p{n}", rng.uniform(0, 30), platform=rng.choice(platforms)) for n in range(150))).work()
    part, players = ShardRanking(store, 0), [player for _, player in all_players(store)]
    for count in (0, 1, 3, 0, 2, 4, 1, 3, 4, 2):
        starts = sorted(at(rng.uniform(10, 29)) for _ in range(count))
        gaps = [Gap(start, start + at(rng.uniform(1, 9)) - at(0)) for start in starts]
        gaps = [replace(gap, segment=0, value=rng.choice(platforms)) if rng.random() < 0.6 else gap for gap in gaps]
        timeline = GameTimeline(at(30), gaps=tuple(gaps))
        part.update(Scoring(timeline, None))
        ranking, found = read_ranking(store), {}
        for state in ("active", "churned"):
            rows = select(store, ranking, Filters(state=state)).rows()
            times = zip(clocks(rows, timeline).tolist(), silences(rows, timeline).tolist(), strict=True)
            found |= {each.id: (state, *next(times)) for each in read_players(store, keys_of(rows))}
        expected = {}
        for player in players:
            until = max(timeline.clock_of(player), player.last_seen)
            silence = timeline.silence(player, until)
            expected[player.id] = "active" if silence < store.game.churn_after else "churned", until, silence
        assert found == expected
        assert ranking.players == sum(state == "active" for state, *_ in expected.values())
        assert ranking.archives[0].rows


@pytest.mark.parametrize("segment", [(), (0, "ios")])
def test_a_list_has_the_players_own_answers_while_a_gap_is_open_and_after(make_pipeline, monkeypatch, segment):
    pipeline, rng = make_pipeline(GAME), random.Random(5)
    for day in range(14):
        play_a_day(pipeline, rng, day)
    pipeline.train().send(event("stray", 19.9, platform="pc"))
    monkeypatch.setattr("service.queries.game_state.now", lambda: at(20))
    closed = Gap(at(15), at(16), 0, "pc", final=True)
    for day, gap in ((20, Gap(at(14), NEVER, *segment)), (21, Gap(at(14), at(20.5), *segment))):
        keep_up(Ranker(pipeline.tick(day, gap, closed).work().store))
        scorer = GameStateCache(pipeline.system).latest.scorer
        own = {player.id: scorer.risk(player) for _, player in all_players(pipeline.store)}
        found = {each["player_id"]: each for state in ("active", "churned") for each in listed(pipeline, state=state)}
        assert found == {name: answer for name, answer in own.items() if answer["state"] != "finished"}
        assert any(each["state"] == "active" and each["last_seen"] < "2024-01-10" for each in found.values())
        assert any(each["stale"] for each in found.values()) == (day == 20)


def test_a_cursor_outlives_a_compaction_and_an_erased_players_row_does_not(make_pipeline):
    pipeline = make_pipeline()
    store, ranker = pipeline.store, Ranker(pipeline.store)
    pipeline.send(*(event(f"p{n}", n / 100) for n in range(30))).tick(1).work()
    old, (first, cursor) = keep_up(ranker), listed(pipeline).page(10)
    pipeline.erase("p15", 1).send(*(event(f"p{n}", 1.5) for n in range(30) if n != 15)).tick(2).work()
    new = keep_up(ranker)
    assert ids([*first, *listed(pipeline, cursor)]) == [f"p{n}" for n in range(30) if n != 15]
    lives = [store.server.call("TTL", store.shard_keys[0].ranked_rows(each.recent[0].id)) for each in (old, new)]
    assert lives == [pytest.approx(600, abs=30), -1]
    assert (new.recent[0].rows, new.archives[0].rows) == (29, 0)

    pipeline.send(event("p15", 2)).work()
    assert "p15" not in ids(listed(pipeline, cursor))


def test_no_change_is_lost_to_a_writer_that_is_killed_or_overtaken(make_pipeline):
    pipeline = make_pipeline()
    store = pipeline.store
    pipeline.send(event("ann", 0)).tick(1).work()
    slow = ShardRanking(store, 0)
    take_changed(store.server, store.shard_keys[0])
    pipeline.send(event("bo", 0.5)).work()
    assert Ranker(store).rank().players == 2
    pipeline.send(event("cy", 0.6)).work()
    with pytest.raises(Conflict):
        slow.update(latest_scoring(store))
    keep_up(Ranker(store))
    assert ids(listed(pipeline)) == ["ann", "bo", "cy"]


def test_a_reader_who_saw_rows_that_redis_then_lost_sees_those_that_take_their_place(make_pipeline):
    pipeline = make_pipeline(GAME, shards=1)
    ranker, server = Ranker(pipeline.store), pipeline.store.server

    def arrive(*players):
        pipeline.send(*(event(each, 1) for each in players)).work()
        keep_up(ranker)

    arrive("early")
    keys = pipeline.store.shard_keys[0]
    [recent] = read_ranking(pipeline.store).recent
    header = server.call("GET", keys.ranking)
    arrive("a")
    arrive("b")
    assert sorted(ids(listed(pipeline))) == ["a", "b", "early"]

    # Redis goes back to the earlier header. The same players then return in one chunk, and not in two.
    server.call("SET", keys.ranking, header)
    server.call("LTRIM", keys.ranked_rows(recent.id), 0, recent.chunks - 1)
    pipeline.send(event("a", 1.01), event("b", 1.01)).work()
    keep_up(ranker)
    arrive("c")
    assert sorted(ids(listed(pipeline))) == ["a", "b", "c", "early"]


def test_a_reader_who_saw_churned_players_that_redis_then_lost_sees_those_that_take_their_place(make_pipeline):
    pipeline = make_pipeline(shards=1)
    server, keys = pipeline.store.server, pipeline.store.shard_keys[0]

    def leave(day, *players):
        pipeline.send(*(event(each, day) for each in players), event("active", day + 19)).tick(day + 20).work()
        keep_up(Ranker(pipeline.store))  # A new writer compacts, which moves the churned players to the archive.

    leave(0, "a", "b")
    header, [archive] = server.call("GET", keys.ranking), read_ranking(pipeline.store).archives
    leave(20, "lost")
    assert sorted(ids(listed(pipeline, state="churned"))) == ["a", "b", "lost"]

    server.call("SET", keys.ranking, header)
    server.call("LTRIM", keys.ranked_rows(archive.id), 0, archive.chunks - 1)
    leave(40, "c")
    assert sorted(ids(listed(pipeline, state="churned"))) == ["a", "b", "c"]


def test_a_segment_is_found_as_a_person_or_another_program_spells_its_value(make_pipeline):
    pipeline = make_pipeline(GAME)
    values = {"truth": True, "number": 2, "padded": "1.10", "short": 1.1, "word": "PC", "without": None}
    pipeline.send(*(event(player, 1, platform=value) for player, value in values.items())).tick(2).work()
    keep_up(Ranker(pipeline.store))
    expected = {"True": ["truth"], "2.0": ["number"], "1.10": ["padded"], "1.1": ["short"], "(not set)": ["without"]}
    expected |= {"PC": ["word"], "pc": []}
    assert {value: ids(listed(pipeline, segment=f"platform:{value}")) for value in expected} == expected


def test_a_shard_that_is_not_ranked_holds_the_lists_clock_back(make_pipeline):
    pipeline = make_pipeline(shards=2)
    ranker = Ranker(pipeline.store)
    pipeline.send(*(event(f"p{n}", 0) for n in range(6))).tick(1).work()
    ranker.step([0])
    assert read_ranking(pipeline.store).scoring.timeline.clock == 0
    keep_up(ranker)
    pipeline.send(*(event(f"p{n}", 6) for n in range(6))).tick(8).work()
    ranker.step([0])
    assert (read_ranking(pipeline.store).as_of, ids(listed(pipeline, state="churned"))) == (at(1), [])


@pytest.mark.parametrize("sort", ["risk", "value_at_risk", "value", "last_seen"])
def test_a_page_is_that_part_of_the_whole_order_however_many_tie(sort, monkeypatch):
    monkeypatch.setattr(selection, "CHUNK", 20)
    rng, kind = np.random.default_rng(3), [("player", "V12"), *((name, "<f8") for name in ("risk", "value", "end"))]
    rows = np.zeros(900, [*kind, ("last_seen", "<i8")])
    rows["player"] = np.frombuffer(rng.bytes(12 * len(rows)), "V12")
    for name in ("risk", "value", "end", "last_seen"):
        rows[name] = rng.integers(0, 3, len(rows))
    parts = [selection.Chosen(part, part["risk"], np.arange(len(part))) for part in np.split(rows, [0, 400])]

    def key(row):
        player, risk, value, end, seen = row
        first = {"risk": [], "value": [-value], "value_at_risk": [-risk * value, -value], "last_seen": [-seen]}[sort]
        return *first, -risk, end, player

    whole = sorted(rows.tolist(), key=key)
    for start, stop in ((0, 1), (5, 40), (30, 700), (0, None), (890, 950)):
        assert selection.Selection(parts, sort).rows(start, stop).tolist() == whole[start:stop]
