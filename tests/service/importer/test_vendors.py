"""Each vendor's export, in each of its forms."""

import json
import random

import pytest

from schemas.errors import BadInput
from schemas.times import HOUR, SECOND
from tests.service.importer.reading import NOON, as_csv, json_lines, read, save

AT, LATER, EPOCH = "2026-03-01T12:00:00Z", "2026-03-01T19:00:00Z", NOON // SECOND


def play(found):
    return [
        (event.get("player_id") or event["guest_id"], event["name"], event["time"], event["id"])
        for event in found.played
    ]


def links(found):
    return sorted(
        (each["guest_id"], each["player_id"])
        for each in found.events + found.links
        if {"guest_id", "player_id"} <= each.keys()
    )


@pytest.fixture(params=["json", "upper-case table"])
def export(request, tmp_path):
    def export(*rows, **options):
        text = json_lines(*rows) if request.param == "json" else as_csv(*rows, header=str.upper)
        found = read(save(tmp_path, text), **options)
        assert (found.rejected, found.history.rows) == ([], len(rows))
        return found

    return export


def test_posthog(export):
    row = {"uuid": "u1", "event": "won", "distinct_id": "anon", "timestamp": AT, "created_at": LATER}
    login = {"$anon_distinct_id": "anon", "$set": {"tier": "gold"}}
    found = export(
        row | {"properties": {"$os": "iOS", "level": 3}},
        row | {"event": "$identify", "distinct_id": "ada", "properties": login},
        row | {"event": "$create_alias", "distinct_id": "ada", "properties": {"alias": "server-7"}},
        *(row | {"event": name} for name in ("$feature_flag_called", "$groupidentify", "$pageleave")),
    )
    assert (play(found), links(found)) == ([("anon", "won", NOON, "u1")], [("anon", "ada"), ("server-7", "ada")])
    assert found.played[0]["properties"].items() >= {"os": "iOS", "level": 3}.items()
    assert (found.traits[0]["traits"], found.history.skipped) == ({"tier": "gold"}, 2)
    assert ('"$pageleave"' in found.notes, found.history.not_play) == (True, {"$feature_flag_called": 1})


