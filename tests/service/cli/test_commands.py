import json

import pandas as pd
import pytest
import typer.main

from schemas.game import parse_game
from service.cli import app
from tests.support.processes import onemore, onemore_json

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def football(tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("football"), ["--players", 60, "--days", 30, "--until", "2024-02-01"]
    (folder / "events.jsonl").write_text(onemore("simulate", "football", *options).stdout)
    (folder / "football.toml").write_text(onemore("simulate", "football", "--definition").stdout, encoding="utf-16")
    return folder


def test_analyze_as_of_ignores_later_events_and_scores_at_that_moment(football, tmp_path):
    files = football / "events.jsonl", "--game", football / "football.toml", "--out", tmp_path
    summary = onemore_json("analyze", *files, "--as-of", "2024-01-25", "--churn-after", "3d")
    events = pd.read_json(football / "events.jsonl", lines=True, dtype=False)
    earlier = events[(events.time <= "2024-01-25") & (events.type == "session")].groupby("player_id").time
    players = (
        pd.read_csv(tmp_path / "players.csv", dtype={"player_id": str}).set_index("player_id").query("sessions > 0")
    )

    assert players.sessions.to_dict() == earlier.size().to_dict()
    assert (players.state == "churned").to_dict() == (earlier.max() <= "2024-01-22").to_dict()
    assert set(players.as_of) == {"2024-01-25T00:00:00Z"}
    assert players.query("state == 'active'").risk.between(0, 1, "neither").all()
    assert summary["import"]["skipped"] == (events.time > "2024-01-25").sum()
    assert 'churn_after = "3d"' in (tmp_path / "game.toml").read_text()
    tables = ("players", "rejected", "activity", "cohorts", "progress", "comparisons", "alarms", "ltv", "forecast")
    written = {"game.toml", "report.html", "snapshot.json", *(f"{table}.csv" for table in tables)}
    assert {path.name for path in tmp_path.iterdir()} == written


def test_a_dry_run_lists_rejected_rows_as_text_and_makes_no_store(tmp_path):
    (tmp_path / "a.csv").write_text("player_id,time\n=1+1,2024-01-01\nnull,2024-01-01\n@cmd,\x1b[2J\n")
    done = onemore("import", "a.csv", "--dry-run", "--rejected", "rejected.csv", cwd=tmp_path)
    assert "a.csv, line 3: player_id: 'null' is a placeholder" in done.stdout
    assert "\x1b" not in done.stdout
    assert pd.read_csv(tmp_path / "rejected.csv")[["line", "code"]].values.tolist() == [
        [3, "placeholder_player"],
        [4, "invalid_time"],
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "rejected.csv"]


def test_init_prints_a_definition_that_import_and_status_then_use(football, tmp_path):
    (tmp_path / "game.toml").write_text(onemore("init", football / "events.jsonl").stdout)
    game = parse_game((tmp_path / "game.toml").read_text())
    report = onemore_json("import", football / "events.jsonl", cwd=tmp_path)
    status = json.loads(
        onemore("status", env={"ONEMORE_JSON": "1", "ONEMORE_DATA": str(tmp_path / "onemore-data")}).stdout
    )
    assert (status["game"]["definition"], status["players"]) == (game.fingerprint(), 60)
    assert status["counts"]["applied"] == report["rows"]


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["serve", "--game", "typo.toml", "--port", "0"], 2, "nearest valid one is 'churn_after'"),
        (["serve", "--game", "none.toml", "--port", "0"], 2, "Cannot read the game definition"),
        (["serve", "--tick-every", "often"], 2, "--tick-every"),
        (["serve", "--role", "boss"], 2, "worker"),
        (["status", "--redis", "localhost"], 2, "redis://"),
        (["status", "--redis", "unix:///none.sock"], 3, "Check that it is running"),
        (["status"], 2, "There is no store"),
        (["import", "none.csv"], 2, "none.csv"),
        (["import", "typo.toml", "--rejected", "typo.toml"], 2, "both read and written"),
        (["analyze", "typo.toml", "--out", "out", "--as-of", "lately"], 2, "--as-of"),
        (["analyze", "out/activity.csv", "--out", "out"], 2, "both read and written"),
        (["simulate", "chess"], 2, "football"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code_and_leaves_nothing(tmp_path, arguments, code, said):
    (tmp_path / "typo.toml").write_text('churn_afer = "7d"')
    assert said in onemore(*arguments, expect=code, cwd=tmp_path).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["typo.toml"]


def test_every_option_has_a_variable_of_its_name():
    commands = typer.main.get_command(app).commands.values()
    options = {(each.opts[0], each.envvar) for command in commands for each in command.params if each.opts[0][0] == "-"}
    assert len(options) > 20
    assert {variable for _, variable in options} == {
        "ONEMORE_" + name[2:].upper().replace("-", "_") for name, _ in options
    }
