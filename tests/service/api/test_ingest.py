import gzip
import json
import time
from urllib.parse import quote
from uuid import uuid4

import jsonschema
import pytest

from schemas.times import format_time
from tests.support.needs import eventually

pytestmark = pytest.mark.xdist_group("api")


@pytest.fixture
def me():
    return uuid4().hex


def test_an_epoch_in_any_unit_as_number_or_text_and_a_time_without_zone_are_one_instant(live, me):
    seconds = int(time.time()) - 100
    instant = format_time(seconds * 10**6)
    epochs = [seconds * 1000**power for power in range(4)]
    live.publish(*({"player_id": me, "name": "x", "time": each} for each in [*epochs, *map(str, epochs), instant[:-1]]))
    player = live.read(f"/v1/players/{me}")
    assert (player["events"], player["first_seen"], player["last_seen"]) == (9, instant, instant)


def test_an_event_that_is_too_late_for_the_live_player_is_accepted_and_counted(live, me):
    live.publish({"player_id": "somebody", "name": "x"})
    before = eventually(lambda: (status := live.drained())["clock"] and status, "the first tick")
    late = time.time() - 60 * 86_400
    reply = live.post("/v1/events", json={"player_id": me, "name": "x", "time": late})
    assert (reply.status_code, reply.json()) == (200, {"accepted": 1, "rejected": []})
    after = live.drained()["counts"]
    assert (after["applied"], after["rejected"]) == (before["counts"]["applied"] + 1, before["counts"]["rejected"])


@pytest.mark.parametrize(
    ("fields", "code", "named"),
    [
        ({"time": "1999-12-31T00:00:00Z"}, "time_out_of_range", "time"),
        ({"time": "2569-03-01"}, "time_out_of_range", "time"),
        ({"time": 20260301}, "time_out_of_range", "time"),
        ({"time": "noon"}, "invalid_time", "time"),
        *[({"player_id": each}, "placeholder_player", "player_id") for each in ("", "null", "undefined", None)],
        ({"player_id": "[object Object]"}, "placeholder_player", "player_id"),
        ({"player_id": "00000000-0000-0000-0000-000000000000"}, "placeholder_player", "player_id"),
        ({"player_id": 7.65612e16}, "damaged_player_id", "player_id"),
        ({"player_id": "7.65612E+16"}, "damaged_player_id", "player_id"),
        ({"properties": [1]}, "invalid_field", "properties"),
        ({"events": [{"properties": {}}]}, "missing_field", "events.0.name"),
    ],
)
def test_a_bad_event_is_rejected_with_field_and_cause_and_changes_nothing_else(live, me, fields, code, named):
    live.publish({"player_id": "somebody", "name": "x"})
    before = eventually(lambda: (status := live.drained())["clock"] and status, "the first tick")
    reply = live.post("/v1/events", json={"player_id": me, "name": "x"} | fields)
    [rejected], after = reply.json()["rejected"], live.drained()

    assert (reply.status_code, reply.json()["accepted"], rejected["index"], rejected["code"]) == (422, 0, 0, code)
    assert named in rejected["message"]
    assert after["rejected_by_reason"][code] == before["rejected_by_reason"].get(code, 0) + 1
    assert (after["players"], after["last_play"]) == (before["players"], before["last_play"])
    [kept] = live.read("/v1/rejections", limit=1)["rejections"]
    assert json.loads(kept["text"]) == {"player_id": me, "name": "x"} | fields


@pytest.mark.parametrize(
    "write",
    [
        lambda events: json.dumps(events).encode(),
        lambda events: json.dumps(events, indent=2).encode("utf-8-sig"),
        lambda events: "\r\n\r\n".join(map(json.dumps, events)).encode(),
    ],
    ids=["array", "pretty with BOM", "lines"],
)
@pytest.mark.parametrize("packed", [False, True])
def test_each_form_of_body_keeps_the_good_events_around_a_bad_one(live, me, write, packed):
    scores = [4, float("nan"), float("inf"), None]
    events = [{"player_id": me, "name": "é", "properties": {"score": score}} for score in scores]
    body = write([events[0], {"name": "x"}, *events[1:]])
    headers = {"Content-Encoding": "gzip"} if packed else {}
    reply = live.post("/v1/events", content=gzip.compress(body) if packed else body, headers=headers)
    live.drained()

    assert (reply.status_code, reply.json()["accepted"]) == (200, 4)
    assert [(each["index"], each["code"]) for each in reply.json()["rejected"]] == [(1, "missing_field")]
    player = live.read(f"/v1/players/{me}")
    assert (player["events"], player["features"]) == (4, {"score": 4})


@pytest.mark.parametrize("body", [b"", b'[{"player_id": "a"},', b'{\n"player_id": "a",\n}', b"\x1f\x8b\x08 cut short"])
def test_a_body_that_cannot_be_split_into_events_is_a_bad_request(live, body):
    reply = live.post("/v1/events", content=body)
    assert (reply.status_code, list(reply.json()["error"])) == (400, ["code", "message"])


def test_a_repeated_id_counts_once_in_a_batch_and_across_restarts(serve, tmp_path):
    same = {"player_id": "a", "name": "x", "id": "once"}
    first = serve("--data", tmp_path)
    first.publish(same, same)
    assert first.stop() == 0
    assert serve("--data", tmp_path).publish(same)["counts"] == {
        "received": 3,
        "applied": 1,
        "duplicate": 2,
        "rejected": 0,
    }


@pytest.mark.parametrize(
    "player", [76561198000000001, 76561198000000002, "a/b/", "50% ?#&", "=1+1", "<script>", "a\nb", "玩家"]
)
def test_any_id_comes_back_as_the_same_text(live, player):
    live.publish({"player_id": player, "name": "x"})
    path = quote(str(player), safe="")
    assert live.read(f"/v1/risk/{path}")["player_id"] == str(player)
    assert live.read(f"/v1/players/{path}")["events"] == 1
    many = live.post("/v1/risk", json={"player_ids": [player, "nobody"]}).json()
    assert ([each["player_id"] for each in many["players"]], many["unknown"]) == ([str(player)], ["nobody"])


def test_until_the_first_model_risk_is_null_and_the_answer_says_what_is_needed(live, me):
    live.publish({"player_id": me, "name": "x"})
    answer = live.read(f"/v1/risk/{me}")
    assert (answer["state"], answer["risk"], answer["model_version"], answer["stale"]) == ("active", None, None, False)
    assert "ended at least 2 d 6 h ago" in answer["unavailable"]
    assert set(live.read("/v1/model")["track_record"]) == {"unavailable"}
    assert live.get("/v1/risk/nobody").json()["error"]["code"] == "unknown_player"


def test_the_published_schema_takes_both_kinds_of_event_and_refuses_a_nameless_one(live):
    schema = live.read("/v1/events/schema")
    jsonschema.validate({"player_id": 7, "name": "x", "time": "2026-03-01T12:00:00Z", "properties": {"a": 1}}, schema)
    jsonschema.validate(
        {"type": "session", "player_id": "p", "name": "m", "duration": 9, "events": [{"name": "x"}]}, schema
    )
    with pytest.raises(jsonschema.ValidationError, match="name"):
        jsonschema.validate({"player_id": "p"}, schema)
