"""Whoever may write to the topic can write a well-formed control record. None may stop a worker."""

import json

import pytest
from msgspec.structs import replace

from consumers.jobs.ranker import Ranker
from consumers.log import Entry, Origin
from consumers.log.partitioning import address
from consumers.log.reading import logged_shards
from consumers.players.player import Session, SessionStats, pack
from consumers.store.archived import read_rejections
from consumers.worker.control import RejectionRecord, Tick, Traits, encode
from consumers.worker.linking import Handover, Relay
from schemas.times import YEAR_5000
from tests.support.pipeline import at, event, players_of

FORGED = {
    "written for 1 shards": ("tick", Tick(at(1), 1, 1)),
    "written for 99 shards": ("tick", Tick(at(1), 99, 1)),
    "is dated after": ("tick", Tick(YEAR_5000 - 1, 2, 1)),
    "is over 900,000 bytes": ("traits", Traits("p0", at(1), {"bio": "x" * 2**21})),
    "$.player_id": ("rejection", RejectionRecord("odd", "Odd.", "", "p" * 600_000)),
}


def play(pipeline, day):
    return pipeline.send(*(event(f"p{number}", day) for number in range(10))).tick(day + 0.5)


@pytest.mark.parametrize("reason", FORGED)
def test_a_forged_record_is_rejected_with_its_reason_and_changes_nothing(make_pipeline, reason):
    pipeline, (kind, forged) = make_pipeline(shards=2), FORGED[reason]
    pipeline.log.append([Entry(0, encode(forged), kind=kind)])
    totals = play(pipeline, 2).work().totals()
    assert (totals.counts.applied, totals.counts.rejected, totals.clock) == (10, 1, at(2.5))
    [kept] = read_rejections(pipeline.store)
    assert reason in kept.message

    totals = play(pipeline.rebuild(), 3).work().totals()
    assert (pipeline.store.shards, totals.counts.applied, totals.clock) == (2, 20, at(3.5))


@pytest.mark.parametrize("shards", [1, 99])
def test_a_forged_tick_does_not_decide_the_shards_of_a_store_that_is_made_again(make_pipeline, shards):
    pipeline = make_pipeline(shards=2)
    pipeline.log.append([Entry(0, encode(Tick(at(1), shards, 0)), kind="tick")])
    assert logged_shards(pipeline.tick(2).tick(3).log) == 2


@pytest.mark.parametrize("batch", [1, 4, 1000])
def test_a_record_that_fails_while_it_is_applied_is_skipped_alone(make_pipeline, caplog, batch):
    forged, clean = (make_pipeline().send(event("a", 1, guest_id="g")).work() for _ in range(2))
    ends, lineage = (address("a"), address("g")), 2 * forged.store.identity.generation
    relayed = json.dumps(event("g", 4)).encode()
    steps = [Handover(*ends, b"no player"), Relay(*ends, False, b"no event"), Relay(*ends, False, relayed)]
    for number, step in enumerate(steps):
        for pipeline in (forged, clean) if step is steps[-1] else [forged]:
            entry = step.entry(1)
            entry.origin = Origin(5, number, at(4), number - 1 if pipeline is forged else -1, lineage)
            pipeline.log.append([entry])
        for pipeline in (forged, clean):
            play(pipeline, 2 + number)

    assert players_of(forged.apply(batch=batch).store) == players_of(clean.apply().store)
    assert forged.player("a").last_seen == at(4)
    assert caplog.text.count("The link record at offset") == 2


def test_a_handover_with_odd_values_reaches_neither_the_account_nor_the_ranking_nor_the_archive(make_pipeline):
    pipeline = make_pipeline('segments = ["os"]').send(event("a", 1, guest_id="g"), event("b", 1)).tick(2).work()
    ends, sound, before = (address("a"), address("g")), pipeline.player("b"), pipeline.dump()
    changes = [
        {"segments": []},
        {"last_seen": 2**63},
        {"past": SessionStats(1, at(0), at(0), -5)},
        {"open": [Session(at(2), at(1), 1)]},
    ]
    steps = [Handover(*ends, pack(replace(sound, **change))) for change in changes]
    steps += [Handover(ends[0], b"", b""), Handover(address("b"), address("h"), b"", time=2**64 - 1)]
    for number, step in enumerate(steps):
        entry = step.entry(1)
        entry.origin = Origin(5, number, at(2), number - 1, 2 * pipeline.store.identity.generation)
        pipeline.log.append([entry])

    assert pipeline.work().totals().rejected == {"invalid_control": 2}
    assert Ranker(pipeline.store).rank().players == 2
    assert pipeline.dump()["players"] == before["players"] == pipeline.rebuild().dump()["players"]
