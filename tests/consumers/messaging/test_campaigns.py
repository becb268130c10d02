from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from consumers.jobs.ranker import Ranker
from consumers.messaging.campaigns import TooManyCampaigns, follows, preview_campaign, start_campaign
from consumers.messaging.enrolment import delete_experiment, members
from consumers.messaging.results import measure_all
from consumers.players.timeline import NEVER, Gap
from consumers.runtime.wall_clock import now
from consumers.store.experiments import list_campaigns, read_campaign, read_stored_campaign, running
from schemas import limits
from schemas.campaign import CampaignPlan
from schemas.errors import BadInput
from schemas.times import DAY, parse_time
from tests.support.pipeline import START, at, event, guest_event

VALUED = 'segments = ["platform"]\nvalue = { event = "buy", property = "usd" }\n'


def start(pipeline, name="c", opens=1, **plan):
    """On the game's clock, as if the test ran in 2024."""
    plan = CampaignPlan(id=name, **plan)
    campaign = start_campaign(
        pipeline.store, pipeline.system.archive, Ranker(pipeline.store).rank(), plan, opens and at(opens)
    )
    return campaign, *groups(pipeline, name)


def groups(pipeline, name="c"):
    return [
        [player.id for _, player in members(pipeline.store, pipeline.system.archive, name, group)]
        for group in ("treated", "holdout")
    ]


def measure(pipeline, name="c"):
    measure_all(pipeline.store, pipeline.system.archive)
    return read_campaign(pipeline.store, name)


def populate(pipeline, players):
    return pipeline.send(*(event(f"p{number}", 0, maybe_guest=True) for number in range(players))).tick(1).work()


def link(guest, account, day):
    return {"type": "link", "guest_id": guest, "player_id": account, "time": at(day)}


def test_a_planted_lift_is_found_once_the_window_has_passed(make_pipeline):
    pipeline = populate(make_pipeline(shards=2), 2000)
    _, treated, holdout = start(pipeline, holdout=0.25)
    assert (len(treated), len(holdout), len({*treated, *holdout})) == (1500, 500, 2000)
    assert 200 < sum(int(player[1:]) < 1000 for player in holdout) < 300
    pipeline.send(*(event(player, 3) for player in treated[:600] + holdout[:125])).tick(7.9).work()
    early = measure(pipeline)
    assert (early.status, early.lift, early.treated.return_rate) == ("too_early", None, None)

    pipeline.tick(8).work()
    assert measure(pipeline).status == "provisional"
    pipeline.send(event(holdout[-1], 7.9), event(holdout[-2], 8.1)).tick(9).work()
    final = measure(pipeline)
    assert (final.status, final.treated.returned, final.holdout.returned) == ("final", 600, 126)
    assert 0 < final.lift.low < 0.15 < final.lift.high
    assert "more often" in final.message
    assert (final.value_lift, final.treated.value_per_player) == (None, None)
    assert running(pipeline.store) == {}
    assert groups(pipeline) == [treated, holdout]


def test_a_lift_that_comes_from_the_message_itself_is_withheld(make_pipeline):
    pipeline = populate(make_pipeline(), 200)
    _, treated, holdout = start(pipeline, holdout=0.25)
    pipeline.send(*(event(player, 2, name) for player in treated for name in ("push_sent", "winback_offer")))
    # Others play each day, or the rebuild would find a gap in the feed.
    pipeline.send(*(event(f"other{n}", day + n / 40) for day in range(8) for n in range(40)))
    pipeline.send(*(event(player, 3) for player in treated[:30] + holdout[:10])).tick(8).work()
    found = measure(pipeline)
    assert (found.lift, found.verdict, found.treated.returned) == (None, None, 150)
    assert '"winback_offer"' in found.message
    assert "push_sent" not in found.message

    found = measure(pipeline.rebuild('ignore = ["winback_offer"]'))
    assert (found.verdict, found.treated.returned, found.holdout.returned) == ("unclear", 30, 10)


def test_ordinary_play_shows_a_lift_though_no_held_out_player_returned(make_pipeline):
    pipeline = populate(make_pipeline(), 200)
    _, treated, _ = start(pipeline, holdout=0.25)
    pipeline.send(*(event(player, 3) for player in treated[:60])).tick(8).work()
    assert measure(pipeline).verdict == "better"


def test_returns_are_counted_though_the_clock_has_jumped_far_past_them(make_pipeline):
    pipeline = populate(make_pipeline(), 10)
    _, treated, _ = start(pipeline, holdout=0.5)
    pipeline.send(event(treated[0], 2), *(event(player, day) for player in treated[:2] for day in (12, 25)))
    pipeline.tick(15).tick(40).work()
    result = measure(pipeline.train())
    assert (result.status, result.treated.returned, result.holdout.returned) == ("final", 1, 0)
    assert "No effect was detected" in result.message


