"""The vendors' clients for Node, the JVM and browsers, over HTTPS. With each, a guest plays, logs in and plays on.

Each is given the service's address for events, settings and metrics alike. The JVM and Chromium resolve no other name.
"""

import os
import ssl
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from filelock import FileLock

from schemas.errors import BadInput
from service.server.tls import tls_context
from tests.support.broker import CACHE, jars
from tests.support.browser import chromium
from tests.support.needs import eventually, program
from tests.support.processes import Service

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("clients")]
CLIENTS = Path(__file__).with_name("clients")
KEY, EVENTS = "write", 30
NPM = {
    "@segment/analytics-node": "3.1.0",
    "@segment/analytics-next": "1.84.3",
    "@rudderstack/rudder-sdk-node": "3.1.1",
    "@amplitude/analytics-node": "1.5.83",
    "@amplitude/analytics-browser": "2.52.0",
    "amplitude-js": "8.21.10",
}
MAVEN = [("com.segment.analytics.kotlin", "core", "1.27.0"), ("com.amplitude", "java-sdk", "1.13.0")]


@pytest.fixture(scope="module")
def node_modules():
    folder = CACHE / "-".join(["npm", *NPM.values()])
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "npm.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                install = [program("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", "new"]
                subprocess.run([*install, *map("@".join, NPM.items())], cwd=scratch, check=True)
                Path(scratch, "new").rename(folder)
    return folder / "node_modules"


