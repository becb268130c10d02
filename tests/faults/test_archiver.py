"""The archive holds each accepted event exactly once, whatever happens to the archiver or the broker."""

import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from msgspec.json import encode

from consumers.archive import Archive
from consumers.jobs import archiver as archiver_module
from consumers.jobs import staging
from consumers.jobs.archiver import accept_loss
from consumers.jobs.erasure.tasks import read_tasks
from schemas.errors import OnemoreError, Unavailable
from tests.support.archiving import SHARDS, killed_after
from tests.support.needs import ROOT, eventually
from tests.support.pipeline import event, guest_event, link

on_kafka = pytest.mark.xdist_group("kafka")
on_both_logs = pytest.mark.parametrize("log", ["embedded", pytest.param("kafka", marks=on_kafka)])


def numbered(first, end):
    """They have no ids, so the archive could not tell a second copy from another event."""
    return [event(f"p{number % 17}", 1, number=number) for number in range(first, end)]


def archived_numbers(rig):
    return [number for (number,) in rig.query("SELECT (properties->>'number')::INT AS n FROM events ORDER BY n")]


def tell_story(rig):
    """One player is erased before the archiver under test starts, and one while it runs."""
    rig.send(guest_event("old-phone", 0), event("old-account", 0)).erase("old-account", 2).drain()
    rig.send(event("old-account", 1, guest_id="old-phone"), event("old-account", 1, ""))
    rig.send(guest_event("new-phone", 0), link("new-phone", "new-account", 1), event("new-account", 1, ""))
    rig.send(event("stranger", 2, id=1, guest_id="new-phone"), event("stranger", 2, id=1), event("stranger", 2, ""))
    rig.send(link("tablet", "stranger", 1)).accept("tablet", "stranger", 1).tick(3).erase("new-phone", 3)


@on_both_logs
def test_a_kill_after_any_step_changes_nothing(make_rig, log):
    for steps in count(1):
        rig = make_rig(log)
        tell_story(rig)
        with killed_after(steps) as taken:
            rig.drain()
        progress = rig.drain().published()

        rows = rig.query("SELECT player_id, guest_id, type FROM events ORDER BY time")
        assert rows == [("stranger", "tablet", "link"), ("stranger", None, "event")], taken
        assert (progress.applied, progress.duplicate) == (6, 1), taken
        assert progress.rejected == {"erased": 1, "invalid_field": 3}, taken
        assert ["stranger" in kept.text for kept in rig.rejections() if kept.text] == [True], taken
        assert (rig.links("tablet", "stranger"), read_tasks(rig.archive)) == ([("tablet", "stranger")], {}), taken
        if log == "embedded":
            assert (b"-phone" in rig.log_bytes(), b"-account" in rig.log_bytes()) == (False, False), taken
        if len(taken) < steps:
            break
    assert {"add_links", "update", "keep_rejections", "add_events", "append", "add_erasures"} <= set(taken)


ARCHIVING = """
import sys
from pathlib import Path
from consumers.archive import Archive
from consumers.jobs import archiver, staging
from consumers.log.embedded import EmbeddedLog
from schemas.game import parse_game
folder, name = Path(sys.argv[1]), sys.argv[2]
archiver._POLL_RECORDS = staging.COMMIT_ROWS = 30
game = parse_game(f'name = "{name}"')
archiver.Archiver(Archive.open(folder / "archive", name), EmbeddedLog(folder / "log", 3), game, 3).drain()
"""


def test_a_process_that_is_killed_or_paused_in_the_middle_of_its_commits_repeats_nothing(make_rig):
    rig = make_rig().send(*numbered(0, 3000))

    def running_archiver():
        before = rig.archive.progress().applied
        process = subprocess.Popen([sys.executable, "-c", ARCHIVING, rig.folder, rig.game.name], cwd=ROOT)
        eventually(lambda: rig.archive.progress().applied > before, "a commit")
        return process

    for _ in range(2):
        with running_archiver() as process:
            process.kill()
    with running_archiver() as paused:
        os.kill(paused.pid, signal.SIGSTOP)
        try:
            assert rig.archive.progress().applied < 3000
            rig.drain()
        finally:
            os.kill(paused.pid, signal.SIGCONT)
    assert (paused.returncode, archived_numbers(rig)) == (0, list(range(3000)))


