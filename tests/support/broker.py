"""A real Apache Kafka broker without Docker, from Apache's own jars. Needs Java 17 or later, and Maven the first time.

`python -m tests.support.broker` runs one in the foreground on 127.0.0.1:9092, with data that lasts until it stops.
"""

import base64
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

KAFKA = "4.4.0"
LOG4J = "2.26.1"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "onemore"
JARS = CACHE / f"kafka-{KAFKA}-log4j-{LOG4J}"
USER, PASSWORD = "studio", "correct-horse-battery"
LIMITED_USERS = ("api", "worker", "trainer")
"""They have the same password, and only the rights that a test grants them."""

_ARTIFACTS = [
    ("org.apache.kafka", "kafka_2.13", KAFKA),
    ("org.apache.logging.log4j", "log4j-core", LOG4J),
    ("org.apache.logging.log4j", "log4j-slf4j-impl", LOG4J),
]
_POM = """<project><modelVersion>4.0.0</modelVersion><groupId>onemore</groupId><artifactId>broker</artifactId>
<version>1</version><dependencies>{}</dependencies></project>"""
_DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"


def jars(folder=JARS, artifacts=_ARTIFACTS):
    """A folder of jars, by default Kafka's, fetched once however many processes ask."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "kafka.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                pom = Path(scratch, "pom.xml")
                pom.write_text(_POM.format("".join(_DEPENDENCY.format(*artifact) for artifact in artifacts)))
                goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
                _run(
                    ["mvn", "-B", "-q", "-f", pom, goal, "-DincludeScope=runtime", f"-DoutputDirectory={scratch}/jars"]
                )
                Path(scratch, "jars").rename(folder)
    return folder


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Broker:
    """One KRaft node on loopback. `start` after `kill` brings it back with the same ports and data.

    `servers` is its plain listener. With `secure`, `secure_servers` asks for TLS and SASL (PLAIN or SCRAM-SHA-512, as
    USER with PASSWORD), and `mutual_servers` for a client certificate. The PEM files `certificate` and `key` serve
    the broker, its clients and, being self-signed, as their authority. `cluster` makes several nodes.
    """

    def __init__(self, folder, port=None, secure=False, node=1, voters=None):
        self.folder = Path(folder)
        self.output = self.folder / "broker.log"
        self.certificate, self.key = self.folder / "certificate.pem", self.folder / "key.pem"
        self.process = None
        self.node, self._voters = node, voters or {node: free_port()}
        self._ports = {"PLAIN": port or free_port(), "CONTROLLER": self._voters[node]}
        if secure:
            self._ports |= {"SECURE": free_port(), "MUTUAL": free_port()}
            self.secure_servers, self.mutual_servers = self._address("SECURE"), self._address("MUTUAL")
        self.servers = self._address("PLAIN")
        self._properties = self.folder / "server.properties"
        self.folder.mkdir(parents=True, exist_ok=True)
        settings = self._settings() | (self._security() if secure else {})
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        cluster = base64.urlsafe_b64encode(uuid.uuid5(uuid.NAMESPACE_URL, str(self._voters)).bytes).decode().rstrip("=")
        scram = ["--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"] if secure else []
        _run(_java("kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "-c", self._properties, *scram))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Return once the broker serves. Does nothing if it is running."""
        if self.process and self.process.poll() is None:
            return
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                _java("kafka.Kafka", self._properties, level="INFO"), stdout=output, stderr=subprocess.STDOUT
            )
        try:
            deadline = time.monotonic() + 120
            while "Kafka Server started" not in (said := self.output.read_text(errors="replace")):
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Kafka did not start on {self.servers}:\n{said[-4000:]}")
                time.sleep(0.05)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        """As `kill -9`."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def java(self, source, *arguments, stdin=""):
        """Run a single-file Java program with Apache's client on the class path, and give what it printed."""
        return _run(_java(source, *arguments), stdin)

    def _address(self, listener):
        return f"127.0.0.1:{self._ports[listener]}"

    def _settings(self):
        listeners = {name: f"{name}://{self._address(name)}" for name in self._ports}
        return {
            "process.roles": "broker,controller",
            "node.id": self.node,
            "controller.quorum.voters": ",".join(f"{node}@127.0.0.1:{port}" for node, port in self._voters.items()),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAIN",
            "listeners": ",".join(listeners.values()),
            "advertised.listeners": ",".join(listeners.values()),
            "listener.security.protocol.map": "PLAIN:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL,MUTUAL:SSL",
            "log.dirs": self.folder / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": len(self._voters),
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            # The controller turns a restarted broker away until the killed one's session has run out.
            "broker.session.timeout.ms": 3000 if len(self._voters) == 1 else 7000,
            "broker.heartbeat.interval.ms": 300,
            "log.cleaner.dedupe.buffer.size": 2**21,
        }

    def _security(self):
        request = (
            "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=kafka -addext subjectAltName=IP:127.0.0.1"
        )
        _run([*request.split(), "-keyout", self.key, "-out", self.certificate])
        keystore = self.folder / "keystore.pem"
        keystore.write_text(self.key.read_text() + self.certificate.read_text())
        users = " ".join(f'user_{user}="{PASSWORD}"' for user in (USER, *LIMITED_USERS))
        modules = "org.apache.kafka.common.security"
        return {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{USER};User:CN=kafka",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificate,
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.secure.plain.sasl.jaas.config": f"{modules}.plain.PlainLoginModule required {users};",
            "listener.name.secure.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
        }


@contextmanager
def cluster(folder, size=3):
    """Each node is a broker and a controller, so none is up until most are."""
    voters = {node: free_port() for node in range(1, size + 1)}
    with ExitStack() as stack, ThreadPoolExecutor(size) as pool:
        nodes = list(pool.map(lambda node: Broker(folder / f"node{node}", node=node, voters=voters), voters))
        for node in nodes:
            stack.callback(node.kill)
        list(pool.map(Broker.start, nodes))
        yield nodes


def _java(*arguments, level="ERROR"):
    quick_start = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    return ["java", *quick_start, f"-Dlog4j2.level={level}", "-cp", f"{jars()}/*", *arguments]


def _run(command, stdin=""):
    done = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
    return done.stdout


def main():
    for program in ["java"] if JARS.exists() else ["java", "mvn"]:
        if not shutil.which(program):
            sys.exit(f"Kafka needs Java 17 or later and Maven, and {program} is not on PATH.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="onemore-kafka-") as folder, Broker(folder, port=9092) as broker:
            print(f"Kafka {KAFKA} is on {broker.servers}, logging to {broker.output}. Ctrl-C stops it.", flush=True)
            broker.process.wait()
            sys.exit(f"Kafka stopped:\n{broker.output.read_text()[-4000:]}")
    except RuntimeError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
