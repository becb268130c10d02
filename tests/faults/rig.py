"""A game on the test broker, a Redis and an archive, with real Onemore processes and a teller of the story."""

import json
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

from kafka import KafkaAdminClient, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from consumers.store.lease import is_rebuilding, rebuild_lease
from consumers.store.models import read_trainer_state
from consumers.store.namespace import StoreLost
from consumers.store.shards import read_states
from schemas.errors import Unavailable
from schemas.times import parse_time
from tests.faults.story import RULES, entries
from tests.support.needs import eventually
from tests.support.pipeline import Pipeline
from tests.support.processes import Service, onemore

SHARDS = 4


def metrics(service):
    """By name, followed by any label's value: `onemore_commit_conflicts_total:worker`."""
    families = text_string_to_metric_families(service.get("/metrics").text)
    return {":".join([each.name, *each.labels.values()]): each.value for family in families for each in family.samples}


def conflicts(service, role="worker"):
    return metrics(service)[f"onemore_commit_conflicts_total:{role}"]


def says(service, text):
    eventually(lambda: text in service.output, f"a process to say {text!r}")


def shares(admin, group):
    """How many partitions each member of the group has, or None during a rebalance."""
    found = admin.describe_groups([group])[group]
    if found["group_state"] not in ("Stable", "Empty"):
        return None
    assignments = [member["member_assignment"]["assigned_partitions"] for member in found["members"]]
    return sorted(sum(len(topic["partitions"]) for topic in assigned) for assigned in assignments)


def stops(service, *, saying):
    eventually(lambda: service.process.poll() is not None, "the process to stop")
    assert service.process.returncode == 1
    assert all(words in service.output for words in saying), service.output


@contextmanager
def asking_for(service, players):
    """Keep asking for these known players, a list and the status. Each answer must be right, or else a 503."""
    codes, ended = set(), threading.Event()

    def ask():
        while not ended.wait(0.02):
            for player in players:
                codes.update(service.get(f"/v1/{route}/{player}").status_code for route in ("risk", "players"))
            several, status = service.post("/v1/risk", json={"player_ids": players}), service.get("/v1/status")
            listed = service.get("/v1/risk", params={"limit": 1})
            assert several.status_code == 503 or not several.json()["unknown"]
            assert listed.status_code == 503 or listed.json()["players"]
            assert status.status_code == 503 or status.json()["players"] >= len(players)
            ended.wait(0.2)

    eventually(lambda: service.get("/v1/risk").json().get("players"), "a ranking")
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            yield codes
        finally:
            ended.set()
        asking.result()
    assert codes <= {200, 503}


