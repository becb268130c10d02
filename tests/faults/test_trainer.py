"""Trainers that die or stall, in the middle of a learning step and while they archive."""

import pytest

from consumers.store.models import read_trainer_state
from tests.faults.proxy import writes
from tests.faults.rig import conflicts, paused
from tests.support.needs import eventually

pytestmark = pytest.mark.xdist_group("kafka")

MODEL = writes(b"{m}:model", prefix=b"{m}")


def keeps_rejections(command):
    """This is the archiver's last step before it commits the rows that it has read."""
    return command[0] == b"EVAL" and b"ZADD" in command and any(part.endswith(b":rejections") for part in command)


def publishes_progress(command):
    return command[0] == b"EVAL" and command[3].endswith(b":archived")


def send_to_trainer(rig):
    """Send the next act, and apply it here. It is left to the trainer's process to archive it."""
    rig.send(rig.next_act())
    rig.pipeline.apply(shared=False)


def finish(rig):
    eventually(lambda: not rig.pipeline.apply(shared=False).totals().lag(rig.log.offset_ranges()), "the archiver")
    rig.assert_as_without_faults(trained=True)


def test_a_standby_takes_over_from_a_trainer_that_is_killed_as_it_learns_or_archives(rig, own_redis, proxy):
    rig.hold_rebuilds()
    rig.tell_here(3)
    rig.pipeline.train()
    lease, archive = rig.store.keys.lease("trainer"), rig.pipeline.system.archive
    leader = rig.start("trainer", ONEMORE_REDIS=proxy.url)

    faults = [(MODEL, "unanswered"), (MODEL, "unsent"), (keeps_rejections, "unsent"), (publishes_progress, "unsent")]
    for number, (matches, when) in enumerate(faults):
        holder = eventually(lambda: own_redis.client.get(lease), "a leader")
        standby = rig.start("trainer", ONEMORE_REDIS=proxy.url)
        version, applied = read_trainer_state(rig.store).version, archive.progress().applied
        with paused(standby.process):  # On a busy machine the lease may lapse, and the trap is for the leader.
            trap = proxy.trap(matches, when)
            send_to_trainer(rig)
            trap.wait()
            leader.kill()
            trap.cut()
            assert own_redis.client.get(lease) in (holder, None)
            if matches is MODEL:
                assert (read_trainer_state(rig.store).version > version) == (when == "unanswered")
            elif matches is publishes_progress:
                assert archive.progress().batch > rig.pipeline.totals().archived.batch
            else:
                assert applied <= archive.progress().applied < rig.story.trained[rig.told]["counts"]["applied"]
            if number:
                own_redis.client.delete(lease)  # The first round has shown that it runs out.
        finish(rig)
        # If the leader's last write landed, nothing was left to finish, and its lease may not have run out yet.
        eventually(lambda holder=holder: own_redis.client.get(lease) not in (None, holder), "the standby to lead")
        leader = standby
    rig.assert_archived_once()


def test_a_stalled_trainer_that_wakes_can_commit_neither_its_step_nor_its_rows(rig, proxy):
    rig.hold_rebuilds()
    rig.tell_here(2)
    sleeper = rig.start("trainer", ONEMORE_REDIS=proxy.url)

    trap = proxy.trap(MODEL, "unsent")
    send_to_trainer(rig)
    trap.wait()
    with paused(sleeper.process):
        rig.pipeline.work(shared=False).train()
        assert trap.deliver() == b":0\r\n"
    finish(rig)

    trap = proxy.trap(keeps_rejections, "unsent")
    send_to_trainer(rig)
    trap.wait()
    with paused(sleeper.process):
        rig.pipeline.work(shared=False)
        trap.deliver()
    eventually(lambda: conflicts(sleeper, "archiver"), "the archive to refuse the rows")
    send_to_trainer(rig)
    finish(rig)
    rig.assert_archived_once()
