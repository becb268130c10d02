"""docs/reference/operations.md names every metric that there is, and no other."""

import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.needs import ROOT

MANUAL = (ROOT / "docs/reference/operations.md").read_text()


@pytest.mark.xdist_group("api")
def test_the_table_of_metrics_has_each_one(learned):
    families = text_string_to_metric_families(learned.get("/metrics").text)
    served = {each.name + "_total" * (each.type == "counter") for each in families if each.name.startswith("onemore_")}
    assert set(re.findall(r"`(onemore_\w+)`", MANUAL)) == served
    assert set(re.findall(r"onemore_\w+", (ROOT / "docs/examples/alerts.yml").read_text())) < served
