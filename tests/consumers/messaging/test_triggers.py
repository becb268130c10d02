from pathlib import Path

import pytest
from scipy.stats import binomtest

from consumers.log.partitioning import digest
from consumers.messaging.campaigns import start_campaign
from consumers.messaging.enrolment import in_global_holdout
from consumers.messaging.preview import preview_trigger
from consumers.messaging.triggers import obstacle
from consumers.players.timeline import Gap
from consumers.store.lease import Lease
from consumers.store.models import read_model
from consumers.store.ranking import read_ranking
from schemas import limits
from schemas.campaign import CampaignPlan
from schemas.errors import Unavailable
from service.queries.export import exported_players
from service.queries.game_state import GameStateCache
from tests.support.pipeline import at, event, guest_event, link


def test_the_treated_get_one_message_each_and_the_holdouts_none(make_dispatch):
    dispatch = make_dispatch(600, "campaigns.global_holdout = 0.1", shards=3)
    dispatch.make(activated="began", holdout=0.25)
    dispatch.enter().deliver().advance(2).enter().deliver()
    treated, holdout = dispatch.group("treated"), dispatch.group("holdout")
    reachable = [f"p{n}" for n in range(600) if not in_global_holdout(dispatch.store.game, digest(f"p{n}"))]
    assert 500 < len(reachable) < 580
    assert sorted(treated + holdout) == sorted(reachable)
    assert binomtest(len(holdout), len(reachable), 0.25).pvalue > 1e-6
    assert dispatch.receiver.players() == treated
    assert dispatch.counts() == {"delivered": len(dispatch.receiver.requests)} == {"delivered": len(treated)}


def test_a_trigger_that_is_made_again_has_the_same_groups_and_ids_and_another_has_its_own(make_dispatch):
    dispatch = make_dispatch(60)
    found = []
    for name in ("winback", "winback", "other"):
        dispatch.make(name, activated="began", holdout=0.5)
        dispatch.receiver.requests.clear()
        found.append((dispatch.enter().deliver().group("holdout", name), set(dispatch.receiver.accepted())))
        dispatch.delete(name)
    assert found[0] == found[1]
    assert found[0][0] != found[2][0]
    assert found[0][1].isdisjoint(found[2][1])
    assert not list(dispatch.store.server.scan(dispatch.store.keys.prefix + "*trigger/*"))


def trained_until(dispatch, days, *events):
    dispatch.advance(days, *events, rank=False).pipeline.train()
    return dispatch.advance(days)


def test_a_risk_threshold_waits_for_a_model_that_is_grown_at_its_horizon(make_dispatch):
    dispatch = trained_until(make_dispatch(1_000), 4)
    trigger = dispatch.make(activated="began", min_risk=0.01, holdout=0)
    dispatch.make("later", activated="began", min_risk=0.01, holdout=0, horizon="45d")
    assert dispatch.enter().entered() == []
    assert "waits for a grown model" in obstacle(dispatch.store, trigger, read_model(dispatch.store), dispatch.now)
    assert (
        "Nobody would enter yet" in preview_trigger(dispatch.store, read_ranking(dispatch.store), trigger.plan).message
    )

    dispatch.pause()
    trained_until(dispatch, 32, event("newcomer", 31.5, "tutorial"))
    assert dispatch.enter().entered("later") == []
    dispatch.pause(paused=False)
    assert dispatch.advance(32.1).enter().deliver().entered() == ["newcomer"]
    assert [each.message["data"]["young"] for each in dispatch.receiver.requests] == [False]


def test_a_trigger_with_no_risk_threshold_starts_at_once_and_says_that_the_model_is_young(make_dispatch):
    dispatch = trained_until(make_dispatch(12), 4)
    dispatch.make(activated="began", holdout=0)
    assert [each.message["data"]["young"] for each in dispatch.enter().deliver().receiver.requests] == [True] * 12
    exported = exported_players(GameStateCache(dispatch.pipeline.system).latest)
    assert {each["young"] for each in exported} == {True}


