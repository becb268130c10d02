import json
from typing import get_args

import pandas as pd
import pytest

from schemas.game import parse_game
from service.reports.tables import SnapshotTable
from tests.support.needs import eventually
from tests.support.processes import onemore, onemore_json

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("api")]


def taken(service, address):
    reply = eventually(lambda: (found := service.get(address)).status_code == 200 and found, "a snapshot", timeout=120)
    return json.loads(reply.text, parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def scheduled(learned):
    return taken(learned, "/v1/snapshots/latest")


def test_the_scheduled_snapshot_has_every_part_and_finds_planted_effects(learned, scheduled):
    status = learned.read("/v1/status")
    assert scheduled["counts"] == status["counts"] | {"players": 1200, "sessions": status["sessions"]}
    assert (scheduled["as_of"], scheduled["definition"]) == (status["clock"], status["game"]["definition"])
    assert scheduled["track_record"] == learned.read("/v1/model")["track_record"]
    assert any(edge["found"] for edge in scheduled["network"]["edges"])
    assert scheduled["impact"]["early"]["features"][0]["name"] in ("solve_rate", "load_seconds")
    assert scheduled["player_types"]["distinct"] is False
    assert list(scheduled["win_ratio"]) == ["unavailable"]


NOT_IN_THE_PUZZLE = "win_ratio", "ltv", "progress", "comparisons", "alarms"


@pytest.mark.parametrize("table", [table for table in get_args(SnapshotTable) if table not in NOT_IN_THE_PUZZLE])
def test_pandas_reads_each_table_from_its_address(learned, scheduled, table):
    frame = pd.read_csv(f"{learned.url}/v1/snapshots/{scheduled['id']}?format=csv&table={table}")
    assert len(frame) > 1
    if table == "impact":
        early = frame[frame["study"] == "early"][["name", "impact", "direction"]].values.tolist()
        assert early == [
            [each["name"], each["impact"], each["direction"]] for each in scheduled["impact"]["early"]["features"]
        ]


@pytest.mark.parametrize("table", NOT_IN_THE_PUZZLE[:-1])
def test_a_table_without_data_says_what_is_missing(learned, scheduled, table):
    reply = learned.get(f"/v1/snapshots/latest?format=csv&table={table}")
    assert (reply.status_code, reply.json()["error"]["message"]) == (404, scheduled[table]["unavailable"])


def test_a_game_without_alarms_has_a_table_of_none(learned, scheduled):
    frame = pd.read_csv(f"{learned.url}/v1/snapshots/{scheduled['id']}?format=csv&table=alarms")
    assert (len(frame), frame.columns[0]) == (0, "since")


def test_a_limited_snapshot_is_taken_on_request_and_can_be_compared(learned, scheduled):
    reply = learned.post("/v1/snapshots", json={"segment": "platform:android", "days": 50})
    assert reply.status_code == learned.get(reply.headers["location"]).status_code == 202
    pending = learned.get("/impact", params={"snapshot": reply.json()["id"]}).text
    assert f'<option value="{scheduled["id"]}"' in pending
    limited = taken(learned, reply.headers["location"])
    itself = learned.get("/impact", params={"snapshot": limited["id"], "against": limited["id"]}).text
    assert ('id="no-comparison"' in itself, 'id="comparison"' in itself) == (True, False)

    assert 0.2 < limited["impact"]["lifetime"]["players"] / scheduled["impact"]["lifetime"]["players"] < 0.5
    assert 0.2 < limited["retention"]["players"] / scheduled["retention"]["players"] < 0.5
    assert 0.5 < limited["network"]["sessions"] / scheduled["network"]["sessions"] < 0.95
    assert learned.read("/v1/snapshots/latest") == scheduled
    assert [each["id"] for each in learned.read("/v1/snapshots")["snapshots"]] == [limited["id"], scheduled["id"]]
    comparison = learned.read(f"/v1/snapshots/latest/compare/{limited['id']}")
    assert comparison["edges"] == []
    assert not any(change["above_noise"] for change in comparison["lifetime"]["features"])


def test_the_command_fetches_from_a_running_service(learned, scheduled, tmp_path):
    assert onemore_json("snapshot", "latest", "--data", learned.data, "--out", tmp_path) == scheduled
    assert json.loads((tmp_path / "snapshot.json").read_text()) == scheduled
    assert scheduled["id"] in onemore("snapshot", "nope", "--data", learned.data, expect=2).stderr


@pytest.mark.parametrize("scope", [{"segment": "country:de"}, {"since": "lately"}, {"since": "2024-01-01", "days": 3}])
def test_a_bad_scope_is_refused(learned, scope):
    assert learned.post("/v1/snapshots", json=scope).status_code == 422


def test_the_trial_of_an_activation_gives_the_networks_own_edge_and_changes_nothing(learned, scheduled):
    rule = {"event": "world_cleared", "where": {"world": "meadow"}}
    trial = learned.post("/v1/activations/trial", json=rule).json()
    [edge] = [
        each for each in scheduled["network"]["edges"] if (each["source"], each["target"]) == ("cleared_meadow", "quit")
    ]
    fields = ("weight", "low", "high", "weight_with_tenure", "found")
    assert [trial[each] for each in fields] == pytest.approx([edge[each] for each in fields], abs=1e-4)
    page = learned.get("/network", params={"event": "world_cleared", "property": "world", "value": "meadow"})
    assert trial["message"] in page.text
    assert learned.read("/v1/status")["game"]["definition"] == scheduled["definition"]


def test_what_the_definition_has_is_not_suggested(learned):
    found = learned.read("/v1/activations/suggested")
    assert (found["candidates"] > 14, found["activations"]) == (True, [])
    assert learned.get("/v1/activations/suggested?format=csv").text.startswith("name,reach,")


@pytest.mark.parametrize("rule", [{"evnt": "x"}, {"times": 0}, {"where": {f"p{n}": 1 for n in range(21)}}, []])
def test_a_bad_rule_is_refused(learned, rule):
    assert learned.post("/v1/activations/trial", json=rule).status_code == 422


def test_a_service_without_a_game_toml_gives_one_to_edit(learned, scheduled):
    assert parse_game(learned.get("/v1/definition").text).fingerprint() == scheduled["definition"]
    assert '<a href="/v1/definition"' in learned.get("/impact").text
