"""Opens the definition, Redis, the log and the archive that a command names, and checks that they belong together."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from consumers.jobs.system import System, Wiring, recorded_identity
from consumers.log import Log, outran
from consumers.log.address import LogAddress
from consumers.log.reading import logged_shards
from consumers.migrations import migrate
from consumers.store.models import has_models
from consumers.store.namespace import Identity, StoreLost, definition_of, games, name_of, read_identity, stored_format
from consumers.store.server import Server
from consumers.store.totals import read_totals
from schemas.errors import BadInput, OnemoreError
from schemas.game import Game
from schemas.play import LIST_VERSION
from service.bootstrap.embedded.server import embedded_redis
from service.bootstrap.key_file import KEY_FILE
from service.bootstrap.settings import Settings, read_game

logger = logging.getLogger("onemore")


class NoStore(BadInput):
    """There is no store where the command was pointed."""

    def __init__(self, where: str) -> None:
        super().__init__(
            f"There is no store {where}. Check --data, --redis, --archive and --game, or make one with `onemore serve` "
            "or `onemore import`."
        )


@contextmanager
def open_system(settings: Settings, *, create: bool = True, adopt: bool = True) -> Iterator[System]:
    """Open a game whose state is ready to use. If Redis has lost that state, it is first restored from the archive.

    With `adopt`, edits of the definition that shape no state become the stored ones. Raises OnemoreError if the
    definition, the store and the log do not belong together.
    """
    with open_parts(settings, create=create) as (system, game):
        if (identity := _identity(system)) is None:
            identity = _create(system, game or Game(), settings.shards)
        game = game and game.assuming_currency(identity.game.assumed_currency)
        _check_fit(identity, game, system.log, settings.shards)
        if not _is_whole(system):
            from consumers.jobs.upkeep import restore

            restore(system)
        _check_positions(system)
        _follow_play_list(system)
        if game and adopt:
            system.namespace.adopt(game)
        yield system


@contextmanager
def open_parts(
    settings: Settings, *, create: bool, afresh: bool = False, force: bool = False
) -> Iterator[tuple[System, Game | None]]:
    """Open a game without checking its state, and upgrade it if it has an older format.

    This also gives the definition that was named, or is in the current folder. A missing topic is created for a new
    store, or for one that is to start `afresh`. With `force`, an upgrade accepts a log that does not fit the store.
    """
    game, location = read_game(settings.game), settings.archive_location
    settings.refuse_unfinished_restore()
    if not create and not settings.has_store:
        raise NoStore(f"in {settings.data}")
    _make_private(settings.data)
    with ExitStack() as stack:
        url = settings.redis or stack.enter_context(embedded_redis(settings.data / "redis"))
        server = stack.enter_context(closing(Server(url)))
        name, exists = _find_game(settings, server, game)
        if not (exists or create):
            raise NoStore(f"for the game {name!r} in {server.address if settings.redis else settings.data}")
        address = _log_address(settings, server)
        log = stack.enter_context(closing(address.open(name, create=afresh or not exists, shards=settings.shards)))
        system = System(Wiring(name, url, address, location, embedded=settings.redis is None), server, log)
        migrate(system, game, force=force)
        yield system, game


def _find_game(settings: Settings, server: Server, given: Game | None) -> tuple[str, bool]:
    """Return the name of the game, and whether Redis or the archive has it already."""
    if given and stored_format(server, given.name):
        return given.name, True
    known = games(server)
    if given or not known:
        from consumers.archive import games_in

        known = sorted({*known, *games_in(settings.archive_location)})
    if given and ("name" in given.model_fields_set or given.name in known):
        return given.name, given.name in known
    logged = sorted(log.parent.name for log in settings.data.glob("logs/*/log.sqlite3")) if not settings.kafka else []
    if not given and len(known) == 1:
        return known[0], True
    if not given and known:
        raise BadInput(f"This store holds several games ({', '.join(known)}). Say which with --game FILE.")
    default = Game().name
    if others := [name for name in known or logged if name != default]:
        raise BadInput(
            f"This store holds the game {others[0]!r}, and Onemore will not start another named {default!r} beside "
            f'it by accident. Give --game a definition with name = "{others[0]}", or with the name of a new game.'
        )
    return default, False


def _identity(system: System) -> Identity | None:
    """Return what Redis says of the store or, if it has been emptied, what the archive says."""
    live = read_identity(system.namespace.server, system.wiring.game)
    return live or recorded_identity(system.any_archive(create=True))


def _create(system: System, game: Game, shards: int | None) -> Identity:
    """Make a new store, unless another process has just done so.

    A log keeps its number of shards, because records that were forwarded under another number would count twice.
    """
    from consumers.jobs.rebuild import build_generation, exclusively

    partitions, written = len(system.log.offset_ranges()), logged_shards(system.log)
    if shards and written and shards != written:
        raise BadInput(
            f"--shards is {shards}, but the log was written for {written}. "
            "That number cannot be changed, so leave the option out."
        )
    if shards and shards > partitions:
        raise BadInput(
            f"--shards is {shards}, but the log has {partitions} partitions. "
            "Leave it out, or add partitions to the topic."
        )
    with exclusively(system):
        if identity := _identity(system):
            return identity
        if written:
            logger.warning(
                "The log was written by a store that neither Redis nor the archive in %s knows, so Onemore makes a new "
                "one from what the log still holds. If that store's archive is elsewhere, stop, and run `onemore "
                "rebuild --force` with that --archive.",
                system.wiring.archive,
            )
        build_generation(system, game, shards or written or partitions)
    return system.namespace.current().identity


def _follow_play_list(system: System) -> None:
    """Rebuild a store that was built under another release's list of the events that are not play."""
    if system.namespace.refresh().identity.play_list == LIST_VERSION:
        return
    from consumers.jobs.rebuild import build_generation, exclusively

    with exclusively(system):
        if (store := system.namespace.refresh()).identity.play_list != LIST_VERSION:
            logger.info("The built-in list of events that are not play has changed, so the store is rebuilt.")
            build_generation(system, store.game, store.shards)


