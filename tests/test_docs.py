"""The manual's examples, run as a reader would type them."""

import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import typer.main

from schemas.game import parse_game
from service import simulate
from service.cli import app
from tests.support.needs import ROOT, eventually, program
from tests.support.pipeline import at
from tests.support.processes import ONEMORE, Service

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
ADDRESS = "http://127.0.0.1:8000"


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


def pages_with(text):
    pages = [page for page in PAGES if any(re.search(text, block, re.MULTILINE) for _, block in blocks(page, "sh"))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run(language, text, folder):
    command = [sys.executable, "-c", text] if language == "python" else ["bash", "-euo", "pipefail", "-c", text]
    environment = os.environ | {"PATH": f"{Path(ONEMORE).parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "*"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{text}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with Service("demo", cwd=folder, env={"TMPDIR": str(folder)}) as service:
        eventually(lambda: service.get("/v1/snapshots/latest").is_success, "the first snapshot", timeout=280)
        yield service
        assert service.stop() == 0
    assert list(folder.iterdir()) == []


@pytest.mark.xdist_group("docs")
def test_the_demo_serves_a_risk_with_reasons_says_it_is_simulated_and_keeps_playing(demo):
    example = eventually(lambda: re.search(r"/v1/risk/\S+", demo.output), "an example")[0]
    answer, status = demo.read(example), demo.drained()
    assert 0 < answer["risk"] < 1
    assert answer["reasons"]
    assert not answer["stale"]
    assert "simulated" in status["game"]["description"]
    eventually(lambda: demo.read("/v1/status")["clock"] > status["clock"], "the clock to move")


@pytest.mark.xdist_group("docs")
@pages_with("^curl")
def test_requests_succeed_on_the_demo_with_the_fields_that_are_shown(page, demo, tmp_path):
    program("curl")
    output = None
    for language, text in blocks(page, "sh", "python", "json"):
        if language == "json":
            assert set(json.loads(text)) == set(json.loads(output))
        elif ADDRESS in text:
            output = run(language, text.replace(ADDRESS, demo.url), tmp_path)
    assert output is not None


@pages_with("onemore init")
def test_a_first_hour_with_an_export_works(page, tmp_path):
    plays = pd.json_normalize(simulate.events("puzzle", 100, at(0), at(20), 1))
    plays.rename(columns=lambda name: name.removeprefix("properties.")).to_csv(tmp_path / "plays.csv.gz", index=False)
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.write(tmp_path / "plays.csv.gz", "plays.csv.gz")
    [script] = [text for _, text in blocks(page, "sh") if "onemore init" in text]
    run("sh", script.partition("onemore serve")[0], tmp_path)
    with Service("serve", cwd=tmp_path) as service:
        assert service.read("/v1/status")["counts"]["applied"] == len(plays)
        assert service.read("/v1/risk")["players"][0]["reasons"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_option_definition_and_link_that_a_page_names_exists(page):
    text, commands = page.read_text(), typer.main.get_command(app).commands
    for line in re.findall(r"(?:^|`)onemore ([a-z][^`\n#|>&]*)", text, re.MULTILINE):
        name, *words = shlex.split(line.rstrip("\\ "))
        options = {option for parameter in commands[name].params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options | {"--help"}, line
    for module in re.findall(r"python -m ([\w.]+\w)", text):
        assert (ROOT / module.replace(".", "/")).with_suffix(".py").exists(), module
    for target in re.findall(r"`make (\w+)", text):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    for _, definition in blocks(page, "toml"):
        parse_game(definition)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert all(f"({page.relative_to(ROOT)})" in PAGES[0].read_text() for page in PAGES[1:])
