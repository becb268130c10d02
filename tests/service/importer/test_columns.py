"""A row reads the same whatever the rows around it hold, and wherever the text is cut into pieces."""

import csv
import gzip
import io
import json
import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from schemas import limits
from schemas.errors import BadInput
from schemas.times import from_datetime
from service.importer import cells, documents, files
from tests.service.importer.reading import NOON, as_csv, json_lines, read, save

NUMBERS = [0, -0.0, 12.0, 1e-7, -3.5, 0.1 + 0.2, None, "", "1.50", "-0", " 7", "2.125", 10**15 - 1]
ODD_NUMBERS = ["007", "1e3", "1,5", "n/a", 10**15, 1e300, "+1", ".5", "5.", True, "[1]", float("nan")]


@pytest.mark.parametrize("write", [as_csv, json_lines])
def test_a_column_of_numbers_reads_as_its_cells_do_one_by_one(write, tmp_path, monkeypatch):
    dice = random.Random(1)

    def number():
        usual = dice.choice(
            [dice.randrange(10**6), dice.random() * 100, dice.choice(NUMBERS[: 13 if write is as_csv else 7])]
        )
        return dice.choice(ODD_NUMBERS) if dice.random() < 0.005 else usual

    path = save(tmp_path, write(*({"user": "p", "time": NOON + n, "gold_won": number()} for n in range(4000))))
    monkeypatch.setattr(files, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(documents, "_BLOCK_ROWS", 20)
    results, read_numbers = [], cells.CellReader.read_numbers
    monkeypatch.setattr(
        cells.CellReader, "read_numbers", lambda *given: results.append(read_numbers(*given)) or results[-1]
    )
    together = read(path).events
    assert sum(map(bool, results)) > 30
    monkeypatch.setattr(cells.CellReader, "read_numbers", lambda *_: None)
    assert json.dumps(together) == json.dumps(read(path).events)


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "Australia/Lord_Howe"])
def test_a_column_of_local_times_agrees_with_the_standard_library(zone, tmp_path):
    moments = [datetime(2025, 3, 1) + timedelta(seconds=6_007.5 * n) for n in range(4000)]  # noqa: DTZ001
    path = save(tmp_path, "user,time\n" + "".join(f"p,{moment}\n" for moment in moments) + "p,2025-02-30 10:00:00\n")
    found = read(path, toml=f'columns.timezone = "{zone}"')
    assert [row.time for row in found.rows] == sorted(from_datetime(m.replace(tzinfo=ZoneInfo(zone))) for m in moments)
    assert found.rejected == [(4002, "invalid_time")]


ROWS = [
    {"user": f"é{n}", "time": NOON + n, "note": note} for n, note in enumerate(["a", "two\n\nlines", "", 'x,"y"'] * 3)
]
TEXTS = {
    "csv": as_csv(*ROWS),
    "json lines": "# comment\n" + json_lines(*ROWS),
    "back to back": "".join(map(json.dumps, ROWS)),
    "wrapped": json.dumps({"count": 12, "events": ROWS, "next": {"page": [2]}}, indent=1),
}


@pytest.mark.parametrize("form", TEXTS)
def test_rows_do_not_depend_on_where_the_text_is_cut(form, tmp_path, monkeypatch):
    path = save(tmp_path, TEXTS[form])
    whole = read(path)
    assert [event.get("properties", {}).get("note", "") for event in whole.events] == [row["note"] for row in ROWS]
    for size in (1, 7):
        monkeypatch.setattr(files, "_PIECE_BYTES", size)
        assert read(path, toml='columns.encoding = "utf-8"').rows == whole.rows


def test_a_row_after_a_cell_of_several_lines_has_its_own_line_number(tmp_path):
    csv.writer(text := io.StringIO()).writerows([["user", "time", "note"], ["a", NOON, "1\n\n3"], [], ["b", NOON, ""]])
    assert [row.line for row in read(save(tmp_path, text.getvalue())).rows] == [2, 6]


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"data": rows, "more": False}])
def test_an_array_on_one_line_may_be_longer_than_the_limit_of_a_line(wrap, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 2 * limits.EVENT_BYTES)
    rows = [{"player_id": "p", "time": NOON + n, "note": "x" * 5000} for n in range(1000)]
    assert read(save(tmp_path, json.dumps(wrap(rows)))).history.events == 1000


@pytest.mark.parametrize("start", ["user,time\np,1772366400\np,", '{"user": "p", "time": 1772366400}\n\n{"user": "'])
def test_an_endless_line_is_refused_before_the_rest_is_unpacked(start, tmp_path):
    # The file is cut short after the line, so reading on to its end would give another error.
    packed = gzip.compress(start.encode() + b"x" * (limits.LINE_CHARACTERS + 2**22), 1)[:-10]
    with pytest.raises(BadInput, match=r"line 3 is over 16,777,216 characters"):
        read(save(tmp_path, packed))


@pytest.mark.parametrize("write", [as_csv, json_lines])
def test_a_great_many_blank_lines_are_passed_over_and_counted(write, tmp_path):
    blank = "\n" * 5_000_000
    found = read(save(tmp_path, blank + write({"user": "p", "time": NOON}) + blank + "?"))
    lines = 1 + (write is as_csv)
    assert ([row.line for row in found.rows], found.rejections[0].line) == ([5_000_000 + lines], 10_000_001 + lines)


def test_ids_made_from_content_are_those_that_stores_hold(tmp_path):
    """Release 1.1 gave these. A change here would make every file that was imported before count twice."""
    plain = {"user_id": "p", "device_id": "d", "event": "won", "duration": 40, "data": "{'a': 1}"}
    anonymous = {"player_id": "p", "anonymous_id": "d"}
    for row, expected in ((plain, "e3659d7a06f281b9-1"), (anonymous, "adc20670bc1bd68e-1")):
        assert read(save(tmp_path, as_csv(row | {"time": 1_704_110_400_000_000}))).events[0]["id"] == expected
