"""Law 9 on Kafka, beside a service that keeps answering."""

import os
import subprocess

import pytest
from kafka import TopicPartition

from consumers.runtime.wall_clock import now
from schemas.times import DAY, format_time
from tests.faults.story import RULES
from tests.support.feeds import history
from tests.support.needs import eventually
from tests.support.pipeline import at, link
from tests.support.processes import ONEMORE
from tests.support.studio import as_event, learned, load, write_plays

pytestmark = pytest.mark.xdist_group("kafka")

END = now() // DAY * DAY - 2 * DAY
PLAYS = [play._replace(time=play.time - at(30) + END) for play in history(300, 30, 4, every=0.8)]
OLD, NEW = PLAYS[: len(PLAYS) // 2], PLAYS[len(PLAYS) // 2 :]


@pytest.fixture
def at_once(make_pipeline):
    load(pipeline := make_pipeline(RULES), PLAYS)
    return learned(pipeline)


def assert_comes_to(rig, wanted):
    eventually(lambda: learned(rig.pipeline.follow()) == wanted, "the state of one import", every=0.3)


def test_a_backfill_that_is_killed_completes_and_survives_the_loss_of_redis(rig, own_redis, at_once):
    service = rig.start()
    rig.run("import", write_plays(rig.folder / "new.csv", NEW))
    old, written = write_plays(rig.folder / "old.csv", OLD), rig.log.offset_ranges()
    with subprocess.Popen([ONEMORE, "import", old], env=os.environ | rig.env) as importing:
        eventually(lambda: rig.log.offset_ranges() != written, "the import to write")
        importing.kill()
    eventually(lambda: "Run it again" in " ".join(service.read("/v1/status")["notes"]), "status to remember it")
    assert service.read(f"/v1/risk/{NEW[-1].player}")["state"] == "active"

    rig.run("import", old)
    assert_comes_to(rig, at_once)
    assert service.read("/v1/status")["notes"] == []

    generation = rig.store.identity.generation
    own_redis.client.delete(*own_redis.client.keys(rig.store.prefix + "*"))
    eventually(lambda: rig.store.identity.generation > generation, "a worker to run the rebuild again")
    assert_comes_to(rig, at_once)


def test_files_restore_the_history_that_retention_has_taken_and_an_erasure_and_a_link_stand(rig, make_pipeline):
    erased, accepted, earlier = OLD[0].player, link("pad", "ann", 2), link("pad", "bo", 1)
    load(rig.pipeline.send(accepted), OLD)
    rig.pipeline.erase(erased, (END - at(0)) / DAY).work(shared=False)
    ends = {TopicPartition(rig.topic, each): offsets.end for each, offsets in rig.log.offset_ranges().items()}
    rig.pipeline.send(earlier, *(as_event(play) for play in NEW if play.player != erased)).work(shared=False)
    rig.admin.delete_records(ends)

    export = write_plays(rig.folder / "export.csv", PLAYS[:-100])
    assert "`onemore rebuild FILE…`" in rig.run("rebuild", expect=1).stderr
    assert "Nothing was imported" in rig.run("import", export, expect=1).stderr
    short = write_plays(rig.folder / "short.csv", OLD[: len(OLD) // 2])
    assert "Nothing was rebuilt" in rig.run("rebuild", short, expect=1).stderr
    rig.run("rebuild", export, "--cut", format_time(NEW[50].time))

    whole = make_pipeline(RULES).send(accepted).work().send(earlier).work()
    load(whole, [play for play in PLAYS if play.player != erased])
    assert_comes_to(rig, learned(whole))
    assert rig.pipeline.totals().erasures == 1
    assert (
        rig.pipeline.send(as_event(NEW[-1]._replace(player="pad")) | {"maybe_guest": True})
        .work(shared=False)
        .player("pad")
        .id
        == "ann"
    )
