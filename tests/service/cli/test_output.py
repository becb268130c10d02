import io
import json
import tomllib
from contextlib import redirect_stderr, redirect_stdout

import pytest

from service.cli.output import say, say_json
from tests.support.processes import onemore

FORGED = "ios\nFORGED line\u2028FORGED\x85FORGED\x1b[2K\u202e"


class Writes(io.RawIOBase):
    def __init__(self):
        self.pieces = []

    def writable(self):
        return True

    def write(self, piece):
        self.pieces.append(bytes(piece))
        return len(piece)


@pytest.mark.parametrize(("redirect", "aside"), [(redirect_stdout, False), (redirect_stderr, True)])
def test_unbuffered_output_leaves_no_room_for_a_log_line_between_an_address_and_its_line_end(redirect, aside):
    with redirect(io.TextIOWrapper(file := Writes(), "utf-8", newline="\n", write_through=True)):
        say("Dashboard: http://127.0.0.1:8000", "Stop with Ctrl-C.", aside=aside)
        assert file.pieces == [b"Dashboard: http://127.0.0.1:8000\n", b"Stop with Ctrl-C.\n"]


def assert_nothing_forged(done):
    lines = (done.stdout + done.stderr).splitlines()
    assert all(line.isprintable() and not line.startswith("FORGED") for line in lines), lines


def test_each_line_stays_one_line_and_json_keeps_its_values(capsys):
    say(FORGED, "naïve 名前")
    assert capsys.readouterr().out == "ios\\nFORGED line\\u2028FORGED\\x85FORGED\\x1b[2K\\u202e\nnaïve 名前\n"
    say_json(json.dumps({"value": f"{FORGED}\x7f🎮"}, ensure_ascii=False, indent=2))
    assert json.loads(capsys.readouterr().out) == {"value": f"{FORGED}\x7f🎮"}


def test_an_error_keeps_its_own_lines_and_escapes_those_in_users_text(tmp_path):
    (tmp_path / "game.toml").write_text(f'churn_after = "soon"\nfeatures.{json.dumps(FORGED)} = 1\n')
    done = onemore("status", cwd=tmp_path, expect=2)
    assert_nothing_forged(done)
    assert len(done.stderr.splitlines()) >= 2
    assert_nothing_forged(onemore("import", FORGED, "--game", "/dev/null", cwd=tmp_path, expect=2))


@pytest.mark.slow
def test_no_command_lets_the_text_of_a_history_start_a_line(tmp_path):
    events = [
        {
            "player_id": f"p{player}",
            "name": FORGED if day % 2 else "play",
            "time": f"2024-03-{day + 1:02}T12:{player:02}:00Z",
            "properties": {"platform": FORGED if player % 2 else FORGED.upper(), FORGED: player + day},
        }
        for player in range(60)
        for day in range(player % 20 + 1)
    ]
    history = f"{FORGED}.jsonl"
    (tmp_path / history).write_text("\n".join(map(json.dumps, events)))
    proposed = onemore("init", history, cwd=tmp_path)
    assert_nothing_forged(proposed)
    assert tomllib.loads(proposed.stdout)

    (tmp_path / "game.toml").write_text(f'description = {json.dumps(FORGED)}\nsegments = ["platform"]\n')
    for command in (["import", history], ["snapshot", "--segment", f"platform:{FORGED}"], ["status"]):
        done = onemore(*command, cwd=tmp_path)
        assert "FORGED" in done.stdout + done.stderr
        assert_nothing_forged(done)