def _check_fit(identity: Identity, game: Game | None, log: Log, shards: int | None) -> None:
    name = identity.game.name
    if identity.log != log.identity:
        raise OnemoreError(
            f"The store of {name!r} was made from another log: its topic or data folder was re-created, or --kafka or "
            "--data names a different one. Point Onemore at the original log, or run `onemore rebuild --force` to go "
            "on with this one. That keeps all that has been archived."
        )
    if game and identity.fingerprint != game.fingerprint():
        old, new = identity.definition, definition_of(game)
        changed = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
        raise OnemoreError(
            f"The store of {name!r} was made under another game definition "
            f"({', '.join(changed) or 'the order of its rules'} changed). Run `onemore rebuild` with this definition "
            "to learn the history under it, or go back to the old one."
        )
    check_shards(identity, shards)


def check_shards(identity: Identity, shards: int | None) -> None:
    if shards and shards != identity.shards:
        raise BadInput(
            f"--shards is {shards}, but this store has {identity.shards}. "
            "That number cannot be changed, so leave the option out."
        )


def _is_whole(system: System) -> bool:
    """Say whether Redis has all of the state, at positions from which the log can carry it on."""
    ranges = system.log.offset_ranges()
    try:
        store = system.namespace.refresh()
        totals = read_totals(store, ranges)
    except StoreLost:
        return False
    return has_models(store) and all(totals.position(each) >= start for each, (start, _) in ranges.items())


def _check_positions(system: System) -> None:
    """Check that the log holds every stored position.

    A worker would notice a fault too late: after it had moved other shards on, or new events had filled the hole.
    """
    before = system.log.offset_ranges()
    totals, after = read_totals(system.namespace.refresh(), before), system.log.offset_ranges()
    for partition, (start, _) in before.items():
        position, end = totals.position(partition), after[partition].end
        if position < start:
            raise outran(partition, start, position)
        if position > end:
            raise OnemoreError(
                f"The store is ahead of the log: it has read partition {partition} up to {position:,}, and the log "
                f"ends at {end:,}. The log has lost records, or is an older copy. Restore the newer log, or run "
                "`onemore rebuild --force` to go on with this one. That keeps all that has been archived."
            )


def _log_address(settings: Settings, server: Server) -> LogAddress:
    folder = str((settings.data / "logs").absolute())
    if not settings.kafka or settings.redis:
        return LogAddress(folder, settings.kafka)
    logger.warning(
        "The state is kept in %s, for this machine alone. To share it and the work with others, add --redis and "
        "--archive.",
        settings.data,
    )
    # In one group, machines would divide the partitions, and each would answer from a part of the players.
    return LogAddress(folder, settings.kafka, private=name_of(server))


def _make_private(data: Path) -> None:
    """Release 1.0 left the log open to other users. A folder that holds other things too stays as it is."""
    with suppress(OSError):
        own = {data / "archive", data / "logs", data / "redis", data / KEY_FILE}
        for folder in {log.parent for log in data.glob("logs/*/log.sqlite3")}:
            for path in (*folder.iterdir(), folder, folder.parent, *[data] * own.issuperset(data.iterdir())):
                if (mode := path.stat().st_mode) & 0o077:
                    path.chmod(mode & 0o700)
