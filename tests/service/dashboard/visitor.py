"""A browser tab that fails its test on a console error, a dialog, or a request to another host."""

import csv
import html
import re

from playwright.sync_api import expect

from tests.support.browser import drawn

expect.set_options(timeout=60_000)

PHONE = {"width": 360, "height": 800}
WIDTHS = [1366, PHONE["width"]]

_CHARTS = """() => [...document.querySelectorAll(".plot")].filter((plot) => plot.checkVisibility()).map((plot) => ({
  title: plot.ariaLabel.replace("Chart: ", ""),
  axes: [".x-title", ".y-title"].map((title) => plot.querySelector(title)?.textContent),
  marks: plot.querySelectorAll("circle, .line, rect").length,
  reading: plot.closest("figure").querySelector("figcaption .hint").textContent,
}))"""


def words_of(reply):
    """Return a page's text, for tests that need no browser."""
    return html.unescape(re.sub("<[^>]*>", "", reply.text))


def hold_back(page, pattern):
    """Make the connection slow: requests wait in the list that this returns, until the test lets them go."""
    held = []
    page.route(re.compile(pattern), lambda route: held.append(route))
    return held


def let_go(page, held):
    for route in held:
        route.continue_()
    page.unroute_all()


class Visitor:
    def __init__(self, context, origin):
        self.origin, self.page = origin, context.new_page()
        self.faults, self.addresses = [], []
        self.expected_statuses = set()
        """Chromium logs every refusal as an error, even one that a test asks for."""
        self.page.set_default_timeout(60_000)
        self.page.on("console", self._logged)
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        self.page.on("request", lambda request: self.addresses.append(request.url))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.page.close()
        assert self.faults == []
        assert [each for each in self.addresses if not each.startswith((f"{self.origin}/", "data:"))] == []

    def open(self, path):
        reply = self.page.goto(self.origin + path)
        drawn(self.page)
        return reply

    def click(self, name, role="link"):
        self.page.get_by_role(role, name=name, exact=True).click()
        drawn(self.page)

    def choose(self, label, option):
        """Tick or untick one value in a list of checkboxes."""
        picker = self.page.get_by_role("group", name=label, exact=True)
        picker.locator("summary").click()
        picker.get_by_text(option, exact=True).last.click()
        self.page.keyboard.press("Escape")

    def apply(self):
        self.page.locator("button.apply").click()
        drawn(self.page)

    def sign_in(self, key):
        self.page.get_by_label("Read key").fill(key)
        self.page.keyboard.press("Enter")

    def sees(self, text, where="main"):
        expect(self.page.locator(where)).to_contain_text(text)

    def tile(self, label):
        tile = self.page.locator(".tile", has=self.page.get_by_text(label, exact=True))
        return tile.locator(".value")

    def charts(self):
        """The titles of those that show. Each must have marks, labelled axes and a line on how to read it."""
        drawn(self.page)
        found = self.page.evaluate(_CHARTS)
        for chart in found:
            assert all((chart["marks"], *chart["axes"], chart["reading"])), chart
        return [chart["title"] for chart in found]

    def overflows(self):
        return self.page.evaluate("document.documentElement.scrollWidth > innerWidth")

    def download(self, name):
        with self.page.expect_download() as started:
            self.page.get_by_role("link", name=name, exact=True).click()
        return started.value.path()

    def download_csv(self, name):
        return self.read_csv(self.download(name))

    @staticmethod
    def read_csv(path):
        with path.open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def _logged(self, message):
        refusal = re.search(r"responded with a status of (\d+)", message.text)
        if message.type == "error" and not (refusal and int(refusal[1]) in self.expected_statuses):
            self.faults.append(message.text)
