"""Python's cycle collector, whose defaults suit programs that make far fewer objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def collect_seldom() -> None:
    """Make the cycle collector run seldom.

    Players and events hold no cycles, and looking for some after each 700 objects takes a tenth of the time.
    """
    gc.set_threshold(100_000)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the cycle collector.

    A batch makes so many objects that even `collect_seldom` would spend a twentieth of its time on them.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