@on_both_logs
def test_an_archiver_that_stalls_just_before_its_commit_is_refused_and_goes_on(make_rig, monkeypatch, log):
    rig = make_rig(log).drain().send(*numbered(0, 50), b"{")

    def stall(*arguments, **options):
        monkeypatch.undo()
        rig.send(*numbered(50, 80)).drain().send(*numbered(80, 90))
        return Archive.add_events(*arguments, **options)

    with rig.archiver() as stalled:
        monkeypatch.setattr(Archive, "add_events", stall)
        stalled.drain()
        stalled.drain()
    assert archived_numbers(rig) == list(range(90))
    assert (rig.published().applied, rig.published().rejected, len(rig.rejections())) == (90, {"invalid_json": 1}, 1)


@on_both_logs
def test_two_archivers_at_once_archive_each_event_once_and_finish_the_erasures(make_rig, monkeypatch, log):
    monkeypatch.setattr(archiver_module, "_POLL_RECORDS", 40)
    monkeypatch.setattr(staging, "COMMIT_ROWS", 40)
    rig, chance = make_rig(log), random.Random(4)
    for part in range(5):
        rig.send(guest_event(f"g{part}", 0), *numbered(part * 80, part * 80 + 80), link(f"g{part}", f"a{part}", 1))
        rig.erase(chance.choice([f"g{part}", f"a{part}"]), 2)
    with ThreadPoolExecutor(2) as threads:
        for running in [threads.submit(rig.drain) for _ in range(2)]:
            running.result()
    assert archived_numbers(rig.drain()) == list(range(400))
    assert rig.published().applied == 410


@on_kafka
def test_only_committed_transactions_are_archived_from_old_and_added_partitions(make_rig, broker):
    rig = make_rig("kafka")
    topic = f"onemore.{rig.game.name}.events"
    with rig.archiver() as archiver, closing(KafkaAdminClient(bootstrap_servers=broker.servers)) as admin:
        rig.send(*numbered(0, 5))
        archiver.drain()
        admin.create_partitions({topic: SHARDS + 1})
        eventually(lambda: len(rig.log.offset_ranges()) > SHARDS, "the added partition")
        with closing(KafkaProducer(bootstrap_servers=broker.servers, transactional_id=topic)) as producer:
            producer.init_transactions()
            for first, end in ((100, producer.abort_transaction), (5, producer.commit_transaction)):
                producer.begin_transaction()
                for place, each in enumerate(numbered(first, first + 8)):
                    producer.send(topic, encode(each), partition=place % (SHARDS + 1)).get(10)
                end()
        eventually(lambda: sum(end for _, end in rig.log.offset_ranges().values()) == 5 + 16 + 8, "the markers")
        archiver.drain()
    assert archived_numbers(rig) == list(range(13))
    assert rig.published().positions == {partition: end for partition, (_, end) in rig.log.offset_ranges().items()}


@on_kafka
def test_a_brokers_death_loses_and_repeats_nothing(make_rig, broker):
    rig = make_rig("kafka").send(*numbered(0, 100))

    def has_archived(count):
        with suppress(Unavailable):
            archiver.step(0.05)
        return rig.published().applied == count

    with rig.archiver() as archiver:
        archiver.drain()
        rig.send(*numbered(100, 200))
        archiver.step(1)
        broker.kill()
        with pytest.raises(Unavailable):
            archiver.drain()
        broker.start()
        eventually(lambda: has_archived(200), "what was sent before the broker died")
        rig.send(*numbered(200, 300))
        eventually(lambda: has_archived(300), "what was sent after its restart")
    assert archived_numbers(rig) == list(range(300))


@on_kafka
def test_it_refuses_to_go_on_once_retention_has_passed_it_until_the_loss_is_accepted(make_rig, broker):
    rig = make_rig("kafka").send(*numbered(0, 3), partition=1).drain().send(*numbered(3, 10), partition=1)
    with closing(KafkaAdminClient(bootstrap_servers=broker.servers)) as admin:
        admin.delete_records({TopicPartition(f"onemore.{rig.game.name}.events", 1): 7})
    with pytest.raises(OnemoreError, match=r"deleted up to 4 records before they were archived.*rebuild --force"):
        rig.drain()
    accept_loss(rig.archive, rig.log)
    assert archived_numbers(rig.drain()) == [0, 1, 2, 7, 8, 9]
