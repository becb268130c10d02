"""Sends records from one partition to another through the log, so that each is applied once and in order.

Forwarded records are appended before the worker commits, so a crash or a replay repeats them. To detect that, each
names the record that caused it, and the previous record that went the same way. These names form a chain, and the
receiver accepts only the next record of the chain. One record causes at most one forward.

A forwarded event is valid for every generation that began before its cause. A step of a link depends on the generation
that wrote it. It therefore names that generation as its lineage, has a chain of its own, and is ignored by any other.

A notice is a step that does no harm when it is repeated. It needs no chain, so a record may cause one beside its
forward.
"""

from consumers.log import Entry, Origin, Record
from consumers.store.namespace import Store
from consumers.store.shards import ShardState


class Forwarder:
    """Keeps one partition's ends of the chains, in the shard's state."""

    def __init__(self, state: ShardState, partition: int, store: Store) -> None:
        self._state, self._partition = state, partition
        self._starts, self._lineage = store.identity.starts, 2 * store.identity.generation
        self._waiting: dict[int, tuple[int, Entry]] = {}
        self._notices: dict[int, tuple[int, Entry]] = {}
        self._notice_lineage = self._lineage ^ 1

    def send(self, cause: Record, received: int, entry: Entry) -> None:
        """Queue the one forward that `cause` may have."""
        self._waiting[cause.offset] = received, entry

    def notify(self, cause: Record, received: int, entry: Entry) -> None:
        """Queue a notice, which is outside the chains and may be delivered more than once."""
        self._notices[cause.offset] = received, entry

    def take_entries(self) -> list[Entry]:
        """Return the queued records, which the caller must append to the log before its next commit."""
        entries = []
        for offset, (received, entry) in sorted(self._waiting.items()):
            lineage = self._lineage if entry.kind == "link" else 0
            sent = self._state.steps_sent if lineage else self._state.forwarded
            entry.origin = Origin(self._partition, offset, received, sent.get(entry.partition, -1), lineage)
            sent[entry.partition] = offset
            entries.append(entry)
        for offset, (received, entry) in self._notices.items():
            entry.origin = Origin(self._partition, offset, received, -1, self._notice_lineage)
            entries.append(entry)
        self._waiting.clear()
        self._notices.clear()
        return entries

    def receive(self, origin: Origin) -> bool:
        """Say whether a forwarded record should be applied, and advance its chain if so.

        A record that was already seen is refused. So is one that follows a lost record, because it will be sent again.
        """
        if origin.lineage == self._notice_lineage:
            return True
        if origin.lineage not in (0, self._lineage):
            return False
        taken = self._state.steps_received if origin.lineage else self._state.forwards_received
        last = taken.get(origin.partition, self._starts.get(origin.partition, 0) - 1)
        if not origin.previous <= last < origin.offset:
            return False
        taken[origin.partition] = origin.offset
        return True
