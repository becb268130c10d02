"""Holds a question to its limits of time, memory and scratch space."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

import duckdb

from consumers.archive.engine import MEMORY_LIMIT, Connection
from schemas import limits
from schemas.errors import TooCostly

_NARROWER = "Narrow it with fewer filters or steps, list its properties under `segments`, or use `onemore sql`."
_INTERRUPT_EVERY = 0.02


def past_time_limit() -> TooCostly:
    return TooCostly(f"This question was stopped at its time limit of {limits.QUESTION_SECONDS:g} seconds. {_NARROWER}")


@contextmanager
def within_limits(db: Connection) -> Iterator[None]:
    """Raise TooCostly if the queries of the block take too long, or outgrow memory and the scratch folder."""
    db.execute(f"SET max_temp_directory_size = '{limits.QUESTION_SPILL_BYTES}B'")
    done = Event()

    def interrupt_when_late() -> None:
        # An interrupt that falls between two queries is lost, so it is repeated.
        wait: float = limits.QUESTION_SECONDS
        while not done.wait(wait):
            db.interrupt()
            wait = _INTERRUPT_EVERY

    watchdog = Thread(target=interrupt_when_late, name="question-limit", daemon=True)
    watchdog.start()
    try:
        yield
    except duckdb.InterruptException:
        raise past_time_limit() from None
    except duckdb.OutOfMemoryException:
        scratch = f"{limits.QUESTION_SPILL_BYTES // 2**30} GiB"
        message = f"This question needs more than its limit of {MEMORY_LIMIT} of memory and {scratch} of scratch space."
        raise TooCostly(f"{message} {_NARROWER}") from None
    finally:
        done.set()
        watchdog.join()