@contextmanager
def site(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    (folder / "game.toml").write_text('segments = ["plan"]\nfeatures.score = { sum = "score" }\n')
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=onemore -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def game_origin(tmp_path_factory):
    with site(tmp_path_factory.mktemp("site")) as origin:
        yield origin


@pytest.fixture(scope="module")
def service(folder, game_origin):
    options = "--tls-cert", "cert.pem", "--tls-key", "key.pem", "--cors-origin", f"{game_origin.upper()}/"
    trusting = ssl.create_default_context(cafile=folder / "cert.pem")
    keys = "--ingest-key", KEY, "--read-key", "read"
    with Service("serve", *keys, *options, key="read", cwd=folder, verify=trusting) as service:
        yield service


def check_delivered(service, *players):
    def details(player):
        found = service.get(f"/v1/players/{player}").json()
        return found.get("events", 0) >= EVENTS and found["segments"] and found

    for player in players:
        found = eventually(partial(details, player), f"the events of {player}")
        assert (found["player_id"], found["events"], found["segments"]) == (player, EVENTS, {"plan": "gold"})
        assert found["features"] == {"score": sum(range(EVENTS))}
    assert service.drained()["rejected_by_reason"] == {}


def test_the_node_clients_deliver_every_event(service, folder, node_modules):
    env = os.environ | {"NODE_PATH": str(node_modules), "NODE_EXTRA_CA_CERTS": str(folder / "cert.pem")}
    subprocess.run([program("node"), CLIENTS / "node.cjs", service.url, KEY, str(EVENTS)], env=env, check=True)
    check_delivered(service, "segment-node", "rudderstack-node", "amplitude-node")


def test_segments_kotlin_client_and_amplitudes_java_client_deliver_every_event(service, folder, tmp_path):
    java, trusted, hosts = program("java"), tmp_path / "trusted.p12", tmp_path / "hosts"
    program("mvn")
    trust = "-importcert", "-noprompt", "-file", folder / "cert.pem", "-keystore", trusted, "-storepass", "secret"
    subprocess.run([program("keytool"), *trust], check=True, capture_output=True)
    hosts.write_text("127.0.0.1 localhost\n")
    classes = jars(CACHE / "-".join(["clients", *(version for *_, version in MAVEN)]), MAVEN)
    command = [
        *(java, "-XX:TieredStopAtLevel=1", "-cp", f"{classes}/*", f"-Djdk.net.hosts.file={hosts}"),
        *(f"-Djavax.net.ssl.trustStore={trusted}", "-Djavax.net.ssl.trustStorePassword=secret"),
        *(CLIENTS / "Play.java", service.url.removeprefix("https://"), KEY, str(EVENTS)),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as game:
        try:
            check_delivered(service, "segment-kotlin", "amplitude-java")
        finally:
            print(errors := game.communicate()[1])
    assert "Client error" not in errors


BROWSER_CLIENTS = {
    "segment-browser": (
        "@segment/analytics-next/dist/umd/index.js",
        """const integrations = {"Segment.io": {apiHost: `${host}/segment/v1`}};
        const [client] = await AnalyticsNext.AnalyticsBrowser.load({writeKey: key, cdnURL: url}, {integrations});
        const track = (score) => client.track("played", {score});
        const logIn = () => client.identify(player, {plan: "gold"});""",
    ),
    "amplitude-browser": (
        "@amplitude/analytics-browser/lib/scripts/amplitude-min.js",
        """await amplitude.init(key, {
            serverUrl: `${url}/amplitude/2/httpapi`, flushIntervalMillis: 10, autocapture: false,
            enableDiagnostics: false, remoteConfig: {fetchRemoteConfig: false, serverUrl: url},
        }).promise;
        const track = (score) => amplitude.track("played", {score}).promise;
        const logIn = () => {
            amplitude.setUserId(player);
            amplitude.identify(new amplitude.Identify().set("plan", "gold"));
        };""",
    ),
    "amplitude-form": (
        "amplitude-js/amplitude.umd.min.js",
        """const client = amplitude.getInstance();
        client.init(key, null, {apiEndpoint: `${host}/amplitude/`, useDynamicConfig: false});
        const track = (score) => client.logEvent("played", {score});
        const logIn = () => { client.setUserId(player); client.setUserProperties({plan: "gold"}); };""",
    ),
}
PLAY = """async ([url, key, player, events]) => {
    const host = new URL(url).host;
    SET_UP
    for (let score = 0; score < events; score++) {
        if (score === events / 2) await logIn();
        await track(score);
    }
}"""
ATTEMPTS = """async ([url, key, player]) => {
    const body = JSON.stringify({player_id: player, name: "opened"});
    const ask = (path, key, more) => fetch(url + path, {headers: {Authorization: `Bearer ${key}`}, ...more})
        .then((reply) => reply.status, () => "blocked");
    const post = {method: "POST", body};
    return Promise.all([ask("/v1/events", key, post), ask("/v1/events", "wrong", post), ask("/v1/status", "read")]);
}"""


def test_a_game_in_a_browser_posts_from_its_origin_and_reads_nothing(service, game_origin, node_modules, tmp_path):
    flags = "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "no-proxy-server"
    asked = set()
    with chromium(*flags) as browser, site(tmp_path) as stranger:
        for player, (script, set_up) in BROWSER_CLIENTS.items():
            page = browser.new_page(ignore_https_errors=True)
            page.on("request", lambda request: asked.add("/".join(request.url.split("/")[:3])))
            page.goto(game_origin)
            page.add_script_tag(path=node_modules / script)
            page.evaluate(PLAY.replace("SET_UP", set_up), [service.url, KEY, player, EVENTS])
            check_delivered(service, player)
        assert asked == {game_origin, service.url}

        assert page.evaluate(ATTEMPTS, [service.url, KEY, "allowed"]) == [200, 401, "blocked"]
        page.goto(stranger)
        assert page.evaluate(ATTEMPTS, [service.url, KEY, "stranger"]) == ["blocked"] * 3
    service.drained()
    assert [service.get(f"/v1/players/{player}").status_code for player in ("allowed", "stranger")] == [200, 404]


@pytest.mark.parametrize(
    ("cert", "key", "cause"),
    [(None, "key.pem", "goes with"), ("key.pem", "cert.pem", "PEM certificate"), ("lost.pem", None, "No such file")],
)
def test_a_certificate_that_cannot_be_used_is_refused_with_the_cause(folder, cert, key, cause):
    with pytest.raises(BadInput, match=cause):
        tls_context(cert and folder / cert, key and folder / key)
