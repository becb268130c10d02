"""Whatever Redis loses, the archive gives back."""

from pathlib import Path

import duckdb
import pytest

from consumers.jobs.upkeep import Upkeep, restore
from consumers.log.partitioning import digest
from consumers.messaging.campaigns import start_campaign
from consumers.messaging.enrolment import members
from consumers.messaging.ledger import Change, open_ledger, replace_ledger, restore_ledger
from consumers.messaging.results import measure_all
from consumers.players.timeline import Gap
from consumers.runtime.wall_clock import now
from consumers.store.destinations import is_disabled
from consumers.store.experiments import Cache, Enrolment, Entrant, EntryCounts, list_campaigns, list_triggers
from consumers.store.namespace import drop_game
from consumers.store.outbox import ALARMS, Outbox
from consumers.store.players import key_of
from schemas.campaign import CampaignPlan
from schemas.errors import Unavailable
from tests.support.needs import eventually
from tests.support.pipeline import at, event


def campaign(dispatch, name, players, **plan):
    plan = CampaignPlan(id=name, player_ids=[f"p{n}" for n in players], holdout=0.5, **plan)
    return start_campaign(dispatch.store, dispatch.archive, None, plan, dispatch.now)


def everything(dispatch):
    """All that the routes say of campaigns, triggers, members and messages."""
    store, archive = dispatch.store, dispatch.archive
    measure_all(store, archive)
    campaigns, triggers = list_campaigns(store), list_triggers(store)
    outboxes = [Outbox(store, name) for name in (ALARMS, *(each.name for each in triggers))]
    return {
        "campaigns": campaigns,
        "triggers": triggers,
        "results": [dispatch.results(each.plan.id) for each in triggers],
        "members": {
            (name, group): [(entrant, player.id) for entrant, player in members(store, archive, name, group)]
            for name in (*(each.id for each in campaigns), *(each.name for each in triggers))
            for group in ("treated", "holdout")
        },
        "deliveries": [each.deliveries() for each in outboxes],
        "statuses": [each.statuses([digest(f"p{n}") for n in range(40)]) for each in outboxes],
    }


def copy_of_messaging(dispatch):
    """Return a function that takes Redis's messaging keys back to what they are now."""
    server, pattern = dispatch.store.server, dispatch.store.keys.messaging + "*"
    dumped = {key: server.call("DUMP", key) for key in server.scan(pattern)}

    def go_back():
        server.call("DEL", *server.scan(pattern))
        server.calls([("RESTORE", key, 0, value) for key, value in dumped.items()])

    return go_back


def trim_log(pipeline):
    ends = {partition: offsets.end for partition, offsets in pipeline.log.offset_ranges().items()}
    pipeline.log.trim(ends, now() + 1)
    assert all(offsets.start > 0 for offsets in pipeline.log.offset_ranges().values())


def test_an_emptied_redis_gets_back_every_campaign_trigger_and_member_and_no_message_gets_a_second_id(make_dispatch):
    dispatch = make_dispatch(40, 'lateness = "1h"')
    campaign(dispatch, "over", range(30, 40), window="1h")
    campaign(dispatch, "open", range(20, 30))
    for name in ("paused", "deleted"):
        dispatch.make(name, min_sessions=99)
    dispatch.pause("paused")
    dispatch.delete("deleted")
    dispatch.make(activated="began", holdout=0.3, window="1h")
    dispatch.receiver.answer = lambda message: 503 if message["data"].get("player_id", "p0")[-1] in "135" else 200
    dispatch.enter().deliver()
    dispatch.advance(1.2, event("p2", 1.01), event("p31", 1.02), gaps=[Gap(at(1.1), at(1.11), final=True)]).enter()
    dispatch.deliver().record()
    before, sent = everything(dispatch), len(dispatch.receiver.requests)
    waiting = {each.id: each.body for each in dispatch.receiver.requests if each.status == 503}
    assert dispatch.counts()["pending"] == len(waiting) > 0
    assert [each.status for each in before["campaigns"]] == ["too_early", "final"]
    assert before["deliveries"][0].delivered == 1

    trim_log(dispatch.pipeline)
    drop_game(dispatch.store.server, dispatch.store.game.name)
    restore(dispatch.pipeline.system)
    assert everything(dispatch) == before

    dispatch.restart()
    dispatch.receiver.answer = lambda _: 200
    dispatch.advance(1.21, gaps=[Gap(at(1.1), at(1.11), final=True)]).enter().deliver()
    again = dispatch.receiver.requests[sent:]
    assert {each.id: each.body for each in again} == waiting
    assert set(dispatch.receiver.players()) == set(dispatch.group("treated"))
    assert not {f"p{n}" for n in range(20, 30)} & set(dispatch.entered())


