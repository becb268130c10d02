"""Which shortfalls in the feed hold messages, and the operator's release of them.

A release is kept in the ledger with the alerts that were announced, so it survives a restart and the loss of Redis.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from consumers.messaging.ledger import Change, open_ledger
from consumers.players.timeline import GameTimeline, Shortfall
from consumers.store.namespace import Store
from consumers.store.outbox import Announcement, read_announced

if TYPE_CHECKING:
    from consumers.archive import Archive

_RELEASE = "feed.release"


def unreleased(store: Store, timeline: GameTimeline) -> list[Shortfall]:
    """Return the shortfalls that no operator has released."""
    announced = read_announced(store) if timeline.shortfalls else []
    return [each for each in timeline.shortfalls if not any(map(_release_of(each).overlaps, announced))]


def release(store: Store, archive: "Archive", shortfalls: Sequence[Shortfall], clock: int) -> None:
    """Let messages go despite these shortfalls, even if late events move their starts. A new one holds them again."""
    releases = [_release_of(each, until=min(each.end, clock)) for each in shortfalls]
    if releases:
        with open_ledger(store, archive) as ledger:
            ledger.commit(Change(announced=[*read_announced(store), *releases]))


def _release_of(shortfall: Shortfall, until: int = 0) -> Announcement:
    return Announcement(
        f"{_RELEASE} {shortfall.cause}", None, shortfall.start, max(until, shortfall.found, shortfall.start)
    )