def test_a_player_who_crosses_by_an_event_or_by_silence_enters(make_dispatch):
    dispatch = make_dispatch(3)
    dispatch.make(activated="began", min_sessions=2)
    assert not dispatch.enter().entered()
    assert dispatch.advance(2, event("p1", 1.9)).enter().entered() == ["p1"]
    dispatch.make("gone", state="churned")
    assert not dispatch.advance(7.4).enter().entered("gone")
    assert dispatch.advance(7.6).enter().entered("gone") == ["p0", "p2"]


def test_an_old_ranking_enters_nobody_who_no_longer_matches(make_dispatch):
    dispatch = make_dispatch(3)
    dispatch.pipeline.erase("p2", 1)
    dispatch.advance(2, event("p1", 1.9), rank=False).make(activated="began", max_sessions=1)
    assert dispatch.enter().entered() == ["p0"]


def test_a_player_enters_again_only_after_the_cooldown_and_a_new_session(make_dispatch):
    dispatch = make_dispatch(2)
    dispatch.make(activated="began", holdout=0, window="1d", cooldown="3d")
    dispatch.enter().deliver()
    assert dispatch.advance(3.9, event("p0", 2.5)).enter().deliver().receiver.players() == ["p0", "p1"]
    assert dispatch.advance(4.1).enter().deliver().receiver.players() == ["p0", "p0", "p1"]
    # Only first entries are measured, and p0 came back after that window.
    result = dispatch.advance(6, event("p0", 4.5)).results()
    assert (result.treated.players, result.treated.returned) == (2, 0)


def test_nobody_in_an_open_window_of_either_group_enters_until_it_closes(make_dispatch):
    dispatch = make_dispatch(40)
    plan = CampaignPlan(id="a-campaign", player_ids=["p0", "p1"], window="1d")
    start_campaign(dispatch.store, dispatch.archive, None, plan, at(1))
    dispatch.make("first", activated="began", holdout=0.5, window="3d")
    dispatch.make("second", activated="began")
    assert len(dispatch.enter().entered("first")) == 38
    assert len(dispatch.advance(2.1).enter().entered("first")) == 40
    assert not dispatch.entered("second")
    assert len(dispatch.advance(4.1).enter().entered("second")) == 38


def test_max_per_day_takes_the_greatest_value_first_in_each_day_of_the_games_zone(make_dispatch):
    dispatch = make_dispatch(0, 'timezone = "Asia/Tokyo"')
    dispatch.advance(8.2, *(event(f"p{n}", 1.1, "purchase", revenue=(n * 7) % 10 + 1) for n in range(10)))
    dispatch.make(state="churned", min_value=1, max_per_day=3)
    assert dispatch.enter().entered() == ["p1", "p4", "p7"]
    dispatch.restart()
    assert len(dispatch.advance(8.6).enter().entered()) == 3
    assert dispatch.advance(8.65).enter().entered() == ["p1", "p2", "p4", "p5", "p7", "p8"]


def test_a_full_outbox_stops_both_groups_and_loses_nobody(make_dispatch, monkeypatch):
    monkeypatch.setattr(limits, "OUTBOX", 10)
    dispatch = make_dispatch(40)
    dispatch.make(activated="began", holdout=0.2)
    assert dispatch.enter().enter().enter().counts()["pending"] <= 10
    assert len(dispatch.entered()) < 40
    for _ in range(4):
        dispatch.deliver().enter()
    assert len(dispatch.entered()) == 40
    assert dispatch.deliver().receiver.players() == dispatch.group("treated")


def test_a_trigger_is_measured_as_its_windows_close_and_an_erased_member_leaves_the_result(make_dispatch):
    dispatch = make_dispatch(10)
    dispatch.make(activated="began", holdout=0, window="1d")
    dispatch.enter().advance(1.5, event("late", 1.4, "tutorial"), event("p0", 1.2, "purchase", revenue=5)).enter()
    assert dispatch.results() is None
    first = dispatch.advance(2.1).results().treated
    assert (first.players, first.returned, first.value_per_player) == (10, 1, 0.5)
    dispatch.pipeline.tick(2.6).work()
    assert dispatch.results().treated.players == 11
    dispatch.pipeline.erase("p0", 2.6).work()
    last = dispatch.results().treated
    assert (last.players, last.returned, last.value_per_player) == (10, 0, 0)