def test_when_redis_loses_its_last_writes_nothing_is_sent_until_they_are_restored_unasked(make_dispatch):
    dispatch = make_dispatch(20)
    dispatch.make(activated="began", holdout=0.3)
    go_back = copy_of_messaging(dispatch.enter())
    dispatch.pause()
    campaign(dispatch, "lost", range(10))
    before = everything(dispatch)
    go_back()
    assert not dispatch.enter().deliver().receiver.requests
    Upkeep(dispatch.pipeline.system).step()
    assert everything(dispatch) == before
    assert not dispatch.deliver().receiver.requests


def test_deliveries_that_were_not_archived_yet_are_repeated_under_their_old_ids_and_counted_once(make_dispatch):
    dispatch = make_dispatch(10)
    dispatch.make(activated="began", holdout=0)
    dispatch.enter().deliver().record().advance(1.1, event("late", 1.05, "tutorial")).enter().deliver()
    server = dispatch.store.server
    server.call("DEL", *server.scan(dispatch.store.keys.messaging + "*"))  # They are all on one node of a cluster.
    with pytest.raises(Unavailable, match="campaigns and triggers"):
        list_triggers(dispatch.store)
    Upkeep(dispatch.pipeline.system).step()
    *_, first, repeat = dispatch.enter().deliver().receiver.requests
    assert (len(dispatch.receiver.requests), repeat.id, repeat.body) == (12, first.id, first.body)
    assert dispatch.counts() == {"delivered": 11}


def test_a_disabled_destination_stays_so_until_it_is_enabled(make_dispatch):
    dispatch = make_dispatch(1)
    dispatch.make(activated="began", holdout=0)
    dispatch.receiver.answer = lambda _: 410
    go_back = copy_of_messaging(dispatch.enter())
    dispatch.deliver()
    for disabled in (True, False):
        go_back()
        restore_ledger(dispatch.store, dispatch.archive)
        assert is_disabled(dispatch.store, "crm") == disabled
        dispatch.enable()


def test_nothing_is_committed_that_was_decided_while_redis_lost_data(make_dispatch):
    dispatch = make_dispatch(1)
    go_back = copy_of_messaging(dispatch)
    trigger = dispatch.make()
    with pytest.raises(Unavailable), open_ledger(dispatch.store, dispatch.archive) as ledger:  # noqa: PT012
        go_back()
        ledger.commit(Change(deleted=[trigger]))
    restore_ledger(dispatch.store, dispatch.archive)
    assert list_triggers(dispatch.store) == [trigger]


def test_entries_that_were_archived_by_a_process_that_then_died_get_their_messages(make_dispatch, monkeypatch):
    dispatch = make_dispatch(5)
    dispatch.make(activated="began", holdout=0)
    with monkeypatch.context() as patch:
        patch.setattr(Cache, "write", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            dispatch.enter()
    dispatch.restart()
    Upkeep(dispatch.pipeline.system).step()
    assert dispatch.enter().deliver().counts() == {"delivered": 5}
    assert list_triggers(dispatch.store)[0].counts.treated == len(dispatch.receiver.requests) == 5


def test_the_archive_holds_no_id_of_a_member_and_an_erasure_takes_their_segment_values(make_dispatch):
    dispatch = make_dispatch(0)
    dispatch.advance(1.1, *(event(f"player-{n}", 1.05, "tutorial", platform=f"device-{n}") for n in range(2)))
    dispatch.make(activated="began", holdout=0)
    dispatch.enter().deliver().record()
    folder = Path(dispatch.archive.storage.address("messaging"))

    def stored():
        files = [str(file) for file in folder.glob("kind=*/*.parquet")]
        rows = duckdb.execute("FROM read_parquet($files)", {"files": files}).fetchall()
        return repr(rows) + "".join(file.read_text() for file in folder.glob("_delta_log/*.json"))

    assert "player-" not in stored()
    assert "device-0" in stored()
    dispatch.pipeline.erase("player-0", 1.099).work()  # It was asked for just before the entry, and applied after.
    eventually(lambda: not dispatch.archive.maintain(now()) and "device-0" not in stored(), "the purge")
    assert "device-1" in stored()


def test_an_upgrade_may_write_the_ledger_twice_and_its_settled_outcomes_stand(make_dispatch):
    dispatch = make_dispatch(2)
    trigger = dispatch.make(activated="began", window="1h")
    trigger = trigger.model_copy(update={"counts": EntryCounts(treated=2), "closes": at(0.9)})
    entrants = [
        Entrant(*key_of(dispatch.store, "p0"), True),
        Entrant(*key_of(dispatch.store, "forgotten"), True, settled=(True, 3.0, 0.0)),
    ]
    change = Change(saved=[trigger], enrolments=[Enrolment(trigger.name, at(0.8), at(0.9), at(0.8), entrants)])
    for _ in range(2):
        replace_ledger(dispatch.archive, change)
    restore_ledger(dispatch.store, dispatch.archive)
    treated = dispatch.results().treated
    assert (treated.players, treated.returned, treated.value_per_player) == (2, 1, 1.5)
