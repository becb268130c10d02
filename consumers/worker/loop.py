"""The worker: poll the log, and hand each batch to its shard, which validates, applies and commits it."""

import logging
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from consumers.log import Batch, Log, LogTrimmed
from consumers.runtime.collector import collector_paused
from consumers.runtime.loops import note_activity
from consumers.runtime.metrics import note_conflict, timed
from consumers.store.fence import Conflict
from consumers.store.lease import announce_worker, withdraw_worker
from consumers.store.namespace import Store
from consumers.worker.shard import Shard
from schemas.errors import OnemoreError, Unavailable

logger = logging.getLogger("onemore")
BATCH = 20_000
_CHECK_EVERY = 1.0


class Worker:
    """Applies the log to the players in Redis: poll, validate, apply, commit.

    `source` returns the store to fill, which changes when a rebuild switches generations. A `shared` worker divides the
    partitions with the other workers, and one that is not shared reads every partition by itself.
    """

    def __init__(self, source: Callable[[], Store], log: Log, *, shared: bool = True, batch: int = BATCH) -> None:
        self._source, self._log, self._shared, self._batch = source, log, shared, batch
        self._store = source()
        self._shards: dict[int, Shard] = {}
        self._reader = log.reader(self._resume, shared=shared)
        self._checked = 0.0
        self.owned: frozenset[int] = frozenset()
        """Its partitions, at most a second ago. Other threads may read this."""
        self.has_backlog = False
        """Whether the last poll was large, which means that more records are waiting."""

    def step(self, timeout: float = 0.2) -> bool:
        """Process the records that are waiting, and say whether there were any.

        It is safe to call this again after it has raised `Unavailable`.
        """
        try:
            if (store := self._source()) is not self._store:
                self._store = store
                self._forget()
            with timed("worker", "poll"):
                batches = self._reader.poll(timeout, self._batch)
            self.has_backlog = sum(len(batch.records) for batch in batches) >= self._batch // 2
            if any(batch.has_more_than_ticks() for batch in batches):
                note_activity()
            for batch in batches:
                with collector_paused():
                    self._consume(batch)
            if time.monotonic() - self._checked > _CHECK_EVERY:
                self._check()
        except Conflict:
            note_conflict("worker")
            self._forget()
            return True
        except LogTrimmed:
            self._forget()
            raise Unavailable(
                "The log no longer holds records that the state in Redis lacks. The trainer rebuilds that state."
            ) from None
        except BaseException:
            # A commit may have landed though its reply was lost. The stored position will tell.
            self._forget()
            raise
        return bool(batches)

    def close(self) -> None:
        """Hand this worker's partitions over to the others."""
        self._reader.close()
        if self._shared:
            withdraw_worker(self._store.server, self._store.keys)

    def _consume(self, batch: Batch) -> None:
        """Apply a batch. If a record in it raises an error that validation did not foresee, skip that one alone.

        Stopping would not help, because the worker would meet the same record after every restart. The record is found
        by halving the batch, which changes no result, since state does not depend on where batches end.
        """
        partition, shard = batch.partition, self._shards[batch.partition]
        start = shard.state.position
        try:
            shard.consume(batch)
        except (OnemoreError, Conflict, MemoryError, OSError):
            raise  # These are faults of the surroundings, and say nothing about a record.
        except Exception as error:
            if not batch.records:
                raise
            failure = error
        else:
            return

        shard = self._shards[partition] = Shard(self._store, self._log, partition)
        if not start <= shard.state.position < batch.position:
            raise Conflict  # Redis has lost writes, or another worker has moved on.
        if len(batch.records) == 1:
            self._skip(shard, batch, failure)
            return
        rest = [record for record in batch.records if record.offset >= shard.state.position]
        if middle := len(rest) // 2:
            self._consume(Batch(partition, rest[:middle], rest[middle].offset))
        self._consume(Batch(partition, rest[middle:], batch.position))

    def _skip(self, shard: Shard, batch: Batch, failure: Exception) -> None:
        """Log that a batch's only record could not be applied, and move past it."""
        [record] = batch.records
        # The error's own text is left out, because it may quote a player's data.
        frame = traceback.extract_tb(failure.__traceback__)[-1]
        message = (
            f"The {record.kind} record at offset {record.offset} of partition {batch.partition} could not be applied "
            f"({type(failure).__name__} in {frame.name}, {Path(frame.filename).name}:{frame.lineno}). It is forged, or "
            "Onemore has a bug: if your own systems sent it, please report this message."
        )
        logger.error("%s", message, extra={"event": "unprocessable"})
        shard.skip(record, batch.position)

    def _resume(self, partition: int) -> int:
        """Load a newly assigned partition's shard, and return the offset from which to read it."""
        shard = self._shards[partition] = Shard(self._store, self._log, partition)
        logger.debug("The worker reads partition %d from offset %d.", partition, shard.state.position)
        return shard.state.position

    def _forget(self) -> None:
        """Drop all state that is held in memory, so that the next poll resumes from the positions in Redis."""
        self._shards.clear()
        self._reader.rewind()

    def _check(self) -> None:
        """Notice, even when no record comes, that Redis has lost writes or has begun to evict."""
        owned = self._reader.owned()
        if self._shared and owned != self.owned:
            self.owned, listed = owned, sorted(owned)
            logger.info(
                "The worker's partitions are now %s.", listed, extra={"event": "rebalance", "partitions": listed}
            )
        self._shards = {partition: shard for partition, shard in self._shards.items() if partition in owned}
        server = self._store.server
        server.check()
        for shard in self._shards.values():
            shard.check()
        if self._shared:
            self._reader.report({partition: shard.state.position for partition, shard in self._shards.items()})
            announce_worker(server, self._store.keys)
        self._checked = time.monotonic()
