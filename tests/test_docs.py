"""The manual is true. tests/service/dashboard/test_worked_examples.py sends its requests to the demo."""

import gzip
import json
import os
import re
import shlex
import subprocess
import zipfile
from contextlib import contextmanager

import pandas as pd
import pytest
import typer.main

from docs import generate
from schemas.game import parse_game
from service import simulate
from service.cli import app
from tests.support.manual import ADDRESS, DOCS, FAILING_CURL, PAGES, READERS_SHELL, TUTORIAL, blocks, page_name, run
from tests.support.needs import ROOT, eventually, program, real_data
from tests.support.pipeline import at
from tests.support.processes import MADE_KEYS, Service, free_port, onemore, onemore_json


class Tutorial:
    """Hands out the tutorial's blocks in their order, so that a test can neither skip one nor miss a new one."""

    def __init__(self):
        self.left = [text for _, text in blocks(TUTORIAL, "sh", "text", "json")]

    def next(self, containing):
        assert containing in self.left[0]
        return self.left.pop(0)


@contextmanager
def another_terminal(script, folder):
    """Run a script that never ends by itself, and give the file that it prints to."""
    with (folder / "printed").open("w") as printed:
        command, environment = ["bash", "-c", f"exec {script}"], os.environ | READERS_SHELL
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=printed)
    try:
        yield folder / "printed"
    finally:
        process.kill()
        process.wait()


@pytest.mark.timeout(900)
def test_the_tutorial_leads_from_a_real_export_to_a_triggers_messages(tmp_path):
    program("curl"), program("openssl")
    rows = gzip.decompress(real_data("dodge-the-mud.csv.gz").read_bytes()).partition(b"\n")[2]
    (tmp_path / "rawdata_game1.csv").write_bytes(b"device,score,time\n" + rows)  # The header of the download.
    tutorial, port = Tutorial(), str(free_port())

    run("sh", tutorial.next("mkdir") + tutorial.next("rawdata_game1.csv"), tmp_path)
    tutorial.next("onemore simulate")  # The reader takes one of the two, and the next test takes this one.
    printed = run("sh", tutorial.next("onemore analyze"), tmp_path)
    assert tutorial.next("Rows") in printed
    snapshot = json.loads((tmp_path / "results/snapshot.json").read_text(), parse_constant=pytest.fail)
    assert snapshot["track_record"]["auc"] == pytest.approx(0.86, abs=0.02)
    assert pd.read_csv(tmp_path / "results/players.csv", dtype=str).player_id.nunique() == 25_954
    assert (tmp_path / "results/report.html").exists()

    game = parse_game(run("sh", tutorial.next("cat game.toml"), tmp_path))
    assert game.fingerprint() == snapshot["definition"]
    assert game.activations
    run("sh", tutorial.next("onemore import"), tmp_path)

    serve = tutorial.next("onemore serve").replace("9000", port).replace("onemore serve", 'exec onemore serve "$@"')
    with Service(program=("bash", "-ec", serve, "bash"), env=READERS_SHELL | MADE_KEYS, cwd=tmp_path) as service:
        service.headers["Authorization"] = f"Bearer {onemore('keys', 'admin', cwd=tmp_path).stdout.strip()}"

        def ask(script):
            return run("sh", script.replace(ADDRESS, service.url), tmp_path)

        send = tutorial.next("/v1/events")
        assert json.loads(ask(send)) == json.loads(tutorial.next("accepted"))
        service.drained()
        answer, shown = json.loads(ask(tutorial.next("/v1/risk/ada"))), json.loads(tutorial.next("risk"))
        assert {key: answer[key] for key in shown} == shown | {"risk": pytest.approx(shown["risk"], abs=0.1)}
        ask(send.replace("ada-1", "ada-2").replace("12}", "1000}"))
        service.drained()
        assert service.read("/v1/risk/ada")["risk"] < answer["risk"]

        with another_terminal(tutorial.next("HTTPServer").replace("9000", port), tmp_path) as received:
            eventually(lambda: service.read("/v1/risk")["players"], "the ranking", timeout=300)
            ask(tutorial.next("/v1/triggers/preview") + tutorial.next("/v1/triggers "))

            def delivered():
                # At some times of day the export ends in a lull, and the tutorial says how to end that wait.
                service.post("/v1/feed/release")
                treated = service.read("/v1/triggers/winback/players", group="treated")["players"]
                messages = [json.loads(line) for line in received.read_text().split("\n")[:-1]]
                messaged = {each["data"]["player_id"] for each in messages if each["type"] == "player.at_risk"}
                return treated and messaged == {each["player_id"] for each in treated}

            eventually(delivered, "a message for each treated player", timeout=300, every=0.5)

            # The demo takes any key, so only this service shows that the guides name the right ones.
            for guide in ("send-events", "message-players", "handle-an-outage", "erase-a-player"):
                scripts = [text for _, text in blocks(DOCS / f"guides/{guide}.md", "sh") if ADDRESS in text]
                ask(FAILING_CURL + "".join(scripts))
    assert tutorial.left == []


def test_the_tutorials_simulated_history_is_readable_and_ends_now(tmp_path):
    [script] = [text for _, text in blocks(TUTORIAL, "sh") if "onemore simulate" in text]
    run("sh", f"mkdir my-game\n{script}", tmp_path)
    report = onemore_json("import", "my-game", "--dry-run", cwd=tmp_path)
    assert report["rejected"] == 0
    assert report["events"] > 10_000
    assert pd.Timestamp.now("UTC") - pd.Timestamp(report["last"]) < pd.Timedelta(hours=6)


@pytest.mark.slow
def test_the_guides_import_an_export_rebuild_it_back_it_up_and_restore_it(tmp_path):
    plays = pd.json_normalize(simulate.events("puzzle", 100, at(0), at(20), 1))
    plays.rename(columns=lambda name: name.removeprefix("properties.")).to_csv(tmp_path / "plays.csv.gz", index=False)
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.write(tmp_path / "plays.csv.gz", "plays.csv.gz")
    for guide in ("import-history", "back-up-and-restore"):
        for language, script in blocks(DOCS / f"guides/{guide}.md", "sh"):
            run(language, script, tmp_path)
    with Service("serve", cwd=tmp_path) as service:
        assert service.read("/v1/status")["players"] == plays.player_id.nunique()
        assert len(service.read("/v1/players/p1/events", limit=1000)["events"]) == (plays.player_id == "p1").sum()
        assert eventually(lambda: service.read("/v1/risk")["players"], "the ranking")[0]["reasons"]


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_every_command_option_definition_and_link_that_a_page_names_exists(page):
    text, commands = page.read_text(), typer.main.get_command(app).commands
    for line in re.findall(r"(?:^|`)onemore ([a-z][^`\n#|>&]*)", text, re.MULTILINE):
        name, *words = shlex.split(line.rstrip("\\ ") + '"' * (line.count('"') % 2))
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
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], path


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {(DOCS / path).resolve() for path in re.findall(r"\]\(([^)#]+)\)", index.read_text())}
    assert [page_name(page) for page in PAGES[1:] if page != index and page.resolve() not in listed] == []


def test_the_generated_reference_is_current_and_describes_everything():
    for file, text in generate.pages().items():
        assert file.read_text(encoding="utf-8") == text, f"{page_name(file)} is out of date. Run `make docs`."
        assert generate.undescribed(text) == []
