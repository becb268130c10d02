"""Triggers through every fault: who is treated gets their message or is reported, and no holdout gets one."""

import json
import os
import signal
import threading
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from kafka import KafkaConsumer, TopicPartition
from standardwebhooks import Webhook

from tests.faults.rig import paused
from tests.support.needs import eventually, need
from tests.support.processes import Service, dispatcher_of, onemore
from tests.support.receiver import SECRET, Receiver

WAVE = 24
"""Players for each trigger, before each fault."""


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


class Studio(ExitStack):
    """A game with a trigger for each destination, of the same name, and a receiver that refuses some first tries."""

    def __init__(self, name, folder, redis, kafka=None):
        super().__init__()
        need(Path("/proc/self/task").exists(), "needs Linux, to find the dispatcher's process")
        self.receiver, self.redis, self.folder = self.enter_context(Receiver(self._answer)), redis, folder
        self.triggers = ["hook", "topic"] if kafka else ["hook"]
        self.waves, self.tried, self.unlucky, self.answering = 0, set(), {}, threading.Event()
        self.answering.set()
        self.callback(self.answering.set)
        (folder / "game.toml").write_text(f'name = "{name}"\nsegments = ["to"]\n')
        self.env = {"ONEMORE_REDIS": redis.url, "ONEMORE_WEBHOOK_SECRET": SECRET}
        self.options = ["--destination", f"hook={self.receiver.url}"]
        if kafka:
            self.env |= {"ONEMORE_KAFKA": kafka, "ONEMORE_KAFKA_SESSION_TIMEOUT": "2s", "ONEMORE_ARCHIVE": "archive"}
            self.options += ["--destination", f"topic=kafka:{name}", "--shards", 2]
        self.services = {}
        for roles in [("api", "worker"), ("trainer",)] if kafka else [("api", "worker", "trainer")]:
            self.start(roles)
        for each in self.triggers:
            plan = {"id": each, "destination": each, "segment": f"to:{each}", "holdout": 0.3}
            self.running("api").post("/v1/triggers", json=plan).raise_for_status()

    def start(self, roles):
        arguments = [part for role in roles for part in ("--role", role)]
        service = self.services[roles] = Service("serve", *arguments, *self.options, env=self.env, cwd=self.folder)
        self.push(service.__exit__)

    def running(self, role):
        return next(service for roles, service in self.services.items() if role in roles)

    def play(self, players, to):
        events = [{"player_id": each, "name": "play", "properties": {"to": to}} for each in players]
        assert self.running("api").post("/v1/events", json=events).json()["accepted"] == len(events)

    def wave(self):
        self.waves += 1
        for to in self.triggers:
            self.play([f"{to}-{self.waves}-{n}" for n in range(WAVE)], to)

    @contextmanager
    def in_flight(self):
        """The block runs while the receiver has messages of a new wave, and has not answered them."""
        before = len(self.tried)
        self.answering.clear()
        self.wave()
        eventually(lambda: len(self.tried) > before, "a message to be under way", timeout=120)
        yield
        self.answering.set()
        self.settle()

    def settle(self):
        def done(trigger):
            found = self.running("api").get(f"/v1/triggers/{trigger}").json()
            entered = sum(found[group]["players"] for group in ("treated", "holdout") if group in found)
            return entered == self.waves * WAVE and not found["messages"]["pending"]

        for trigger in self.triggers:
            eventually(lambda each=trigger: done(each), f"wave {self.waves} of {trigger}", timeout=120, every=0.3)

    def group(self, trigger, group):
        found = self.running("api").read(f"/v1/triggers/{trigger}/players", group=group)["players"]
        return {each["player_id"]: each["message"] for each in found}

    def _answer(self, message):
        """The first message of all gets a 410, and the second player is refused until they have come back."""
        player = message["data"]["player_id"]
        first_try = player not in self.tried
        self.tried.add(player)
        if self.unlucky.setdefault("failed", player) == player:
            return 410
        if self.unlucky.setdefault("dropped", player) == player:
            return 500
        self.answering.wait()
        return 503 if first_try and self.waves == 1 and len(player) % 2 else 204

    def suffer_every_fault(self):
        self.wave()
        api = self.running("api")
        eventually(
            lambda: any(each["disabled"] for each in api.read("/v1/destinations")["destinations"]),
            "the 410",
            timeout=120,
        )
        api.post(f"/v1/destinations/{api.read('/v1/triggers/hook')['plan']['destination']}/enable").raise_for_status()
        self.play([eventually(lambda: self.unlucky.get("dropped"), "the first messages", timeout=120)], "hook")
        self.settle()

        with self.in_flight():
            os.kill(dispatcher_of(self.running("trainer")), signal.SIGKILL)

        with self.in_flight():
            for roles, service in list(self.services.items()):
                service.kill()
                self.start(roles)

        (journal,) = self.redis.folder.glob("appendonlydir/*.incr.aof")
        kept = journal.stat().st_size
        self.wave()
        self.settle()
        # The trainer is paused so that the test sees the loss before it is mended.
        trainer = self.running("trainer")
        with paused(trainer.process), stopped(dispatcher_of(trainer)):
            self.redis.kill()
            os.truncate(journal, kept)
            self.redis.start()
            [entries] = self.redis.client.keys("*windows:trigger/hook")
            assert self.redis.client.hlen(entries) == (self.waves - 1) * WAVE
        self.settle()

        with self.in_flight():
            self.redis.client.flushall()

        with self.in_flight():
            onemore("rebuild", env=self.env, cwd=self.folder)
        self.wave()
        self.settle()

    def check(self, trigger, sent, arrived):
        """Each is a list of an id and a message: all that were sent, and those that were taken."""
        treated, holdout, ids = self.group(trigger, "treated"), self.group(trigger, "holdout"), defaultdict(set)
        assert len(treated) + len(holdout) == self.waves * WAVE
        assert min(len(treated), len(holdout)) > self.waves * WAVE / 10
        for message_id, message in sent:
            ids[message["data"]["player_id"]].add(message_id)
        assert ids.keys() == treated.keys()
        assert ids.keys().isdisjoint(holdout)
        assert {len(each) for each in ids.values()} == {1}
        delivered = {player for player, status in treated.items() if status == "delivered"}
        assert {message["data"]["player_id"] for _, message in arrived} == delivered
        # Only a webhook can be held in flight, so only there are the faults sure to have made repeats.
        assert len(arrived) > len(delivered) or trigger == "topic"
        reported = {player: status for status, player in self.unlucky.items()} if trigger == "hook" else {}
        assert {player: treated[player] for player in treated.keys() - delivered} == reported
        counts = self.running("api").read(f"/v1/triggers/{trigger}")["messages"]
        assert (counts["delivered"], counts["failed"] + counts["dropped"]) == (len(delivered), len(reported))

    def check_webhook(self):
        requests = self.receiver.requests
        assert {each.status for each in requests} == {204, 410, 500, 503}
        self.check("hook", [each[:2] for each in requests], [each[:2] for each in requests if each.status == 204])
        assert not any("hidden-token" in service.output for service in self.services.values())


def test_every_treated_player_gets_one_message_on_the_embedded_log(game_name, tmp_path, own_redis):
    with Studio(game_name, tmp_path, own_redis) as studio:
        studio.suffer_every_fault()
        studio.check_webhook()


@pytest.mark.xdist_group("kafka")
def test_every_treated_player_gets_one_message_on_kafka(game_name, tmp_path, own_redis, broker):
    with Studio(game_name, tmp_path, own_redis, broker.servers) as studio:
        studio.suffer_every_fault()
        studio.check_webhook()
        with closing(KafkaConsumer(bootstrap_servers=broker.servers, consumer_timeout_ms=30_000)) as consumer:
            consumer.assign([partition := TopicPartition(game_name, 0)])
            consumer.seek_to_beginning()
            records = [next(consumer) for _ in range(consumer.end_offsets([partition])[partition])]
        written = []
        for record in records:
            headers = {name: value.decode() for name, value in record.headers}
            assert record.key.decode() == json.loads(record.value)["data"]["player_id"]
            written.append((headers["webhook-id"], Webhook(SECRET).verify(record.value, headers)))
        studio.check("topic", written, written)
