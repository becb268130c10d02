"""Why a destination is not being sent to. Redis keeps this, so that it outlasts a restart and the API can show it.

The ledger also records a disabled destination in the archive, so that it outlasts Redis.
"""

from typing import Literal

import msgspec
from msgspec import Struct

from consumers.store.namespace import Store
from consumers.store.server import Command
from schemas.times import format_time


class Stoppage(Struct, frozen=True):
    """A destination is `disabled` after a 410, `throttled` after a Retry-After, and `failing` after many errors."""

    kind: Literal["disabled", "throttled", "failing"]
    endpoint: str
    """A hash of the address that answered. The stoppage ends when the destination is given another address."""
    error: str
    since: int
    until: int = 0
    """When a throttled destination may be sent to again, on the wall clock."""

    def blocks(self, now: int) -> bool:
        """Say whether no message may be sent now. A failing destination is still tried, at a slow pace."""
        return self.kind == "disabled" or now < self.until

    def explain(self, name: str, now: int) -> str | None:
        """Return the reason and the remedy, or None once a delay is over."""
        if self.kind == "disabled":
            return (
                f"The destination {name} has been disabled since {format_time(self.since)}, when its receiver "
                f"answered 410 Gone. Give it another address, or enable it with `POST /v1/destinations/{name}/enable`."
            )
        if self.kind == "failing":
            return f"The destination {name} keeps failing, so its messages are retried slowly. {self.error}"
        if now < self.until:
            return (
                f"Messages to {name} wait until {format_time(self.until)}, because its receiver asked for a delay "
                f"with Retry-After. {self.error}"
            )
        return None


def read_stoppage(store: Store, name: str) -> Stoppage | None:
    stored = store.server.call("HGET", store.keys.stoppages, name)
    return msgspec.json.decode(stored, type=Stoppage) if stored else None


def stopping(store: Store, name: str, stoppage: Stoppage | None) -> Command:
    """Return the command that stores a destination's stoppage, or ends it."""
    key = store.keys.stoppages
    return ("HSET", key, name, msgspec.json.encode(stoppage)) if stoppage else ("HDEL", key, name)


def save_stoppage(store: Store, name: str, stoppage: Stoppage | None) -> None:
    store.server.call(*stopping(store, name, stoppage))


def is_disabled(store: Store, name: str) -> bool:
    stoppage = read_stoppage(store, name)
    return stoppage is not None and stoppage.kind == "disabled"


def why_waiting(store: Store, name: str, now: int) -> str | None:
    """Return the reason why messages to this destination are held up, or None."""
    stoppage = read_stoppage(store, name)
    return stoppage.explain(name, now) if stoppage else None
