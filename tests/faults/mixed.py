"""The story, with a backfill and a trigger in it, told once calmly and once through faults in a seeded order.

Each fault strikes while a commit is on its way. The trigger's parts run in this process, on the story's time, so that
who enters does not depend on how long a recovery took.
"""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import msgspec
import pytest
from threadpoolctl import threadpool_limits

from consumers.jobs.ranker import Ranker
from consumers.messaging.triggers import create_trigger
from schemas.errors import Unavailable
from schemas.trigger import TriggerPlan
from service.importer.history import read_history
from service.importer.importing import import_history
from service.simulate import events
from tests.faults.proxy import Proxy, writes
from tests.faults.rig import SHARDS, Rig, assert_same, paused
from tests.faults.story import ACTS, DAYS, RULES
from tests.support.dispatch import Dispatch
from tests.support.needs import eventually
from tests.support.pipeline import Pipeline, at

TRIGGER_AFTER, BACKFILL_BEFORE = 3, 5
PLAN = TriggerPlan(id="winback", destination="crm", min_risk=0.4, holdout=0.3, window="3d", cooldown="5d")


class CalmRun(ExitStack):
    """With the worker, the archiver and the trainer in this thread."""

    def __init__(self, name, broker, redis, folder, story):
        super().__init__()
        self.rig = self.enter_context(Rig(name, broker, redis.url, folder, story))
        self.pipeline, self.dispatch = self.rig.pipeline, self.enter_context(Dispatch(self.rig.pipeline, 0))
        self.enter_context(threadpool_limits(1))
        # Earlier play by players of the story, and by others.
        older = [each | {"id": f"old-{each['id']}"} for each in events("puzzle", 40, at(-10), at(0), 2)]
        older = [each | {"player_id": each["player_id"].replace("p1", "old")} for each in older]
        older = [each for each in older if each["player_id"] not in story.erased]  # Each import would reject them.
        self.history = folder / f"{name}.jsonl"
        self.history.write_text("\n".join(map(json.dumps, older)))

    def outcomes(self):
        """After each act."""
        for act in range(1, ACTS + 1):
            if act == BACKFILL_BEFORE:
                self.backfill(self.pipeline)
            self.tell(act, self.rig.next_act())
            if act >= TRIGGER_AFTER:
                self.run_trigger()
            yield self.rig.state() | (self.trigger_outcome() if act >= TRIGGER_AFTER else {})

    def tell(self, act, lines):
        self.rig.send(lines)
        self.pipeline.work(shared=False).train()

    def backfill(self, pipeline):
        with read_history([self.history], pipeline.game, at(ACTS * DAYS)) as history:
            # A watermark inside a day would let a trainer that is quick enough learn that day hour by hour.
            import_history(pipeline.system, history, clock=at((BACKFILL_BEFORE - 1) * DAYS))
        self.rig.wait_for_generation(2)

    def run_trigger(self):
        store = self.pipeline.store
        # Groups and message ids are keyed by the log, and the two runs have a topic each.
        keyed_alike = replace(store, identity=msgspec.structs.replace(store.identity, log="one"))
        create_trigger(keyed_alike, self.pipeline.system.archive, PLAN, at(0))
        Ranker(store).rank()
        self.dispatch.now = self.pipeline.totals().clock
        self.dispatch.enter().deliver().deliver(after=10)
        assert self.dispatch.gate.look().hold is None

    def trigger_outcome(self):
        groups = {group: self.dispatch.group(group) for group in ("treated", "holdout")}
        return groups | {"messages": self.dispatch.receiver.accepted(), "deliveries": self.dispatch.counts()}


