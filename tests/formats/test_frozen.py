"""A data folder of each released format must open, whole. If this fails, write a migration: never change an archive."""

import json

import pytest

from tests.formats.freeze import DAYS, ERASED, RECENT
from tests.formats.old_stores import HERE, RECOMPUTED, assert_holds, assert_holds_as_corrected, thaw
from tests.support.needs import eventually
from tests.support.pipeline import event
from tests.support.processes import onemore, onemore_json

OF_THE_MODEL = {"model", "model_version", "risk", "reasons", "risk_ahead", "offsets", "next_activations"}
"""Release 1.0's model has no successor, so a store of format 1 learns these again."""
OF_THE_OUTAGE = {"risk", "reasons", "risk_ahead", "value_at_risk"}
"""Release 1.1 counted the store's outage in its players' silences, so the same model now gives them other risks."""


@pytest.mark.parametrize("version", sorted(int(path.name.split(".")[0][7:]) for path in HERE.glob("format-*.tar.xz")))
def test_a_frozen_store_gives_its_answers_carries_on_and_rebuilds(version, serve, tmp_path):
    answers = thaw(f"format-{version}", tmp_path)
    service = serve("--role", "api", "--role", "worker", cwd=tmp_path)
    for path, frozen in answers.items():
        answer, but = service.read(path), RECOMPUTED
        if version < 3 and path == "/v1/overview":
            # These releases left an erased player's events in the hourly counts.
            hours = [[hour["events"] for hour in each.pop("events_by_hour")] for each in (frozen, answer)]
            assert all(new <= old for old, new in zip(*hours, strict=True))
            assert 0 < sum(hours[0]) - sum(hours[1]) < 0.02 * sum(hours[0])
        if version == 1 and path == "/v1/model":
            assert answer["lessons"] > 0.8 * frozen["lessons"]
            continue
        if version < 3 and path.startswith("/v1/risk?"):
            for each in (answer, frozen):
                each["players"].sort(key=lambda player: player["player_id"])
        if version == 2 and path.startswith("/v1/risk?"):
            pairs = list(zip(answer["players"], frozen["players"], strict=True))
            # A player with one session has no silence between sessions, and so keeps their risk.
            moved = [abs(new["risk"] - old["risk"]) for new, old in pairs if old["sessions"] == 1]
            assert max(moved) < 2e-6
            assert max(abs(new["risk"] - old["risk"]) for new, old in pairs) < 0.1
        if version == 2 and path.startswith(("/v1/overview", "/v1/risk", "/v1/players")):
            but = but | OF_THE_OUTAGE
        if version == 2 and path == "/v1/cohorts":
            # The cohorts just after the outage are now marked too.
            for new, old in zip(answer["cohorts"], frozen["cohorts"], strict=True):
                assert set(old.pop("gaps")) <= set(new["gaps"])
        if version == 1 and not path.startswith(("/v1/snapshots", "/v1/campaigns")):
            but = but | OF_THE_MODEL | ({"segments"} if path == "/v1/overview" else set())
        (assert_holds_as_corrected if version < 3 else assert_holds)(answer, frozen, path, but)

    serve("--role", "trainer", cwd=tmp_path)
    before, lessons = answers["/v1/status"], service.read("/v1/model")["lessons"]
    after = service.publish(RECENT, ERASED)
    assert (after["counts"]["duplicate"], after["rejected_by_reason"]["erased"]) == (
        before["counts"]["duplicate"] + 1,
        1,
    )
    more = (event(f"p{3 + hour % 80}", DAYS + hour / 48) for hour in range(48 * 10))
    (tmp_path / "more.jsonl").write_text("\n".join(map(json.dumps, more)))
    onemore("import", "more.jsonl", cwd=tmp_path)
    assert service.drained()["model"]["lessons"] > lessons
    # Format 1 opened a window at the game's clock. Later ones open it when the campaign is made, years after this play.
    status = "final" if version == 1 else "too_early"
    eventually(lambda: service.read("/v1/campaigns/winback")["status"] == status, "the campaign's result")

    def players():
        found = (service.read(path) for path in answers if path.startswith("/v1/players/"))
        return [[each[key] for key in ("events", "sessions", "activations", "features", "segments")] for each in found]

    carried_on = players()
    assert onemore_json("rebuild", cwd=tmp_path)["counts"]["players"] == before["players"]
    assert players() == carried_on


def test_the_pauses_of_format_1_open_as_gaps(serve, tmp_path):
    """Release 1.0 imported `with_hole(history(120, 40), 20, 30)` of tests/support/feeds.py, and gave these answers."""
    answers = thaw("paused-format-1", tmp_path)
    service = serve("--role", "api", "--role", "worker", cwd=tmp_path)
    for path, frozen in answers.items():
        assert_holds(service.read(path), frozen, path)
    [gap] = service.read("/v1/status")["gaps"]
    assert (gap["from"][:10], gap["to"][:10], gap["cause"]) == ("2024-01-20", "2024-01-31", "shortfall")
