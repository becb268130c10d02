"""What is typed into the form of a campaign or a trigger becomes the plan that was meant, or is explained."""

import pytest

from service.dashboard.experiment_form import read_variants
from service.dashboard.triggers import TriggerForm


@pytest.mark.parametrize(
    ("typed", "weights"),
    [
        (" ", None),
        ("gems,discount,", {"gems": 1, "discount": 1}),
        ("gems: 75%, 10-off = 25%", {"gems": 75, "10-off": 25}),
    ],
)
def test_variants_are_read_with_or_without_weights(typed, weights):
    assert read_variants(typed) == weights


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("gems", "Name from 2 to 8 variants"),
        ("free gems, discount", "“free gems” is not a variant"),
        ("gems, gems", "named twice"),
        ("gems: 70, discount", "Only some of the variants have a weight"),
        ("gems: 0, discount: 1", "a weight should be greater than 0"),
        ("gems, holdout", "cannot be called holdout"),
    ],
)
def test_variants_that_cannot_be_meant_are_explained(typed, advice):
    with pytest.raises(ValueError, match=advice):
        read_variants(typed)


def test_a_trigger_keeps_to_the_daytime_unless_any_hour_is_chosen():
    assert TriggerForm().rules().send_between == ("09:00", "21:00")
    around_the_clock = TriggerForm(hours="any", timezone_property="tz").rules()
    assert (around_the_clock.send_between, around_the_clock.timezone_property) == (None, None)
