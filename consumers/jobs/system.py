"""One game's log, Redis and archive, as a process holds them."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING, Self

import msgspec

from consumers.log import Log
from consumers.log.address import LogAddress
from consumers.models.learned import Learned
from consumers.runtime.metrics import ARCHIVE_FAILURES
from consumers.store.namespace import Identity, Namespace
from consumers.store.server import Server
from schemas.errors import Unavailable

if TYPE_CHECKING:
    from consumers.archive import Archive
    from consumers.history import History

_IDENTITY = "store", "identity"
_LEARNED = "trainer", "learned"


class WrongArchive(Unavailable):
    """The archive that this process was given is not the one that the store in Redis was built from."""


class Wiring(msgspec.Struct, frozen=True):
    """Where a game's parts are. It is all that another process needs to open them."""

    game: str
    redis: str
    log: LogAddress
    archive: str
    embedded: bool = False
    """Whether Redis is the data folder's own."""


class System:
    """One game's open log, Redis and archive. It is safe to share between threads.

    The archive is opened at its first use. A process that only takes events and serves risk therefore does not depend
    on reaching it.
    """

    def __init__(self, wiring: Wiring, server: Server, log: Log, archive: "Archive | None" = None) -> None:
        self.wiring = wiring
        self.namespace = Namespace(server, wiring.game, log.identity)
        self.log = log
        self.embedded = wiring.embedded
        self.may_have_readers = True
        """While this is False nothing else reads Redis, so a rebuild need not wait for readers to switch."""
        self._archive = archive
        self._opening = threading.Lock()

    @classmethod
    @contextmanager
    def connect(cls, wiring: Wiring) -> Iterator[Self]:
        """Open the parts of a game that exists already."""
        with closing(Server(wiring.redis)) as server, closing(wiring.log.open(wiring.game)) as log:
            yield cls(wiring, server, log)

    @property
    def archive(self) -> "Archive":
        """Return the store's archive. Raise Unavailable if it is out of reach, or belongs to another store."""
        archive = self.any_archive()
        if (known := self.namespace.last_known) and known.identity.archive != archive.id:
            raise self._wrong_archive("is not the one that the store in Redis was built from")
        return archive

    def any_archive(self, *, create: bool = False) -> "Archive":
        """Return the archive at this process's location, whichever store it belongs to."""
        with self._opening:
            if self._archive is None:
                from consumers.archive import Archive, NoArchive

                try:
                    self._archive = Archive.open(self.wiring.archive, self.wiring.game, create=create)
                except NoArchive:
                    raise self._wrong_archive("does not exist") from None
            return self._archive

    def history(self) -> AbstractContextManager["History"]:
        """Open one consistent reading of the archive, under the live definition."""
        from consumers.history import open_history

        return open_history(self.archive, self.namespace.current().game)

    def _wrong_archive(self, fault: str) -> WrongArchive:
        ARCHIVE_FAILURES.labels("wrong").inc()
        return WrongArchive(
            f"The archive of {self.wiring.game!r} in {self.wiring.archive} {fault}. Risk is still served, and events "
            "wait in the log. Give every process the same --archive. If the store's archive is lost and has no backup, "
            "run `onemore rebuild --force` to start again from this one and what the log still holds."
        )


def recorded_identity(archive: "Archive") -> Identity | None:
    """Return the archive's record of the latest generation that was built from it, with its definition."""
    stored = archive.documents.get(*_IDENTITY)
    return Identity.decode(stored) if stored else None


def record_identity(archive: "Archive", identity: Identity) -> None:
    """Record a generation and its definition in the archive, so that they outlast Redis."""
    archive.documents.put(*_IDENTITY, msgspec.json.encode(identity))


def recorded_learned(archive: "Archive", generation: int) -> Learned | None:
    """Return the trainer's state as it was last recorded, if that was for this generation."""
    stored = archive.documents.get(*_LEARNED)
    return Learned.from_bytes(stored[8:]) if stored and int.from_bytes(stored[:8]) == generation else None


def record_learned(archive: "Archive", generation: int, learned: Learned) -> None:
    """Record the trainer's state for a generation in the archive, so that it outlasts Redis."""
    archive.documents.put(*_LEARNED, generation.to_bytes(8) + learned.to_bytes())
