"""Opens the frozen stores of older releases, and compares today's answers with those that were frozen with them."""

import json
import sqlite3
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import pytest

from consumers.log.partitioning import digest, owning_shard
from service.bootstrap.settings import Settings
from service.bootstrap.system import open_system
from tests.support.pipeline import at

HERE = Path(__file__).parent
RECOMPUTED = frozenset({"worker_running", "regressors", "expected_sessions"})
"""These fields depend on running processes, and are absent after any rebuild until the trainer has computed them."""
_KINDS = {"event": 2, "traits": 4, "tick": 5, "erasure": 6, "link": 8, "mark": 9}
_SOURCES = {"live": 0, "import": 16, "backfill": 32}


def thaw(name, folder):
    """Unpack a frozen store, and return its answers."""
    with tarfile.open(HERE / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "answers.json").read_text())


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
    """`kafka-format-2.tar.xz`, replayed under a name of its own into a real topic and a real Redis.

    Release 1.1 made it on Kafka with two shards. It imported `history.jsonl`, took one event of the player `visitor`,
    erased p2 and made a campaign. The archive has its Redis keys as commands, every record of the topic at its offset,
    and the answers that it gave.
    """

    def __init__(self, folder, name, broker, redis):
        from kafka import KafkaProducer

        from consumers.log.kafka.log import KafkaLog

        self.folder, self.answers = folder, thaw("kafka-format-2", folder)
        self.settings = {"kafka": broker.servers, "redis": redis.url, "archive": str(folder / "archive")}
        self.flags = [part for flag, value in self.settings.items() for part in (f"--{flag}", value)]
        self._topic, self._client, self._prefix = f"onemore.{name}.events", redis.client, f"om:{name}:"
        game = folder / "game.toml"
        game.write_text(game.read_text().replace('name = "puzzle"', f'name = "{name}"'))

        frozen = msgspec.msgpack.decode((folder / "store.msgpack").read_bytes())
        with closing(KafkaLog(broker.servers, name, 2)) as log:
            identity = log.identity
        with closing(KafkaProducer(bootstrap_servers=broker.servers, linger_ms=50)) as producer:
            for partition, records in enumerate(frozen["partitions"]):
                for key, value, headers in records:
                    producer.send(self._topic, value, key, list(map(tuple, headers)), partition)
            producer.flush()
        for command, key, *values in frozen["redis"]:
            redis.client.execute_command(command, key.replace(b"om:puzzle:", self._prefix.encode(), 1), *values)
        stored = json.loads(redis.client.get(self._prefix + "identity"))
        stored |= {"log": identity, "definition": stored["definition"] | {"name": name}}
        redis.client.set(self._prefix + "identity", json.dumps(stored))

    def lose_start(self, records=600):
        from kafka import KafkaAdminClient, TopicPartition

        with closing(KafkaAdminClient(bootstrap_servers=self.settings["kafka"])) as admin:
            admin.delete_records({TopicPartition(self._topic, partition): records for partition in (0, 1)})
        return self

    def produce(self, *events):
        """Write events as a backend does."""
        from kafka import KafkaProducer

        with closing(KafkaProducer(bootstrap_servers=self.settings["kafka"])) as producer:
            for each in events:
                partition = owning_shard(each.get("player_id") or each["guest_id"], 2)
                producer.send(self._topic, json.dumps(each).encode(), partition=partition)
            producer.flush()

    def open(self):
        return opened(self.folder, **self.settings)
