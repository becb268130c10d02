"""The real log, Redis, worker and trainer in the test's own thread, with ticks written by hand."""

import json
from collections import Counter, defaultdict
from contextlib import closing

import msgspec

from consumers.jobs.trainer import Trainer
from consumers.log import Entry
from consumers.log.embedded import EmbeddedLog
from consumers.log.partitioning import digest, owning_shard
from consumers.store.models import kept_labels, read_days, read_model, read_trainer_state
from consumers.store.namespace import Namespace
from consumers.store.players import all_players, key_of, read_accounts
from consumers.store.server import Server
from consumers.store.totals import read_totals
from consumers.worker import control
from consumers.worker.loop import Worker
from schemas.events import TWIN_PREFIX, guest_twin, spelling_of
from schemas.game import parse_game
from schemas.times import DAY, parse_time
from service.bootstrap.system import System
from service.queries.scoring import Scorer

START = parse_time("2024-01-01T00:00:00Z")


def at(days):
    return START + round(days * DAY)


def event(player, days, name="play", **fields):
    """An event so many days after START. Fields that no event has become its properties."""
    own = {
        key: fields.pop(key) for key in ("id", "type", "duration", "events", "guest_id", "maybe_guest") if key in fields
    }
    return {"player_id": player, "name": name, "time": at(days), "properties": fields, **own}


def guest_event(guest, days, name="play", **fields):
    """An event that names only a guest."""
    sent = event(guest, days, name, **fields)
    return {"guest_id": sent.pop("player_id"), **sent}


def in_doubt(*events):
    """The events as a format sends them that has one field for accounts and guests."""
    return [each | {"maybe_guest": True} for each in events]


def link(guest, account, days):
    return {"type": "link", "guest_id": guest, "player_id": account, "time": at(days)}


def dump(store, partitions=()):
    """Players, lessons, counts and models, in a form that does not depend on batches, workers or shards."""
    totals = read_totals(store, partitions)
    lessons = sorted(msgspec.msgpack.encode(lesson) for lesson in kept_labels(store))
    return {
        "players": {player.id: player for _, player in all_players(store)},
        "lessons": lessons,
        "counts": dict(totals.counts) | {"by_reason": dict(totals.rejected), "missing": dict(totals.unusable)},
        "census": (totals.players, totals.sessions, totals.new, totals.finished, totals.settled),
        "counters": counters(store),
        "ids": (totals.aliases, totals.refused_links, totals.excluded),
        "clock": totals.clock,
        "days": read_days(store),
        "learned": read_trainer_state(store),
    }


def counters(store):
    """Every table of the analysts' counters, added up over the shards, by its key without the shard's prefix."""
    tables = defaultdict(Counter)
    for key in set(store.server.scan(store.prefix + "{*}:counters:*")):
        table = tables[key.partition(b"}:")[2]]
        if b":sizes:" in key:
            reply = store.server.call("ZRANGE", key, 0, -1, "WITHSCORES")
            table.update(dict(zip(reply[::2], map(int, reply[1::2]), strict=True)))
        else:
            for field, row in store.server.call("HGETALL", key).items():
                table.update({(int(field), column): cell for column, cell in enumerate(json.loads(row))})
    return {key: dict(table) for key, table in tables.items()}


class Pipeline:
    def __init__(self, name, definition, redis_url, folder, shards=1, log=None):
        self.game = parse_game(f'name = "{name}"\n{definition}')
        self.log = log or EmbeddedLog(folder, shards)
        self.namespace = Namespace.open(Server(redis_url), self.game, self.log, shards)
        self.system = System(self.namespace, self.log, embedded=False)
        self.store = self.namespace.current()
        self.epoch = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.log.close()
        self.store.server.close()

    def send(self, *events, partition=None):
        """Each is a dictionary or raw bytes. They go to the player's home, unless a partition is given."""
        entries = []
        for each in events:
            player = each.get("player_id") if isinstance(each, dict) else None
            if isinstance(each, dict) and "player_id" not in each and "guest_id" in each:
                player = guest_twin(str(each["guest_id"]))
            value = json.dumps(each).encode() if isinstance(each, dict) else each
            shard = owning_shard(str(player), self.store.shards) if partition is None else partition
            entries.append(Entry(shard, value, None if player is None else str(player)))
        self.log.append(entries)
        return self

    def tick(self, days, *gaps, **fields):
        """With only the gaps that are given."""
        tick = control.Tick(at(days), self.store.shards, self.epoch, gaps, **fields)
        self.log.append(control.tick_entries(tick))
        return self

    def follow(self):
        """Go on with the generation and the epoch that an import or a rebuild has left."""
        self.store = self.namespace.refresh()
        self.epoch = self.totals().epoch
        return self

    def restart_with(self, definition):
        """Store an edited definition, as another process does when it starts to serve. Gives that one's namespace."""
        game = parse_game(f'name = "{self.game.name}"\n{definition}')
        namespace = Namespace.open(self.store.server, game, self.log, None)
        namespace.publish_definition()
        return namespace

    def erase(self, player, days):
        erasure = control.encode(
            control.Erasure(digest(spelling_of(player)), at(days), guest=player.startswith(TWIN_PREFIX))
        )
        self.log.append([Entry(owning_shard(player, self.store.shards), erasure, kind="erasure")])
        return self

    def work(self, **options):
        with closing(Worker(self.namespace.current, self.log, **options)) as worker:
            while self.totals().lag(self.log.offset_ranges()):
                worker.step(0.05)
        return self

    def train(self, seconds=0):
        trainer = Trainer(self.store)
        while trainer.step(seconds):
            pass
        return self

    def totals(self):
        return read_totals(self.store, self.log.offset_ranges())

    def player(self, player_id):
        [found] = read_accounts(self.store, [key_of(self.store, player_id)])
        return found and found[1]

    def lessons(self, player_id=None):
        """Those that the trainer has not trimmed, oldest first."""
        found = [each for each in kept_labels(self.store) if player_id is None or each.player == digest(player_id)]
        return sorted(found, key=lambda lesson: (lesson.past.end, lesson.past.sessions))

    def risk(self, player_id):
        totals = self.totals()
        return Scorer(self.store, read_model(self.store), totals, totals.clock).risk(self.player(player_id))

    def dump(self):
        return dump(self.store, self.log.offset_ranges())
