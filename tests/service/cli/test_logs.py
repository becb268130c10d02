import json
import subprocess
import sys

from consumers.runtime.wall_clock import now
from schemas.times import SECOND, parse_time
from service.importer.history import read_history
from service.importer.importing import import_history
from tests.service.importer.reading import NOW, save
from tests.support.needs import eventually
from tests.support.processes import Redis, onemore

SECRETS = {f"ONEMORE_{name}_KEY": f"hush-{name}-0123456789" for name in ("INGEST", "READ", "ADMIN")}


def entries(service):
    lines = service.output.splitlines(keepends=True)
    return [json.loads(line) for line in lines if line.endswith("\n") and not line.startswith("Onemore serves")]


def test_an_operator_can_follow_a_service_through_an_outage_and_never_sees_a_secret(serve, tmp_path):
    def logged(kind):
        return eventually(lambda: [each for each in entries(service) if each.get("event") == kind], kind)

    with Redis(tmp_path / "redis", "--requirepass", "hush-redis") as redis:
        env = SECRETS | {"ONEMORE_REDIS": redis.url.replace("//", "//:hush-redis@"), "TZ": "Asia/Tokyo"}
        options = "--log-level", "debug", "--log-format", "json", "--shards", 2
        service = serve(*options, env=env, key=SECRETS["ONEMORE_ADMIN_KEY"], cwd=tmp_path)
        service.publish({"player_id": "hush-player", "name": "play"})
        assert service.get("/v1/status?key=hush", headers={"Authorization": "Bearer hush-wrong"}).status_code == 401
        assert logged("rebalance")[0]["partitions"] == [0, 1]
        redis.kill()
        assert logged("outage")[0]["level"] == "WARNING"
        redis.start()
        logged("recovery")
        assert service.stop() == 0
    [start] = logged("start")
    assert (start["game"], start["roles"]) == ("game", "api worker trainer")
    assert 0 < now() - parse_time(start["time"]) < 300 * SECOND
    leases = {(each["job"], each["change"]) for each in logged("lease")}
    assert leases >= {("trainer", "took"), ("trainer", "released")}
    assert "DEBUG" in {each["level"] for each in entries(service)}
    assert "hush" not in service.output


def test_a_failure_is_reported_in_the_form_that_was_asked_for(tmp_path):
    done = onemore("status", env={"ONEMORE_LOG_FORMAT": "json"}, cwd=tmp_path, expect=2)
    assert json.loads(done.stderr)["message"].startswith("There is no store")


def test_text_is_one_line_an_entry_and_libraries_stay_quiet():
    script = r"""
import logging
from consumers.runtime.logs import configure_logging
configure_logging("warning", "text")
logging.getLogger("onemore").info("hidden")
logging.getLogger("onemore").warning("a %s", "b\nERROR \x1b[2J")
configure_logging("debug", "text")
logging.getLogger("aiohttp").info("hidden")
"""
    [line] = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stderr.splitlines()
    assert line.endswith(r" WARNING a b\nERROR \x1b[2J")


def test_an_import_is_logged_with_its_counts(make_pipeline, tmp_path, caplog):
    pipeline, rows = make_pipeline(), "player_id,name,time\na,play,2026-03-01\nb,play,never\nc,play,2026-03-01\n"
    with read_history([save(tmp_path, rows)], pipeline.game, NOW) as history, caplog.at_level("INFO", "onemore"):
        import_history(pipeline.system, history)
    [logged] = [each for each in caplog.records if getattr(each, "event", "") == "import"]
    assert (logged.applied, logged.duplicate, logged.rejected) == (2, 0, 1)
