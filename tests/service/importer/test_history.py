import json
import random

import pytest

from schemas.errors import BadInput
from schemas.times import DAY, SECOND
from tests.service.importer.reading import NOON, json_lines, read, save
from tests.support.needs import real_data


def test_rows_of_many_files_come_back_in_one_order_however_they_were_shuffled(tmp_path):
    dice = random.Random(1)
    lines = [f"p{dice.randrange(40)},{1772366400 + dice.randrange(50) * 7200},{i}\n" for i in range(900)]
    results = []
    for folder in ("one", "two"):
        dice.shuffle(lines)
        for part in range(3):
            save(tmp_path / folder, "player_id,time,n\n" + "".join(lines[part::3]), f"{part}.csv")
        results.append(read(tmp_path / folder))
    assert results[0].events == results[1].events
    times = [int(line.split(",")[1]) * SECOND for line in lines]
    days = [[time for time in times if time // DAY == day] for day in sorted({time // DAY for time in times})]
    assert results[0].history.days == [(min(day), max(day), len(day)) for day in days]


def test_identical_rows_are_two_events_and_still_two_with_an_overlapping_file(tmp_path):
    twice = "p1,1772366400,5\n" * 2
    first = save(tmp_path, f"player_id,time,score\np1,1772360000,1\n{twice}", "first.csv")
    second = save(tmp_path, f"player_id,time,score\n{twice}p1,1772370000,9\n", "second.csv")
    assert len({event["id"] for event in read(first).events}) == 3
    assert len({event["id"] for event in read(first, second, first).events}) == 4


def test_order_breaks_ties_without_changing_ids(tmp_path):
    path = save(tmp_path, "player_id,time,step\n" + "".join(f"{p},1772366400,{s}\n" for p in "ab" for s in (10, 9, 2)))
    events = read(path, toml='columns.order = "step"').events
    assert [(e["properties"]["step"], e["time"] - NOON) for e in events if e["player_id"] == "b"] == [
        (2, 0),
        (9, 1),
        (10, 2),
    ]
    assert {event["id"] for event in events} == {event["id"] for event in read(path).events}


def test_later_rows_are_skipped_and_progress_is_told(tmp_path):
    told = []
    path = save(tmp_path, "player_id,time\np1,1772366400\np2,1772366401\n,1\n")
    history = read(path, until=NOON, progress=told.append).history
    assert (history.rows, history.events, history.skipped, history.rejected, told[-1]) == (3, 1, 1, 1, 3)


def test_each_bad_row_is_refused_with_its_line_and_spares_the_rest(tmp_path):
    lines = {
        "player_id,time,note": None,
        'p1,1772366400,"two\nlines"': None,
        "null,1772366400,": "placeholder_player",
        "00000000-0000-0000-0000-000000000000,1772366400,": "placeholder_player",
        "7.65612E+16,1772366400,": "damaged_player_id",
        "p2,2569-03-01,": "time_out_of_range",
        "p2,1999-12-31,": "time_out_of_range",
        "p2,soon,": "invalid_time",
        "p2,1.77237E+12,": "invalid_time",
        "p2,,": "missing_field",
        "p2,1772366400,a,b": "invalid_row",
        'p2,1772366400,"stray': "invalid_row",
        "p3,1772366400,swallowed": None,
        'p4,1772366400,12"': None,
        'p5,1772366400,"The Boss" fight': None,
        f"p6,1772366400,{'x' * 900_000}": "too_large",
        "p7,17723": "invalid_row",
    }
    found = read(save(tmp_path, "\n".join(lines)))
    assert found.rejected == [(line, code) for line, code in enumerate(lines.values(), 2) if code]
    assert [row.player_id for row in found.rows] == ["p1", "p3", "p4", "p5"]
    assert found.rejections[3].text == "p2,2569-03-01,"
    assert found.rejections[0].file.endswith("events.csv")


def test_a_bad_json_line_is_refused_alone(tmp_path):
    good = {"player_id": 76561198000000001, "name": "x", "time": NOON}
    text = '{"player_id": "p0", "na\n7\n' + json_lines(
        good, good | {"name": None}, good | {"player_id": [1]}, good | {"name": "\ud800"}, good | {"duration": -1}
    )
    found = read(save(tmp_path, text + "[" * 5000), toml='columns.duration = "duration"')
    codes = ["invalid_json", "invalid_json", "missing_field", "invalid_field", "invalid_text", "invalid_field"]
    assert [code for _, code in found.rejected] == [*codes, "invalid_json"]
    assert found.rows[0].player_id == "76561198000000001"


def test_a_summary_passes_through_whole(tmp_path):
    summary = {"type": "session", "player_id": 'a\t"b"\n/', "name": "match", "time": NOON, "id": "m7", "duration": 1670}
    summary |= {"properties": {"type": "cup", "id": "3", "at": {"x": 1}, "cell": "1,234"}, "events": [{"name": "play"}]}
    streamed = [{"player_id": "p", "name": "open", "time": NOON - i} for i in range(1, 2100)]
    assert read(save(tmp_path, json_lines(*streamed, summary))).events[-1] == summary


def test_long_and_short_rows_are_sorted_together(tmp_path):
    events = [
        {"player_id": "p", "name": "x", "time": NOON + i, "id": f"e{i}", "properties": {"text": "é\t" * size + "."}}
        for i, size in enumerate([5, 200_000, 1, 900, 40_000])
    ]
    assert read(save(tmp_path, json_lines(*reversed(events)))).events == events


def test_cells_become_numbers_only_where_they_plainly_are(tmp_path):
    cells = {"12": 12, "-3.50": -3.5, "1e+3": 1000, "１２": 12, "TRUE": True, "1e308": "1e308", "=1+1": "=1+1"}
    cells |= {text: text for text in ["007", "76561198000000001", "10.100.200.123", "12e345", "1.2.3", "<script>"]}
    cells |= dict.fromkeys(["", "NaN", "Infinity", "null", "#DIV/0!"])
    lines = "".join(f"p,{1772366400 + i},{cell},1.10,42\n" for i, cell in enumerate(cells))
    events = read(save(tmp_path, "player_id,time,x,app_version,level_id\n" + lines)).events
    assert [event["properties"].pop("x", None) for event in events] == list(cells.values())
    assert events[0]["properties"] == {"app_version": "1.10", "level_id": "42"}


def test_a_number_that_could_be_either_names_the_setting(tmp_path):
    path = save(tmp_path, "player_id;time;coins\np1;1772366400;1.250\n")
    with pytest.raises(BadInput, match=r'1\.250 in column "coins" could be 1\.25 or 1250.*decimal = ","'):
        read(path)
    assert read(path, toml='columns.decimal = ","').events[0]["properties"] == {"coins": 1250}


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (["1772366400", "1772366400000", "1772366400000000", "1772366400000000000", "1772366400.0"], ""),
        (["2026-03-01T17:30:00+05:30", "2026-03-01 07:00 -0500", "2026/3/1 12:00", "1 March 2026 12:00 pm"], ""),
        (["2026-03-01 13:00:00", "2026-03-01T12:00:00Z", "1772366400"], 'timezone = "Europe/Berlin"'),
        (["01/03/2026 12:00"], 'time_format = "day-first"'),
        (["03/01/2026 12:00"], 'time_format = "month-first"'),
        (["46082.5"], 'time_format = "excel"'),
        (["12h 060 2026"], 'time_format = "%Hh %j %Y"'),
    ],
)
def test_every_spelling_of_a_time_is_one_instant(cells, settings, tmp_path):
    path = save(tmp_path, "player_id,time\n" + "".join(f"p,{cell}\n" for cell in cells))
    assert [row.time for row in read(path, toml=f"[columns]\n{settings}").rows] == [NOON] * len(cells)


