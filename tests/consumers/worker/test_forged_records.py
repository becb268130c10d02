"""Whoever may write to the topic can write a well-formed control record. None may stop a worker."""

import json

import pytest

from consumers.jobs.rebuild.recovery import Recovery
from consumers.log import Entry, Origin
from consumers.log.partitioning import address, digest
from consumers.store.namespace import Namespace
from consumers.store.shards import read_rejections
from consumers.worker.control import Erasure, RebuildMark, RejectionRecord, Tick, Traits, encode
from consumers.worker.linking import Handover, Relay
from schemas.times import YEAR_5000
from service.importer.rebuild import rebuild
from tests.support.pipeline import at, event

CUT = {0: 0, 1: 0}
FORGED = {
    "written for 1 shards": ("tick", Tick(at(1), 1, 0)),
    "written for 99 shards": ("tick", Tick(at(1), 99, 0)),
    "has the epoch": ("tick", Tick(at(1), 2, 2**40)),
    "mark was written for 3 shards": ("mark", RebuildMark(2, 3, CUT, at(1))),
    "mark is dated after": ("mark", RebuildMark(2, 2, CUT, YEAR_5000 - 1, YEAR_5000 - 1)),
    "does not cut every shard": ("mark", RebuildMark(2, 2, {0: 0}, at(1))),
    "at an offset before its own": ("mark", RebuildMark(2, 2, {0: 10**9, 1: 0}, at(1))),
    "is over 900,000 bytes": ("traits", Traits("p0", at(1), {"bio": "x" * 2**21})),
    "$.player_id": ("rejection", RejectionRecord("odd", "Odd.", "", "p" * 600_000)),
    "$.pending": ("erasure", Erasure(digest("p0"), at(9), tuple(address(f"g{n}") for n in range(2000)))),
}


def reasons(pipeline):
    return [each.message for each in read_rejections(pipeline.store, pipeline.log.offset_ranges())]


def play(pipeline, day):
    return pipeline.send(*(event(f"p{number}", day) for number in range(10))).tick(day + 0.5)


@pytest.mark.parametrize("reason", FORGED)
def test_a_forged_record_is_rejected_with_its_reason_by_a_worker_and_ignored_by_a_rebuild(make_pipeline, reason):
    pipeline, (kind, forged) = make_pipeline(shards=2), FORGED[reason]
    pipeline.log.append([Entry(0, encode(forged), kind=kind)])
    totals = play(pipeline, 2).work().totals()
    assert (totals.counts.applied, totals.counts.rejected, totals.clock, totals.later_mark) == (10, 1, at(2.5), 0)
    [message] = reasons(pipeline)
    assert reason in message

    rebuild(pipeline.game, pipeline.store.server, pipeline.log, shards=None, force=False, progress=lambda *_: None)
    totals = play(pipeline.follow(), 3).work().totals()
    assert (pipeline.store.shards, totals.counts.applied, totals.clock) == (2, 20, at(3.5))


@pytest.mark.parametrize("shards", [1, 99])
def test_a_forged_tick_does_not_decide_the_shards_of_a_store_that_is_made_again(make_pipeline, shards):
    pipeline = make_pipeline(shards=2)
    pipeline.log.append([Entry(0, encode(Tick(at(1), shards, 0)), kind="tick")])
    pipeline.tick(2).tick(3).store.server.call("DEL", pipeline.store.keys.identity)
    assert Namespace.open(pipeline.store.server, pipeline.game, pipeline.log, None).current().shards == 2


def test_a_mark_that_cuts_another_partition_past_its_end_is_left_behind(make_pipeline):
    pipeline = play(make_pipeline(shards=2), 1).work()
    rebuild(pipeline.game, pipeline.store.server, pipeline.log, shards=None, force=False, progress=lambda *_: None)
    pipeline.follow().log.append([Entry(0, encode(RebuildMark(9, 2, {0: 1, 1: 10**9}, at(1))), kind="mark")])
    assert play(pipeline, 2).work().totals().later_mark == 9
    assert Recovery(pipeline.namespace, pipeline.log).step()
    totals = pipeline.follow().work().totals()
    assert (totals.later_mark, totals.counts.applied) == (0, 20)


@pytest.mark.parametrize("batch", [1, 4, 1000])
def test_a_record_that_fails_while_it_is_applied_is_rejected_alone(make_pipeline, caplog, batch):
    forged, clean = (make_pipeline().send(event("a", 1, guest_id="g")).work() for _ in range(2))
    ends, lineage = (address("a"), address("g")), forged.store.lineage
    relayed = json.dumps(event("g", 4)).encode()
    steps = [Handover(*ends, b"no player"), Relay(*ends, False, b"no event"), Relay(*ends, False, relayed)]
    for number, step in enumerate(steps):
        for pipeline in (forged, clean) if step is steps[-1] else [forged]:
            entry = step.entry(1)
            entry.origin = Origin(5, number, at(4), number - 1 if pipeline is forged else -1, lineage)
            pipeline.log.append([entry])
        for pipeline in (forged, clean):
            play(pipeline, 2 + number)

    assert forged.work(batch=batch).totals().rejected == {"unprocessable": 2}
    assert forged.dump() | {"counts": None} == clean.work().dump() | {"counts": None}
    assert forged.player("a").last_seen == at(4)
    for message in reasons(forged):
        assert "The link record at offset" in message
        assert message in caplog.text