class Rig(ExitStack):
    """While no process with the trainer role runs, the test's own thread archives."""

    def __init__(self, name, broker, redis_url, folder, story, archive=None):
        super().__init__()
        self.name, self.story, self.told, self.folder = name, story, 0, folder
        self.topic, self.group = f"onemore.{name}.events", f"onemore.{name}.workers"
        self.definition = folder / f"{name}.toml"
        self.definition.write_text(f'name = "{name}"\n{RULES}')
        self.env = {
            "ONEMORE_GAME": str(self.definition),
            "ONEMORE_KAFKA": broker.servers,
            "ONEMORE_REDIS": redis_url,
            "ONEMORE_ARCHIVE": str(archive or folder / "archive"),
            "ONEMORE_DATA": str(folder / "data"),
            "ONEMORE_KAFKA_SESSION_TIMEOUT": "2s",
        }
        self._trainers = []
        self.open()
        self.rebuilds_held = self.enter_context(ExitStack())
        self.admin = self.enter_context(closing(KafkaAdminClient(bootstrap_servers=broker.servers)))

    def open(self):
        """Open the game, or open it again after its topic has been deleted."""
        redis, kafka, archive = (self.env[f"ONEMORE_{part}"] for part in ("REDIS", "KAFKA", "ARCHIVE"))
        self.pipeline = self.enter_context(Pipeline(self.name, RULES, redis, self.folder, SHARDS, kafka, archive))
        self.log = self.pipeline.log
        self.generation = 1
        """Ticks name it. It is kept here so that the story can go on while Redis is down."""

    @property
    def store(self):
        store = self.pipeline.store
        self.generation = store.identity.generation
        return store

    def delete_records(self):
        """Delete all that the topic holds, as its retention does."""
        ends = self.log.offset_ranges().items()
        self.admin.delete_records({TopicPartition(self.topic, partition): end for partition, (_, end) in ends})

    def start(self, *roles, **env):
        arguments = [part for role in roles for part in ("--role", role)]
        service = Service("serve", *arguments, env=self.env | env)
        self.push(service.__exit__)
        self.callback(service.kill)  # Tests of a clean shutdown ask for one themselves.
        if "trainer" in roles or not roles:
            self._trainers.append(service)
        return service

    def run(self, *arguments, expect=0, **env):
        return onemore(*arguments, expect=expect, env=self.env | env)

    def hold_rebuilds(self):
        """Take their lease, so that no rebuild can hide a fault and no snapshot takes the test's time."""
        namespace = self.pipeline.namespace
        self.rebuilds_held.enter_context(rebuild_lease(namespace.server, namespace.keys).held("a rebuild"))

    def rebuild(self, *options):
        self.rebuilds_held.close()
        self.run("rebuild", *options)
        assert self.store.identity.generation > 1

    def wait_for_generation(self, number):
        def is_live():
            with suppress(Unavailable):
                store = self.store
                return store.identity.generation >= number and not is_rebuilding(store.server, store.keys)

        eventually(is_live, f"generation {number}", timeout=180)

    def next_act(self):
        self.told += 1
        return self.story.acts[self.told - 1]

    def send(self, lines):
        self.log.append(list(entries(lines, SHARDS, self.generation)))

    def wait_for_leaders(self):
        """Until every partition takes a write. The story's first tick may be written any number of times."""

        def written():
            with suppress(Unavailable):
                self.send(self.story.acts[0][:1])
                return True

        eventually(written, "a leader for every partition")

    def tell(self, acts=1):
        """Needs a worker, and waits for it."""
        for _ in range(acts):
            self.send(self.next_act())
            self.drain()

    def tell_here(self, acts=1):
        """With an archiver in this thread, and a worker that joins no group."""
        for _ in range(acts):
            self.send(self.next_act())
            self.pipeline.work(shared=False)

    @contextmanager
    def under_load(self):
        """The next act trickles in. The block begins once workers are busy with it, and ends before it does."""
        lines, ended, before = self.next_act(), threading.Event(), self.positions()
        slices = [lines[at : at + 25] for at in range(0, len(lines), 25)]

        def trickle():
            while len(slices) > 5 and not ended.wait(0.05):
                self.send(slices[0])
                del slices[0]

        thread = threading.Thread(target=trickle)
        thread.start()
        try:
            eventually(lambda: self.positions() != before, "the first commit")
            yield
        finally:
            ended.set()
            thread.join()
        self.send([line for piece in slices for line in piece])

    def positions(self):
        return {partition: each.position for partition, each in read_states(self.store, range(SHARDS)).items()}

    def lag(self):
        """That of the workers."""
        return self.pipeline.totals().worker_lag(self.log.offset_ranges())

    def drain(self):
        # What a record causes is written before that record commits, so an end that stays put is the true one.
        drained = None
        while (ends := self.log.offset_ranges()) != drained:
            drained, totals = ends, self.pipeline.totals
            eventually(lambda ends=ends, totals=totals: not totals().worker_lag(ends), "the workers to catch up")
            if totals().lag(ends) and all(each.process.poll() is not None for each in self._trainers):
                self.pipeline.archive()
            eventually(lambda ends=ends, totals=totals: not totals().lag(ends), "the archiver to catch up")

    def wait_for_trainer(self):
        def is_behind():
            position = 0
            with suppress(StoreLost):
                position = read_trainer_state(self.store).position
            return self.pipeline.totals().trainer_is_behind(position, self.pipeline.game)

        eventually(lambda: not is_behind(), "the trainer")

    def members(self):
        return shares(self.admin, self.group)

    def wait_for_members(self, *sizes):
        eventually(lambda: self.members() == sorted(sizes), f"the group to divide the partitions as {sizes}")

    def state(self):
        return self.pipeline.dump()

    def assert_as_without_faults(self, *, trained=False, retried=False):
        """`retried` allows for more duplicates: a write that got no answer may have landed."""
        self.drain()
        if trained:
            self.wait_for_trainer()
        wanted = (self.story.trained if trained else self.story.untrained)[self.told]
        if retried:
            counts = wanted["counts"]
            more = max(self.pipeline.totals().counts.duplicate - counts["duplicate"], 0)
            wanted = wanted | {"counts": counts | {name: counts[name] + more for name in ("received", "duplicate")}}
        self.assert_state(wanted)

    def assert_goes_on_after_a_rebuild(self):
        """Tell one more act. A rebuild has ticks of its own, so the models agree only in what they have learned."""
        self.tell()
        self.assert_as_without_faults()
        self.wait_for_trainer()
        assert read_trainer_state(self.store).lessons == self.story.trained[self.told]["learned"].lessons

    def assert_archived_once(self):
        """Compare the rows of `events` with the story's own records. Only a copy with an id counts as a repeat."""
        sent = [json.loads(line.value) for act in self.story.acts[: self.told] for line in act if line.sound]
        once = {json.dumps(each) if "id" in each else place: each for place, each in enumerate(sent)}.values()
        wanted = Counter(
            (each.get("name"), each.get("player_id") or each["guest_id"], _time(each["time"])) for each in once
        )
        with self.pipeline.system.archive.read() as reading:
            query = "SELECT name, coalesce(player_id, guest_id), epoch_us(time) FROM events"
            found = Counter(reading.db.execute(query).fetchall())
        assert not found - wanted
        assert {player.removeprefix("guest-") for _, player, _ in wanted - found} == self.story.erased

    def assert_as_rebuilt(self):
        self.assert_state(self.story.rebuilt(self.story.acts[: self.told]))

    def assert_state(self, wanted):
        assert_same(self.state(), wanted)


def _time(sent):
    return sent if isinstance(sent, int) else parse_time(sent)


def assert_same(found, wanted):
    """Compare the parts of a state that `wanted` has, and show only what differs."""
    for part, value in wanted.items():
        one, other = found[part], value
        if one != other and isinstance(one, dict):
            key = next(key for key in [*one, *other] if one.get(key) != other.get(key))
            part, one, other = f"{part}[{key!r}]", one.get(key), other.get(key)
        if one != other:
            raise AssertionError(f"{part}: {one!s:.600} is not {other!s:.600}")


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)