def test_value_counts_only_inside_the_window_and_members_keep_what_they_were_at_entry(make_pipeline):
    pipeline = make_pipeline(VALUED)
    pipeline.send(*(event(f"p{n}", 0.9, "buy", usd=n, platform="ios") for n in range(100))).tick(1).work()
    _, treated, holdout = start(pipeline, holdout=0.5, sort="value", limit=60)
    assert sorted(treated + holdout) == sorted(f"p{n}" for n in range(40, 100))

    bought = [event(player, 3, "buy", usd=9.99, platform="pc") for player in treated[:24] + holdout[:3]]
    edges = [event(treated[0], day, "buy", usd=500) for day in (0.99, 8.01)]
    pipeline.send(*bought, *edges, event(treated[1], 7.99, "buy", usd=-9.99)).tick(9).work()
    final = measure(pipeline)
    assert (final.treated.value_per_player, final.holdout.value_per_player) == (7.659, 0.999)
    # The lift is the treatment's coefficient in a regression on it and on value at entry, which is the id's number.
    payers = {*treated[:24], *holdout[:3]} - {treated[1]}
    inputs = [(1, player in treated, int(player[1:])) for player in treated + holdout]
    slopes = np.linalg.lstsq(np.array(inputs, float), [9.99 * (player in payers) for player in treated + holdout])[0]
    assert final.value_lift.value == pytest.approx(slopes[1], abs=1e-5)
    assert 0 < final.value_lift.low < final.value_lift.value
    entered = [
        (each.value, each.segments) for each, _ in members(pipeline.store, pipeline.system.archive, "c", "treated")
    ]
    assert entered == [(int(player[1:]), {"platform": "ios"}) for player in treated]


def test_a_campaign_made_while_the_clock_lags_opens_when_it_is_made(make_pipeline):
    pipeline, today = make_pipeline(), (now() - START) / DAY
    pipeline.send(*(event(f"p{n}", today - 3) for n in range(10))).tick(today - 2).work()
    before = now()
    campaign, treated, _ = start(pipeline, opens=0, window="1d")
    assert before <= parse_time(campaign.starts) == parse_time(campaign.ends) - DAY <= now() + 1000
    assert "some may be back already" in campaign.message
    pipeline.send(event(treated[0], today - 1.5)).tick(today).work()
    assert measure(pipeline).status == "too_early"


def test_a_return_that_the_archiver_has_not_read_is_not_taken_for_an_absence(make_pipeline):
    pipeline = populate(make_pipeline(), 10)
    _, treated, _ = start(pipeline)
    assert measure(pipeline.send(event(treated[0], 7)).tick(10).apply()).status == "too_early"
    final = measure(pipeline.work())
    assert (final.status, final.treated.returned) == ("final", 1)


def test_a_gap_over_the_window_gives_no_verdict_and_its_events_count_when_they_come(make_pipeline):
    pipeline, gap = populate(make_pipeline(), 200), Gap(at(2), at(7.6), final=True)
    _, treated, holdout = start(pipeline, holdout=0.5)
    assert measure(pipeline.tick(8.5, Gap(at(2))).work()).status == "too_early"
    blind = measure(pipeline.tick(12, gap).work())
    assert (blind.status, blind.lift, blind.gap_share) == ("provisional", None, 0.8)
    assert "Import the missing events" in blind.message

    pipeline.send(*(event(player, 4) for player in treated[:60] + holdout[:20])).tick(16, gap).work()
    final = measure(pipeline)
    assert (final.status, final.lift.value, final.verdict) == ("final", 0.4, "better")


def test_a_return_counts_in_a_window_that_a_gap_of_its_segment_partly_hides(make_pipeline):
    pipeline, gap = make_pipeline(VALUED), Gap(at(4.5), at(9), 0, "ios", final=True)
    pipeline.send(*(event(f"p{n}", 0, platform="ios" if n < 4 else "pc") for n in range(10))).tick(1).work()
    start(pipeline, holdout=0.5)
    assert "platform:ios has a gap" in start(pipeline.tick(5, Gap(at(4.5), NEVER, 0, "ios")).work(), "d", 5)[0].message
    pipeline.send(event("p0", 3), event("p0", 12), event("p1", 12)).tick(30, gap).work()
    final = measure(pipeline.train())
    assert (final.status, final.treated.returned + final.holdout.returned, final.gap_share) == ("final", 1, 0.2)


def test_overlap_is_announced_or_left_out_until_the_other_window_closes_or_is_deleted(make_pipeline):
    pipeline = populate(make_pipeline(), 100)
    _, treated, holdout = start(pipeline, "first", holdout=0.5, limit=40, window="2d")
    second, *_ = start(pipeline, "second")
    assert (second.overlap, [dict(each) for each in second.overlaps]) == (
        40,
        [{"name": "first", "players": 40, "held_out": 20}],
    )
    assert "(40 in first, which holds out 20)" in second.message
    with pytest.raises(BadInput, match="100 in another open window"):
        start(pipeline, "third", exclusive=True)

    delete_experiment(pipeline.store, pipeline.system.archive, read_stored_campaign(pipeline.store, "second"))
    assert not list(pipeline.store.server.scan(f"{pipeline.store.keys.prefix}*second*"))
    third, *chosen = start(pipeline, "third", exclusive=True, window="1d")
    assert (third.overlap, third.left_out.in_open_windows) == (0, 40)
    assert len({*chosen[0], *chosen[1], *treated, *holdout}) == 100
    assert start(pipeline, "fourth", opens=3, exclusive=True)[0].left_out.in_open_windows == 0


