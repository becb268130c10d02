"""What predicted value costs `import` and the risk route, on a free-to-play game and on CDNOW, where everyone pays.

Both figures are ratios of CPU time. The route is compared with the same store served without its models of spending,
in alternating rounds. It needs wrk.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import msgspec
import pandas as pd

from benchmarks.meters import cpu_seconds, machine
from benchmarks.player_value import CDNOW, read_orders
from consumers.history.spending import PanelBuilder
from consumers.jobs import learning
from consumers.runtime.wall_clock import now
from consumers.store.models import read_model
from consumers.store.players import all_players
from service.importer.history import read_history
from service.importer.importing import import_history
from tests.support import spenders
from tests.support.needs import eventually
from tests.support.pipeline import Pipeline
from tests.support.processes import Redis, Service

ROUNDS, SECONDS, ASKED, CONNECTIONS = 7, 2, 5_000, 16
SCRIPT = """local paths, at = {%s}, 0
request = function() at = at %% #paths + 1; return wrk.format("GET", paths[at]) end"""


def import_ratio(pipeline: Pipeline, path: Path) -> float:
    """Import a file, and return the share of its CPU time that went on anything but the models of spending."""
    spent = 0.0

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            nonlocal spent
            began = time.process_time()
            result = function(*arguments)
            spent += time.process_time() - began
            return result

        return call

    steps = {name: timed(getattr(PanelBuilder, name)) for name in ("__init__", "add", "finish")}
    with (
        patch.multiple(PanelBuilder, **steps),
        patch.object(learning, "learn_spending", timed(learning.learn_spending)),
    ):
        began = time.process_time()
        with read_history([path], pipeline.game, now()) as history:
            import_history(pipeline.system, history)
        return 1 - spent / (time.process_time() - began)


def count_answers(url: str, script: Path) -> int:
    """Have wrk send the script's requests for `SECONDS`, and return how many were answered."""
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}s", "-s", script, url]
    said = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "Non-2xx" not in said, said
    assert "Socket errors" not in said, said
    return round(float(re.search(r"Requests/sec:\s+(\S+)", said)[1]) * SECONDS)


def route_ratio(pipeline: Pipeline, service: Service, script: Path) -> float:
    """Return the route's answers per CPU-second with the models, over those without them, for active players."""
    store = pipeline.store
    since = pipeline.totals().clock - store.game.churn_after
    active = [player.id for _, player in all_players(store) if player.last_seen > since][:ASKED]
    script.write_text(SCRIPT % ",".join(f'"/v1/risk/{player_id}"' for player_id in active))
    model = read_model(store)
    assert model.spending

    def rate(*, predicts: bool) -> float:
        served = model if predicts else msgspec.structs.replace(model, spending=None, spending_needs="-")
        store.server.call("SET", store.model_keys.model, msgspec.json.encode(served))
        eventually(lambda: ("value_unavailable" not in service.read(f"/v1/risk/{active[0]}")) == predicts, "the model")
        began = cpu_seconds(service.process.pid)
        answers = count_answers(service.url, script)
        return answers / (cpu_seconds(service.process.pid) - began)

    return median(rate(predicts=True) / rate(predicts=False) for _ in range(ROUNDS))


def measure(title: str, definition: str, events: pd.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as name, Redis(Path(name, "redis")) as redis:
        folder = Path(name)
        events.to_csv(folder / "events.csv", index=False)
        with Pipeline("game", definition, redis.url, folder) as pipeline:
            importing = import_ratio(pipeline, folder / "events.csv")
            with Service("serve", "--role", "api", "--redis", redis.url, "--data", folder, cwd=folder) as service:
                route = route_ratio(pipeline, service, folder / "risk.lua")
    print(f"{title}: import keeps {importing:.2f} of its speed, and the risk route {route:.2f} of its rate")
    sys.stdout.flush()


def main() -> None:
    print(machine())
    measure("25,000 free-to-play players", spenders.FREE_TO_PLAY, spenders.free_to_play(25_000, 180, seed=0))
    measure("CDNOW", spenders.SHOP, read_orders(CDNOW))


if __name__ == "__main__":
    main()
