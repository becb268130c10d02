import errno
import subprocess
from itertools import count

import pytest

from schemas.errors import OnemoreError
from service.bootstrap.backup import back_up
from service.bootstrap.embedded.server import embedded_redis
from service.bootstrap.settings import Settings
from tests.support.disks import small_disk
from tests.support.needs import eventually
from tests.support.processes import Service, onemore

pytestmark = pytest.mark.slow


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", "16m") as disk:
        yield disk


def fill(disk):
    with pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):
        (disk / "ballast").write_bytes(bytes(2**24 + 1))


def until_refused(service, names):
    """The players who were acknowledged, and the first refusal."""
    acknowledged = []
    while True:
        players = [f"p{next(names)}" for _ in range(20)]
        reply = service.post("/v1/events", json=[{"player_id": each, "name": "x"} for each in players])
        if reply.is_error:
            return acknowledged, reply
        acknowledged += players


def assert_holds(service, players):
    service.drained()
    for at in range(0, len(players), 1000):
        assert service.post("/v1/risk", json={"player_ids": players[at : at + 1000]}).json()["unknown"] == []


def test_a_full_disk_gives_errors_loses_nothing_and_needs_only_space_even_after_a_kill(disk):
    names, data = count(), disk / "data"
    with Service("serve", "--data", data) as service:
        service.publish({"player_id": "first", "name": "x"})
        service.publish(*({"player_id": f"ranked{each}", "name": "x"} for each in range(3)))
        eventually(lambda: service.read("/v1/risk", limit=1)["next_cursor"], "a list")
        (disk / "spare").write_bytes(bytes(2**19))
        fill(disk)
        (disk / "spare").unlink()
        acknowledged, refusal = until_refused(service, names)
        assert acknowledged
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "2")
        assert "free space" in refusal.json()["error"]["message"]
        eventually(lambda: "cannot write to its disk" in service.output, "Redis to be full too")
        assert service.get("/v1/risk/first").status_code == service.get("/healthz").status_code == 200
        assert service.read("/v1/risk", limit=1, cursor=service.read("/v1/risk", limit=1)["next_cursor"])["players"]
        assert service.read("/v1/export/players")["players"]
        assert service.get("/risk").status_code == 200

        (disk / "ballast").unlink()
        service.publish({"player_id": "second", "name": "x"})
        assert_holds(service, acknowledged)

        fill(disk)
        acknowledged += until_refused(service, names)[0]
        service.kill()

    (disk / "ballast").unlink()
    with Service("serve", "--data", data) as service:
        assert_holds(service, ["first", "second", *acknowledged])
        assert service.drained()["counts"]["applied"] == len(acknowledged) + 5


def test_starting_on_a_full_disk_or_backing_up_to_one_gives_a_message_and_leaves_no_obstacle(disk, tmp_path):
    fill(disk)
    assert "free space" in onemore("serve", "--port", 0, "--data", disk / "data", expect=1).stderr
    with embedded_redis(tmp_path / "data/redis"), pytest.raises(OnemoreError, match="No backup was made"):
        back_up(Settings(None, tmp_path / "data"), disk / "copy")
    assert sorted(each.name for each in disk.iterdir()) == ["ballast", "data"]
    (disk / "ballast").unlink()
    with embedded_redis(disk / "data/redis"):
        pass


def test_a_folder_that_may_not_be_written_is_refused(disk):
    with embedded_redis(disk / "redis"):
        pass
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    with pytest.raises(OnemoreError, match=r"Read-only file system.*--data"), embedded_redis(disk / "redis"):
        pass