class FaultyRun(CalmRun):
    """With those in a real process. `faults` names methods, and each is injected once."""

    def __init__(self, name, broker, redis, folder, story, seed, faults):
        super().__init__(name, broker, redis, folder, story)
        self.broker, self.redis, self.chance, self.injected = broker, redis, random.Random(seed), []
        self.faults = [(self.chance.randint(1, ACTS), fault) for fault in self.chance.sample(faults, len(faults))]
        self.proxy, refused = self.enter_context(closing(Proxy(redis.port))), set()
        self.dispatch.receiver.answer = lambda message: self.refuse_once(json.dumps(message), refused)
        [self.journal] = redis.folder.glob("appendonlydir/*.incr.aof")
        self.kept = self.journal.stat().st_size
        self.rig.hold_rebuilds()
        self.start()

    def start(self):
        self.service = self.rig.start("worker", "trainer", ONEMORE_REDIS=self.proxy.url)

    def tell(self, act, lines):
        due = [fault for when, fault in self.faults if when == act]
        size = len(lines) // (len(due) + 1)
        for number, fault in enumerate(due):
            trap = self.proxy.trap(writes(b":state"), self.chance.choice(["unsent", "torn", "unanswered"]))
            self.rig.send(lines[number * size : (number + 1) * size])
            getattr(self, fault)(trap.wait())
            trap.cut()
            self.injected.append(f"{fault} in act {act}, with a commit {trap.when}")
        self.rig.send(lines[len(due) * size :])
        self.rig.drain()
        self.rig.wait_for_trainer()

    def backfill(self, pipeline):
        """The first try loses Redis halfway through its rebuild. Redis then loses all of the second try's."""
        rig = self.rig
        with paused(self.service.process):
            rig.rebuilds_held.close()
            self.kept = self.journal.stat().st_size
            trap = self.proxy.trap(writes(b":2:{", b":p:"), "unanswered")
            cut_off = Pipeline(rig.name, RULES, self.proxy.url, rig.folder, SHARDS, self.broker.servers)
            with ThreadPoolExecutor(1) as pool, cut_off:
                pool.submit(lambda: trap.wait().cut())
                with pytest.raises(Unavailable):
                    super().backfill(cut_off)
            super().backfill(pipeline)
            self.redis.kill()
            os.truncate(self.journal, self.kept)
            self.redis.start()
        rig.wait_for_generation(3)
        assert "The state in Redis is older than the archive's last rebuild." in self.service.output
        rig.hold_rebuilds()
        self.kept = self.journal.stat().st_size

    def run_trigger(self):
        """With the service paused, which is one more fault for it, and by a dispatcher that remembers nothing."""
        with paused(self.service.process):
            self.rig.rebuilds_held.close()
            self.dispatch.restart()
            super().run_trigger()
            self.rig.hold_rebuilds()
            self.kept = self.journal.stat().st_size  # Otherwise the last deliveries could be repeated.

    def refuse_once(self, message, refused):
        first_try = message not in refused
        refused.add(message)
        return 503 if first_try and len(refused) % 20 == 0 else 204

    def cut_the_connection(self, trap):
        trap.cut()

    def kill_the_service(self, trap):
        self.service.kill()
        trap.cut()
        self.start()

    def restart_redis(self, trap):
        self.redis.kill()
        self.redis.start()

    def lose_the_last_writes(self, trap):
        self.redis.kill()
        size = self.journal.stat().st_size
        os.truncate(self.journal, self.kept + int(self.chance.random() * (size - self.kept)))
        self.redis.start()

    def fill_redis(self, trap):
        self.redis.client.config_set("maxmemory", 1)
        trap.cut()
        eventually(lambda: self.redis.client.info("errorstats").get("errorstat_OOM"), "a refusal")
        self.redis.client.config_set("maxmemory", 0)
        self.redis.client.config_resetstat()

    def restart_the_broker(self, trap):
        self.broker.kill()
        trap.cut()
        self.broker.start()
        self.rig.wait_for_leaders()


FAULTS = ["cut_the_connection", "kill_the_service", "restart_redis", "lose_the_last_writes", "fill_redis"]


def assert_same_outcome(found, wanted):
    """The backfill was committed twice, so its events also count as duplicates."""
    copies = found["counts"]["duplicate"] - wanted["counts"]["duplicate"]
    assert copies >= 0
    counts = wanted["counts"] | {name: wanted["counts"][name] + copies for name in ("received", "duplicate")}
    assert_same(found, wanted | {"counts": counts})
