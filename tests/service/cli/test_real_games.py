"""The commands on public data: Kim et al. (2017), Masaryk University's Robotanik, and Field Day Lab's games."""

import json

import pandas as pd
import pytest

from consumers.store.models import read_trainer_state
from schemas.game import parse_game
from tests.support.needs import ROOT, real_data
from tests.support.pipeline import Pipeline
from tests.support.processes import onemore, onemore_json


def test_dodge_the_mud_is_counted_exactly_learned_well_and_unchanged_by_a_second_import(redis, tmp_path):
    definition = (ROOT / "docs" / "examples" / "dodge-the-mud.toml").read_text().replace('name = "dodge-the-mud"', "")
    (tmp_path / "game.toml").write_text(f'name = "dodge-twice"\n{definition}')
    command = "import", real_data("dodge-the-mud.csv.gz"), "--redis", redis.url, "--data", tmp_path
    report = onemore_json(*command, cwd=tmp_path)
    assert [report[each] for each in ("applied", "rejected", "players", "sessions")] == [153_876, 53, 25_954, 50_753]

    with Pipeline("dodge-twice", definition, redis.url, tmp_path) as pipeline:
        record, first = read_trainer_state(pipeline.store).track.report(pipeline.game), pipeline.dump()
        assert record.auc >= 0.83 > record.silence_alone.auc
        assert record.calibration_error <= 0.02
        assert onemore_json(*command, cwd=tmp_path)["applied"] == 0
        assert pipeline.dump() | {"counts": None} == first | {"counts": None}


@pytest.mark.parametrize(
    ("name", "players"),
    [
        ("robotanik-solves.csv.gz", 10_463),
        ("jo-wilder-levels.csv.gz", 2_601),
        ("waves-events.tsv.gz", 45),
    ],
)
def test_analyze_needs_no_definition(name, players, tmp_path):
    onemore("analyze", real_data(name), "--out", "out", cwd=tmp_path)
    snapshot = json.loads((tmp_path / "out" / "snapshot.json").read_text(), parse_constant=pytest.fail)
    game = parse_game((tmp_path / "out" / "game.toml").read_text())

    assert (
        snapshot["counts"]["players"]
        == pd.read_csv(tmp_path / "out" / "players.csv", dtype=str).player_id.nunique()
        == players
    )
    assert snapshot["definition"] == game.fingerprint()
    assert game.activations
    if name.startswith("robotanik"):  # A small game with quiet weeks learns too.
        assert snapshot["track_record"]["auc"] > snapshot["track_record"]["silence_alone"]["auc"] > 0.6
