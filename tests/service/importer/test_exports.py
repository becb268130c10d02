import gzip
import zipfile

import duckdb

from schemas.times import HOUR
from tests.service.importer.reading import NOON, json_lines, read, save


def test_a_segment_export_gives_events_and_traits_and_skips_the_rest(tmp_path):
    call = {"userId": "u1", "timestamp": "2026-03-01T12:00:00.000Z", "sentAt": "2026-03-01T09:00:00Z"}
    text = json_lines(
        call | {"type": "track", "event": "Won", "messageId": "m1", "receivedAt": "2026-03-01T12:00:02Z"},
        call | {"type": "track", "event": "Lost", "messageId": "m2"},
        call | {"type": "identify", "traits": {"plan": "gold"}},
        call | {"type": "page"},
        {"type": "track", "event": "Won", "anonymousId": "a1"},
    )
    found = read(save(tmp_path, text), toml='columns = { player_id = "login", time = "at" }')
    assert sorted((event["id"], event["time"]) for event in found.events) == [("m1", NOON), ("m2", NOON)]
    assert found.traits == [{"player_id": "u1", "time": NOON, "traits": {"plan": "gold"}}]
    assert (found.history.rows, found.history.skipped, found.rejected) == (5, 1, [(5, "missing_field")])
    assert "Segment" in found.notes


def test_an_amplitude_export_is_a_zip_of_gzipped_hours(tmp_path):
    event = {"amplitude_id": 5, "user_id": None, "device_id": "d1", "event_type": "solve", "platform": "iOS"}
    event |= {"event_properties": {"level": 2}, "user_properties": {}, "client_upload_time": "2026-03-01 01:00:00"}
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for hour in (13, 12):
            line = json_lines(event | {"event_time": f"2026-03-01 {hour}:00:00.000000", "$insert_id": f"i{hour}"})
            archive.writestr(f"1/1_2026-03-01_{hour}#0.json.gz", gzip.compress(line.encode()))
        archive.writestr("1/1_2026-03-01_14#0.json.gz", gzip.compress(b""))
    found = read(tmp_path / "export.zip")
    same = {"guest_id": "d1", "name": "solve", "properties": {"level": 2, "platform": "iOS"}}
    assert found.events == [same | {"time": NOON, "id": "i12"}, same | {"time": NOON + HOUR, "id": "i13"}]
    assert found.history.files[found.rows[0].file].name.endswith("export.zip/1/1_2026-03-01_12#0.json.gz")


def test_a_ga4_export_gives_the_same_events_as_json_and_as_parquet(tmp_path):
    row = {"event_date": "20260301", "event_timestamp": str(NOON), "event_name": "level_up", "user_pseudo_id": "F0"}
    row |= {"geo": {"country": "Peru"}, "event_params": [{"key": "level", "value": {"int_value": "4"}}]}
    source = save(tmp_path, json_lines(row, row, row | {"event_name": "app_remove"}), "events.json")
    with duckdb.connect() as database:
        database.execute(f"COPY (FROM '{source}') TO '{tmp_path / 'events.parquet'}'")
    found = read(source)
    assert [(e["guest_id"], e["time"], e["properties"]) for e in found.played] == [
        ("F0", NOON, {"country": "Peru", "level": 4})
    ] * 2
    assert (found.history.not_play, len({event["id"] for event in found.events})) == ({"app_remove": 1}, 3)
    assert read(tmp_path / "events.parquet").events == found.events
