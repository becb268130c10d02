import os
import uuid
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from consumers.runtime.collector import collect_seldom
from tests.support.processes import Redis, Service

pytest_plugins = ["tests.support.kafka_fixtures", "tests.support.s3"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A developer's own settings must not point the tests at their Redis, Kafka or S3.
for name in [name for name in os.environ if name.startswith(("ONEMORE_", "AWS_"))]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Tests start many processes, and without cached bytecode each takes twice as long to start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# As in the command. More threads would add in another order, and models are compared bit for bit.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
threadpool_limits(1)
collect_seldom()

_OTHER_PROGRAMS = {"session_broker", "s3_server", "browser", "chromium"}
_WHOLE_GAMES = {"demo", "real", "real_data", "make_pipeline", "serve", "service", "Service", "onemore", "onemore_json"}
_SLOW_FOLDERS = {"faults", "formats", "fuzz", "laws"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as slow the tests in those folders, and those that need another program or run a whole game."""
    for item in items:
        used = {*item.fixturenames, *item.function.__code__.co_names}
        on_kafka = any(mark.args == ("kafka",) for mark in item.iter_markers("xdist_group"))
        if item.path.parent.name in _SLOW_FOLDERS or on_kafka or used & (_OTHER_PROGRAMS | _WHOLE_GAMES):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    """Shared by tests that use games of their own and do the server no harm."""
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def make_pipeline(redis, tmp_path, monkeypatch):
    """Makes a `Pipeline` from the text of a definition, with a store and a log of its own."""
    from tests.support.pipeline import Pipeline

    monkeypatch.setattr("consumers.jobs.rebuild.HANDOVER", 0.15)
    with ExitStack() as stack:

        def make(definition="", **options):
            name = f"g{uuid.uuid4().hex[:12]}"
            return stack.enter_context(Pipeline(name, definition, redis.url, tmp_path / name, **options))

        yield make


@pytest.fixture
def make_rig(request, redis, tmp_path):
    """Makes a log with an archive and no worker. The log is embedded, or on Kafka if that is asked for."""
    from tests.support.archiving import open_rig

    with ExitStack() as stack:

        def make(log="embedded", redis_url=redis.url):
            kafka = request.getfixturevalue("broker").servers if log == "kafka" else None
            return stack.enter_context(open_rig(tmp_path, redis_url, kafka))

        yield make


@pytest.fixture
def serve():
    """Starts `onemore serve` with these arguments, and stops it after the test."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Service("serve", *arguments, **options))
