"""docs/reference/operations.md names every command, option and metric that there is, and no other."""

import re

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.main import get_command

from service.cli import app
from tests.support.needs import ROOT

MANUAL = (ROOT / "docs/reference/operations.md").read_text()
COMMON = {"--game", "--data", "--archive", "--redis", "--kafka", "--log-level", "--log-format"}


def test_the_tables_have_each_command_with_its_options_and_explain_each_option():
    options = {
        name: {flag for each in command.params for flag in each.opts if flag.startswith("--")}
        for name, command in get_command(app).commands.items()
    }
    commands, meanings = MANUAL.partition("## Commands")[2].partition("| Exit code")[0].split("| Option | Default")
    rows = re.findall(
        r"^\| `(\w+).*\|(.*)\|$",
        commands.replace("the keys", "--ingest-key --read-key --campaign-key --admin-key"),
        re.M,
    )
    assert {name: flags(cell) for name, cell in rows} == {name: own - COMMON for name, own in options.items()}
    assert flags(" ".join(re.findall(r"^\|([^|]*)", meanings, re.M))) == set().union(*options.values())


@pytest.mark.xdist_group("api")
def test_the_table_of_metrics_has_each_one(learned):
    families = text_string_to_metric_families(learned.get("/metrics").text)
    served = {each.name + "_total" * (each.type == "counter") for each in families if each.name.startswith("onemore_")}
    assert set(re.findall(r"`(onemore_\w+)`", MANUAL)) == served
    assert set(re.findall(r"onemore_\w+", (ROOT / "docs/examples/alerts.yml").read_text())) < served


def flags(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))
