import numpy as np
import pandas as pd
import pytest

from consumers.players.days import day_of, day_start
from schemas.errors import BadInput
from schemas.game import parse_game
from schemas.times import DAY
from tests.support.pipeline import START


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "Asia/Kathmandu", "America/Santiago", "Pacific/Kiritimati"])
def test_days_are_those_of_the_local_calendar_through_changes_of_the_clocks(zone):
    instants = START + np.random.default_rng(0).integers(0, 366 * DAY, 2000)
    local = pd.to_datetime(instants, unit="us", utc=True).tz_convert(zone).tz_localize(None)
    assert [day_of(each, zone) for each in instants.tolist()] == (local - pd.Timestamp(0)).days.tolist()
    for day in range(START // DAY, START // DAY + 366):
        assert (day_of(day_start(day, zone) - 1, zone), day_of(day_start(day, zone), zone)) == (day - 1, day)


@pytest.mark.parametrize("zone", ["Berlin", "Europe", "../x", ""])
def test_an_unknown_zone_is_refused_with_an_example(zone):
    with pytest.raises(BadInput, match=r"timezone.*Europe/Berlin"):
        parse_game(f'timezone = "{zone}"')
