"""The manual's pages, and their examples as a reader would type them."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.needs import ROOT
from tests.support.processes import ONEMORE

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
TUTORIAL = DOCS / "tutorial.md"
ADDRESS = "http://127.0.0.1:8000"
READERS_SHELL = {"PATH": f"{Path(ONEMORE).parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "*"}
FAILING_CURL = 'curl() { command curl --fail "$@"; }\n'
"""The manual's requests print an error's message for the reader. In a test, an error must stop the script."""


def page_name(page):
    return str(page.relative_to(ROOT))


def blocks(page, *languages):
    """Return the language and the text of each of the page's code blocks that is in one of these languages."""
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


def run(language, text, folder):
    """Run a block, which must succeed, and return what it printed."""
    command = [sys.executable, "-c", text] if language == "python" else ["bash", "-euo", "pipefail", "-c", text]
    environment = os.environ | READERS_SHELL
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{text}\n{done.stdout}{done.stderr}"
    return done.stdout
