"""Runs the rebuild that the state lacks: one that Redis has lost, or one that was killed just before its switch."""

import logging
import time

from consumers.jobs.rebuild.generation import RebuildPlan, lacks_history, rebuild_anew, rebuild_to_mark
from consumers.jobs.rebuild.sorting import read_marks
from consumers.log import Log
from consumers.runtime.loops import note_progress
from consumers.store.fence import Conflict
from consumers.store.lease import Lease
from consumers.store.namespace import Identity, Namespace, Store
from consumers.store.totals import read_totals
from schemas.problems import Problem, Unavailable

logger = logging.getLogger("onemore")
_RETRY_AFTER = 30.0


class Recovery:
    def __init__(self, namespace: Namespace, log: Log) -> None:
        self._namespace, self._log = namespace, log
        self._lease = Lease(namespace.server, namespace.keys, "rebuild", task=True)
        self._not_before = 0.0

    def step(self) -> bool:
        if time.monotonic() < self._not_before or not read_totals(self._namespace.current()).later_mark:
            return False
        if not self._lease.hold():
            return False
        try:
            with self._lease.renewed():
                # The lease's last holder may have switched a moment ago.
                if read_totals(live := self._namespace.refresh()).later_mark:
                    self._rebuild(live)
        except Conflict:
            return True  # Redis lost data again.
        except Problem as error:
            logger.warning("The state lacks a rebuild, and answers are stale until it has run: %s", error)
            self._not_before = time.monotonic() + (1 if isinstance(error, Unavailable) else _RETRY_AFTER)
        finally:
            self._lease.release()
        self._namespace.refresh()
        return True

    def _rebuild(self, live: Store) -> None:
        if cause := lacks_history(live.identity, self._log):
            raise Problem(f"The log does not hold all of the history, as {cause}. Run `onemore rebuild FILE…`.")
        marks, _ = read_marks(self._log, self._log.offset_ranges(), live.shards)
        # A mark that cannot be followed is left behind by a new rebuild, which cuts the log after it.
        if marks and marks[-1].epoch >= read_totals(live).later_mark:
            rebuild_to_mark(live, self._log, marks, lambda *_: note_progress())
        else:
            new = Identity.of(live.game, self._log, None, replacing=live.identity)
            rebuild_anew(live, new, self._log, RebuildPlan(), lambda *_: note_progress())