def test_mixpanel(export):
    def row(name, **properties):
        return {
            "event": name,
            "properties": {"time": EPOCH, "mp_processing_time_ms": NOON // 1000 + 10**7} | properties,
        }

    found = export(
        row("won", distinct_id="$device:d1", level=2, **{"$device_id": "d1", "$insert_id": "i1"}),
        row("lost", distinct_id="ada", **{"$device_id": "d1", "$user_id": "ada", "$insert_id": "i2"}),
        row("$identify", distinct_id="ada", **{"$identified_id": "ada", "$anon_id": "d2"}),
        row("$create_alias", distinct_id="d3", alias="bo"),
        row("$campaign_delivery", distinct_id="ada"),
    )
    assert play(found) == [("ada", "lost", NOON, "i2"), ("d1", "won", NOON, "i1")]
    assert links(found) == [("d1", "ada"), ("d2", "ada"), ("d3", "bo")]
    assert (found.played[1]["properties"], found.history.players) == ({"level": 2}, 1)


def test_a_distinct_id_is_an_account_only_where_the_export_says_so(export):
    def mixpanel(second, **ids):
        return {"event": "won", "properties": {"time": EPOCH + second, "$insert_id": f"i{second}"} | ids}

    def roles(*rows):
        return [row.role for row in export(*rows).rows]

    account = mixpanel(2, distinct_id="c", **{"$user_id": "c"})
    device, doubtful = mixpanel(0, distinct_id="$device:a"), mixpanel(1, distinct_id="b")
    assert roles(device, doubtful, account) == ["guest", "unknown", "account"]
    played = {"event": "won", "distinct_id": "a", "timestamp": AT, "uuid": "u1", "properties": {}}
    login = {"event": "$identify", "distinct_id": "b", "timestamp": LATER, "uuid": "u2"}
    assert roles(played, login | {"properties": {"$anon_distinct_id": "a"}}) == ["unknown", "account"]


def test_mixpanels_pipeline_table(export):
    row = {"event_name": "won", "time": AT, "distinct_id": "ada", "insert_id": "i1", "properties": {"level": 2}}
    found = export(row, row | {"event_name": "$ae_session"})
    assert (play(found), found.events[0]["properties"]) == ([("ada", "won", NOON, "i1")], {"level": 2})


def test_unity(export):
    row = {"event_id": 91, "event_timestamp": "2026-03-01 12:00:00.000 Z", "loaded_timestamp": LATER, "user_id": "ada"}
    row |= {"event_name": "transaction", "event_level": 0, "event_json": {"platform": "PC", "eventUUID": "u1"}}
    found = export(row, row | {"event_id": 92, "event_level": 1}, row | {"event_name": "outOfGameSend"})
    assert (play(found), found.played[0]["properties"]["platform"]) == ([("ada", "transaction", NOON, "u1")], "PC")


def test_playfabs_older_schema(export):
    row = {"EventName": "won", "EventNamespace": "title.7A", "EntityType": "player", "EntityId": "F00", "EventId": "e1"}
    row |= {"Timestamp": "2026-03-01T12:00:00.0000000Z", "stars": 3}
    own = row | {"EventNamespace": "com.playfab"}
    found = export(
        row,
        row | {"EventName": "x", "EntityType": "character", "EntityId": "C1", "PlayerId": "F00", "EventId": "e2"},
        own | {"EventName": "player_logged_in", "EventId": "e3"},
        own | {"EventName": "player_banned"},
        row | {"EntityType": "title", "EntityId": "7A"},
    )
    assert sorted(play(found)) == [
        ("F00", "player_logged_in", NOON, "e3"),
        ("F00", "won", NOON, "e1"),
        ("F00", "x", NOON, "e2"),
    ]
    assert {event["properties"]["stars"] for event in found.events} == {3}


@pytest.mark.parametrize("flat", [False, True])
def test_playfabs_newer_schema(flat, export):
    row = {
        "FullName": {"Namespace": "custom.game", "Name": "won"},
        "Entity": {"Id": "T1", "Type": "title_player_account"},
    }
    row |= {"EntityLineage": {"master_player_account": "F00"}}
    if flat:
        row = {f"{outer}_{key}": value for outer, inner in row.items() for key, value in inner.items()}
    found = export(
        row | {"Id": "e1", "OriginalId": "o1", "Timestamp": LATER, "OriginalTimestamp": AT, "Payload": {"n": 1}}
    )
    assert (play(found), found.events[0]["properties"]["n"]) == ([("F00", "won", NOON, "o1")], 1)


def test_gameanalytics(export):
    def row(category, **data):
        data = {"user_id": "ada", "client_ts": EPOCH, "category": category, "event_uuid": category} | data
        return {"arrival_ts": EPOCH + 9000, "country_code": "PE", "data": data}

    found = export(
        row("progression", event_id="Fail:Cave:2"),
        row("business", event_id="Gems:pack", amount=499, client_ts=EPOCH + 1),
        row("session_end", length=60),
        row("sdk_error"),
    )
    assert play(found) == [("ada", "Fail:Cave:2", NOON, "progression"), ("ada", "Gems:pack", NOON + SECOND, "business")]
    assert found.events[0]["properties"].items() >= {"status": "Fail", "level": "Cave:2", "country": "PE"}.items()
    assert found.events[1]["properties"]["revenue"] == 4.99


def test_segments_tracks_table_reads_as_its_messages_do(export):
    row = {"id": "m1", "anonymous_id": "a1", "user_id": "ada", "timestamp": "2026-03-01 12:00:00 UTC"}
    row |= {"received_at": LATER, "event": "level_won", "event_text": "Level Won", "context_os_name": "iOS", "stars": 3}
    found = export(row, row | {"event_text": "Email Opened"}, row | {"context_active": False})
    assert (play(found), links(found)) == ([("ada", "Level Won", NOON, "m1")], [("a1", "ada")] * 3)
    assert found.history.not_play == {"Email Opened": 1, "Level Won": 1}
    assert found.played[0]["properties"].items() >= {"os": "iOS", "stars": 3}.items()


def test_segments_identifies_table_is_no_play(export):
    row = {"id": "m1", "anonymous_id": "a1", "user_id": "ada", "timestamp": AT, "received_at": AT, "uuid_ts": AT}
    found = export(row | {"tier": "gold"})
    assert (found.events, links(found), found.traits[0]["traits"]["tier"]) == ([], [("a1", "ada")], "gold")


def test_amplitudes_table(export):
    row = {"amplitude_id": 5, "event_id": 1, "uuid": "u1", "user_id": "ada", "device_id": "d1", "event_type": "won"}
    row |= {"event_time": "2026-03-01 12:00:00", "server_upload_time": LATER, "event_properties": {"level": 2}}
    found = export(row, row | {"event_type": "session_end"})
    assert (play(found), links(found)) == ([("ada", "won", NOON, "u1")], [("d1", "ada")])
    assert found.events[0]["properties"]["level"] == 2


GA4 = {"event_timestamp": NOON, "event_name": "won", "user_id": "ada", "user_pseudo_id": "F0", "platform": "IOS"}
PARAMETERS = [{"key": "level", "value": {"int_value": "4"}}, {"key": "mode", "value": {"string_value": "duel"}}]


@pytest.mark.parametrize(
    ("key", "prefix"), [("key", ""), ("event_params.key", "event_params.value."), ("PARAM_KEY", "PARAM_")]
)
def test_unnested_ga4_gives_the_events_of_the_raw_export_in_any_order(key, prefix, tmp_path):
    events = [GA4, GA4, *(GA4 | {"event_timestamp": NOON + i} for i in range(1, 40))]
    rows = [
        event | {key: each["key"]} | {prefix + kind: each["value"].get(kind) for kind in ("int_value", "string_value")}
        for event in events
        for each in PARAMETERS
    ]
    random.Random(1).shuffle(rows)
    found = read(save(tmp_path, as_csv(*rows)))
    raw = read(save(tmp_path, json_lines(*(event | {"event_params": PARAMETERS} for event in events))))
    assert (play(found), found.history.rows) == (play(raw), 82)
    assert found.events[0]["properties"] == {"platform": "IOS", "level": 4, "mode": "duel"}


def test_two_unnested_lists_are_refused(tmp_path):
    with pytest.raises(BadInput, match="more than one list unnested"):
        read(save(tmp_path, as_csv(GA4 | {"event_params.key": "a", "user_properties.key": "b"})))


@pytest.mark.parametrize(
    ("setting", "changed"),
    [
        ('player_id = "user_pseudo_id"', {"player_id": "F0", "guest_id": None}),
        ('guest_id = "device.vendor_id"', {"guest_id": "V1"}),
        ('time = "local"', {"time": NOON + HOUR}),
        ('name = "platform"', {"name": "IOS"}),
        ('id = "serial"', {"id": "7"}),
        ('duration = "serial"', {"duration": 7}),
        ('timezone = "Asia/Tokyo"', {}),
    ],
)
def test_a_setting_overrules_one_field_and_leaves_the_vendors_reader_on(setting, changed, export):
    row = GA4 | {"event_params": PARAMETERS, "device": {"vendor_id": "V1"}, "local": "2026-03-01 13:00", "serial": 7}
    [event] = export(row, toml=f"columns.{setting}").events
    expected = {"player_id": "ada", "guest_id": "F0", "time": NOON, "name": "won"} | changed
    assert ({key: event.get(key) for key in expected}, event["properties"]["level"]) == (expected, 4)


def test_a_definition_written_for_a_tables_columns_still_finds_them(tmp_path):
    row = {"EVENT_NAME": "won", "EVENT_TIMESTAMP": AT, "USER_ID": "ada", "EVENT_JSON": json.dumps({"platform": "PC"})}
    [event] = read(save(tmp_path, as_csv(row)), toml='segments = ["event_json.platform"]').events
    assert event["properties"] == {"platform": "PC", "event_json.platform": "PC"}


def test_a_column_that_differs_within_an_unnested_event_does_not_split_it(tmp_path):
    rows = [GA4 | {"row": n, "key": f" k{n}", "int_value": n} for n in range(3)]
    [event] = read(save(tmp_path, as_csv(*rows))).events
    assert event["properties"].items() >= {"k0": 0, "k1": 1, "k2": 2}.items()
    with pytest.raises(BadInput, match="no key"):
        read(save(tmp_path, as_csv(GA4 | {"int_value": 1}, GA4 | {"int_value": 2})))


UNITY = {"EVENT_NAME": "won", "EVENT_TIMESTAMP": AT, "USER_ID": "ada", "EVENT_JSON": {}}
AMPLITUDE = {"amplitude_id": 5, "user_id": "ada", "event_type": "won", "event_time": AT, "uuid": "u1"}


@pytest.mark.parametrize("level", ["0.00E+00", "0.0", "NaN", "#N/A", ""])
def test_a_table_that_a_spreadsheet_saved_loses_no_event(level, tmp_path):
    found = read(
        save(tmp_path, as_csv(UNITY | {"EVENT_LEVEL": level, "EVENT_NAME": "won "}, UNITY | {"EVENT_LEVEL": 1.0}))
    )
    assert [event["name"] for event in found.events] == ["won"]


@pytest.mark.parametrize("row", [UNITY | {"EVENT_TIMESTAMP": 46082.5}, AMPLITUDE | {"event_time": 46082.5}])
def test_a_spreadsheets_day_numbers_are_asked_about_and_then_read(row, tmp_path):
    path = save(tmp_path, as_csv(row))
    with pytest.raises(BadInput, match='time_format = "excel"'):
        read(path)
    assert read(path, toml='columns.time_format = "excel"').events[0]["time"] == NOON


@pytest.mark.parametrize("header", [str, str.upper])
def test_a_column_that_was_added_to_a_table_reaches_the_definition(header, tmp_path):
    found = read(save(tmp_path, as_csv(AMPLITUDE | {"tier": "gold"}, header=header)), toml='segments = ["tier"]')
    assert found.events[0]["properties"]["tier"] == "gold"


def test_a_playfab_row_without_a_kind_of_entity_is_rejected_and_not_skipped(tmp_path):
    row = {"EventName": "won", "EventNamespace": "title.7A", "EntityId": "F0", "Timestamp": AT}
    found = read(save(tmp_path, json_lines(*(row | {"EntityType": kind} for kind in (" Player", "game_server", None)))))
    assert (len(found.events), found.history.skipped, found.rejected) == (1, 1, [(3, "invalid_field")])
