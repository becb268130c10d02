"""A `[value]` that matches nothing is reported, because a revenue of zero would otherwise look like an answer."""

import pytest

from consumers.history.uncounted import find_uncounted
from service.rendering.uncounted import sentences
from tests.support.pipeline import event


def said(pipeline):
    with pipeline.history() as history:
        return " ".join(sentences(find_uncounted(history)))


@pytest.mark.parametrize(
    ("definition", "is_reported"),
    [
        ('value = { event = "purchase", property = "price" }', True),
        ('value = { event = "buy", property = "amount" }', True),
        ('value = { event = "buy", property = "price" }', False),
        ("", False),
    ],
)
def test_a_value_rule_that_matches_no_event_is_reported_once_the_game_is_played(make_pipeline, definition, is_reported):
    pipeline = make_pipeline(definition)
    assert said(pipeline) == ""
    pipeline.send(event("p", 0), event("p", 1, "buy", price=5)).work()
    assert ("no event matches [value]" in said(pipeline)) == is_reported
