from contextlib import ExitStack

import pytest

from tests.support.dispatch import Dispatch
from tests.support.pipeline import event

GAME = """
churn_after = "7d"
segments = ["platform"]
value = { event = "purchase", property = "revenue" }
activations.began = { event = "tutorial" }
"""


@pytest.fixture
def make_dispatch(make_pipeline):
    """On day 1 of a game in which so many players began on day 0.5. A trigger on `activated="began"` takes them."""
    with ExitStack() as stack:

        def make(players, more="", **options):
            dispatch = stack.enter_context(Dispatch(make_pipeline(GAME + more, **options), 1))
            return dispatch.advance(
                1, *(event(f"p{n}", 0.5, "tutorial", maybe_guest=True, platform="ios") for n in range(players))
            )

        yield make
