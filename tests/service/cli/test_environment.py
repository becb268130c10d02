"""The surroundings that operators give a command."""

import os
import stat
import subprocess
import sys

import pytest

from service.cli.environment import ADDRESS_SPACE
from service.server.credentials import warn_of_missing_keys
from service.web.access import Keys
from tests.support.processes import ONEMORE, Service, onemore

KUBERNETES = {
    "ONEMORE_PORT": "tcp://10.0.0.1:8000",
    "ONEMORE_PORT_8000_TCP": "tcp://10.0.0.1:8000",
    "ONEMORE_SERVICE_HOST": "10.0.0.1",
    "ONEMORE_REDIS_PORT": "tcp://10.0.0.2:6379",
    "ONEMORE_KAFKA_PORT": "tcp://10.0.0.3:9092",
}


def open_to_others(folder):
    return [path for path in folder.rglob("*") if stat.S_IMODE(path.lstat().st_mode) & 0o077]


def limited(kibibytes):
    return "bash", "-c", f'umask 022 && ulimit -v {kibibytes} && exec "$0" "$@"', ONEMORE


def test_the_port_that_kubernetes_sets_is_ignored_with_a_note(tmp_path):
    # The next mistake stops it before it listens on the default port, which is not the test's own.
    said = onemore("serve", "--tick-every", "soon", env=KUBERNETES, cwd=tmp_path, expect=2).stderr
    assert "ONEMORE_PORT=tcp://10.0.0.1:8000 is ignored" in said
    assert "onemore: --tick-every" in said
    assert "--port" in onemore("serve", env={"ONEMORE_PORT": "eighty"}, cwd=tmp_path, expect=2).stderr


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        (Keys(ingest=["i"]), "nobody can sign in"),
        (Keys(read=["r"]), "nobody can send events"),
        (Keys(ingest=["i"], read=["r"]), None),
        (Keys(admin=["a"]), None),
        (Keys(), None),
    ],
)
def test_keys_that_shut_everyone_out_are_pointed_out_at_the_start(keys, warning, caplog):
    warn_of_missing_keys(keys)
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_too_little_address_space_gets_a_message(tmp_path):
    done = subprocess.run([*limited(400_000), "serve", "--port", "0"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, os.listdir(tmp_path)) == (1, [])  # noqa: PTH208
    assert f"at least {ADDRESS_SPACE >> 20:,} MiB" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_it_serves_in_the_least_address_space_and_all_that_it_writes_is_private(tmp_path):
    with Service("serve", cwd=tmp_path, program=limited(ADDRESS_SPACE >> 10), env=KUBERNETES) as service:
        service.publish({"player_id": "p", "name": "play"})
        assert service.get("/").is_success
        onemore("backup", "backups/one", cwd=tmp_path)
        assert not open_to_others(tmp_path)
    # As release 1.0 left it.
    for path in (tmp_path / "onemore-data", *tmp_path.glob("onemore-data/logs/**"), *tmp_path.glob("*/logs/*/*")):
        path.chmod(0o755)
    onemore("export", "--out", "players.csv", cwd=tmp_path)
    assert (tmp_path / "players.csv").exists()
    assert not open_to_others(tmp_path)
