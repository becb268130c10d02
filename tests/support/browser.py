"""Headless Chromium, found on PATH."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.needs import program

# Without these, Chromium calls home as it starts.
_QUIET = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"


@contextmanager
def chromium(*flags):
    path = program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[f"--{flag}" for flag in (*_QUIET.split(), *flags)])


def drawn(page):
    """Wait until no form is being sent and no page is on its way."""
    page.locator("[aria-busy=true], [data-sending]").first.wait_for(state="detached")
    page.wait_for_load_state()
