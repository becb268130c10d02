"""Workers that die, stall, come and go."""

import signal

import pytest

from consumers.store.shards import read_states
from tests.faults.proxy import writes
from tests.faults.rig import SHARDS, conflicts, metrics, paused
from tests.support.needs import eventually

pytestmark = pytest.mark.xdist_group("kafka")

EVENTS, TICK = writes(b":p:", b":ids:"), writes(b"UNLINK", b":ids:")
"""The second is the commit of a tick, which drops the deduplication keys of a day."""
LANDED, REFUSED = b":1\r\n", b":0\r\n"


def reads_players(command):
    """The ranker reads players too, but only the worker reads deduplication keys in the same round trip."""
    return command[0] == b"HMGET" and b":ids:" in command[1]


def size(rig):
    return sum(offsets.end for offsets in rig.log.offset_ranges().values())


def test_a_worker_killed_at_each_step_of_its_commit_changes_nothing(rig, own_redis, proxy):
    """Each worker is killed in one act, and the next one mends that and is killed in the act after."""
    rig.tell_here(2)
    worker = rig.start("worker", ONEMORE_REDIS=proxy.url)

    def kill_at(matches, when, lines):
        trap = proxy.trap(matches, when)
        rig.send(lines)
        trap.wait()
        worker.kill()
        trap.cut()
        assert worker.process.returncode == -signal.SIGKILL
        assert rig.lag()
        return trap

    def landed(trap):
        _, _, keys, *rest = trap.command
        return own_redis.client.get(rest[0]) == rest[int(keys) + 1]

    def mend():
        nonlocal worker
        worker = rig.start("worker", ONEMORE_REDIS=proxy.url)
        rig.assert_as_without_faults()

    # Before it has read its players.
    before = rig.pipeline.totals().sessions
    kill_at(reads_players, "unsent", rig.next_act())
    assert rig.pipeline.totals().sessions == before
    mend()

    # After it has forwarded records, and before it commits: the next worker forwards them again.
    lines = rig.next_act()
    rig.send([line for line in lines if not line.astray])
    rig.drain()
    misrouted, before, positions = [line for line in lines if line.astray], size(rig), rig.positions()
    kill_at(writes(), "unsent", misrouted)
    assert size(rig) > before + len(misrouted)
    assert rig.positions() == positions
    mend()
    assert size(rig) > before + 2 * len(misrouted)

    # With all but the end of its commit sent.
    assert not landed(kill_at(EVENTS, "torn", rig.next_act()))
    mend()

    # After its commit has landed, and before it hears so.
    assert landed(kill_at(EVENTS, "unanswered", rig.next_act()))
    mend()

    # In the commit that moves the watermark.
    before = read_states(rig.store, range(SHARDS))
    assert landed(kill_at(TICK, "unanswered", rig.next_act()))
    after = read_states(rig.store, range(SHARDS))
    assert any(after[each].timeline.clock > was.timeline.clock for each, was in before.items())
    mend()


def test_a_commit_whose_reply_is_lost_counts_once_and_one_that_never_arrives_is_made_again(rig, proxy):
    rig.tell_here(2)
    worker = rig.start("worker", ONEMORE_REDIS=proxy.url)
    faults = [(EVENTS, "unanswered"), (TICK, "unanswered"), (EVENTS, "unsent"), (TICK, "torn")]
    for matches, when in faults:
        trap = proxy.trap(matches, when)
        rig.send(rig.next_act())
        assert trap.wait().reply == (LANDED if when == "unanswered" else None)
        trap.cut()
        rig.assert_as_without_faults()
    assert metrics(worker)["onemore_outages_total:worker"] >= len(faults)


def test_workers_added_killed_and_stopped_under_load_change_nothing(rig):
    first = rig.start("worker")
    rig.tell()
    with rig.under_load():
        second = rig.start("worker")
        rig.wait_for_members(2, 2)
    rig.assert_as_without_faults()

    with rig.under_load():
        first.kill()
        third = rig.start("worker")
    rig.assert_as_without_faults()
    rig.wait_for_members(2, 2)

    with rig.under_load():
        assert second.stop() == 0
        rig.wait_for_members(4)
    rig.assert_as_without_faults()
    assert first.process.returncode == -signal.SIGKILL
    assert third.process.poll() is None


def test_a_worker_paused_past_its_group_timeout_is_fenced_and_rejoins(rig, proxy):
    sleeper, _ = rig.start("worker", ONEMORE_REDIS=proxy.url), rig.start("worker")
    rig.wait_for_members(2, 2)
    rig.tell()

    trap = proxy.trap(EVENTS, "unsent")
    rig.send(rig.next_act())
    trap.wait()
    with paused(sleeper.process):
        rig.wait_for_members(4)
        rig.assert_as_without_faults()
        assert trap.deliver() == REFUSED
    rig.wait_for_members(2, 2)
    eventually(lambda: conflicts(sleeper), "the sleeper to count its conflict")
    rig.tell()
    rig.assert_as_without_faults()

    # Paused between the poll and the read, it wakes to players who are ahead of its batch.
    trap = proxy.trap(reads_players, "unsent")
    rig.send(rig.next_act())
    trap.wait()
    with paused(sleeper.process):
        rig.wait_for_members(4)
        rig.drain()
        rig.tell()
        trap.deliver()
    rig.wait_for_members(2, 2)
    rig.tell()
    rig.assert_as_without_faults()
