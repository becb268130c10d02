"""Records that one partition sends to another through the log, each taken once and in order.

They are appended before the commit, so a crash or a replay repeats them. Each names the record that caused it and the
one before it on its way, which makes a chain. A record causes at most one.

A forward holds for any state made from the log. A step of a link depends on the state that wrote it, so it names its
lineage, has a chain of its own, and is ignored by any other lineage. A notice is a step that does no harm when it is
repeated. It needs no chain, so a record may cause one beside its forward.
"""

from consumers.log import Entry, Origin, Record
from consumers.store.namespace import Store
from consumers.store.shards import ShardState


class Forwarder:
    def __init__(self, state: ShardState, partition: int, store: Store) -> None:
        self._state, self._partition = state, partition
        self._starts, self._lineage = store.identity.starts, store.lineage ^ state.mark << 1
        self._waiting: dict[int, tuple[int, Entry]] = {}
        self._notices: dict[int, tuple[int, Entry]] = {}
        self._notice_lineage = self._lineage ^ 1

    def send(self, cause: Record, received: int, entry: Entry) -> None:
        self._waiting[cause.offset] = received, entry

    def notify(self, cause: Record, received: int, entry: Entry) -> None:
        self._notices[cause.offset] = received, entry

    def take_entries(self) -> list[Entry]:
        """All that is waiting, to be appended before the next commit."""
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
        """One that was seen, or that follows a lost one, will come again."""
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
