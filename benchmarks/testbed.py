"""A broker for the length of a benchmark, and a fresh Redis and a fresh process for each run on it."""

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from benchmarks.job import ROOT, SHARDS, Job, Result, definition
from consumers.jobs.archiver import Archiver
from consumers.jobs.rebuild import build_generation
from consumers.jobs.system import System, Wiring
from consumers.jobs.trainer import Trainer
from consumers.log import OffsetRange
from consumers.log.address import LogAddress
from consumers.log.kafka.log import KafkaLog
from consumers.store.namespace import read_identity
from consumers.store.server import Server
from tests.support.broker import Broker
from tests.support.processes import Redis

QUIX_PYTHON = ROOT / ".venv" / "quix" / "bin" / "python"


@contextmanager
def kafka() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, Broker(folder) as broker:
        yield broker.servers


@contextmanager
def durable_redis() -> Iterator[Redis]:
    """With its append-only file on, as in a deployment."""
    with tempfile.TemporaryDirectory() as folder, Redis(Path(folder), "--appendonly", "yes") as server:
        yield server


class _SeemsEmpty(KafkaLog):
    """A new store applies what its log already holds. Shown this log, it leaves that to the worker that is measured."""

    def offset_ranges(self) -> dict[int, OffsetRange]:
        return {partition: OffsetRange(start, start) for partition, (start, _) in super().offset_ranges().items()}


@contextmanager
def opened(servers: str, game: str, redis: str, folder: str) -> Iterator[System]:
    """Open the game's store, or make an empty one. Its archive is in `folder`."""
    wiring = Wiring(game, redis, LogAddress(folder, servers), folder)
    with closing(Server(redis)) as server:
        if read_identity(server, game) is None:
            with closing(_SeemsEmpty(servers, game, SHARDS)) as log:
                system = System(wiring, server, log)
                system.any_archive(create=True)
                build_generation(system, definition(game), SHARDS)
        with closing(KafkaLog(servers, game, SHARDS)) as log:
            yield System(wiring, server, log)


def archive(system: System) -> None:
    store = system.namespace.current()
    with closing(Archiver(system.archive, system.log, store.game, store.shards, store.server)) as archiver:
        archiver.drain()


def train(system: System) -> None:
    trainer = Trainer(system)
    while trainer.step():
        pass


def run(
    contender: str,
    servers: str,
    game: str,
    partitions: Iterable[int] = range(SHARDS),
    redis: str = "",
    folder: str = "",
) -> Result:
    """Run a contender on a fresh store, unless a Redis and the folder of its archive are given."""
    if not redis:
        with durable_redis() as server:
            return run(contender, servers, game, partitions, server.url, str(server.folder))
    with closing(KafkaLog(servers, game, SHARDS)) as log:
        offset_ranges = log.offset_ranges()
    job = Job(servers, redis, folder, game, {partition: offset_ranges[partition].end for partition in partitions})
    command = [sys.executable, "-m", "benchmarks.contenders", contender]
    if contender == "quix":
        command = [str(QUIX_PYTHON), "-m", "benchmarks.quix_peer"]
    done = subprocess.run(command, input=msgspec.json.encode(job), stdout=subprocess.PIPE, cwd=ROOT, check=True)
    return msgspec.json.decode(done.stdout, type=Result)
