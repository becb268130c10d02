import json

import pytest

from service.importer.cells import printed_object
from tests.service.importer.reading import NOON, as_csv, read, save

WANTED = {"os": "iOS, 17", "level": 3, "won": True, "gear": {"hat": "red"}}
PRINTED = {
    "python": repr(WANTED | {"gone": None}),
    "twice encoded": json.dumps(json.dumps(WANTED)),
    "athena": "{os=iOS, 17, level=3, won=true, gear={hat=red}, gone=null}",
    "spark": "{os -> iOS, 17, level -> 3, won -> true, gear -> {hat -> red}}",
    "duckdb": "{'os': 'iOS, 17', 'level': 3, 'won': true, 'gear': {'hat': red}, 'gone': NULL}",
    "ruby": '{"os"=>"iOS, 17", :level=>3, won: true, "gear"=>{"hat"=>"red"}, "gone"=>nil}',
    "hstore": '"os"=>"iOS, 17", "level"=>"3", "won"=>"true", "gear"=>{"hat"=>"red"}',
    "powershell": "@{os=iOS, 17; level=3; won=True; gear=@{hat=red}}",
    "pairs": json.dumps(
        [{"key": key, "value": {"int_value": None, "x_value": value}} for key, value in WANTED.items()]
    ),
}


@pytest.mark.parametrize("tool", PRINTED)
def test_an_object_is_read_as_tools_print_it(tool, tmp_path):
    [event] = read(save(tmp_path, as_csv({"user": "p", "time": NOON, "properties": PRINTED[tool]}))).events
    assert event["properties"] == WANTED


def test_quotes_escaped_with_backslashes_are_read_and_spare_a_null(tmp_path):
    cell = json.dumps(json.dumps(WANTED | {"say": 'a "b" \\'}))
    found = read(save(tmp_path, f'"user","time","properties"\n"p",{NOON},{cell}\n\\N,{NOON},{cell}\n'))
    assert [event["properties"] for event in found.events] == [WANTED | {"say": 'a "b" \\'}]
    assert found.rejected == [(3, "placeholder_player")]


@pytest.mark.parametrize(
    "text", ["{name}", "{a=1", "{a=1} b", '"Hi" she said', "@ada", "{" * 5000, "{a=" * 5000, "{a=[1}"]
)
def test_other_text_is_no_object(text):
    assert printed_object(text) is None


def test_lists_and_quotes_inside_a_printed_object():
    assert printed_object("""{'a': ['x', "it's", {'b': []}], 'c': 'o\\'k'}""") == {
        "a": ["x", "it's", {"b": []}],
        "c": "o'k",
    }


def test_objects_that_cannot_be_read_are_pointed_out(tmp_path):
    found = read(save(tmp_path, as_csv({"user": "p", "time": NOON, "properties": 'a:1:{s:2:"os";s:3:"ios";}'})))
    assert "cannot be read as objects" in found.notes


def test_key_value_folders_are_columns_that_change_no_id(tmp_path):
    text = "user,began,level\np,2026-03-01 12:00,1\n"
    save(tmp_path, text, "lake/date=2026-03-02/shop=Cape%20Town/level=9/os=__HIVE_DEFAULT_PARTITION__/part.csv")
    save(tmp_path, "{}", "lake/_committed_1")
    [event], [alone] = read(tmp_path / "lake").events, read(save(tmp_path, text)).events
    assert event == alone | {"properties": {"level": 1, "date": "2026-03-02", "shop": "Cape Town"}}


def test_folders_may_give_the_name_and_the_date(tmp_path):
    save(tmp_path, "user,time\np,12:00:00\n", "lake/event=won/dt=2026-03-01/part.csv")
    assert [(event["name"], event["time"]) for event in read(tmp_path / "lake").events] == [("won", NOON)]
