"""One player, several ids, in imports and rebuilds: the result is that of the same play under one id."""

import pytest

from consumers.jobs import rebuild
from consumers.log import OffsetRange
from consumers.log.partitioning import owning_shard
from consumers.log.reading import read_ranges
from consumers.worker.shard import Shard
from schemas import limits
from schemas.times import DAY
from service.importer import importing
from tests.consumers.jobs.test_erasure import ACCOUNT, IDS, PHONE, TABLET, history, traces
from tests.support.guests import RULES, but_for_ids, figures, game_with_guests, load, stream
from tests.support.pipeline import at, event, guest_event, in_doubt, link
from tests.support.studio import learned

NO_GAPS = "[feed]\ntrust = [{ from = 2023-01-01T00:00:00Z, to = 2025-01-01T00:00:00Z }]"
DEV = f'exclude = {{ where = {{ build = "dev" }} }}\n{NO_GAPS}'


@pytest.fixture(autouse=True)
def no_process_to_wait_for(monkeypatch):
    monkeypatch.setattr(rebuild, "HANDOVER", 0)


def assert_alike(pipeline, other):
    for (part, found), wanted in zip(but_for_ids(pipeline).items(), but_for_ids(other).values(), strict=True):
        assert found == wanted, part


def whose(pipeline, *ids):
    return [player and player.id for player in map(pipeline.player, ids)]


def test_an_import_with_guests_gives_the_players_labels_and_model_of_true_ids(make_pipeline):
    sent, true = game_with_guests(80, 24)
    whole, in_parts, wanted = make_pipeline(RULES, shards=3), make_pipeline(RULES, shards=2), make_pipeline(RULES)
    load(wanted, true)
    assert learned(wanted)["learned"].version > 3
    assert load(whole, sent).applied == len(sent)
    assert whole.totals().aliases > 40
    assert whole.totals().refused_links > 0
    assert_alike(whole, wanted)
    for start, end in ((0, 15), (15, 24)):
        load(in_parts, [each for each in sent if at(start) <= each["time"] < at(end)])
    assert learned(in_parts) == learned(whole)


def test_live_guests_who_log_in_soon_give_the_figures_of_true_ids(make_pipeline):
    sent, true = game_with_guests(50, 16, logs_in_within=7 * DAY, of_last_play=True)
    found, wanted = (figures(stream(make_pipeline(RULES, shards=2), each, 16)) for each in (sent, true))
    assert found == wanted
    assert 0 < wanted[3] < wanted[2]


def test_a_tester_is_in_no_label_however_late_that_shows(make_pipeline):
    play = [event(name, day) for name in ("ann", "bo") for day in (0, 1, 12, 30)]
    play += [guest_event("pad", day) for day in (0, 1, 12, 30)]
    pipeline, wanted = make_pipeline(DEV, shards=2), make_pipeline(DEV)
    load(pipeline, [*play, link("pad", "bo", 20), guest_event("pad", 30, build="dev")])
    load(wanted, play[:4])
    assert_alike(pipeline, wanted)
    assert (pipeline.totals().excluded, figures(pipeline)) == (1, (1, 4, 3, 2))


def test_accepted_links_stand_in_every_rebuild_and_otherwise_the_earliest_wins(make_pipeline):
    pipeline = make_pipeline(shards=3).send(*(guest_event(each, 0) for each in ("live", "first", "open")))
    pipeline.send(event("ann", 0), event("bo", 0))
    pipeline.send(link("live", "bo", 5)).work().send(link("live", "ann", 4)).work().tick(6).work()
    load(pipeline, [link("first", "bo", 3), event("bo", 1)])
    load(pipeline, [*(link(each, "ann", 2) for each in ("live", "first", "open")), link("open", "bo", 2.5)])
    assert whose(pipeline, "live", "first", "open") == ["bo", "bo", "ann"]
    before = pipeline.rebuild().dump()
    assert whose(pipeline, "live", "first", "open") == ["bo", "bo", "ann"]

    assert pipeline.lose_redis().dump() == before


