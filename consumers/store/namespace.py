"""One game's part of Redis: which generation of its state is live, and what that was built from."""

import math
import re
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from consumers.players.rules import Rules
from consumers.runtime.wall_clock import now
from consumers.store.fence import swap
from consumers.store.keys import GAMES, NAME, GameKeys, ModelKeys, RankingKeys, ShardKeys
from consumers.store.server import Server
from schemas.errors import OnemoreError, Unavailable
from schemas.game import Game

FORMAT = 3
_TRUSTED_FOR = 0.1


class StoreLost(Unavailable):
    """Redis lacks state that a rebuild wrote. It was emptied, or a newer generation has just replaced this one."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"Redis does not have {what}. If it has lost data, the trainer rebuilds the state from the archive, and "
            "nothing is lost. Try again in a moment."
        )


class Identity(msgspec.Struct, frozen=True, kw_only=True):
    """What a generation was built from. Redis holds the live one's, and the archive a copy of the latest."""

    format: int = FORMAT
    generation: int
    fingerprint: str
    definition: dict[str, Any]
    defined_at: int
    """When the definition was stored, on the wall clock."""
    shards: int
    log: str
    archive: str
    redis: str
    """The random names of the three parts, by which a process notices that it was given another."""
    starts: dict[int, int]
    """The offset in each partition at which the archive ended, and the workers began. Any other begins at 0."""
    batch: int
    imports: int
    late: int
    """The archive's counts of commits, of imports and of late events, when the models were last learned afresh."""
    built_at: int
    forgotten_lessons: int = 0
    """How many more lessons earlier generations had, such as erased players'. It keeps the metric from falling."""
    play_list: str = ""
    """The version of the built-in list of events that are not play."""

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        """Decode a stored identity. Raises OnemoreError for the identity of another format."""
        if (version := msgspec.json.decode(stored)["format"]) != FORMAT:
            remedy = "A newer release wrote it: upgrade Onemore." if version > FORMAT else "Start Onemore again."
            raise OnemoreError(f"The store has format {version}, and this Onemore reads format {FORMAT}. {remedy}")
        return msgspec.json.decode(stored, type=cls)

    @property
    def game(self) -> Game:
        return Game.model_validate(self.definition)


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

    def check_readable(self) -> None:
        """Raise Unavailable if Redis cannot be read. This is no PING, which Redis refuses on a full disk."""
        self.server.call("EXISTS", self.keys.identity)


class Namespace:
    """Follows the live generation and the stored definition. Safe to share between threads.

    Code that runs for long must ask for `current()` at each step, and keep nothing that it took from an earlier store.
    """

    def __init__(self, server: Server, name: str, log: str) -> None:
        self.server = server
        self.keys = GameKeys(name)
        self.last_known: Store | None = None
        """The store that was live when Redis last answered."""
        self._name, self._log = name, log
        self._checked = -math.inf

    def current(self) -> Store:
        """Return the same object for as long as the generation and the stored definition stay the same."""
        if self.last_known is None or time.monotonic() - self._checked > _TRUSTED_FOR:
            return self.refresh()
        return self.last_known

    def refresh(self) -> Store:
        """Read which generation is live. Raises StoreLost while Redis has none."""
        store, found = self.last_known, read_identity(self.server, self._name)
        if found is None:
            raise StoreLost(f"the game {self._name!r}")
        if found.log != self._log:
            raise OnemoreError(
                "The store was rebuilt from another log while this process ran. Start the process again."
            )
        if store and _has_lost_an_edit(found, store.identity):
            restored = replace(found, definition=store.identity.definition, defined_at=store.identity.defined_at)
            switch(self.server, found, restored)
            found = restored
        if store is None or found != store.identity:
            store = self.last_known = Store(self.server, found, found.game)
        self._checked = time.monotonic()
        return store

    def adopt(self, game: Game) -> None:
        """Make this definition the stored one, which every running process then follows.

        The two can differ only in settings that shape no state, such as the global holdout. If a rebuild has just
        switched to a definition that differs in more, that one stands.
        """
        definition, live = definition_of(game), self.refresh().identity
        while live.fingerprint == game.fingerprint() and live.definition != definition:
            edited = replace(live, definition=definition, defined_at=max(now(), live.defined_at + 1))
            switched = switch(self.server, live, edited)
            live = self.refresh().identity
            if switched:
                return


def games(server: Server) -> list[str]:
    return sorted(name.decode() for name in server.call("SMEMBERS", GAMES))


def name_of(server: Server) -> str:
    """Return this Redis's random name. An emptied Redis gets a new one."""
    if (name := server.call("GET", NAME)) is None:
        server.call("SETNX", NAME, secrets.token_hex(6))
        name = server.call("GET", NAME)
    return str(name.decode())


def stored_format(server: Server, name: str) -> int | None:
    stored = server.call("GET", GameKeys(name).identity)
    return int(msgspec.json.decode(stored)["format"]) if stored else None


def read_identity(server: Server, name: str) -> Identity | None:
    stored = server.call("GET", GameKeys(name).identity)
    return Identity.decode(stored) if stored else None


def definition_of(game: Game) -> dict[str, Any]:
    return game.model_dump(mode="json", exclude_unset=True, exclude_none=True)


def switch(server: Server, old: Identity | None, new: Identity) -> bool:
    """Make `new` the live identity if `old` still is, and say whether it was."""
    name = new.game.name
    server.call("SADD", GAMES, name)
    key = GameKeys(name).identity
    stored = server.call("GET", key) or b""
    return (Identity.decode(stored) if stored else None) == old and swap(server, key, stored, msgspec.json.encode(new))


def drop_generations(server: Server, name: str, *, keep: int | None) -> None:
    """Delete every generation of the game but one."""
    game = GameKeys(name)
    numbered = re.compile(re.escape(game.prefix).encode() + rb"(\d+):")

    def doomed(pattern: str) -> Iterator[bytes]:
        found = map(numbered.match, server.scan(game.prefix + pattern))
        return (match.string for match in found if match and int(match[1]) != keep)

    # A shard's state goes before its players. A process that still reads them then says so, and calls none unknown.
    for token in list(doomed("*}:token")):
        server.calls([("UNLINK", token), ("UNLINK", token.removesuffix(b"token") + b"state")])
    rest = doomed("*")
    while keys := list(islice(rest, 2000)):
        server.calls([("UNLINK", key) for key in keys])


def drop_game(server: Server, name: str) -> None:
    """Delete all that Redis holds of a game. The next process to open it rebuilds it from the archive."""
    keys = GameKeys(name)
    server.call("DEL", keys.identity)
    found = server.scan(keys.prefix + "*")
    while some := list(islice(found, 2000)):
        server.calls([("UNLINK", key) for key in some])


def _has_lost_an_edit(found: Identity, known: Identity) -> bool:
    """Say whether Redis went back to an earlier definition, as it does when it loses writes or is restored."""
    same_state = (found.generation, found.fingerprint) == (known.generation, known.fingerprint)
    return same_state and found.defined_at < known.defined_at and found.definition != known.definition