def test_eight_digits_are_a_date_and_never_1970(tmp_path):
    path = save(tmp_path, json_lines(*({"player_id": "p", "time": time} for time in ("20260301", 20260301))))
    assert [row.time for row in read(path).rows] == [NOON - DAY // 2] * 2


def test_one_date_anywhere_in_the_file_settles_day_and_month(tmp_path):
    doubtful = "player_id,time\n" + "p,01/03/2026 12:00\n" * 2500
    with pytest.raises(BadInput, match=r"day and month cannot be told apart.*01/03/2026.*time_format"):
        read(save(tmp_path, doubtful))
    with pytest.raises(BadInput, match="both 13/03/2026 and 03/13/2026"):
        read(save(tmp_path, doubtful + "p,13/03/2026\np,03/13/2026\n"))
    assert read(save(tmp_path, doubtful + "p,13/03/2026\n")).rows[0].time == NOON


def test_date_and_time_of_day_may_have_a_column_each(tmp_path):
    assert read(save(tmp_path, "Date,Time,User\n2026-03-01,12:00:00,p\n")).rows[0].time == NOON


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("gamer_id,time\ng,1772366400", "", 'evidently the player. Candidates: "gamer_id".*player_id = "gamer_id"'),
        ("user_id,time\n,1772366400", "", '"user_id" holds no player ids'),
        ("uid,account_id,time\na,b,1772366400", "", 'could be the player. Candidates: "uid", "account_id"'),
        ("user,began,ended\na,2026-03-01,2026-03-02", "", 'Candidates: "began", "ended".*set time = "began"'),
        ("user,score\na,3", "", 'no column holds times. Columns: "user", "score"'),
        ("user,time\na,46082.5", "", 'time_format = "excel"'),
        ("user,time\na,1.77237E+12", "", "spreadsheet has rounded"),
        ("user,time\na,1772366400", 'columns.player_id = "usr"', 'no column "usr".*Candidates: "user"'),
    ],
)
def test_an_unusable_column_gives_cause_candidates_and_setting(text, settings, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        read(save(tmp_path, text), toml=settings)


def test_columns_are_mapped_as_set_and_each_file_may_differ(tmp_path):
    toml = """
        segments = ["Skin"]
        columns = { player_id = ["login", "extra.device.key"], time = "at", name = "what", id = "n", duration = "secs" }
        files."Milestones*" = { time = "reached", name = "goal" }
    """
    extra = json.dumps({"device": {"key": "d1"}}).replace('"', '""')
    first = save(tmp_path, f'LOGIN,at,what,n,secs,SKIN,extra\n,1772366400,match,7,90,red,"{extra}"\n')
    second = save(tmp_path, "login,reached,goal,n,secs\n12.0,1772366401,boss,,\n", "milestones-1.csv")
    native = save(tmp_path, json_lines({"player_id": "p", "name": "x", "time": 1772366402}), "native.jsonl")
    match, boss, other = read(first, second, native, toml=toml).events
    assert (match["player_id"], match["name"], match["id"], match["duration"]) == ("d1", "match", "7", 90)
    assert match["properties"]["Skin"] == "red"
    assert (boss["player_id"], boss["name"], other["player_id"]) == ("12", "boss", "p")


def test_a_column_called_id_that_is_not_the_events_does_not_merge_them(tmp_path):
    found = read(save(tmp_path, "id,user,time\n" + "".join(f"level3,p,{1772366400 + i}\n" for i in range(9))))
    assert len({event["id"] for event in found.events}) == 9
    assert "not taken as their id" in found.notes


def test_names_that_are_almost_alike_are_pointed_out(tmp_path):
    found = read(save(tmp_path, "user,event,time\np,match,1772366400\np,MATCH,1772366400\n"))
    assert '"MATCH" and "match"' in found.notes


def test_no_temporary_file_outlives_a_reading(tmp_path, monkeypatch):
    scratch = tmp_path / "scratch [it's mine]"
    scratch.mkdir()
    monkeypatch.setattr("service.importer.history.scratch_path", lambda: scratch / "rows")
    good = save(tmp_path, "player_id,time\np,1772366400\n")
    assert read(good).history.events == 1
    with pytest.raises(BadInput):
        read(good, save(tmp_path, b"\x1f\x8b\x08", "bad.gz"))
    assert list(scratch.iterdir()) == []


def test_a_studios_raw_export_needs_no_mapping():
    history = read(real_data("waves-events.tsv.gz")).history
    assert (history.rows, history.events, history.players) == (10_000, 10_000, 45)
