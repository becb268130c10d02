import pytest

from consumers.messaging.preview import preview_trigger
from consumers.store.ranking import read_ranking
from schemas.trigger import TriggerRules
from tests.support.pipeline import event


def preview(dispatch, **rules):
    return preview_trigger(dispatch.store, read_ranking(dispatch.store), TriggerRules(activated="began", **rules))


@pytest.mark.parametrize("days", [2, 14, 28])
def test_newcomers_are_expected_to_enter_as_they_arrive_and_regulars_once_in_a_cooldown(make_dispatch, days):
    dispatch = make_dispatch(56)
    regulars = (event(f"p{n}", day + 0.5) for day in range(1, 10) for n in range(56))
    newcomers = (event(f"new-{day}-{n}", day + 0.5, "tutorial") for day in range(1, 10) for n in range(3))
    found = preview(dispatch.advance(10, *regulars, *newcomers), cooldown=f"{days}d", window="1d")
    assert found.matching_now == 56 + 3 * 7
    assert found.per_day == pytest.approx(3 + 56 / days, rel=0.15)


def test_a_preview_tells_who_must_wait_for_another_test(make_dispatch):
    dispatch = make_dispatch(30)
    assert "another open test" not in preview(dispatch).message
    dispatch.make(activated="began", max_per_day=12)
    found = preview(dispatch.enter().advance(1.1))
    assert (found.matching_now, found.in_another) == (30, 12)
    assert "About 12 of those who match are in another open test" in found.message