def test_a_guest_stays_the_member_when_a_stranger_takes_their_spelling_for_an_account(make_dispatch):
    dispatch = make_dispatch(0)
    dispatch.advance(1.1, guest_event("7", 1.05, "tutorial"), guest_event("8", 1.05, "tutorial"))
    dispatch.make(activated="began", holdout=0, window="1d")
    dispatch.enter().advance(1.3, event("7", 1.2)).enter().deliver()
    assert dispatch.entered() == dispatch.receiver.players() == ["8", "~guest:7"]
    assert dispatch.advance(2.2).results().treated.returned == 0
    assert dispatch.advance(2.3, guest_event("7", 2)).results().treated.returned == 1


def test_a_guest_who_links_keeps_their_group(make_dispatch):
    dispatch = make_dispatch(30)
    trigger = dispatch.make(activated="began", holdout=0.5, window="1d", cooldown="1d")
    held = dispatch.enter().deliver().group("holdout")[0]
    account = next(name for name in map("account-{}".format, range(99)) if trigger.treats(digest(name)))
    dispatch.advance(3, link(held, account, 2.5), event(account, 2.6)).enter().deliver()
    assert account in dispatch.group("holdout")
    assert account not in dispatch.receiver.players()


def _archiver_behind(dispatch):
    dispatch.pipeline.send(event("bystander", 1.1)).apply()
    return dispatch.pipeline.work


def _archive_out_of_reach(dispatch):
    folder = Path(dispatch.pipeline.system.wiring.archive)
    moved = folder.rename(folder.with_name("elsewhere"))
    dispatch.enter().deliver()
    assert "cannot be recorded" in dispatch.gate.look().hold
    with pytest.raises(Unavailable):
        dispatch.make("another")
    return lambda: moved.rename(folder)


def _rebuild(dispatch):
    lease = Lease(dispatch.store.server, dispatch.store.keys, "rebuild", task=True)
    return lease.hold() and lease.release


def _backlog(dispatch):
    dispatch.pipeline.send(event("bystander", 1.1))
    return dispatch.pipeline.work


def _stale_feed(dispatch):
    dispatch.now += dispatch.store.game.stale_after + 1
    return lambda: dispatch.advance(1.9)


def _gap(dispatch):
    dispatch.advance(1.2, gaps=[Gap(at(1.15))])
    return lambda: dispatch.advance(1.3, gaps=[Gap(at(1.15), at(1.25))])


def _pause(dispatch):
    dispatch.pause()
    return lambda: dispatch.pause(paused=False)


@pytest.mark.parametrize(
    "begin", [_archiver_behind, _archive_out_of_reach, _rebuild, _backlog, _stale_feed, _gap, _pause]
)
def test_nobody_enters_and_nothing_is_sent_during(make_dispatch, begin):
    dispatch = make_dispatch(2)
    dispatch.make(activated="began", holdout=0)
    dispatch.enter().advance(1.1, event("late", 1.05, "tutorial"))
    end = begin(dispatch)
    dispatch.enter().deliver()
    assert [each.message["type"] for each in dispatch.receiver.requests] == ["feed.gap"] * (begin is _gap)
    end()
    assert dispatch.entered() == ["p0", "p1"]
    assert dispatch.enter().deliver().receiver.players() == ["late", "p0", "p1"]


def test_the_archiver_may_trail_by_the_time_between_its_commits(make_dispatch):
    dispatch = make_dispatch(1).enter()
    dispatch.pipeline.send(event("bystander", 1)).apply()
    assert dispatch.deliver(after=6).gate.look().hold is None
    assert "The archiver is behind" in dispatch.deliver(after=10).gate.look().hold


def test_a_gap_in_one_segment_holds_back_its_players_and_no_others(make_dispatch):
    dispatch = make_dispatch(1)
    dispatch.make(activated="began", holdout=0)
    newcomers = (event(name, 1.05, "tutorial", platform=name) for name in ("ios", "web"))
    dispatch.enter().advance(1.2, *newcomers, gaps=[Gap(at(1.1), segment=0, value="ios")])
    assert dispatch.enter().deliver().entered() == ["p0", "web"]
    assert dispatch.receiver.players() == ["web"]
    dispatch.advance(1.3, gaps=[Gap(at(1.1), at(1.25), 0, "ios")])
    assert dispatch.enter().deliver().receiver.players() == ["ios", "p0", "web"]
