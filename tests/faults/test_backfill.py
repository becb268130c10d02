"""Law 9 on Kafka, beside a service that keeps answering and whose watermark keeps moving."""

import json
import os
import subprocess

import pytest

from tests.faults.rig import assert_same, says
from tests.support.needs import eventually
from tests.support.processes import ONEMORE

pytestmark = pytest.mark.xdist_group("kafka")


def test_an_import_that_is_killed_after_its_commit_is_finished_by_the_trainer_beside_a_live_clock(rig, proxy):
    sound = [line.value for act in rig.story.acts[2:] for line in act if line.sound]
    history = [value for value in sound if {"id", "name"} <= json.loads(value).keys()]
    (path := rig.folder / "history.jsonl").write_bytes(b"\n".join(history))
    rig.hold_rebuilds()
    service = rig.start(ONEMORE_TICK_EVERY="1s")
    service.publish({"player_id": "live", "name": "attempt"})
    started = eventually(lambda: rig.pipeline.totals().timeline.clock, "the live clock")

    trap = proxy.trap(lambda command: command[0] == b"EVAL" and b":2:{" in command[3], "unanswered")
    with subprocess.Popen([ONEMORE, "import", path], env=os.environ | rig.env | {"ONEMORE_REDIS": proxy.url}) as first:
        rig.rebuilds_held.close()
        trap.wait()
        first.kill()
    trap.cut()
    assert (service.read("/v1/status")["players"], service.read("/v1/risk/live")["state"]) == (1, "active")

    says(service, "The state in Redis lacks an import that the archive holds.")
    rig.wait_for_generation(2)
    rebuilt = rig.pipeline.totals().timeline.clock
    assert rebuilt >= started
    eventually(lambda: rig.pipeline.totals().timeline.clock > rebuilt, "the live clock to go on")
    status, finished = service.drained(), rig.state()
    assert (status["counts"]["applied"], status["model"]["status"]) == (len(set(history)) + 1, "ready")
    assert ([gap["to"] for gap in status["gaps"]], service.read("/v1/risk/live")["state"]) == ([None], "active")

    # Whoever saw the import die runs it again.
    report = json.loads(rig.run("import", path, "--json").stdout)
    assert (report["applied"], report["duplicate"]) == (0, len(history))
    assert_same(rig.state(), {part: finished[part] for part in ("players", "labels", "intervals", "totals", "ids")})
