"""Opens the definition, the store and the log that a command was pointed at."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from consumers.log import Log
from consumers.store.namespace import Namespace, games, read_identity, stored_game
from consumers.store.server import Server
from schemas.game import Game
from schemas.problems import BadInput
from service.embedded.server import embedded_redis
from service.settings import Settings, read_game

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
def open_system(settings: Settings, *, create: bool = True) -> Iterator[System]:
    """Raises Problem if the definition, the store and the log do not belong together."""
    with open_parts(settings, create=create) as (game, server, log):
        namespace = Namespace.open(server, game, log, settings.shards or len(log.extents()))
        if settings.shards and settings.shards != (shards := namespace.current().shards):
            raise BadInput(f"--shards is {settings.shards}, but this store has {shards}, for good. Leave it out.")
        yield System(namespace, log, settings.redis is None)


@contextmanager
def open_parts(settings: Settings, *, create: bool) -> Iterator[tuple[Game, Server, Log]]:
    """With no definition given or in the current folder, it is the one that the store was made with."""
    game = read_game(settings.game)
    if not create and settings.redis is None and not (settings.data / "redis").is_dir():
        raise _no_store(f"in {settings.data}")
    with ExitStack() as stack:
        url = settings.redis or stack.enter_context(embedded_redis(settings.data / "redis"))
        server = stack.enter_context(closing(Server(url)))
        game = game or _stored_game(server)
        if not create and read_identity(server, game.name) is None:
            raise _no_store(f"for the game {game.name!r} in {server.address if settings.redis else settings.data}")
        yield game, server, stack.enter_context(closing(_open_log(settings, game)))


def _stored_game(server: Server) -> Game:
    names = games(server)
    if len(names) > 1:
        raise BadInput(f"This store holds several games ({', '.join(names)}). Say which with --game FILE.")
    identity = read_identity(server, names[0]) if names else None
    return stored_game(identity) if identity else Game()


def _open_log(settings: Settings, game: Game) -> Log:
    if settings.kafka:
        from consumers.log.kafka import KafkaLog

        return KafkaLog(settings.kafka, game.name, settings.shards or KAFKA_SHARDS)
    from consumers.log.embedded import EmbeddedLog

    return EmbeddedLog(Path(settings.data, "logs", game.name), settings.shards or 1)


def _no_store(where: str) -> NoStore:
    return NoStore(
        f"There is no store {where}. Check --data, --redis and --game, or make one with `onemore serve` or "
        "`onemore import`."
    )
