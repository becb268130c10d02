"""The real log, archive, Redis, worker, archiver and trainer in the test's own thread, with ticks written by hand."""

import json
from contextlib import closing
from typing import NamedTuple

from consumers.history.training import TrainingSessions
from consumers.jobs.archiver import Archiver
from consumers.jobs.rebuild import build_generation, rebuild
from consumers.jobs.system import System, Wiring
from consumers.jobs.trainer import Trainer
from consumers.jobs.upkeep import restore
from consumers.log import Entry
from consumers.log.address import LogAddress
from consumers.log.partitioning import digest, owning_shard, player_key
from consumers.models.risk.batch import release_windows, released
from consumers.players.fold import fold
from consumers.players.player import SessionStats
from consumers.store.models import read_learned, read_model
from consumers.store.namespace import Namespace, read_identity
from consumers.store.players import all_players, key_of, read_accounts
from consumers.store.server import Server
from consumers.store.totals import read_totals
from consumers.worker import control
from consumers.worker.loop import Worker
from schemas.events import TWIN_PREFIX, qualified_id, spelling_of
from schemas.game import parse_game
from schemas.times import DAY, parse_time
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


class Label(NamedTuple):
    """One labelled training row. The silence is None for a player who had finished the game."""

    player: int
    past: SessionStats
    before: int
    after: int
    silence: int | None
    value: float


class Interval(NamedTuple):
    player: int
    past: SessionStats
    since: int
    until: int
    silence: int
    censored: bool


def training_rows(system):
    """Every label and survival interval that has been released by the watermark, oldest first."""
    store = system.namespace.refresh()
    game, timeline = store.game, read_totals(store).timeline
    with closing(TrainingSessions(game)) as sessions, system.history() as history:
        windows = release_windows(0, timeline.cutoff, game)
        sessions.add_ended_in(history, windows, timeline.outages())
        labels, intervals = released(
            sessions.ended_in(windows), sessions.texts, timeline.gaps, 0, timeline.cutoff, game
        )

    def rows(arrays, *columns):
        pasts = [SessionStats(*past) for past in arrays.pasts.tolist()]
        return zip(arrays.players.tolist(), pasts, *(column.tolist() for column in columns), strict=True)

    labelled = rows(labels, labels.before, labels.after, labels.silence, labels.value)
    return (
        [Label(*row, None if silence < 0 else silence, value) for *row, silence, value in labelled],
        [
            Interval(*row)
            for row in rows(intervals, intervals.since, intervals.until, intervals.silence, intervals.censored)
        ],
    )


def players_of(store):
    """By id. Old sessions are folded whenever a player is next written, so here all are folded alike."""
    timeline, players = read_totals(store).timeline, {}
    for _, player in all_players(store):
        fold(player, timeline.too_late_until, store.rules, timeline.outages())
        players[player.id] = player
    return players


def dump(system):
    """Players, training rows, counts and models, in a form that does not depend on batches, workers or shards."""
    store = system.namespace.refresh()
    totals, learned = read_totals(store), read_learned(store)
    labels, intervals = training_rows(system)
    return {
        "players": players_of(store),
        "labels": labels,
        "intervals": intervals,
        "counts": dict(totals.counts) | {"by_reason": dict(totals.rejected), "missing": dict(totals.unusable)},
        "totals": (totals.players, totals.sessions, totals.new, totals.finished),
        "ids": (totals.aliases, totals.refused_links, totals.excluded),
        "clock": totals.clock,
        "days": {day: counts.to_bytes() for day, counts in learned.days.items()},
        "learned": learned.state,
    }


