"""One demo and one Chromium for all of these tests, which are in one xdist group.

They end with this package, since Playwright keeps an event loop running in the main thread.
"""

from pathlib import Path

import pytest

from consumers.jobs.snapshots import take_snapshot
from consumers.store.snapshots import save_snapshot
from schemas.snapshot import Scope, Snapshot
from service.bootstrap.settings import Settings
from service.bootstrap.system import open_system
from tests.service.dashboard.old_game import serving
from tests.service.dashboard.visitor import Visitor
from tests.support.browser import chromium
from tests.support.processes import Service

# Chromium draws its own address bar as web pages, and starts spare processes, which costs more than the pages under
# test. This list takes the place of Playwright's, so it ends with those of Playwright's that matter here.
UNUSED_FEATURES = """
    WebUIOmniboxPopup WebUIOmniboxAimPopup WebUIOmniboxFullPopup InitialWebUI WebUIReloadButton PreloadTopChromeWebUI
    SpareRendererForSitePerProcess RenderDocument AutofillServerCommunication
    AimEnabled AvoidUnnecessaryBeforeUnloadCheckSync DestroyProfileOnBrowserClose HttpsUpgrades LensOverlay MediaRouter
    HttpsFirstBalancedModeAutoEnable NetworkTimeServiceQuerying OptimizationHints PaintHolding PreconnectToSearch
    Translate
"""


def pytest_collection_modifyitems(items):
    """The demo plays and learns for as long as it runs, so the files that do not need it go before it starts."""
    places = [at for at, item in enumerate(items) if item.path.parent == Path(__file__).parent]
    ours = [items[at] for at in places]
    with_demo = {item.path for item in ours if "demo" in item.fixturenames}
    for at, item in zip(places, sorted(ours, key=lambda item: item.path in with_demo), strict=True):
        items[at] = item


@pytest.fixture(scope="package")
def demo(tmp_path_factory):
    """With a campaign whose window passes at the next tick, and two snapshots: `now`, the latest, and `before`.

    They are taken here, since the trainer's own runs at a low priority and can take minutes on a busy machine.
    """
    folder = tmp_path_factory.mktemp("demo")
    with Service("demo", env={"TMPDIR": str(folder)}) as service:
        service.post("/v1/campaigns", json={"id": "brief", "holdout": 0.5, "window": "1s"}).raise_for_status()
        [data] = [redis.parent for redis in folder.glob("*/redis")]
        with open_system(Settings(None, data), create=False) as system:
            save_snapshot(system.archive, before_a_patch(take_snapshot(system, "now", Scope())))
        service.data = data
        yield service
        assert service.stop() == 0
    assert list(folder.iterdir()) == [], "the demo leaves nothing behind"


def before_a_patch(snapshot):
    """When the first two features of early play had a huge impact, the first of them the other way round."""
    before = snapshot.model_dump() | {"id": "before"}
    first, second = before["impact"]["early"]["features"][:2]
    first |= {"impact": 6, "direction": {"+": "-", "-": "+"}[first["direction"]]}
    second |= {"impact": 6, "above_noise": True}
    return Snapshot.model_validate(before)


@pytest.fixture(scope="package")
def snapshot(demo):
    return Snapshot.model_validate(demo.read("/v1/snapshots/latest"))


@pytest.fixture(scope="package")
def old_game(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("old")) as service:
        yield service


@pytest.fixture(scope="package")
def browser():
    with chromium(f"disable-features={','.join(UNUSED_FEATURES.split())}") as launched:
        yield launched


@pytest.fixture(scope="package")
def demo_context(browser):
    with browser.new_context() as context:
        yield context


@pytest.fixture
def visitor(demo_context, demo):
    with Visitor(demo_context, demo.url) as someone:
        yield someone


@pytest.fixture
def clocked_visitor(browser, demo):
    """Whose clock the test can put forward."""
    with browser.new_context() as context, Visitor(context, demo.url) as someone:
        someone.page.clock.install()
        yield someone


@pytest.fixture(scope="package")
def guarded(tmp_path_factory):
    """A service with keys, which never gets an event."""
    keys = {f"ONEMORE_{name.upper()}_KEY": f"{name}-key" for name in ("ingest", "read", "admin")}
    with Service("serve", "--data", tmp_path_factory.mktemp("data"), env=keys, key="admin-key") as running:
        yield running
