from datetime import date, datetime

import pytest

from schemas.columns import Columns
from schemas.times import parse_time
from service.importer.times import TimeReader
from tests.service.importer.reading import NOON


def read_time(text, **settings):
    return TimeReader(Columns(**{"time_format": "day-first"} | settings), "", list).read(text)


@pytest.mark.parametrize(
    "text",
    [
        "1st Mar 2026 at 12:00 pm",
        "Sunday, March 1, 2026 12:00:00 PM",
        "01-MAR-26 12.00.00.000000 PM",
        "Sun, 01 Mar 2026 07:00:00 -0500",
        "1. 3. 2026. 12:00",
        # dateutil alone refuses or misreads each of these.
        "2026/3/1 12:00",
        "2026. 3. 1. 12:00",
        "2026年3月1日 12:00",
        "01.03.2026 12.00.00",
        "2026-03-01 13:00:00 UTC+01",
        "2026-03-01 13:00:00 +0100 UTC",
        "Sun Mar 01 2026 13:00:00 GMT+0100 (Central European Time)",
    ],
)
def test_a_written_date_is_read(text):
    assert read_time(text) == NOON


@pytest.mark.parametrize(
    "text", ["12:00", "5", "March", "March 2026", "1 March", "Mon 5 6", "1.2.3", "03/13/2026", "2026-03-01 12:00 PST"]
)
def test_what_dateutil_would_complete_or_bend_is_no_time(text):
    with pytest.raises(ValueError, match=r"."):
        read_time(text)


@pytest.mark.parametrize(
    ("value", "time_format"),
    [
        ("2024-03-05", None),
        ("20240305", None),
        ("5 March 2024", None),
        ("05/03/2024", "%d/%m/%Y"),
        ("45356", "excel"),
        (date(2024, 3, 5), None),
        (datetime.fromisoformat("2024-03-05"), None),
    ],
)
def test_a_bare_date_is_a_day_in_the_games_time_zone(value, time_format):
    reader = TimeReader(Columns(time_format=time_format), "", lambda: [value], "America/New_York")
    assert reader.read_all([value]) == [parse_time("2024-03-05T05:00:00Z")]
    assert reader.read("2024-03-05 00:00:00") == parse_time("2024-03-05T00:00:00Z")