class Pipeline:
    """A game with its log and its archive in `folder`, unless Kafka's servers or an archive's location is given."""

    def __init__(self, name, definition, redis_url, folder, shards=1, kafka=None, archive=None):
        self.game = parse_game(f'name = "{name}"\n{definition}')
        address, server = LogAddress(str(folder / "logs"), kafka), Server(redis_url)
        self.log = address.open(name, create=True, shards=shards)
        self.system = System(Wiring(name, redis_url, address, str(archive or folder / "archive")), server, self.log)
        self.namespace = self.system.namespace
        if read_identity(server, name) is None:
            self.system.any_archive(create=True)
            build_generation(self.system, self.game, shards)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.log.close()
        self.namespace.server.close()

    @property
    def store(self):
        return self.namespace.refresh()

    def send(self, *events, partition=None):
        """Each is a dictionary or raw bytes. They go to the player's home, unless a partition is given."""
        entries, shards = [], self.store.shards
        for each in events:
            player = None
            if isinstance(each, dict) and "player_id" in each:
                player = str(each["player_id"])
            elif isinstance(each, dict) and "guest_id" in each:
                player = qualified_id(str(each["guest_id"]), "guest")
            value = json.dumps(each).encode() if isinstance(each, dict) else each
            entries.append(Entry(owning_shard(str(player), shards) if partition is None else partition, value, player))
        self.log.append(entries)
        return self

    def tick(self, days, *gaps, **fields):
        """With only the gaps that are given."""
        store = self.store
        tick = control.Tick(at(days), store.shards, store.identity.generation, gaps, **fields)
        self.log.append(control.tick_entries(tick))
        return self

    def erase(self, player, days):
        """Log the erasure of one id. The archiver finds the player's others."""
        erasure = control.Erasure(digest(spelling_of(player)), at(days), guest=player.startswith(TWIN_PREFIX))
        self.log.append([Entry(owning_shard(player, self.store.shards), control.encode(erasure), kind="erasure")])
        return self

    def apply(self, **options):
        """Run a worker alone, until it has applied the whole log."""
        with closing(Worker(self.namespace.current, self.log, **options)) as worker:
            while self.totals().worker_lag(self.log.offset_ranges()):
                worker.step(0.05)
        return self

    def archive(self):
        """Run an archiver alone, until it has read the whole log."""
        store = self.store
        with closing(Archiver(self.system.archive, self.log, store.game, store.shards, store.server)) as archiver:
            archiver.drain()
        return self

    def work(self, **options):
        """Run both, until neither has anything left of what the other wrote."""
        while self.totals().lag(self.log.offset_ranges()):
            self.apply(**options).archive()
        return self

    def train(self):
        trainer = Trainer(self.system)
        while trainer.step():
            pass
        return self

    def rebuild(self, definition=None, **options):
        if definition is not None:
            self.game = parse_game(f'name = "{self.game.name}"\n{definition}')
        rebuild(self.system, self.game, **options)
        return self

    def lose_redis(self):
        """Delete all of the game's keys, and have it restored as the trainer would."""
        server = self.namespace.server
        for key in list(server.scan(self.namespace.keys.prefix + "*")):
            server.call("DEL", key)
        restore(self.system)
        return self

    def restart_with(self, definition):
        """Store an edited definition, as another process does when it starts to serve. Gives that one's namespace."""
        namespace = Namespace(self.namespace.server, self.game.name, self.log.identity)
        namespace.adopt(parse_game(f'name = "{self.game.name}"\n{definition}'))
        return namespace

    def history(self):
        return self.system.history()

    def totals(self):
        return read_totals(self.store, self.log.offset_ranges())

    def player(self, player_id):
        store = self.store
        [found] = read_accounts(store, [key_of(store, player_id)])
        return found and found[1]

    def labels(self, player_id=None):
        """Those that have been released, oldest first."""
        labels, _ = training_rows(self.system)
        return [each for each in labels if player_id is None or each.player == player_key(player_id)]

    def risk(self, player_id):
        store, totals = self.store, self.totals()
        scorer = Scorer(store.rules, read_model(store), totals.timeline, totals.played, totals.clock)
        return scorer.risk(self.player(player_id))

    def dump(self):
        return dump(self.system)
