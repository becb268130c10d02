"""Opens the frozen stores of older releases, and compares today's answers with those that were frozen with them."""

import json
import sqlite3
import struct
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

from consumers.log.address import LogAddress
from consumers.log.partitioning import digest, owning_shard
from consumers.runtime.wall_clock import now
from schemas.times import YEAR_5000
from service.bootstrap.settings import Settings
from service.bootstrap.system import open_system
from tests.support.pipeline import at

HERE = Path(__file__).parent
RECOMPUTED = frozenset({"worker_running", "regressors", "expected_sessions"})
"""These fields depend on running processes, and are absent after any rebuild until the trainer has computed them."""
_KINDS = {"event": 2, "rejection": 3, "traits": 4, "tick": 5, "erasure": 6, "link": 8, "mark": 9}
_SOURCES = {"live": 0, "import": 16, "backfill": 32}


def thaw(name, folder):
    """Unpack a frozen store, and return its answers."""
    with tarfile.open(HERE / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "answers.json").read_text())


def assert_holds_as_corrected(answer, frozen, path, but=RECOMPUTED):
    """Compare with an answer of release 1.0 or 1.1, leaving out the figures that 2.0 has corrected."""
    if path == "/v1/comparisons" and "comparisons" in frozen:
        # Comparisons have gained measures, which share the 5% and so move the intervals. The counts must hold.
        rows = [row for row in answer["comparisons"] if row["measure"] in ("d1", "d7", "d30", "value")]
        answer, but = answer | {"comparisons": rows}, but | {"low", "high", "message"}
    if path == "/v1/progress":
        # Stop rates were too low, because they counted recent players who had moved on. The counts must hold.
        but = but | {"known", "stop_rate", "expected_stop_rate"}
    assert_holds(answer, frozen, path, but)


def assert_holds(answer, frozen, path, but=RECOMPUTED):
    """Answers may have gained fields."""
    if isinstance(frozen, dict):
        for key in frozen.keys() - but:
            assert_holds(answer[key], frozen[key], f"{path}.{key}", but)
    elif isinstance(frozen, list):
        for index, (new, old) in enumerate(zip(answer, frozen, strict=True)):
            assert_holds(new, old, f"{path}[{index}]", but)
    else:
        assert answer == (pytest.approx(frozen, abs=2e-6) if isinstance(frozen, float) else frozen), path


@contextmanager
def opened(folder, **settings):
    game = folder / "game.toml"
    with open_system(Settings(game if game.exists() else None, folder / "onemore-data", **settings)) as system:
        yield system


class OldLog:
    """Writes an embedded log of one shard as release 1.1 did, in a data folder that has no Redis."""

    def __init__(self, folder):
        (folder / "game.toml").write_text('name = "old"')
        self._path = folder / "onemore-data" / "logs" / "old" / "log.sqlite3"
        self._path.parent.mkdir(parents=True)
        self.end = 0
        with closing(sqlite3.connect(self._path)) as db:
            db.executescript("""
                PRAGMA journal_mode = WAL;
                CREATE TABLE log (identity TEXT NOT NULL, received INTEGER NOT NULL);
                CREATE TABLE partitions (id INTEGER PRIMARY KEY, length INTEGER NOT NULL);
                CREATE TABLE replacements (part INTEGER, position INTEGER, value BLOB NOT NULL);
                CREATE TABLE records_0 (
                    position INTEGER PRIMARY KEY, player BLOB, kind INTEGER NOT NULL, received INTEGER NOT NULL,
                    origin BLOB, value BLOB NOT NULL
                );
                INSERT INTO log VALUES ('an old log', 0);
                INSERT INTO partitions VALUES (0, 0);
                PRAGMA user_version = 2;
            """)

    def write(self, *values, kind="event", source="live"):
        with closing(sqlite3.connect(self._path)) as db, db:
            for value in values:
                player = digest(value["player_id"]) if "player_id" in value else None
                row = self.end, player, _KINDS[kind] + _SOURCES[source], at(500), msgspec.json.encode(value)
                db.execute("INSERT INTO records_0 VALUES (?, ?, ?, ?, NULL, ?)", row)
                self.end += 1
            db.execute("UPDATE partitions SET length = ?", (self.end,))
        return self

    def mark(self, day=400, **fields):
        """Record a rebuild that ran on this day."""
        return self.write(
            {"epoch": self.end, "shards": 1, "cut": {0: self.end}, "time": at(day), **fields}, kind="mark"
        )


