"""One table, saved in every way that people save it, gives the same events with the same ids."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import unicodedata
import zipfile
from datetime import datetime

import duckdb
import lz4.frame
import openpyxl
import pytest
from deltalake import DeltaTable, write_deltalake

from schemas.errors import BadInput
from service.importer.files import zstd
from tests.service.importer.reading import NOON, json_lines, read, save

HEADER = ["player_id", "name", "time", "score", "ratio", "mode", "won"]
ROWS = [
    ["007", "match", "2026-03-01 12:00:00", 1200, 0.5, "café", True],
    ["76561198000000001", "match", "2026-03-14 13:30:05", 3, 1234.25, "online", False],
    ["76561198000000002", "shop", "2026-03-15 01:02:03", 45000, 0.125, "Señor, über", True],
    ["76561198000000002", "shop", "2026-03-15 01:02:03", 45000, 0.125, "Señor, über", True],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def table(header=HEADER, cell=lambda value: value, time=None, **dialect):
    text = io.StringIO()
    rows = [[*row[:2], datetime.fromisoformat(row[2]).strftime(time) if time else row[2], *row[3:]] for row in ROWS]
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *(map(cell, row) for row in rows)])
    return text.getvalue()


def grouped(thousands, decimal):
    marks = str.maketrans({",": thousands, ".": decimal})
    return lambda value: f"{value:,}".translate(marks) if type(value) in (int, float) else value


def zipped(**members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(content):
    packed, member = io.BytesIO(), tarfile.TarInfo("./march/events.csv")
    member.size = len(content)
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def workbook(rows):
    book, packed = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Exported for the retention review", "by the data team"])
    sheet = book.create_sheet("Events")
    for row in [["March"], [], *rows]:
        sheet.append(row)
    book.save(packed)
    return packed.getvalue()


CLEAN = table()
NESTED = [
    dict(zip(HEADER[:3], row, strict=False)) | {"properties": dict(list(RECORDS[i].items())[3:])}
    for i, row in enumerate(ROWS)
]
FORMS = {
    "windows line ends": table(lineterminator="\r\n"),
    "old mac line ends": table(lineterminator="\r"),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "decimal commas": table(cell=grouped("", ","), delimiter=";"),
    "thousands points": table(cell=grouped(".", ","), delimiter=";"),
    "thousands spaces": table(cell=grouped("\u202f", ","), delimiter=";"),
    "thousands commas": table(cell=grouped(",", ".")),
    "widened numbers": table(cell=lambda value: float(value) if type(value) is int else value),
    "title and details": "Export, March\nGame:,Mud,Rows:,4,,,\n\n" + CLEAN,
    "separator hint": "sep=;\n" + table(delimiter=";"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "data frame index": "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "header repeated": CLEAN.replace("\n7656", f"\n{','.join(HEADER)}\n7656", 1),
    "capital header": table([name.upper() for name in HEADER]),
    "header in words": table([f"{name.replace('_', ' ').title()} " for name in HEADER]),
    "day first": table(time="%d/%m/%Y %H:%M:%S"),
    "month first": table(time="%m/%d/%y %I:%M:%S %p"),
    "dotted": table(time="%d.%m.%Y %H:%M:%S"),
    "month names": table(time="%a, %b %d, %Y %H:%M:%S GMT"),
    "warehouse times": table(time="%Y-%m-%d %H:%M:%S.000000 UTC"),
    "compact times": table(time="%Y%m%d%H%M%S"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "utf-16": table(delimiter="\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": zipped(**{"a/events.csv.gz": gzip.compress(CLEAN.encode()), "__MACOSX/._e": "\0", "README.md": "Hello"}),
    "zstd in two frames": zstd.compress(CLEAN.encode()[:50]) + zstd.compress(CLEAN.encode()[50:]),
    "xz": lzma.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode(), 1),
    "lz4": lz4.frame.compress(CLEAN.encode()),
    "tar": tarred(CLEAN.encode()),
    "unreal times": table(time="%Y.%m.%d-%H.%M.%S"),
    "json back to back": "".join(map(json.dumps, RECORDS)),
    "json lines": json_lines(*RECORDS),
    "json lines in utf-16": json_lines(*NESTED).encode("utf-16"),
    "json lines with properties": "// March\n" + json_lines(*NESTED).replace("\n", "\r\n\r\n"),
    "json array": json.dumps(NESTED),
    "indented json": json.dumps(RECORDS, indent=2),
    "json objects in a row": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "wrapped json": json.dumps({"count": 4, "events": NESTED}, indent=2),
    "excel": workbook([HEADER, *([*row[:2], datetime.fromisoformat(row[2]), *row[3:]] for row in ROWS)]),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(save(tmp_path_factory.mktemp("clean"), CLEAN)).events


def test_the_clean_file_gives_what_it_says(clean):
    assert [event["player_id"] for event in clean] == [row[0] for row in ROWS]
    assert len({event["id"] for event in clean}) == 4
    assert clean[0] | {"id": ""} == {
        "player_id": "007",
        "name": "match",
        "time": NOON,
        "id": "",
        "properties": {"score": 1200, "ratio": 0.5, "mode": "café", "won": True},
    }


@pytest.mark.parametrize("form", FORMS)
def test_another_form_gives_the_same_events(form, clean, tmp_path):
    found = read(save(tmp_path, FORMS[form], "export.dat"))
    assert (found.events, found.rejected) == (clean, [])


@pytest.mark.parametrize("time", ["TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMPTZ"])
def test_parquet_gives_the_same_events(time, clean, tmp_path):
    source, target = save(tmp_path, json_lines(*RECORDS)), tmp_path / "events [1].parquet"
    with duckdb.connect() as database:
        database.execute("SET TimeZone = 'UTC'")
        columns = f"* REPLACE (time::{time} AS time, ratio::DECIMAL(9, 3) AS ratio)"
        database.execute(f"COPY (SELECT {columns} FROM read_json('{source}')) TO '{target}'")
    assert read(target).events == clean
    with pytest.raises(BadInput, match="cut short"):
        read(save(tmp_path, target.read_bytes()[:-20]))


@pytest.mark.parametrize(
    "form",
    [
        "gzip",
        "zstd in two frames",
        "xz",
        "bzip2",
        "lz4",
        "tar",
        "zip",
        "excel",
        "json array",
        "indented json",
        "wrapped json",
    ],
)
def test_a_truncated_file_is_an_error_and_not_a_shorter_history(form, tmp_path):
    with pytest.raises(BadInput, match=r"part\.dat is cut short"):
        read(save(tmp_path, CLEAN), save(tmp_path, FORMS[form][:-7], "part.dat"))


def test_a_damaged_object_among_those_back_to_back_costs_no_other(tmp_path):
    first, second = map(json.dumps, RECORDS[:2])
    found = read(save(tmp_path, first + '{"player_id": oops}' + second))
    assert (len(found.events), found.rejected) == (2, [(1, "invalid_json")])


@pytest.mark.parametrize(("kind", "player"), [("12, 0", 123456789012), ("38, 0", 2**64), ("38, 9", 76561198000000001)])
def test_parquets_decimal_ids_keep_their_digits(kind, player, tmp_path):
    duckdb.execute(f"COPY (SELECT '{player}'::DECIMAL({kind}) AS user_id, {NOON} AS time) TO '{tmp_path}/a.parquet'")
    assert [row.player_id for row in read(tmp_path / "a.parquet").rows] == [str(player)]


@pytest.mark.parametrize(("log", "kind"), [(".hoodie/1.commit", "Hudi"), ("metadata/v2.metadata.json", "Iceberg")])
def test_a_table_that_keeps_its_removed_files_is_refused_by_name(log, kind, tmp_path):
    save(tmp_path, "{}", f"lake/events/{log}")
    part = save(tmp_path, "", "lake/events/data/part.parquet")
    duckdb.execute(f"COPY (SELECT 'p' AS user_id, {NOON} AS time) TO '{part}'")
    archive = save(tmp_path, zipped(**{f"events/{log}": "{}", "events/part.parquet": part.read_bytes()}))
    for path in (tmp_path / "lake", part, archive):
        with pytest.raises(BadInput, match=f"{kind} table"):
            read(path)


def test_a_delta_table_is_read_without_its_deleted_rows(clean, tmp_path):
    deleted = RECORDS[0] | {"player_id": "deleted"}
    rows = duckdb.read_json(str(save(tmp_path, json_lines(*RECORDS, deleted))))
    write_deltalake(table := tmp_path / "lake" / "events", rows, partition_by=["name"])
    DeltaTable(table).delete("player_id = 'deleted'")
    assert read(table).events == read(tmp_path / "lake").events == clean

    part = next(table.rglob("*.parquet"))
    with pytest.raises(BadInput, match=r"part of, a Delta table.*whole folder"):
        read(part)
    for part in table.rglob("*.parquet"):
        part.unlink()
    with pytest.raises(BadInput, match="Delta table that cannot be read"):
        read(table)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", ["é", "€5"])
def test_a_single_letter_tells_the_encoding(word, encoding, tmp_path):
    found = read(save(tmp_path, ("user,time,name\n" + f"p,1772366400,{word}\n" * 20).encode(encoding)))
    assert {event["name"] for event in found.events} == {word}


def test_an_array_cut_between_items_is_an_error(tmp_path):
    with pytest.raises(BadInput, match="cut short"):
        read(save(tmp_path, json.dumps(RECORDS)[:-1]))


def test_a_long_array_is_read_whole_with_its_line_numbers(tmp_path):
    records = [{"player_id": f"p{i}", "name": "x", "time": NOON + i} for i in range(3000)]
    found = read(save(tmp_path, json.dumps(records, indent=1)))
    assert [row.line for row in found.rows] == [2 + 5 * i for i in range(3000)]


@pytest.mark.parametrize(("opening", "closing"), [("[\n", "]"), ("", "")])
def test_json_with_nan_long_numbers_and_a_last_comma_is_read(opening, closing, tmp_path):
    values = {"a": float("nan"), "b": -float("inf"), "c": 'NaN ",]', "d": 0.1}
    item = json.dumps({"player_id": 2**64 - 1, "time": NOON} | values, indent=1) + ",\n"
    found = read(save(tmp_path, opening + item * 2 + closing))
    assert [(e["player_id"], e["properties"]) for e in found.events] == [
        (str(2**64 - 1), {"c": 'NaN ",]', "d": 0.1})
    ] * 2


def test_an_accent_far_into_a_windows_file_is_read(tmp_path):
    text = "player_id,time,note\n" + f"p1,1772366400,{'x' * 999}\n" * 400 + "p2,1772366401,crème brûlée\n"
    found = read(save(tmp_path, text.encode("cp1252")))
    assert found.events[-1]["properties"] == {"note": "crème brûlée"}
    assert "Windows-1252" in found.notes


def test_another_encoding_is_read_once_it_is_named(tmp_path):
    path = save(tmp_path, "player_id,time\nプレイヤー、一番,1772366400\n".encode("shift_jis"))
    with pytest.raises(BadInput, match="encoding"):
        read(path)
    assert read(path, toml='columns.encoding = "shift_jis"').rows[0].player_id == "プレイヤー、一番"
    assert read(path, toml='columns.encoding = "utf-8"').rejected == [(2, "invalid_text")]


def test_a_long_id_that_excel_stored_as_a_number_is_damaged(tmp_path):
    rows = [["user", "time"], [76561198000000000, 1772366400], [1001, 1772366400]]
    found = read(save(tmp_path, workbook(rows)))
    assert (found.rejected, found.rows[0].player_id) == ([(4, "damaged_player_id")], "1001")
    assert "left out" in found.notes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b"player_id,time\n", "no rows"),
        (b"\xd0\xcf\x11\xe0\xa1", "save it as .xlsx"),
        (b"[]", "no rows"),
    ],
)
def test_a_file_without_readable_rows_is_named(content, message, tmp_path):
    with pytest.raises(BadInput, match=message) as error:
        read(save(tmp_path, content))
    assert "events.csv" in str(error.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"Cannot read .*gone\.csv: No such file"):
        read(tmp_path / "gone.csv")
