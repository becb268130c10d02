"""A log, an archive and an archiver by themselves, with no worker, and ways to interrupt the archiver."""

import json
import subprocess
import uuid
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import pytest

from consumers.archive import SENT_COLUMNS, Archive
from consumers.archive.documents import Documents
from consumers.jobs import archiver as archiver_module
from consumers.jobs.archiver import Archiver
from consumers.jobs.erasure.tombstones import note_erased_claims
from consumers.log import Entry, Origin
from consumers.log.embedded import EmbeddedLog
from consumers.log.kafka.log import KafkaLog
from consumers.log.partitioning import address, digest, owning_shard, player_key
from consumers.runtime import wall_clock
from consumers.store.archived import read_progress, read_rejections
from consumers.store.keys import GameKeys
from consumers.store.server import Server
from consumers.worker import control
from consumers.worker.linking import Handover
from schemas.events import TWIN_PREFIX, guest_twin, spelling_of
from schemas.game import parse_game
from tests.support.pipeline import at

SHARDS = 3


class Rig:
    def __init__(self, name, log, folder, redis_url):
        self.game = parse_game(f'name = "{name}"\nchurn_after = "7d"\nlateness = "1d"')
        self.log, self.folder = log, folder
        self.archive = Archive.open(folder / "archive", name, create=True)
        self.server = Server(redis_url)
        self.store = SimpleNamespace(server=self.server, keys=GameKeys(name))

    def close(self):
        self.server.close()

    def archiver(self, **options):
        """Each has an `Archive` of its own, as another process would."""
        archive = Archive.open(self.folder / "archive", self.game.name)
        return closing(Archiver(archive, self.log, self.game, SHARDS, **{"server": self.server} | options))

    def drain(self):
        with self.archiver() as archiver:
            archiver.drain()
        return self

    def send(self, *events, partition=None):
        """Each is a dictionary or raw bytes. They go to the player's shard, unless a partition is given."""
        entries = []
        for each in events:
            sender = None
            if isinstance(each, dict):
                sender = str(each["player_id"]) if "player_id" in each else guest_twin(str(each["guest_id"]))
            value = json.dumps(each).encode() if isinstance(each, dict) else each
            entries.append(Entry(owning_shard(sender or "", SHARDS) if partition is None else partition, value, sender))
        self.log.append(entries)
        return self

    def tick(self, days):
        self.log.append(control.tick_entries(control.Tick(at(days), SHARDS, 1)))
        return self

    def erase(self, player, days):
        erasure = control.Erasure(digest(spelling_of(player)), at(days), guest=player.startswith(TWIN_PREFIX))
        self.log.append([Entry(owning_shard(player, SHARDS), control.encode(erasure), kind="erasure")])
        return self

    def accept(self, guest, account, days, twin=False):
        """Log the handover with which a worker accepts a link."""
        entry = Handover(address(account), address(guest), b"", twin, at(days)).entry(SHARDS, guest)
        entry.origin = Origin(owning_shard(guest, SHARDS), 0, wall_clock.now(), -1, lineage=1)
        self.log.append([entry])
        return self

    def load(self, *events):
        """Add events as an import does."""
        with staged_file(self.archive, events) as db:
            note_erased_claims(self.archive, db, "staged")
            self.archive.add_events(db, "staged", horizon=self.game.horizon)
        return self

    def links(self, *ids):
        """The account of each linked guest, by the ids that are given and their twins."""
        names = {player_key(name): name for each in ids for name in (each, guest_twin(each))}
        rows = self.query("SELECT guest_key, account_key FROM links ORDER BY sequence")
        return [(names[guest], names[account]) for guest, account in rows]

    def query(self, sql):
        with self.archive.read() as reading:
            return reading.db.execute(sql).fetchall()

    def senders(self):
        """The ids that still have play in the archive. A guest's is its twin id."""
        rows = self.query("SELECT DISTINCT player_id, guest_id FROM events WHERE type <> 'link'")
        return {player or guest_twin(guest) for player, guest in rows}

    def published(self):
        return read_progress(self.store)

    def rejections(self):
        return read_rejections(self.store)

    def log_bytes(self):
        # Read by another process: closing a file here would drop the locks that SQLite holds on it.
        return subprocess.run(["cat", *self.log.folder.iterdir()], capture_output=True, check=True).stdout


@contextmanager
def staged_file(archive, events):
    """Give a connection with the table `staged`, which holds these events as an import would."""
    with archive.connect() as db:
        db.execute(f"CREATE TABLE staged ({', '.join(f'{name} {kind}' for name, kind in SENT_COLUMNS.items())})")
        db.execute(
            """
            INSERT INTO staged BY NAME
            SELECT * REPLACE (make_timestamptz(time) AS time, coalesce(type, 'event') AS type,
                coalesce(maybe_guest, false) AS maybe_guest), '{}' AS properties, now() AS received, 'import' AS source
            FROM (SELECT unnest(from_json(?, '[{"player_id": "VARCHAR", "guest_id": "VARCHAR", "name": "VARCHAR",
                "maybe_guest": "BOOLEAN", "time": "BIGINT", "type": "VARCHAR"}]'), recursive := true))
            """,
            [json.dumps(events)],
        )
        yield db


class Killed(BaseException):
    """Stands for SIGKILL: the archiver that it passes through is never used again."""


_DURABLE_STEPS = [
    (Archive, "add_events"),
    (Archive, "add_links"),
    (Archive, "add_erasures"),
    (Documents, "update"),
    (EmbeddedLog, "append"),
    (EmbeddedLog, "redact"),
    (EmbeddedLog, "rewrite"),
    (KafkaLog, "append"),
    (archiver_module, "keep_rejections"),
    (archiver_module, "drop_rejections"),
]


@contextmanager
def killed_after(count):
    """Raise `Killed` just after the so-manyth step that changes anything. Give the list of the steps taken."""
    taken = []

    def counted(name, step):
        def take(*arguments, **options):
            result = step(*arguments, **options)
            taken.append(name)
            if len(taken) == count:
                raise Killed
            return result

        return take

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for owner, name in _DURABLE_STEPS:
            patch.setattr(owner, name, counted(name, getattr(owner, name)))
        yield taken


@contextmanager
def open_rig(folder, redis_url, kafka=None):
    """Give a `Rig` on an embedded log of its own, or with Kafka's servers on a topic of its own."""
    name = f"g{uuid.uuid4().hex[:12]}"
    log = KafkaLog(kafka, name, SHARDS) if kafka else EmbeddedLog(folder / name / "log", SHARDS)
    with closing(log), closing(Rig(name, log, folder / name, redis_url)) as rig:
        yield rig
