import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.errors import Rejected
from schemas.events import parse_event
from schemas.game import Game
from schemas.times import DAY, HOUR, MINUTE, SECOND, format_time, parse_time
from schemas.vendors import amplitude, ga4, segment
from schemas.vendors.messages import Call

NOON = parse_time("2026-03-01T12:00:00Z")
TRACK = {"type": "track", "userId": "u1", "event": "Won", "messageId": "m1", "timestamp": "2026-03-01T12:00:00+00:00"}
AMPLITUDE = {"event_type": "Won", "user_id": "u1", "insert_id": "m1", "time": NOON // 1000}
WON = {"player_id": "u1", "name": "Won", "time": NOON, "id": "m1"}


def test_a_track_call_is_an_event_without_its_missing_values():
    properties = json.loads('{"level": 3, "a": NaN, "b": Infinity, "c": null, "d": [NaN]}')
    call = TRACK | {"properties": properties, "context": {"device": {"type": "ios"}, "ip": "192.0.2.1"}}
    assert segment.convert(call, NOON, None) == [
        Call("event", WON | {"properties": {"platform": "ios", "level": 3, "d": [None]}})
    ]


def test_rudderstack_has_its_own_places_for_time_and_traits():
    call = {"userId": "u1", "originalTimestamp": format_time(NOON), "messageId": "m1"}
    assert segment.convert(call | {"type": "track", "event": "Won"}, NOON + HOUR, None) == [Call("event", WON)]
    assert segment.convert(call | {"type": "identify", "context": {"traits": {"plan": "gold"}}}, NOON + HOUR, None) == [
        Call("traits", {"player_id": "u1", "time": NOON, "traits": {"plan": "gold"}})
    ]


@pytest.mark.parametrize("kind", ["page", "screen", "group", "alias", "identify"])
def test_calls_that_are_neither_play_nor_traits_are_accepted(kind):
    assert segment.convert(TRACK | {"type": kind}, NOON, None) == []


@pytest.mark.parametrize(
    ("user", "player", "role"),
    [(None, "a1", "guest"), ("null", "a1", "guest"), (76561198000000001, "76561198000000001", "account")],
)
def test_the_anonymous_id_stands_in_for_a_missing_user(user, player, role):
    call = TRACK | {"userId": user, "anonymousId": "a1"}
    event = parse_event(json.dumps(segment.convert(call, NOON)[0].value).encode(), NOON)
    traits = segment.convert(call | {"type": "identify", "traits": {"plan": "gold"}}, NOON)[0].value
    assert (event.player_id, event.role) == (traits["player_id"], traits.get("role", "account")) == (player, role)


@pytest.mark.parametrize(
    ("change", "code", "field"),
    [
        ({"userId": None}, "missing_field", "userId"),
        ({"userId": "undefined"}, "placeholder_player", "userId"),
        ({"userId": 7.65612e16, "anonymousId": "a1"}, "damaged_player_id", "userId"),
        ({"event": None}, "missing_field", "event"),
        ({"type": "trak"}, "invalid_field", "type"),
        ({"properties": "x"}, "invalid_field", "properties"),
        ({"timestamp": "2569-03-01"}, "time_out_of_range", "time"),
    ],
)
def test_a_bad_call_names_its_field(change, code, field):
    with pytest.raises(Rejected) as error:
        segment.convert(TRACK | change, NOON, None)
    assert (error.value.code, error.value.message.startswith(field)) == (code, True)


@pytest.mark.parametrize("fast_by", [0, 3 * HOUR, -400 * DAY, -NOON + DAY])
def test_a_wrong_clock_is_corrected_and_a_retry_gives_the_same_event(fast_by):
    call = TRACK | {"timestamp": format_time(NOON + fast_by)}
    expected = [Call("event", WON | ({"time_estimated": True} if fast_by else {}))]
    for waited, delay in [(5, 0.2), (900, 7.5)]:
        sent = NOON + waited * SECOND
        assert segment.convert(call, sent + int(delay * SECOND), format_time(sent + fast_by)) == expected


def test_a_clock_that_is_off_by_under_a_minute_is_left_alone():
    assert segment.convert(TRACK, NOON + 59 * SECOND, format_time(NOON))[0].value["time"] == NOON


GAME_CLIENTS = pytest.mark.parametrize("library", ["Analytics-CSharp", "analytics-kotlin", "analytics-swift"])


@GAME_CLIENTS
def test_play_that_a_game_client_queued_offline_keeps_its_time(library):
    call = TRACK | {"context": {"library": {"name": library}}}
    assert segment.convert(call, NOON + 3 * DAY, format_time(NOON + 30 * SECOND)) == [Call("event", WON)]


@GAME_CLIENTS
@pytest.mark.parametrize("fast_by", [3 * HOUR, -NOON + DAY])
def test_a_game_clients_clock_is_corrected_where_it_cannot_be_right(library, fast_by):
    stamp = format_time(NOON + fast_by)
    call = TRACK | {"timestamp": stamp, "context": {"library": {"name": library}}}
    assert segment.convert(call, NOON, stamp) == [Call("event", WON | {"time_estimated": True})]


def test_the_csharp_client_has_its_own_places_for_os_and_platform():
    [call] = segment.convert(TRACK | {"context": {"os": "Unix - 14.2", "platform": "Unity"}}, NOON)
    assert call.value["properties"] == {"os": "Unix - 14.2", "platform": "Unity"}
    assert segment.convert(TRACK | {"context": {"os": {"version": "14"}}}, NOON) == [Call("event", WON)]


def test_an_amplitude_event_carries_its_user_properties():
    event = AMPLITUDE | {"event_properties": {"level": 3, "x": float("nan")}, "user_properties": {"plan": "gold"}}
    assert amplitude.convert(event, NOON, None) == [Call("event", WON | {"properties": {"plan": "gold", "level": 3}})]
    assert amplitude.convert(AMPLITUDE, NOON + HOUR, format_time(NOON))[0].value["time"] == NOON + HOUR


def test_amplitudes_identify_gives_the_traits_that_it_sets():
    event = AMPLITUDE | {"event_type": "$identify", "user_properties": {"$set": {"plan": "gold"}, "$add": {"n": 1}}}
    assert amplitude.convert(event, NOON, None)[0] == (
        "traits",
        {"player_id": "u1", "time": NOON, "traits": {"plan": "gold"}},
    )
    assert amplitude.convert({"event_type": "$groupidentify"}, NOON, None) == []


LINK = Call("event", {"type": "link", "player_id": "u1", "guest_id": "d1", "time": NOON})
GA4 = {"event_name": "Won", "event_timestamp": NOON, "user_id": "u1"}


@pytest.mark.parametrize(
    ("vendor", "message", "field"),
    [
        (segment, TRACK, "anonymousId"),
        (amplitude, AMPLITUDE, "device_id"),
        (ga4, GA4, "user_pseudo_id"),
    ],
)
def test_play_with_both_ids_links_them_unless_the_guests_is_useless(vendor, message, field):
    [alone] = vendor.convert(message, NOON)
    assert vendor.convert(message | {field: "d1"}, NOON) == [Call("event", alone.value | {"guest_id": "d1"})]
    assert vendor.convert(message | {field: "u1"}, NOON) == [Call("event", alone.value | {"guest_id": "u1"})]
    for useless in ("00000000-0000-0000-0000-000000000000", 7.65612e16, {}):
        assert vendor.convert(message | {field: useless}, NOON) == [alone]


def test_a_login_is_a_link_and_no_play():
    for kind in ("identify", "screen", "alias"):
        assert segment.convert(TRACK | {"type": kind, "anonymousId": "d1"}, NOON) == [LINK]
    assert segment.convert(TRACK | {"type": "alias", "previousId": "d1", "anonymousId": "d2"}, NOON) == [LINK]
    assert amplitude.convert(AMPLITUDE | {"event_type": "$identify", "device_id": "d1"}, NOON) == [LINK]
    assert segment.convert({"type": "alias", "previousId": "d1"}, NOON) == []


def is_play(calls):
    [call] = calls
    return call.value.get("play", True) and Game().is_play(call.value["name"])


@pytest.mark.parametrize(
    ("name", "play"),
    [
        ("Application Uninstalled", False),
        *((name, False) for name in ("Email Opened", "email_link_clicked", "SMS Delivered", "Audience Exited")),
        *((name, True) for name in ("Push Notification Tapped", "Mail Opened", "email_verified", "Audience Cheered")),
    ],
)
def test_what_a_messaging_tool_does_to_a_player_is_not_play(name, play):
    assert is_play(segment.convert(TRACK | {"event": name}, NOON)) == play
    assert is_play(amplitude.convert(AMPLITUDE | {"event_type": name}, NOON)) == play
    assert is_play(ga4.convert(GA4 | {"event_name": name}, NOON)) == play


@pytest.mark.parametrize(("active", "play"), [(False, False), ("FALSE", False), (True, True), (None, True)])
def test_a_message_that_says_the_player_was_not_active_is_not_play(active, play):
    assert is_play(segment.convert(TRACK | {"context": {"active": active}}, NOON)) == play


@pytest.mark.parametrize(
    ("change", "revenue"),
    [
        ({"event_properties": {"$price": 0.99, "$quantity": 3}}, 2.97),
        ({"event_properties": {"$price": "-4.5"}}, -4.5),
        ({"event_properties": {"$price": 2, "$revenue": 1.4}}, 1.4),
        ({"price": 2, "quantity": 0}, 0),
        ({"event_properties": {"$price": "free", "price": 500}}, None),
    ],
)
def test_amplitudes_revenue_is_as_stated_or_else_price_times_quantity(change, revenue):
    assert amplitude.convert(AMPLITUDE | change, NOON)[0].value["properties"].get("revenue") == revenue


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(-5 * MINUTE, 5 * MINUTE), st.lists(st.integers(0, 30 * SECOND - 1), min_size=2, max_size=2))
def test_events_over_a_minute_apart_keep_their_order_between_batches(fast_by, delays):
    times = [
        segment.convert(TRACK | {"timestamp": moment + fast_by}, moment + delay, moment + fast_by)[0].value["time"]
        for moment, delay in zip((NOON, NOON + MINUTE + 1), delays, strict=True)
    ]
    assert times[0] < times[1]


KEYS = [*TRACK, *AMPLITUDE, "anonymousId", "context", "traits", "properties", "sentAt", "receivedAt", "$set", "key"]
KEYS += ["value", "int_value", "user_properties", "event_properties", "event_params", "event_timestamp"]
KEYS += ["device_id", "previousId", "user_pseudo_id", "price", "quantity", "$price", "active"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just("identify"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2), VALUES)
def test_any_message_gives_valid_events_or_a_rejection(change, sent_at):
    message = TRACK | AMPLITUDE | {"event_name": "Won"} | change
    for convert, extra in [(segment.convert, [sent_at]), (amplitude.convert, [sent_at]), (ga4.convert, [])]:
        try:
            calls = convert(message, NOON, *extra)
        except Rejected:
            continue
        for kind, value in calls:
            record = json.dumps(value, allow_nan=False).encode()
            assert kind == "traits" or parse_event(record, NOON).name == value.get("name", "")
