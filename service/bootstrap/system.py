"""Opens the definition, the store and the log that a command was pointed at."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from consumers.log import Log, outran
from consumers.store.migrations import migrate
from consumers.store.namespace import Namespace, games, name_of, read_identity, stored_game
from consumers.store.server import Server
from consumers.store.shards import read_states
from schemas.game import Game
from schemas.problems import BadInput, Problem
from service.bootstrap.embedded.server import embedded_redis
from service.bootstrap.key_file import KEY_FILE
from service.bootstrap.settings import Settings, read_game

logger = logging.getLogger("onemore")
KAFKA_SHARDS = 8


class NoStore(BadInput):
    """There is none where the command was pointed."""


@dataclass(frozen=True)
class System:
    namespace: Namespace
    log: Log
    embedded: bool
    """Whether Redis is the data folder's own."""


@contextmanager
def open_system(settings: Settings, *, create: bool = True, embedded_shards: int = 1) -> Iterator[System]:
    """Raises Problem if the definition, the store and the log do not belong together."""
    with open_parts(settings, create=create, embedded_shards=embedded_shards) as (game, server, log):
        namespace = Namespace.open(server, game, log, settings.shards)
        if settings.shards and settings.shards != (shards := namespace.current().shards):
            raise BadInput(f"--shards is {settings.shards}, but this store has {shards}, for good. Leave it out.")
        # A worker would notice too, but only after it had moved other shards on.
        before = log.offset_ranges()
        states, after = read_states(namespace.current(), before), log.offset_ranges()
        for partition, state in states.items():
            if state.position < before[partition].start:
                raise outran(partition, before[partition].start, state.position)
            # No worker could tell any more, once new events had filled the gap.
            if state.position > after[partition].end:
                raise Problem(
                    f"The store is ahead of the log: it has read partition {partition} up to {state.position:,}, and "
                    f"the log ends at {after[partition].end:,}. The log has lost records, or is an older copy than "
                    "Redis. Restore a newer log or an older Redis, or run `onemore rebuild`."
                )
        yield System(namespace, log, settings.redis is None)


@contextmanager
def open_parts(
    settings: Settings, *, create: bool, afresh: bool = False, embedded_shards: int = 1
) -> Iterator[tuple[Game, Server, Log]]:
    """With no definition given or in the current folder, it is the one that the store was made with.

    A missing topic is created for a new store, or for one that is to start `afresh`.
    """
    game = read_game(settings.game)
    if not create and settings.redis is None and not (settings.data / "redis").is_dir():
        raise _no_store(f"in {settings.data}")
    _make_private(settings.data)
    with ExitStack() as stack:
        url = settings.redis or stack.enter_context(embedded_redis(settings.data / "redis"))
        server = stack.enter_context(closing(Server(url)))
        game = game or _stored_game(server)
        new = read_identity(server, game.name) is None
        if new and not create:
            raise _no_store(f"for the game {game.name!r} in {server.address if settings.redis else settings.data}")
        log = stack.enter_context(closing(_open_log(settings, game, server, new or afresh, embedded_shards)))
        migrate(server, game.name, log)
        yield game, server, log


def _make_private(data: Path) -> None:
    """Release 1.0 left the log open to other users. A folder that holds other things too stays as it is."""
    with suppress(OSError):
        own = {data / "logs", data / "redis", data / KEY_FILE}
        for folder in {log.parent for log in data.glob("logs/*/log.sqlite3")}:
            for path in (*folder.iterdir(), folder, folder.parent, *[data] * own.issuperset(data.iterdir())):
                if (mode := path.stat().st_mode) & 0o077:
                    path.chmod(mode & 0o700)


def _stored_game(server: Server) -> Game:
    names = games(server)
    if len(names) > 1:
        raise BadInput(f"This store holds several games ({', '.join(names)}). Say which with --game FILE.")
    identity = read_identity(server, names[0]) if names else None
    return stored_game(identity) if identity else Game()


def _open_log(settings: Settings, game: Game, server: Server, create: bool, embedded_shards: int) -> Log:
    if settings.kafka:
        from consumers.log.kafka.log import KafkaLog

        partitions = (settings.shards or KAFKA_SHARDS) if create else None
        if settings.redis:
            return KafkaLog(settings.kafka, game.name, partitions)
        logger.warning(
            "The state is kept in %s, for this machine alone. To share it and the work with others, add --redis.",
            settings.data,
        )
        # In one group, machines would divide the partitions, and each would answer from a part of the players.
        return KafkaLog(settings.kafka, game.name, partitions, private=name_of(server))
    from consumers.log.embedded import EmbeddedLog

    return EmbeddedLog(Path(settings.data, "logs", game.name), settings.shards or embedded_shards)


def _no_store(where: str) -> NoStore:
    return NoStore(
        f"There is no store {where}. Check --data, --redis and --game, or make one with `onemore serve` or "
        "`onemore import`."
    )