def test_an_import_makes_no_chain_or_loop_and_keeps_the_cap(make_pipeline):
    pipeline, crowd = make_pipeline(shards=2), [f"g{n}" for n in range(limits.GUESTS + 1)]
    tangle = [link("a", "b", 1), link("b", "a", 1.1), link("b", "c", 1.2), link("d", "a", 1.3)]
    crowded = [link(each, "kiosk", 2 - n / 1000) for n, each in enumerate(crowd)]
    load(pipeline, in_doubt(*(event(each, 0) for each in (*"abcd", *crowd)), *tangle, *crowded))
    assert whose(pipeline, *"abcd", *crowd[:2]) == [*"bbcd", "g0", "kiosk"]
    assert sum(player.events for player in pipeline.dump()["players"].values()) == 4 + len(crowd)


def test_links_that_have_no_row_are_not_reported_as_rows(make_pipeline):
    def call(kind, user, days, **fields):
        return {"type": kind, "userId": user, "messageId": f"{user}{days}", "timestamp": at(days)} | fields

    rows = [call("track", "ann", day, event="won") for day in (0, 1, 2)]
    logins = [call("identify", user, 1.5, anonymousId=f"{user}-pad", traits={"a": 1}) for user in ("ann", "gone")]
    pipeline = make_pipeline().erase("gone", 3).work()
    load(pipeline, rows)
    report = load(pipeline, rows + logins)
    assert (report.applied, report.duplicate, report.rejected, pipeline.totals().aliases) == (1, 3, 1, 1)


def work_on(pipeline, player_id):
    """Only that id's shard takes what is waiting for it."""
    partition = owning_shard(player_id, pipeline.store.shards)
    shard, end = Shard(pipeline.store, pipeline.log, partition), pipeline.log.offset_ranges()[partition].end
    for batch in list(read_ranges(pipeline.log, {partition: OffsetRange(shard.state.position, end)})):
        shard.consume(batch)


@pytest.mark.parametrize(("before_the_cut", "goes_on"), [(0, False), (1, True), (2, False), (0, True)])
def test_a_rebuild_finishes_an_erasure_that_is_under_way(make_pipeline, redis, before_the_cut, goes_on):
    pipeline = make_pipeline(shards=5)
    for sent in history():
        pipeline.send(*sent).work()
    pipeline.erase(PHONE, 5)
    for each in (PHONE, ACCOUNT)[:before_the_cut]:
        work_on(pipeline, each)
    assert TABLET in traces(pipeline, redis)
    pipeline.rebuild(progress=lambda *_: goes_on and pipeline.apply())
    assert (whose(pipeline, *IDS), traces(pipeline, redis)) == ([None] * 4, set())
    assert pipeline.player("bystander").events == 3


def test_an_erasure_during_a_rebuild_reaches_a_guest_whom_only_the_new_state_has_linked(make_pipeline, redis):
    pipeline = make_pipeline(shards=1).send(guest_event(PHONE, 0), event(ACCOUNT, 1), event("bystander", 1))
    pipeline.send(link("other-pad", "other", 1)).work().tick(20).work()
    fill = rebuild._fill

    def erasing_meanwhile(*arguments):
        learned = fill(*arguments)
        pipeline.erase(ACCOUNT, 21).erase("other", 21).work()
        return learned

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(rebuild, "_fill", erasing_meanwhile)
        load(pipeline, [link(PHONE, ACCOUNT, 2)])
    pipeline.work()
    assert (whose(pipeline, PHONE, ACCOUNT), traces(pipeline, redis)) == ([None, None], set())


def test_an_import_brings_no_erased_id_back(make_pipeline, redis):
    pipeline, rows = make_pipeline(shards=3), [each for sent in history() for each in sent if each.get("name") != ""]
    load(pipeline, rows)
    pipeline.erase(TABLET, 5).work()
    assert load(pipeline, rows).rejected_by_reason == {"erased": 6}
    assert (traces(pipeline, redis), pipeline.player("bystander").events) == (set(), 3)


def test_rows_that_an_import_commits_just_before_it_hears_of_an_erasure_are_erased(make_pipeline, redis, monkeypatch):
    pipeline, commit = make_pipeline().send(event("bystander", 9)).tick(20).work(), importing.archive_history

    def erasing_first(*arguments):
        pipeline.erase(ACCOUNT, 20)
        return commit(*arguments)

    monkeypatch.setattr(importing, "archive_history", erasing_first)
    load(pipeline, [event(ACCOUNT, 1), event(ACCOUNT, 2)])
    assert traces(pipeline, redis) == set()
