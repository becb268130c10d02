"""What each process counts about itself. Figures about the whole game are read from the store on request."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter

from prometheus_client import Counter, Histogram

logger = logging.getLogger("onemore")

COMMIT_CONFLICTS = Counter(
    "onemore_commit_conflicts", "Times that this process found the store changed by another.", ["role"]
)
OUTAGES = Counter("onemore_outages", "Times that this process had to wait for Redis, the log or the archive.", ["role"])
ARCHIVE_FAILURES = Counter(
    "onemore_archive_failures",
    "Times that this process found the archive unreachable, full, read-only, damaged, or not the store's.",
    ["reason"],
)
DROPPED_CONNECTIONS = Counter(
    "onemore_dropped_connections", "HTTP connections closed for being idle or slow, or to make room.", ["reason"]
)
STAGE_SECONDS = Histogram(
    "onemore_stage_seconds",
    "Time in each stage of a role's loop, less the stages within it.",
    ["role", "stage"],
    buckets=(0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100),
)

for _role in ("worker", "archiver", "trainer"):
    COMMIT_CONFLICTS.labels(_role)
for _reason in ("unreachable", "full", "read_only", "damaged", "wrong"):
    ARCHIVE_FAILURES.labels(_reason)
for _reason in ("timeout", "cap"):
    DROPPED_CONNECTIONS.labels(_reason)

_timed_so_far = ContextVar("seconds that this thread has spent in stages", default=0.0)


@contextmanager
def timed(role: str, stage: str) -> Iterator[None]:
    """Time a stage, as a context manager or a decorator.

    Stages may nest, and each moment counts for the innermost, so that they add up.
    """
    began, before = perf_counter(), _timed_so_far.get()
    try:
        yield
    finally:
        whole, within = perf_counter() - began, _timed_so_far.get() - before
        STAGE_SECONDS.labels(role, stage).observe(whole - within)
        _timed_so_far.set(before + whole)


def note_conflict(role: str) -> None:
    COMMIT_CONFLICTS.labels(role).inc()
    logger.warning(
        "The %s found that the store had changed since its last commit, and loads it again. "
        "Either another process took over its work, or Redis lost writes.",
        role,
        extra={"event": "conflict", "role": role},
    )
