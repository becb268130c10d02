"""Every label of an axis stands at the value that it names."""

from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.rendering.charts import axes
from service.rendering.charts.marks import BLUE, Bars, Field


def labels(axis, pixels=330):
    return axis.ticks(pixels, lambda label: 6.6 * len(label) + 16)


def read(label):
    return float(label.replace(",", "").replace("−", "-"))


def test_a_fifth_is_written_as_a_decimal():
    assert "0.2" in [tick.label for tick in labels(axes.from_zero("Impact", [0.55]))]


@given(st.integers(-999, 999), st.integers(1, 999), st.integers(-5, 7))
def test_a_number_is_written_in_full_where_it_lies(start, length, power):
    low, high = start * 10.0**power, (start + length) * 10.0**power
    ticks = labels(axes.linear("Any", low, high), 620)
    assert len(ticks) >= 2
    for tick in ticks:
        assert read(tick.label) == pytest.approx(tick.value, abs=1e-6 * (high - low))
        assert "e" not in tick.label


@given(st.integers(1, 999), st.integers(-4, 1))
def test_a_phone_gets_a_scale_around_zero(reach, power):
    assert len(labels(axes.around_zero("Points", [reach * 10.0**power]), 150)) >= 2


@pytest.mark.parametrize("first", [date(2015, 3, 4), date(2023, 12, 30), date(2024, 7, 2)])
def test_any_run_of_days_has_two_dates_even_on_a_phone(first):
    assert labels(axes.days("Day", first, first), 150)
    for length in (*range(1, 70), *range(70, 800, 7), *range(800, 4000, 190)):
        axis = axes.days("Day", first, first + timedelta(length))
        assert min(len(labels(axis, pixels)) for pixels in (150, 330, 620)) >= 2, length


def test_a_bar_is_as_long_as_its_value():
    field = Field(axes.steps("Step", ["1", "2"]), axes.linear("Players", 0, 200))
    drawn = Bars([0, 1], [50, 150], [BLUE] * 2, ["", ""]).svg(field)
    assert ['height="25%"' in bar for bar in drawn.split("<rect")[1:]] == [True, False]
    assert 'height="75%"' in drawn


def test_long_names_that_differ_are_not_cut_to_the_same_text():
    names = [f"finished_the_tutorial_of_world_{number}_on_the_hard_difficulty" for number in range(3)] + ["saw_shop"]
    assert len(set(axes.columns("Activation", names).names)) == len(names)
