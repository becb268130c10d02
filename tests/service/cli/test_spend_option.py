import pytest

from tests.support.processes import onemore_json

pytestmark = pytest.mark.slow


def test_spend_is_imported_with_events_or_alone_and_counts_once(redis, tmp_path):
    (tmp_path / "game.toml").write_text('name = "spends"\nsegments = ["channel"]\n[value]\nproperty = "price"\n')
    (tmp_path / "plays.csv").write_text("player_id,time,channel,price\nada,2024-01-01 10:00,search,3\n")
    (tmp_path / "spend.csv").write_text("date,channel,cost\n2024-01-01,search,2\n2024-01-01,tv,5\nsoon,tv,1\n")
    command = "import", "--spend", "spend.csv", "--redis", redis.url, "--rejected", "rejected.csv"
    first, second = onemore_json(*command, "plays.csv", cwd=tmp_path), onemore_json(*command, cwd=tmp_path)

    assert [(each["spend"]["added"], each["spend"]["duplicate"]) for each in (first, second)] == [(2, 0), (0, 2)]
    assert [(each["segment"], each["spend"]) for each in second["spend"]["unmatched"]] == [("channel:tv", 5)]
    assert (second["players"], second["rebuilt"]) == (1, False)
    assert "spend.csv,4,invalid_time" in (tmp_path / "rejected.csv").read_text()
