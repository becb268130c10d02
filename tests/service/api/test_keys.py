"""The keys that `onemore serve` makes or is given, and the link that it prints on a terminal."""

import json
import os
import pty
import re
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from schemas.errors import OnemoreError
from service.bootstrap.key_file import read_keys, read_or_make_keys
from tests.support.processes import MADE_KEYS, ONEMORE, Service, onemore

EVENT = {"player_id": "ada", "name": "play"}


def status(service, key, path="/v1/status"):
    headers = {"Authorization": f"Bearer {key}"}
    reply = (
        service.post(path, json=EVENT, headers=headers) if path == "/v1/events" else service.get(path, headers=headers)
    )
    return reply.status_code


def test_with_no_options_it_makes_private_keys_that_reach_no_log_and_outlive_a_restore(tmp_path):
    assert "onemore serve" in onemore("keys", cwd=tmp_path, expect=2).stderr
    with Service("serve", "--log-level", "debug", cwd=tmp_path, env=MADE_KEYS) as service:
        keys = dict(line.split() for line in onemore("keys", cwd=tmp_path).stdout.splitlines())
        assert list(keys) == ["ingest", "read", "admin"]
        assert len({key for key in keys.values() if len(key) >= 32}) == 3
        assert onemore("keys", "read", cwd=tmp_path).stdout == f"{keys['read']}\n"
        assert service.get("/v1/export/players").status_code == service.delete("/v1/players/ada").status_code == 401
        assert [status(service, key) for key in keys.values()] == [403, 200, 200]
        assert [status(service, key, "/v1/events") for key in keys.values()] == [200, 403, 200]
        assert not any(secret in service.output for secret in (*keys.values(), "token="))
        onemore("backup", "copy", cwd=tmp_path)
    for folder in ("onemore-data", "copy"):
        assert stat.S_IMODE((tmp_path / folder / "keys.json").stat().st_mode) == 0o600

    with Service("serve", "--role", "api", "--data", "copy", "--read-key", "new", cwd=tmp_path) as restored:
        assert [status(restored, key) for key in ("new", keys["read"], keys["admin"])] == [200, 401, 200]
        assert status(restored, keys["ingest"], "/v1/events") == 200


def test_processes_that_start_at_once_get_the_same_keys(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(read_or_make_keys, [tmp_path / "data"] * 8))
    assert made == [read_keys(tmp_path / "data")] * 8
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["keys.json"]


@pytest.mark.parametrize("text", ["", "{}", json.dumps({"ingest": "", "read": "", "admin": ""})])
def test_a_damaged_key_file_is_neither_replaced_nor_taken_for_no_keys(tmp_path, text):
    (tmp_path / "keys.json").write_text(text)
    with pytest.raises(OnemoreError, match="Restore it from a backup"):
        read_or_make_keys(tmp_path)
    assert (tmp_path / "keys.json").read_text() == text


def test_each_kind_takes_several_keys_from_flags_or_from_a_variable(serve, tmp_path):
    env = {"ONEMORE_READ_KEY": "read-1 read-2", "ONEMORE_CAMPAIGN_KEY": "campaign-1 campaign-2"}
    flags = ["--ingest-key", "old", "--ingest-key", "new", "--admin-key", "admin-1", "--admin-key", "admin-2"]
    service = serve("--role", "api", *flags, "--admin-key", "", env=env, cwd=tmp_path)
    for kind in ("read", "campaign", "admin"):
        assert [status(service, f"{kind}-{number}") for number in (1, 2, 3)] == [200, 200, 401]
    assert service.post("/login", json={"key": ""}).status_code == 401
    for key, expected in (("old", 200), ("new", 200), ("other", 401)):
        assert status(service, key, "/v1/events") == expected
        track = {"writeKey": key, "userId": "ada", "event": "play"}
        assert service.post("/segment/v1/track", json=track).status_code == expected
    assert not (tmp_path / "onemore-data/keys.json").exists()


def test_on_a_terminal_it_prints_a_link_that_holds_no_key_and_signs_in_once(tmp_path):
    screen, terminal = pty.openpty()
    command = [ONEMORE, "serve", "--role", "api", "--port", "0"]
    with subprocess.Popen(command, stdout=terminal, stderr=subprocess.PIPE, cwd=tmp_path, text=True) as process:
        try:
            os.close(terminal)
            with os.fdopen(screen) as shown, httpx.Client(trust_env=False, timeout=60) as browser:
                printed = shown.readline() + shown.readline()
                link, origin, token = re.search(r"((http://\S+)/sign-in\?token=(\S+))", printed).groups()
                assert not any(
                    key in printed for key in json.loads((tmp_path / "onemore-data/keys.json").read_text()).values()
                )
                assert browser.get(link, follow_redirects=True).status_code == 200
                assert browser.get(f"{origin}/v1/status").status_code == 200
                assert browser.delete(f"{origin}/v1/players/ada").status_code == 401
                browser.cookies.clear()
                assert browser.get(link, follow_redirects=True).status_code == 401
        finally:
            process.terminate()
        assert token not in process.stderr.read()


@pytest.mark.xdist_group("kafka")
def test_a_second_machine_may_not_serve_one_store_with_keys_of_its_own(serve, broker, redis, game_name, tmp_path):
    (tmp_path / "game.toml").write_text(f'name = "{game_name}"')
    shared = ["--role", "api", "--kafka", broker.servers, "--redis", redis.url, "--archive", "archive", "--shards", 1]
    serve(*shared, "--data", "first", cwd=tmp_path, env=MADE_KEYS)
    keys = read_keys(tmp_path / "first")
    assert status(serve(*shared, "--data", "first", cwd=tmp_path, env=MADE_KEYS), keys.read) == 200

    refusal = onemore("serve", *shared, "--data", "second", "--port", 0, cwd=tmp_path, expect=1).stderr
    assert "Set ONEMORE_INGEST_KEY" in refusal
    given = {f"ONEMORE_{kind.upper()}_KEY": getattr(keys, kind) for kind in ("ingest", "read", "admin")}
    assert status(serve(*shared, "--data", "second", cwd=tmp_path, env=given), keys.read) == 200
