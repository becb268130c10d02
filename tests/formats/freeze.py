"""Writes a small data folder in today's format, with the answers that it gives: `python -m tests.formats.freeze`.

Run it once for each new format, with the oldest supported Redis on PATH. An archive that exists is never made again.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from consumers.store.namespace import FORMAT
from schemas.times import parse_time
from service import simulate
from tests.support.needs import eventually
from tests.support.pipeline import at, event, guest_event, in_doubt, link
from tests.support.processes import Service, onemore
from tests.support.receiver import SECRET, Receiver

HERE = Path(__file__).parent
PLAYERS, DAYS = 400, 26
RECENT = event("p1", DAYS - 0.5, "attempt", id="recent", moves=3.25, puzzle="x")
ERASED = event("p2", DAYS - 1, id="gone")
_MORE_RULES = """
[finished]
event = "world_cleared"
times = 4
[features.best_moves]
max = "moves"
[value]
event = "attempt"
property = "moves"
[progress]
event = "attempt"
property = "puzzle"
completed = { solved = true }
"""


def definition():
    return f'compare = ["platform"]\n{simulate.definition("puzzle").read_text()}{_MORE_RULES}'


def freeze(folder):
    (folder / "game.toml").write_text(definition())
    played = simulate.events("puzzle", PLAYERS, at(0), at(DAYS), 1)
    events = [*(each for each in played if not at(22.5) < parse_time(each["time"]) < at(24)), RECENT, ERASED]
    events += [event("guest", 3), link("guest", "p4", 3.1)]
    events += [guest_event("p5", 4), guest_event("visitor", 5), *in_doubt(event("device", 6))]  # A twin, and each role.
    (folder / "history.jsonl").write_text("\n".join(map(json.dumps, events)))
    (folder / "spend.csv").write_text("date,cost\n2024-01-02,120.50\n2024-01-09,80\n")
    onemore("import", "history.jsonl", "--spend", "spend.csv", cwd=folder)
    signed = {"ONEMORE_WEBHOOK_SECRET": SECRET}
    with Receiver() as crm, Service("serve", "--destination", f"crm={crm.url}", cwd=folder, env=signed) as service:
        offers = {"variants": {"gems": 1, "discount": 2}}
        trigger = {"id": "nudge", "destination": "crm", "min_risk": 0.6, "send_between": ["09:00", "21:00"]}
        service.post("/v1/triggers", json=trigger | offers).raise_for_status()
        service.post("/v1/events", json=[RECENT, {"player_id": "null", "name": "x"}])
        identify = {"userId": "p3", "timestamp": at(DAYS), "traits": {"platform": "console"}}
        service.post("/segment/v1/identify", json=identify)
        service.delete("/v1/players/p2")
        service.drained()
        eventually(lambda: service.get("/v1/snapshots/latest").is_success, "a snapshot", timeout=300)
        service.post(
            "/v1/campaigns", json={"id": "winback", "min_risk": 0.2, "holdout": 0.3} | offers
        ).raise_for_status()
        active = [each["player_id"] for each in service.read("/v1/risk", limit=10_000)["players"]][::15]
        eventually(lambda: service.read(f"/v1/players/{active[0]}")["expected_sessions"], "the online regressors")
        paths = [
            *(
                "/v1/status",
                "/v1/model",
                "/v1/overview",
                "/v1/rejections",
                "/v1/snapshots/latest",
                "/v1/risk?limit=1000",
            ),
            *("/v1/activity", "/v1/cohorts", "/v1/progress", "/v1/comparisons", "/v1/alarms", "/v1/players/guest"),
            *("/v1/players/~guest:p5", "/v1/ltv?days=7", "/v1/campaigns/winback/players?group=treated"),
            *("/v1/campaigns/winback", "/v1/campaigns/winback/players?group=holdout"),
            *(f"/v1/{route}/{player}" for route in ("risk", "players") for player in ("p1", "p3", "p4", *active)),
        ]
        answers = {path: service.read(path) for path in paths}
        answers["/v1/triggers/nudge"] = {"plan": service.read("/v1/triggers/nudge")["plan"]}
        assert answers["/v1/status"]["gaps"]
    # A backup leaves out Redis, but a later release must open what Redis holds too.
    left_out = shutil.ignore_patterns("*.lock", "*.sock", "*.log", "keys.json")
    shutil.copytree(folder / "onemore-data", folder / "frozen" / "onemore-data", ignore=left_out)
    (folder / "frozen" / "answers.json").write_text(json.dumps(answers))
    with tarfile.open(HERE / f"format-{FORMAT}.tar.xz", "x:xz") as archive:
        archive.add(folder / "frozen", ".")


if __name__ == "__main__":
    if (HERE / f"format-{FORMAT}.tar.xz").exists():
        sys.exit(f"Format {FORMAT} is frozen already. A change to what is stored needs a new format and a migration.")
    with tempfile.TemporaryDirectory() as scratch:
        freeze(Path(scratch))
