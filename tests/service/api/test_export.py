import io
from types import SimpleNamespace

import duckdb
import pandas as pd
import pytest

from consumers.store.players import all_players
from schemas.errors import BadInput, Unavailable
from schemas.times import format_time
from service.queries.export import exported_players
from service.queries.game_state import GameStateCache
from service.reports.export import check_export_path, write_export
from tests.support.pipeline import at, event, link
from tests.support.processes import onemore

DEFINITION = """
segments = ["platform"]
exclude = { event = "debug" }
value = { property = "revenue" }
activations = { 'won "big"' = { event = "win" } }
features = { score = { mean = "score" }, Score = { max = "score" } }
"""
IDS = ["007", "=1+1", 'a,"b"\nc', "日本"]


@pytest.fixture
def game_state(make_pipeline):
    pipeline = make_pipeline(DEFINITION, shards=2)
    pipeline.send(
        *(event(player, 1, score=2, maybe_guest=True) for player in [*IDS, "phone"]), event("tester", 1, "debug")
    )
    pipeline.send(event("007", 20, "win", score=5, platform="ios", revenue=1.5), link("phone", "007", 20))
    return GameStateCache(pipeline.work().tick(21).work().system).latest


def export(game_state, path):
    return write_export(path, game_state.store.game, exported_players(game_state))


def test_parquet_has_each_player_once_with_types_and_ids_as_they_were_sent(game_state, tmp_path):
    (folder := tmp_path / "it's [a]=b").mkdir()
    assert export(game_state, folder / "players.parquet") == len(IDS)
    assert [file.name for file in folder.iterdir()] == ["players.parquet"]
    path = (folder / "players.parquet").rename(tmp_path / "players.parquet")
    table = duckdb.read_parquet(str(path)).df().set_index("player_id")
    assert sorted(table.index) == sorted(IDS)
    bond, other = table.loc["007"], table.loc["=1+1"]
    assert (bond.state, bond.events, bond.sessions, bond.value, bond.segment_platform) == ("active", 3, 2, 1.5, "ios")
    assert (bond['activation_won "big"'], *bond.iloc[-5:-2]) == (pd.Timestamp(format_time(at(20))), 3, 5, False)
    assert (other.state, other.risk) == ("churned", 1)
    assert other[["segment_platform", 'activation_won "big"']].isna().all()


def test_csv_is_safe_in_a_spreadsheet(game_state, tmp_path):
    export(game_state, tmp_path / "players.CSV")
    assert set(pd.read_csv(tmp_path / "players.CSV", dtype=str).player_id) == {*IDS, "'=1+1"} - {"=1+1"}


def test_a_store_with_no_player_gives_the_columns(make_pipeline, tmp_path):
    assert export(GameStateCache(make_pipeline(DEFINITION).system).latest, tmp_path / "none.parquet") == 0
    assert "feature_score" in duckdb.read_parquet(str(tmp_path / "none.parquet")).columns


def test_a_failure_leaves_the_earlier_file(game_state, tmp_path):
    def cut_short():
        yield next(exported_players(game_state))
        raise Unavailable("Redis went away.")

    (path := tmp_path / "players.csv").write_text("yesterday")
    with pytest.raises(Unavailable):
        write_export(path, game_state.store.game, cut_short())
    assert path.read_text() == "yesterday"
    with pytest.raises(BadInput, match="Cannot write"):
        export(game_state, tmp_path / "missing" / "players.csv")
    with pytest.raises(BadInput, match=r"\.csv or \.parquet"):
        check_export_path(tmp_path / "players.xlsx")


def test_a_key_that_redis_scans_twice_is_one_player(game_state):
    store = game_state.store
    keys = list(store.server.scan(store.prefix + "*:p:*"))
    server = SimpleNamespace(scan=lambda _: iter(keys * 400), calls=store.server.calls)
    repeating = SimpleNamespace(server=server, prefix=store.prefix, shard_keys=store.shard_keys)
    assert sorted(player.id for _, player in all_players(repeating)) == sorted(IDS)


@pytest.mark.xdist_group("api")
def test_the_route_and_the_command_give_every_player_as_the_other_routes_do(learned, tmp_path):
    players = {each["player_id"]: each for each in learned.read("/v1/export/players")["players"]}
    assert len(players) == learned.read("/v1/status")["players"] > 1000
    for player in [each for each in players.values() if each["state"] == "active"][:5]:
        details, risk = (learned.read(f"/v1/{route}/{player['player_id']}") for route in ("players", "risk"))
        assert (player["risk"], player["features"]) == (risk["risk"], details["features"])
        assert {name: time for name, time in player["activations"].items() if time} == details["activations"]

    onemore("export", "--out", tmp_path / "players.csv", "--data", learned.data)
    served = learned.get("/v1/export/players", params={"format": "csv"}).text
    tables = [pd.read_csv(each, index_col=0).sort_index() for each in (io.StringIO(served), tmp_path / "players.csv")]
    pd.testing.assert_frame_equal(*tables)
    assert tables[0].sessions.to_dict() == {name: each["sessions"] for name, each in players.items()}
