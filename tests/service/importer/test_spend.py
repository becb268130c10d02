"""Tables of spend, as ad networks export them and as people save them."""

import gzip
import json
from datetime import date

import numpy as np
import openpyxl
import pytest

from consumers.models.analytics.calendar import as_day
from consumers.models.revenue.spend import Attribution, Audience, Period, merge
from schemas.errors import BadInput
from schemas.game import parse_game
from schemas.revenue import Spend
from service.importer.spend import read_spend_files

GAME = parse_game(
    'timezone = "America/Los_Angeles"\nsegments = ["channel"]\n[value]\nproperty = "price"\ncurrency = "EUR"\n'
    '[columns]\nplayer_id = "usr"\ntime = "at"\ntime_format = "%Y%m%d %H"'
)
DAY = as_day(date(2026, 3, 13))


def entry(day, cost, days=1, **labels):
    return Spend(DAY + day, days, tuple(sorted(labels.items())), "", cost)


def read(folder, *contents):
    paths = [folder / f"spend-{number}" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_spend_files(paths, GAME)


PLAIN = "date,channel,cost\n2026-03-13,Vidéo,1234.5\n2026-03-14,search,20\n"
FORMS = {
    "plain": PLAIN,
    "gzip": gzip.compress(PLAIN.encode()),
    "German Excel": "Date;Channel;Cost\r\n13.03.2026;Vidéo;1.234,50 €\r\n14.03.2026;search;20,00 €\r\n".encode(
        "cp1252"
    ),
    "title and total": 'Report\nMarch\n\nDay,Channel,Clicks,Amount spent (EUR)\n3/13/2026,Vidéo,9,"1,234.50"\n'
    '3/14/2026,search,7,20\nTotal,,16,"1,254.50"\n',
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "micros, two rows a day": "segments.date,channel,ctr,metrics.cost_micros\n2026-03-13,Vidéo,1.5%,1000000000\n"
    "2026-03-13,Vidéo,2%,234500000\n2026-03-14,search,1%,20000000\n",
    "times in a zone": ",date,spend,channel,notes\n0,2026-03-13T00:00:00+09:00,1234.5,Vidéo,a\n"
    "1,2026-03-14 00:00:00,20.0,search,b\n",
    "serial dates": "date,channel,cost,currency\n46094,Vidéo,1234.5,EUR\n46095,search,20,EUR\n",
    "JSON": json.dumps(
        [
            {"date": "2026-03-13", "channel": "Vidéo", "cost": 1234.5},
            {"date": 20260314, "channel": "search", "cost": 20},
        ]
    ),
}
EXPECTED = [entry(0, 1234.5, channel="Vidéo"), entry(1, 20, channel="search")]


def in_euros(found):
    assert {each.currency for each in found.entries} <= {"", "EUR"}
    assert not found.rejected
    return [each._replace(currency="") for each in found.entries]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_entries(tmp_path, form):
    assert in_euros(read(tmp_path, FORMS[form])) == EXPECTED


def test_a_workbook_is_read_from_the_sheet_that_has_the_spend(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me", "first"])
    book.active.append(["Made by", "finance"])
    sheet = book.create_sheet("Data")
    for row in (
        ["Date", "Channel", "Spend"],
        [date(2026, 3, 13), "Vidéo", 1234.5],
        [date(2026, 3, 14), "search", 20],
    ):
        sheet.append(row)
    book.save(tmp_path / "spend.xlsx")
    assert in_euros(read_spend_files([tmp_path / "spend.xlsx"], GAME)) == EXPECTED


def test_each_bad_row_is_rejected_by_itself_with_its_line(tmp_path):
    found = read(tmp_path, PLAIN + "soon,search,5\n2026-03-15,search,lots\n2026-03-16,search,NaN\n2026-03-17,a,1,2\n")
    assert found.entries == EXPECTED
    assert {row.line: row.code for row in found.rejected} == {
        4: "invalid_time", 5: "invalid_field", 6: "invalid_field", 7: "invalid_row",
    }  # fmt: skip


def test_files_that_overlap_count_once_and_those_that_disagree_are_refused(tmp_path):
    assert read(tmp_path, PLAIN, PLAIN).entries == EXPECTED
    with pytest.raises(BadInput, match=r"has a cost of 20\.00 and .* has 25\.00"):
        read(tmp_path, PLAIN, PLAIN.replace(",20\n", ",25\n"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("date,clicks\n2026-03-13,4\n", "no column for the cost"),
        ("date,cost,spend\n2026-03-13,4,5\n", "could be the cost"),
        ("date,cost\n03/04/2026,4\n", "day and month cannot be told apart"),
        ("date,cost\n", "No spend could be read"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, text, said):
    with pytest.raises(BadInput, match=said):
        read(tmp_path, text)


def test_the_cost_of_a_month_is_shared_among_the_players_who_began_in_it(tmp_path):
    found = read(tmp_path, "month,cost\n2026-02,280\n2026-03,90\n")
    history = range(as_day(date(2026, 2, 15)), as_day(date(2026, 3, 3)))
    players = np.array([1, 3, *[0] * 12, 2, 1])
    audience, period = Audience({}, False, None, (), False, {}), Period(range(10**6), history, history)
    placed = Attribution(found.entries, audience, period, [players], GAME.value)
    assert placed.costs[0].tolist() == pytest.approx([35, 105, *[0] * 12, 60, 30])
    assert [(each.cause, each.spend) for each in placed.unmatched()] == [("outside_history", 140)]


@pytest.mark.parametrize(
    ("arriving", "total"),
    [
        ([entry(0, 100, channel="A")], 150),
        ([entry(0, 100, channel="c")], 250),
        ([entry(1, 100, channel="a")], 250),
        ([entry(0, 60, channel="a", campaign="x"), entry(0, 45, channel="a", campaign="y")], 155),
        ([entry(-2, 700, days=7, channel="b")], 800),
        ([entry(0, 150, country="se")], 150),
    ],
)
def test_a_later_table_replaces_only_the_money_that_it_is_about(arriving, total):
    merged = merge([entry(0, 100, channel="a"), entry(0, 50, channel="b")], arriving, lambda _: False)
    assert sum(each.cost for each in merged.entries) == total


def test_a_table_that_may_be_the_same_money_or_more_is_refused():
    with pytest.raises(BadInput, match="may be the same money or more"):
        merge([entry(0, 100, channel="a")], [entry(0, 30, network="b")], lambda _: False)
