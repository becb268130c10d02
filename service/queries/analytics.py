"""Runs analysts' questions over the archive, one at a time, and keeps their answers."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from threading import BoundedSemaphore, Lock
from typing import Annotated, Any, TypeVar

from fastapi import Query

from consumers.history.choice import EVERYONE, PlayerChoice
from consumers.history.counts import (
    count_hours,
    count_veterans_first_seen,
    read_activity,
    read_cohorts,
    read_group_comparisons,
    read_progress,
)
from consumers.history.names import KnownNames, known_names
from consumers.jobs.questions import Question, QuestionProcess
from consumers.jobs.system import System
from consumers.store.totals import read_totals
from schemas import limits
from schemas.analytics import Activity, ActivityPeriod, Cohorts, Funnel, Period
from schemas.comparisons import GroupComparisons
from schemas.errors import TooCostly, Unavailable
from schemas.responses import Missing

Baselines = Annotated[
    list[Annotated[str, Query(max_length=400)]],
    Query(
        default_factory=list,
        max_length=limits.COMPARED,
        description="NAME:VALUE, for each property whose baseline you choose yourself. The default is the control.",
    ),
]

OWN_PROCESS_FROM = 100_000
"""With fewer events a question is over in a moment, and a process of its own is not worth its start and its memory."""
_KEPT_ANSWERS = 32
_BUSY = "The archive is busy with other questions, or is not answering. Ask again in a few seconds."

Answer = TypeVar("Answer")


class Analytics:
    """Answers one process's questions. Its methods block, and raise BadInput, TooCostly or Unavailable.

    One query runs at a time, because each uses every core and its own memory. Only a few wait for their turn, so that
    the server always has threads left for risk. An answer is kept until the archive or the watermark changes.
    """

    def __init__(self, system: System) -> None:
        self._system = system
        self._places = BoundedSemaphore(limits.WAITING_QUESTIONS)
        self._running = Lock()
        self._process = QuestionProcess()
        self._version: object = None
        self._answers: dict[Hashable, Any] = {}

    def activity(self, choice: PlayerChoice = EVERYONE, by: ActivityPeriod = "day") -> Activity:
        return self.ask(read_activity, choice)[by]

    def cohorts(self, choice: PlayerChoice = EVERYONE, by: Period = "day") -> Cohorts:
        return self.ask(read_cohorts, choice)[by]

    def funnel(self, choice: PlayerChoice = EVERYONE) -> Funnel | Missing:
        return self.ask(read_progress, choice)

    def comparisons(self, baselines: Sequence[str] = ()) -> GroupComparisons | Missing:
        return self.ask(read_group_comparisons, tuple(baselines))

    def events_by_hour(self) -> dict[int, int]:
        """Return the number of events in each of the latest hours with play, or nothing if the archive is away."""
        try:
            return self.ask(count_hours)
        except (Unavailable, TooCostly):
            return {}

    def veterans_first_seen(self, after: int) -> int:
        """Return how many veterans first played after this time, or 0 if the archive is away."""
        try:
            return self.ask(count_veterans_first_seen, after)
        except (Unavailable, TooCostly):
            return 0

    def known_names(self) -> KnownNames:
        """Return the values and properties that a page's filters offer, or none if the archive is away."""
        try:
            return self.ask(known_names)
        except (Unavailable, TooCostly):
            return KnownNames({}, [])

    def ask(self, function: Callable[..., Answer], *arguments: Hashable) -> Answer:
        """Return `function(history, timeline, *arguments)`, from the cache or within the limits of a query.

        It may run in another process. So it must be a function of a module, and its arguments and its answer must be
        values that can be pickled. Nobody may change the answer, because it is shared.
        """
        for argument in arguments:
            if isinstance(argument, PlayerChoice):  # A mistake need not wait for its turn.
                argument.check(self._system.namespace.current().game)
        with self._turn():
            store, archive = self._system.namespace.current(), self._system.archive
            # The versions are read before history is opened, so an answer is never older than its version says.
            timeline, progress = read_totals(store).archived_timeline(store.game), archive.progress()
            version = (store, timeline, progress.batch, archive.last_link(), archive.last_erasure())
            if version != self._version or len(self._answers) > _KEPT_ANSWERS:
                self._version, self._answers = version, {}
            key = function, arguments
            if key not in self._answers:
                question = Question(function, arguments, store.game, timeline)
                is_small = progress.applied < OWN_PROCESS_FROM
                self._answers[key] = question.answer(archive) if is_small else self._process.answer(question, archive)
            answer: Answer = self._answers[key]
            return answer

    def close(self) -> None:
        """End the process that answers questions, if there is one."""
        self._process.close()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if not self._places.acquire(blocking=False):
            raise Unavailable(_BUSY)
        try:
            if not self._running.acquire(timeout=limits.QUEUE_SECONDS):
                raise Unavailable(_BUSY)
            try:
                yield
            finally:
                self._running.release()
        finally:
            self._places.release()
