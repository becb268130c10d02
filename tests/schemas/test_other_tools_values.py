"""What databases write for nothing, and what .NET writes for a time, on any way in."""

import json

import pytest

from schemas.errors import Rejected
from schemas.events import parse_event
from schemas.times import parse_time

NOON = parse_time("2026-03-01T12:00:00Z")


def parse(**fields):
    return parse_event(json.dumps({"player_id": "p", "name": "x"} | fields).encode(), NOON + 5)


@pytest.mark.parametrize(
    "marker", ["\\N", "<nil>", "<NA>", "[NULL]", "NA", "NaT", "#N/A", "#REF!", "(not set)", "-", "ᴺᵁᴸᴸ"]
)
def test_a_null_marker_is_no_player_and_gives_way_to_a_guest(marker):
    with pytest.raises(Rejected, match="placeholder_player"):
        parse(player_id=marker)
    assert parse(player_id=marker, guest_id="g").player_id == "g"


@pytest.mark.parametrize("name", ["Nat", "Na", "0", "-1", "N"])
def test_a_name_that_is_like_a_marker_is_a_player(name):
    assert parse(player_id=name).player_id == name


TICKS = (739_675 * 86_400 + 12 * 3600) * 10**7  # 1 March 2026 is 739,675 days after 1 January of the year 1.
FILE_TIME = TICKS - 584_388 * 86_400 * 10**7


@pytest.mark.parametrize(
    "time", [TICKS, str(TICKS), TICKS + 2**62, FILE_TIME, "/Date(1772366400000)/", "\\/Date(1772366400000+0100)\\/"]
)
def test_dotnets_times_are_read(time):
    assert parse(time=time).time == NOON
