"""One game's part of Redis: what it was made from, and which generation of its state is live."""

import math
import re
import secrets
import time
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from consumers.log import Log
from consumers.log.reading import logged_roles_since, logged_shards
from consumers.players.rules import Rules
from consumers.runtime.wall_clock import now
from consumers.store.fence import swap
from consumers.store.keys import GAMES, NAME, GameKeys, ModelKeys, RankingKeys, ShardKeys
from consumers.store.server import Server
from schemas.game import Game
from schemas.problems import BadInput, Problem

FORMAT = 3
_TRUSTED_FOR = 0.1


class Identity(msgspec.Struct, frozen=True):
    format: int
    generation: int
    fingerprint: str
    definition: dict[str, Any]
    shards: int
    log: str
    starts: dict[int, int]
    """Where each partition began when this generation did. Any other partition begins at 0."""
    migrations: tuple[str, ...] = ()
    """Those that have yet to finish before the store is wholly in its `format`."""
    defined_at: int = 0
    """When the definition was stored, on the wall clock."""
    roles_since: int = 0
    """When the store was upgraded from format 2. Until then, guests were also logged as `player_id`."""

    @classmethod
    def of(cls, game: Game, log: Log, shards: int | None, replacing: "Identity | None" = None) -> "Identity":
        """A log keeps its number of shards: forwards to the homes of another number would count a second time."""
        starts = {partition: offsets.start for partition, offsets in log.offset_ranges().items()}
        # Anyone who may write to the topic can write a tick, so the store's number yields only to the operator's.
        stored = replacing.shards if replacing and replacing.log == log.identity else None
        logged = logged_shards(log)
        written = logged if shards and shards == logged else stored or logged
        if shards and written and shards != written:
            raise BadInput(f"--shards is {shards}, but the log was written for {written}, for good. Leave it out.")
        shards = shards or written or len(starts)
        if shards > len(starts):
            raise BadInput(
                f"--shards is {shards}, but the log has {len(starts)} partitions. "
                "Leave it out, or add partitions to the topic."
            )
        generation = replacing.generation + 1 if replacing else 1
        fingerprint, definition = game.fingerprint(), _definition(game)
        roles_since = replacing.roles_since if replacing and stored else logged_roles_since(log, now())
        return cls(FORMAT, generation, fingerprint, definition, shards, log.identity, starts, (), now(), roles_since)


@dataclass(frozen=True, eq=False)
class Store:
    """One generation of a game's state."""

    server: Server
    identity: Identity
    game: Game

    @property
    def shards(self) -> int:
        return self.identity.shards

    @cached_property
    def lineage(self) -> int:
        """Equal for stores that the same log brings to the same state, so that one can take the other's handovers."""
        made_from = self.identity.fingerprint, sorted(item for item in self.identity.starts.items() if item[1])
        return xxh3_64_intdigest(msgspec.msgpack.encode(made_from)) >> 1 | 1

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.game)

    @cached_property
    def keys(self) -> GameKeys:
        return GameKeys(self.game.name)

    @cached_property
    def prefix(self) -> str:
        return self.keys.generation(self.identity.generation)

    @cached_property
    def model_keys(self) -> ModelKeys:
        return ModelKeys(self.prefix)

    @cached_property
    def ranking_keys(self) -> RankingKeys:
        return RankingKeys(self.prefix)

    @cached_property
    def shard_keys(self) -> list[ShardKeys]:
        return [ShardKeys(self.prefix, shard) for shard in range(self.shards)]


