import pytest

from tests.support import habits
from tests.support.replay import Replay


@pytest.fixture(scope="package")
def known():
    """A game whose return times are known, 120 days in."""
    events = habits.parsed(habits.steady(1, 120, wait=habits.known_wait, joining=25))
    return Replay(habits.GAME, events).until(habits.at(120))