def test_exclusive_campaigns_made_at_once_share_nobody(make_pipeline):
    pipeline = populate(make_pipeline(), 400)
    ranking, plans = Ranker(pipeline.store).rank(), [CampaignPlan(id=n, exclusive=True, limit=100) for n in "abcdd"]
    with ThreadPoolExecutor(5) as pool:
        made = list(
            pool.map(lambda plan: start_campaign(pipeline.store, pipeline.system.archive, ranking, plan), plans)
        )
    assert made[3] == made[4]
    assert len({player for name in "abcd" for group in groups(pipeline, name) for player in group}) == 400


def test_the_global_holdout_enters_nothing_and_a_preview_tells_what_would_be_made(make_pipeline):
    pipeline = populate(make_pipeline("campaigns.global_holdout = 0.2"), 2000)
    everyone = {f"p{n}" for n in range(2000)}
    preview = preview_campaign(pipeline.store, Ranker(pipeline.store).rank(), CampaignPlan(id="c"))
    assert list_campaigns(pipeline.store) == []
    campaign, treated, holdout = start(pipeline)
    apart = everyone - {*treated, *holdout}
    assert len(apart) == campaign.left_out.global_holdout == pytest.approx(400, abs=55)
    assert (preview.estimated, preview.treated.players) == (True, pytest.approx(len(treated), rel=0.07))
    assert preview.detectable_lift == pytest.approx(campaign.detectable_lift, rel=0.05)
    _, treated, holdout = start(pipeline, "own", opens=0, player_ids=sorted(everyone))
    assert everyone - {*treated, *holdout} == apart
    limited = preview_campaign(pipeline.store, Ranker(pipeline.store).rank(), CampaignPlan(id="c", limit=900))
    assert (limited.treated.players, limited.holdout.players, limited.overlap) == (810, 90, 900)


def test_a_studios_own_list_takes_any_id_of_a_player_in_any_state_and_is_not_kept(make_pipeline):
    pipeline = make_pipeline(shards=3)
    pipeline.send(
        event("lapsed", 0), event("7", 9), guest_event("guest", 9), event("other", 9), link("guest", "account", 9)
    )
    pipeline.tick(1).tick(10).work()
    ids = ["lapsed", 7, "guest", "account", "nobody"]
    campaign, treated, holdout = start(pipeline, opens=10, player_ids=ids)
    assert (sorted(treated + holdout), campaign.left_out.unknown) == (["7", "account", "lapsed"], 1)
    assert "lapsed" not in read_campaign(pipeline.store, "c").model_dump_json()
    assert follows(campaign, CampaignPlan(id="c", player_ids=ids[::-1]))
    assert not follows(campaign, CampaignPlan(id="c", player_ids=ids[1:]))
    _, treated, holdout = start(pipeline, "active", opens=10, player_ids=ids, state="active")
    assert sorted(treated + holdout) == ["7", "account"]


def test_members_who_link_keep_their_group_and_those_of_opposite_groups_leave(make_pipeline):
    pipeline = populate(make_pipeline(shards=3), 20)
    _, treated, holdout = start(pipeline, holdout=0.5)
    links = [link(holdout[0], "new", 2), link(treated[0], treated[1], 2), link(treated[2], holdout[2], 2)]
    pipeline.send(*links).work().send(
        *(event(player, 3, maybe_guest=True) for player in ("new", treated[0], holdout[2]))
    ).work()
    pipeline.erase(treated[3], 3).work()
    assert groups(pipeline) == [[treated[1], *treated[4:]], ["new", holdout[1], *holdout[3:]]]
    later, *_ = start(pipeline, "later", opens=3, player_ids=["new", "p0", "p1", "p2", "p3"])
    assert later.overlap == later.treated.players + later.holdout.players

    pipeline.tick(9).work()
    final = measure(pipeline)
    assert [(each.returned, each.players) for each in (final.treated, final.holdout)] == [(1, 7), (1, 9)]


def test_at_the_limit_the_oldest_final_campaign_goes_and_never_a_running_one(make_pipeline, monkeypatch):
    monkeypatch.setattr(limits, "CAMPAIGNS", 2)
    pipeline = populate(make_pipeline(), 10)
    start(pipeline, "long", window="30d")
    start(pipeline, "short", window="1h")
    with pytest.raises(TooManyCampaigns, match="2 campaigns are running"):
        start(pipeline, "next")
    measure(pipeline.tick(3).work())
    start(pipeline, "next", opens=3)
    assert {each.id for each in list_campaigns(pipeline.store)} == {"long", "next"}
    assert groups(pipeline, "short") == [[], []]
