import json

import pytest

from schemas.errors import Rejected
from schemas.events import parse_event, player_named_in, qualified_id
from schemas.times import parse_time

NOON, NOW = parse_time("2026-03-01T12:00:00Z"), parse_time("2026-03-02T00:00:00Z")


def parse(**fields):
    return parse_event(json.dumps(fields).encode(), NOW)


@pytest.mark.parametrize(
    ("fields", "ids"),
    [
        ({"guest_id": "g"}, ("g", None, "guest")),
        ({"guest_id": 17, "player_id": None}, ("17", None, "guest")),
        ({"guest_id": "g", "player_id": "undefined"}, ("g", None, "guest")),
        ({"guest_id": "g", "player_id": "a"}, ("a", "g", "account")),
        ({"guest_id": "a", "player_id": "a"}, ("a", "a", "account")),
        ({"player_id": "a", "maybe_guest": True}, ("a", None, "unknown")),
        ({"guest_id": "a", "player_id": "a", "maybe_guest": True}, ("a", None, "unknown")),
        ({"guest_id": "00000000-0000-0000-0000-000000000000", "player_id": "a"}, ("a", None, "account")),
        ({"guest_id": {"not": "an id"}, "player_id": "a"}, ("a", None, "account")),
    ],
)
def test_an_event_belongs_to_its_account_or_else_to_its_guest(fields, ids):
    event = parse(name="play", **fields)
    assert (event.player_id, event.guest_id, event.role, event.link) == (*ids, False)
    assert player_named_in(json.dumps(fields).encode()[:-1]) == qualified_id(event.player_id, event.role)


def test_a_link_needs_no_name():
    event = parse(type="link", guest_id="g", player_id="a")
    assert (event.player_id, event.guest_id, event.link) == ("a", "g", True)


@pytest.mark.parametrize(
    ("fields", "code", "field"),
    [
        ({"type": "link", "player_id": "a"}, "missing_field", "guest_id"),
        ({"type": "link", "guest_id": "g"}, "missing_field", "player_id"),
        ({"type": "link", "guest_id": "null", "player_id": "a"}, "placeholder_player", "guest_id"),
        ({"name": "play"}, "missing_field", "player_id"),
        ({"guest_id": "g"}, "missing_field", "name"),
        ({"name": "play", "guest_id": ["g"]}, "invalid_field", "guest_id"),
        ({"name": "play", "guest_id": "g", "player_id": "1.2E+17"}, "damaged_player_id", "player_id"),
        ({"name": "play", "player_id": "a", "timestamp": "2569-03-01"}, "time_out_of_range", "time"),
    ],
)
def test_a_rejection_names_the_field(fields, code, field):
    with pytest.raises(Rejected) as caught:
        parse(**fields)
    assert (caught.value.code, caught.value.message.partition(":")[0]) == (code, field)


def test_timestamp_is_read_only_where_time_is_absent():
    event = parse(player_id="a", name="play", timestamp="2026-03-01T12:00:00Z")
    assert (event.time, event.dated) == (NOON, True)
    assert parse(player_id="a", name="play", time=NOON, timestamp=["anything"]).time == NOON


@pytest.mark.parametrize("value", [{"seconds": 1}, 12.5, "level 3", True])
def test_a_timestamp_that_is_no_time_loses_no_event_and_is_named_as_unread(value):
    event = parse(player_id="a", name="play", timestamp=value)
    assert (event.time, event.dated, event.unknown_fields) == (NOW, False, ("timestamp",))


def test_fields_that_are_not_read_are_named():
    event = parse(player_id="a", name="play", tmie=NOON, Properties={}, duration=3, events=[{"name": "x", "n": 1}])
    assert sorted(event.unknown_fields) == ["Properties", "tmie"]


@pytest.mark.parametrize("payload", [b'{"player_id": "a", "name": "play"}', b"\x02a\x08play", b"\x00" * 5000])
def test_a_record_in_a_schema_registrys_framing_is_told_so(payload):
    with pytest.raises(Rejected, match="Schema Registry"):
        parse_event(b"\x00" + (100_001).to_bytes(4) + payload, NOW)
