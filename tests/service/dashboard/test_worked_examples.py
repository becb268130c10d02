"""The manual's requests, sent to the demo. They change it, so this file's name puts it after the tests of pages."""

import json
import re

import pytest

from tests.support.manual import ADDRESS, FAILING_CURL, PAGES, TUTORIAL, blocks, page_name, run
from tests.support.needs import eventually, program

pytestmark = pytest.mark.xdist_group("dashboard")

WITH_REQUESTS = [
    page
    for page in PAGES
    if page != TUTORIAL and any(re.search("^curl", text, re.MULTILINE) for _, text in blocks(page, "sh"))
]


def test_the_demo_serves_a_risk_with_reasons_says_it_is_simulated_and_keeps_playing(demo):
    example = eventually(lambda: re.search(r"/v1/risk/\S+", demo.output), "an example")[0]
    answer, status = demo.read(example), demo.drained()
    assert 0 < answer["risk"] < 1
    assert answer["reasons"]
    assert not answer["stale"]
    assert "simulated" in status["game"]["description"]
    eventually(lambda: demo.read("/v1/status")["clock"] > status["clock"], "the clock to move")


@pytest.mark.parametrize("page", WITH_REQUESTS, ids=page_name)
def test_requests_succeed_on_the_demo_with_the_fields_that_are_shown(page, demo, tmp_path):
    program("curl")
    output = None
    for language, text in blocks(page, "sh", "python", "json"):
        if language == "json":
            shown = json.loads(text)
            if output is not None:  # JSON that comes before any request is an example of input.
                assert set(shown) == set(json.loads(output))
        elif ADDRESS in text:
            # The demo has no keys to print, and needs none.
            script = re.sub(r"\$\(onemore keys \w+\)", "any-key", text.replace(ADDRESS, demo.url))
            output = run(language, FAILING_CURL + script if language == "sh" else script, tmp_path)
    assert output is not None
