"""Campaigns, triggers and their messages go on after an upgrade.

Release 1.1 made `messages-format-2.tar.xz`. Its trigger took 120 players on day 1, and their results are final. On day
5 it took 20 newcomers, and took again those who had returned. The receiver accepted some of those messages, refused
some for good and refused the rest for the moment. `requests.json` has every request that it got, with its answer.
"""

import json

import msgspec
import pytest

from consumers.messaging.enrolment import members
from consumers.store.experiments import list_campaigns
from consumers.store.namespace import drop_game
from schemas.times import DAY, HOUR, parse_time
from tests.formats.old_stores import assert_holds, opened, thaw
from tests.support.dispatch import Dispatch
from tests.support.pipeline import Pipeline
from tests.support.processes import Redis

TRIGGER = "/v1/triggers/winback"


def test_a_trigger_keeps_its_members_results_and_deliveries(serve, tmp_path):
    answers = thaw("messages-format-2", tmp_path)
    # The interval of the lift in value was too wide, and the message quotes it.
    trigger = answers[TRIGGER]
    del trigger["value_lift"]["low"], trigger["value_lift"]["high"], trigger["message"]
    service = serve("--role", "api", cwd=tmp_path)
    for path, frozen in answers.items():
        assert_holds(service.read(path), frozen, path, set())


@pytest.mark.parametrize("redis_is_lost", [False, True])
def test_only_the_waiting_messages_are_sent_and_they_are_unchanged(tmp_path, redis_is_lost):
    before = thaw("messages-format-2", tmp_path)[TRIGGER]
    requests = json.loads((tmp_path / "requests.json").read_text())
    waiting = {each["id"]: each["message"] for each in requests if each["status"] == 503}
    assert len(waiting) == before["messages"]["pending"] > 0
    if redis_is_lost:
        with opened(tmp_path) as system:
            drop_game(system.namespace.server, "game")

    with (
        opened(tmp_path) as system,
        Pipeline("game", "", system.wiring.redis, tmp_path / "onemore-data") as pipeline,
        Dispatch(pipeline, 5) as dispatch,
    ):
        dispatch.advance(5.01).enter().deliver()
        assert sorted(each.id for each in dispatch.receiver.requests) == sorted(waiting)
        assert dispatch.receiver.accepted() == waiting
        failed = before["messages"]["failed"]
        assert dispatch.counts() == {"delivered": len(requests) - failed, "failed": failed}

        result = dispatch.results()
        assert (result.treated.returned, result.holdout.returned) == (20, 10)


def test_a_window_of_release_1_0_that_the_clock_jumped_over_opens_when_its_campaign_was_made(tmp_path):
    """That release opened a window at the game's clock, even if the clock had stood still for years."""
    frozen = thaw("format-1", tmp_path)["/v1/campaigns/winback"]
    made = parse_time(frozen["created_at"])
    with Redis(tmp_path / "onemore-data" / "redis", "--appendonly", "yes", "--appendfsync", "always") as old:
        [key] = old.client.keys("om:puzzle:*:state")
        state = msgspec.msgpack.decode(old.client.get(key))
        old.client.set(key, msgspec.msgpack.encode(state | {"clock": made + HOUR}))

    with opened(tmp_path) as system:
        store = system.namespace.refresh()
        [campaign] = list_campaigns(store)
        assert (parse_time(campaign.starts), parse_time(campaign.ends)) == (made, made + 7 * DAY)
        assert campaign.status == "too_early"
        for group in ("treated", "holdout"):
            assert len(list(members(store, system.archive, "winback", group))) == frozen[group]["players"]
