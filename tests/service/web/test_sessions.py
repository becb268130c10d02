"""A browser's session is kept on the server, where it expires and can be ended."""

import pytest

from schemas import limits
from schemas.times import SECOND
from service.web import sessions as module
from service.web.access import COOKIE
from service.web.sessions import Sessions
from tests.support.processes import Redis

HTML = {"Accept": "text/html"}


@pytest.fixture
def sessions_for(make_pipeline):
    namespace = make_pipeline().namespace
    return lambda *keys: Sessions(keys, lambda: namespace)


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock that sessions are judged by."""
    times = [module.now()]
    monkeypatch.setattr(module, "now", lambda: times[-1])
    return lambda seconds: times.append(times[-1] + seconds * SECOND)


def test_a_session_expires_whatever_the_browser_keeps(sessions_for, wait):
    sessions = sessions_for("key")
    token = sessions.start("key")
    wait(limits.SIGN_IN_SECONDS - 1)
    assert sessions.is_open(token)
    wait(1)
    assert not sessions.is_open(token)


def test_a_link_expires_and_is_no_session_itself(sessions_for, wait):
    sessions = sessions_for("key")
    early, late = sessions.make_link(), sessions.make_link()
    assert not sessions.is_open(early)
    wait(limits.SIGN_IN_LINK_SECONDS - 1)
    assert sessions.is_open(sessions.follow_link(early))
    wait(1)
    assert sessions.follow_link(late) is None


def test_withdrawing_a_key_ends_its_sessions_and_no_others(sessions_for):
    both = sessions_for("old", "new")
    tokens = [both.start("old"), both.start("new")]
    assert [sessions_for("new", "newer").is_open(token) for token in tokens] == [False, True]
    assert not sessions_for().is_open(tokens[1])


def test_past_the_limit_the_oldest_session_ends(sessions_for, wait, monkeypatch):
    monkeypatch.setattr(limits, "SIGN_INS", 2)
    sessions, tokens = sessions_for("key"), []
    for _ in range(3):
        tokens.append(sessions.start("key"))
        wait(1)
    assert [sessions.is_open(token) for token in tokens] == [False, True, True]


def test_signing_out_in_one_process_ends_a_copy_of_the_cookie_in_another(serve, tmp_path):
    first, second = (serve("--role", "api", "--read-key", "read", cwd=tmp_path) for _ in range(2))

    def sign_in():
        token = first.post("/login", json={"key": "read"}).cookies[COOKIE]
        first.cookies.clear()
        return {"Cookie": f"{COOKIE}={token}"}

    def exports(cookie):
        return [each.get("/v1/export/players", headers=cookie).status_code for each in (first, second)]

    mine, a_colleagues = sign_in(), sign_in()
    assert exports(mine) == [200, 200]
    assert second.post("/logout", headers=mine).status_code == 204
    assert exports(mine) == [401, 401]
    assert exports(a_colleagues) == [200, 200]


def test_while_redis_is_down_a_browser_is_told_so_and_events_and_their_probe_pass(serve, tmp_path):
    with Redis(tmp_path / "redis") as redis:
        service = serve("--role", "api", "--redis", redis.url, "--admin-key", "admin", cwd=tmp_path)
        service.post("/login", json={"key": "admin"}).raise_for_status()
    page = service.get("/risk", headers=HTML)
    assert (page.status_code, page.headers["Content-Type"]) == (503, "text/html; charset=utf-8")
    assert "session cannot be checked" in page.text
    assert [service.get(path).status_code for path in ("/readyz", "/readyz/ingest")] == [503, 200]
    event = {"player_id": "ada", "name": "play"}
    assert service.post("/v1/events", json=event, headers={"Authorization": "Bearer admin"}).json()["accepted"] == 1
