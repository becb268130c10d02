"""Files of every format, damaged. Each is read, with the rules that `read` holds all readings to, or is refused."""

import bz2
import gzip
import io
import json
import lzma
import re
import zipfile
from collections import Counter

import duckdb
import lz4.frame
import pytest

from schemas.errors import BadInput
from service.importer.files import zstd
from tests.fuzz.mutation import damaged, rounds, warped
from tests.service.importer.reading import as_csv, json_lines, read, save
from tests.service.importer.test_saved_forms import HEADER, RECORDS, ROWS, table, tarred, workbook, zipped

TIME = "2026-03-01T12:00:00Z"
EXPORTS = [
    RECORDS[0],
    {"player_id": "p", "guest_id": "g", "type": "session", "name": "s", "time": TIME, "duration": 9, "id": 1}
    | {"events": [{"name": "e", "properties": {"a": 1}}]},
    {"type": "track", "userId": "p", "anonymousId": "g", "event": "e", "messageId": "m", "timestamp": TIME}
    | {"sentAt": TIME, "receivedAt": TIME, "context": {"os": {"name": "iOS"}}, "properties": {"a": 1}},
    {"type": "identify", "userId": "p", "messageId": "m", "timestamp": TIME, "traits": {"a": 1}},
    {"user_id": "p", "device_id": "g", "amplitude_id": 1, "event_type": "e", "event_time": "2026-03-01 12:00:00"}
    | {"uuid": "m", "event_properties": {"$price": 1, "$quantity": 2}, "user_properties": {"a": 1}},
    {"user_pseudo_id": "g", "user_id": "p", "event_name": "e", "event_timestamp": 1772366400000000}
    | {"event_params": [{"key": "a", "value": {"int_value": 1}}], "device": {"category": "mobile"}},
    {"event": "e", "properties": {"distinct_id": "p", "$device_id": "g", "time": 1772366400, "$insert_id": "m"}},
    {"event": "e", "distinct_id": "p", "uuid": "m", "timestamp": TIME, "properties": {"$lib": "web", "$set": {"a": 1}}},
]


def repacked(sound, edit=lambda name, content: content):
    """With no trace of the present time, so that a seed always gives the same bytes."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(sound)) as old, zipfile.ZipFile(packed, "w") as new:
        for name in old.namelist():
            content = re.sub(rb"\d{4}-[\d-]{5}T[\d:]{8}Z", TIME.encode(), old.read(name))
            new.writestr(zipfile.ZipInfo(name), edit(name, content), zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def in_a_workbook(sound, chance):
    """Damage to the archive seldom gets as far as the XML."""
    part = chance.choice(
        ["sheet2.xml"] * 5 + ["workbook.xml", "styles.xml", "sharedStrings.xml", ".rels", "Types].xml"]
    )
    return repacked(sound, lambda name, content: damaged(content, chance) if name.endswith(part) else content)


def try_all(folder, contents):
    outcomes, crashes = Counter(), {}
    for seed, content in contents:
        try:
            outcomes["read"] += bool(read(save(folder, content)).rows)
        except BadInput:
            outcomes["refused"] += 1
        except Exception as error:
            crashes.setdefault(repr(error)[:80], (seed, content[:300]))
    assert not crashes
    return outcomes


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_bytes_are_read_or_refused(tmp_path):
    text, book = table().encode(), repacked(workbook([HEADER, *ROWS]))
    duckdb.read_json(str(save(tmp_path, json_lines(*RECORDS)))).write_parquet(str(tmp_path / "sound"))
    sound = [
        *(text, table(delimiter=";").encode("cp1252"), table(delimiter="\t").encode("utf-16")),
        *(json_lines(*RECORDS).encode(), json.dumps(RECORDS, indent=1).encode(), json.dumps({"a": RECORDS}).encode()),
        *(packer.compress(text) for packer in (bz2, lzma, zstd, lz4.frame)),
        *(gzip.compress(text, mtime=0), repacked(zipped(a=text, b=text)), gzip.decompress(tarred(text))[:1024]),
        *(book, (tmp_path / "sound").read_bytes()),
    ]
    contents = (
        (seed, damaged(chance.choice(sound), chance) if seed % 8 else in_a_workbook(book, chance))
        for seed, chance in rounds(300)
    )
    outcomes = try_all(tmp_path, contents)
    assert min(outcomes["read"], outcomes["refused"]) > 50


def test_odd_values_in_exports_spoil_no_file(tmp_path):
    def export(chance):
        sound = chance.choice(EXPORTS)
        odd = [each for _ in range(30) if isinstance(each := warped(sound, chance), dict)]
        return chance.choice([json_lines, as_csv])(*[sound] * 40, *odd).encode(errors="replace")

    outcomes = try_all(tmp_path, ((seed, export(chance)) for seed, chance in rounds(60)))
    assert outcomes["read"] > 4 * outcomes["refused"]


def test_a_zip_of_an_unknown_version_is_refused(tmp_path):
    content = bytearray(zipped(a=table()))
    content[content.index(b"PK\x01\x02") + 6] = 255
    with pytest.raises(BadInput, match="damaged"):
        read(save(tmp_path, bytes(content)))