class Namespace:
    """Follows the live generation and the stored definition. Safe to share between threads.

    Code that runs for long must ask for `current()` at each step, and keep nothing that it took from an earlier store.
    """

    def __init__(self, store: Store) -> None:
        self.server = store.server
        self.keys = store.keys
        self._store = store
        self._checked = -math.inf  # A child process is handed a store that may be seconds old.

    @classmethod
    def open(cls, server: Server, game: Game, log: Log, shards: int | None) -> "Namespace":
        """Make the store if there is none. Raises Problem, having changed nothing, if it does not fit."""
        identity = read_identity(server, game.name) or _register(server, game.name, Identity.of(game, log, shards))
        if identity.log != log.identity:
            raise Problem(
                f"The store of {game.name!r} was made from another log: its topic or data folder was re-created, or "
                "--kafka or --data names a different one. Point Onemore at the original log, or run "
                "`onemore rebuild --force` to start again from this one."
            )
        if identity.fingerprint != game.fingerprint():
            changed = {key for key, value in _definition(game).items() if identity.definition.get(key) != value}
            changed |= identity.definition.keys() - _definition(game).keys()
            raise Problem(
                f"The store of {game.name!r} was made under another game definition "
                f"({', '.join(sorted(changed)) or 'the order of its rules'} changed). Run `onemore rebuild` with this "
                "definition to replay the log under it, or go back to the old one."
            )
        return cls(Store(server, identity, game))

    def current(self) -> Store:
        """The same object for as long as the generation and the stored definition stay the same."""
        if time.monotonic() - self._checked > _TRUSTED_FOR:
            self.refresh()
        return self._store

    def refresh(self) -> Store:
        store = self._store
        # An emptied Redis is filled again from the log, under the identity that it had.
        found = read_identity(self.server, store.game.name) or _register(self.server, store.game.name, store.identity)
        if found.log != store.identity.log:
            raise Problem("The store was rebuilt from another log while this process ran. Start the process again.")
        if _has_lost_an_edit(found, known := store.identity):
            restored = replace(found, definition=known.definition, defined_at=known.defined_at)
            switch(self.server, found, restored)
            found = restored
        if found != known:
            self._store = Store(self.server, found, stored_game(found))
        self._checked = time.monotonic()
        return self._store

    def publish_definition(self) -> None:
        """Make this process's definition the stored one, which every running process then follows.

        The two can differ only in settings that shape no state, such as the global holdout. If a rebuild has just
        switched to a definition that differs in more, that one stands.
        """
        game = self._store.game
        definition, live = _definition(game), self.refresh().identity
        while live.fingerprint == game.fingerprint() and live.definition != definition:
            edited = replace(live, definition=definition, defined_at=max(now(), live.defined_at + 1))
            switched = switch(self.server, live, edited)
            live = self.refresh().identity
            if switched:
                return


def games(server: Server) -> list[str]:
    return sorted(name.decode() for name in server.call("SMEMBERS", GAMES))


def name_of(server: Server) -> str:
    server.call("SETNX", NAME, secrets.token_hex(6))
    return str(server.call("GET", NAME).decode())


def read_identity(server: Server, name: str) -> Identity | None:
    stored = server.call("GET", GameKeys(name).identity)
    if stored is None:
        return None
    if (version := msgspec.json.decode(stored)["format"]) > FORMAT:
        raise Problem(
            f"The store of {name!r} has format {version}, and this Onemore reads up to format {FORMAT}. "
            "A newer release wrote it: upgrade Onemore."
        )
    return msgspec.json.decode(stored, type=Identity)


def stored_game(identity: Identity) -> Game:
    return Game.model_validate(identity.definition)


def switch(server: Server, old: Identity, new: Identity) -> bool:
    """Make `new` the identity, if `old` still is."""
    key = GameKeys(stored_game(new).name).identity
    stored = server.call("GET", key) or b"null"
    return msgspec.json.decode(stored, type=Identity | None) == old and swap(
        server, key, stored, msgspec.json.encode(new)
    )


def drop_generations(store: Store) -> None:
    """Delete every generation but this one."""
    own, numbered = store.prefix.encode(), re.compile(re.escape(store.keys.prefix).encode() + rb"\d+:")
    others = (key for key in store.server.scan(store.keys.prefix + "*") if numbered.match(key))
    doomed = (key for key in others if not key.startswith(own))
    while keys := list(islice(doomed, 2000)):
        store.server.calls([("UNLINK", key) for key in keys])


def _register(server: Server, name: str, identity: Identity) -> Identity:
    server.call("SADD", GAMES, name)
    swap(server, GameKeys(name).identity, b"", msgspec.json.encode(identity))
    return read_identity(server, name) or identity


def _has_lost_an_edit(found: Identity, known: Identity) -> bool:
    """Whether Redis went back to an earlier definition, as it does when it loses writes or is restored."""
    same_state = (found.generation, found.fingerprint) == (known.generation, known.fingerprint)
    return same_state and found.defined_at < known.defined_at and found.definition != known.definition


def _definition(game: Game) -> dict[str, Any]:
    return game.model_dump(mode="json", exclude_unset=True, exclude_none=True)
