"""The analysts' tables as they stand now, counted from the archive."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from threading import BoundedSemaphore, Lock
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Query

from consumers.history import History, open_history
from consumers.history.budget import within_limits
from consumers.history.choice import EVERYONE, PlayerChoice
from consumers.history.counts import Counts, count_hours
from consumers.history.names import KnownNames, known_names
from consumers.jobs.system import System
from consumers.players.timeline import GameTimeline
from consumers.store.totals import read_totals
from schemas import limits
from schemas.analytics import Activity, Cohorts, Funnel, GroupComparisons
from schemas.filters import Segment, find_segments
from schemas.parts import Missing
from schemas.problems import TooCostly, Unavailable

Segments = Annotated[
    list[Segment],
    Query(
        default_factory=list,
        max_length=limits.FILTER_VALUES,
        description="Only the players who have this value now. It may repeat: values of one name are alternatives, "
        "and different names must all hold.",
    ),
]
Baselines = Annotated[
    list[Annotated[str, Query(max_length=400)]],
    Query(
        default_factory=list,
        max_length=limits.COMPARED,
        description="NAME:VALUE, for each property whose baseline is not to be its largest group.",
    ),
]

_KEPT_ANSWERS = 32
_BUSY = "The archive is busy with other questions, or is not answering. Ask again in a few seconds."

Answer = TypeVar("Answer")


def player_choice(segments: Sequence[str]) -> PlayerChoice:
    """Turn a request's parameters into a choice, in one form however they were ordered."""
    return PlayerChoice(tuple(sorted(set(segments))))


class Analytics:
    """Answers one process's questions. Its methods block, and raise BadInput or Unavailable.

    One query runs at a time, because each uses every core and its own memory. Only a few wait for their turn, so that
    the server always has threads left for risk. An answer is kept until the archive or the watermark changes.
    """

    def __init__(self, system: System) -> None:
        self._system = system
        self._places = BoundedSemaphore(limits.WAITING_QUESTIONS)
        self._running = Lock()
        self._version: object = None
        self._answers: dict[Hashable, Any] = {}

    def activity(self, choice: PlayerChoice = EVERYONE) -> Activity:
        return self._count("activity", choice, Counts.activity)

    def cohorts(self, choice: PlayerChoice = EVERYONE, by: Literal["day", "week"] = "day") -> Cohorts:
        both = self._count("cohorts", choice, lambda counts: {"day": counts.cohorts(), "week": counts.cohorts("week")})
        return both[by]

    def funnel(self, choice: PlayerChoice = EVERYONE) -> Funnel | Missing:
        return self._count("funnel", choice, Counts.funnel)

    def comparisons(self, baselines: Sequence[str] = ()) -> GroupComparisons | Missing:
        return self._count(("comparisons", *baselines), EVERYONE, lambda counts: counts.comparisons(baselines))

    def events_by_hour(self) -> dict[int, int]:
        """Return the number of events in each of the latest hours with play, or nothing if the archive is away."""
        try:
            return self._ask("hours", lambda history, _: count_hours(history))
        except Unavailable:
            return {}

    def known_names(self) -> KnownNames:
        """Return the values and properties that a page's filters offer, or none if the archive is away."""
        try:
            return self.ask(known_names)
        except (Unavailable, TooCostly):
            return KnownNames({}, [])

    def ask(self, question: Callable[..., Answer], *arguments: Hashable) -> Answer:
        """Return `question(history, timeline, *arguments)`, from the cache or within the limits of a query.

        The question must be a function of a module. Its arguments and its answer must be values that can be pickled,
        and nobody may change the answer, because it is shared.
        """
        for argument in arguments:
            if isinstance(argument, PlayerChoice):  # A mistake need not wait for its turn.
                argument.check(self._system.namespace.current().game)
        return self._ask((question, arguments), lambda history, timeline: question(history, timeline, *arguments))

    def _count(self, table: Hashable, choice: PlayerChoice, count: Callable[[Counts], Answer]) -> Answer:
        find_segments(self._system.namespace.current().game, choice.segments)  # A mistake need not wait for its turn.
        return self._ask((table, choice), lambda history, timeline: count(Counts(history, timeline, choice)))

    def _ask(self, question: Hashable, query: Callable[[History, GameTimeline], Answer]) -> Answer:
        with self._turn():
            store, archive = self._system.namespace.current(), self._system.archive
            # The versions are read before history is opened, so an answer is never older than its version says.
            timeline = read_totals(store).archived_timeline(store.game)
            version = (store, timeline, archive.progress().batch, archive.last_link(), archive.last_erasure())
            if version != self._version or len(self._answers) > _KEPT_ANSWERS:
                self._version, self._answers = version, {}
            if question not in self._answers:
                with open_history(archive, store.game) as history, within_limits(history.db):
                    self._answers[question] = query(history, timeline)
            answer: Answer = self._answers[question]
            return answer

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