class OldKafkaStore:
    """`kafka-format-2.tar.xz`, replayed under a name of its own into a real Redis and a real topic.

    Release 1.1 made it on Kafka with two shards. It imported `history.jsonl`, took one event of the player `visitor`,
    erased p2 and made a campaign. The archive has its Redis keys as commands, every record of the topic at its offset,
    and the answers that it gave. Without a broker the records go into an embedded log, which is quicker.
    """

    def __init__(self, folder, name, redis, broker=None):
        self.folder, self.answers = folder, thaw("kafka-format-2", folder)
        self.settings = {"kafka": broker and broker.servers, "redis": redis.url, "archive": str(folder / "archive")}
        self.flags = [part for flag, value in self.settings.items() for part in (f"--{flag}", value)]
        self._name, self._topic = name, f"onemore.{name}.events"
        self._address = LogAddress(str(folder / "onemore-data" / "logs"), self.settings["kafka"])
        game = folder / "game.toml"
        game.write_text(game.read_text().replace('name = "puzzle"', f'name = "{name}"'))

        frozen, prefix = msgspec.msgpack.decode((folder / "store.msgpack").read_bytes()), f"om:{name}:"
        with closing(self._address.open(name, create=True, shards=2)) as log:
            identity = log.identity
        self._write([(partition, *record) for partition in (0, 1) for record in frozen["partitions"][partition]])
        for command, key, *values in frozen["redis"]:
            redis.client.execute_command(command, key.replace(b"om:puzzle:", prefix.encode(), 1), *values)
        stored = json.loads(redis.client.get(prefix + "identity"))
        stored |= {"log": identity, "definition": stored["definition"] | {"name": name}}
        redis.client.set(prefix + "identity", json.dumps(stored))

    def lose_start(self, records=600):
        if self._address.kafka:
            with closing(KafkaAdminClient(bootstrap_servers=self._address.kafka)) as admin:
                admin.delete_records({TopicPartition(self._topic, partition): records for partition in (0, 1)})
        else:
            with closing(self._address.open(self._name)) as log:
                log.trim({0: records, 1: records}, YEAR_5000)
        return self

    def produce(self, *events):
        """Write events as a backend does."""
        homes = [owning_shard(each.get("player_id") or each["guest_id"], 2) for each in events]
        self._write([(home, None, json.dumps(each).encode(), []) for home, each in zip(homes, events, strict=True)])

    def open(self):
        return opened(self.folder, **self.settings)

    def _write(self, records):
        if self._address.kafka:
            with closing(KafkaProducer(bootstrap_servers=self._address.kafka, linger_ms=50)) as producer:
                for partition, key, value, headers in records:
                    producer.send(self._topic, value, key, list(map(tuple, headers)), partition)
                producer.flush()
            return
        with closing(sqlite3.connect(Path(self._address.folder, self._name, "log.sqlite3"))) as db, db:
            for partition, _, value, headers in records:
                marks = dict(headers)
                code = _KINDS[marks.get("onemore-kind", b"event").decode()]
                code += _SOURCES[marks.get("onemore-source", b"live").decode()]
                if origin := marks.get("onemore-origin"):
                    origin = msgspec.msgpack.encode(struct.unpack(f">i{len(origin) // 8}q", origin))
                db.execute(
                    f"INSERT INTO records_{partition} SELECT length, NULL, ?, ?, ?, ? FROM partitions WHERE id = ?",
                    (code, now(), origin, value, partition),
                )
                db.execute("UPDATE partitions SET length = length + 1 WHERE id = ?", (partition,))
