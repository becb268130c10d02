"""A program written against a release keeps working. If this fails, mend the product: never change a frozen file."""

import json

import pytest

from tests.released import interface
from tests.released.interface import HERE, broken

RELEASES = sorted(HERE.glob("*.jsonl"))
WITHDRAWN = "imported_as"
"""Only imports wrote this field, and they no longer pass through the log. The changelog says so."""
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)


def claims(release, part):
    rows = map(json.loads, release.read_text().splitlines())
    found = {claim: values for name, claim, values in rows if name == part and WITHDRAWN not in claim}
    assert found
    return found


@each_release
@pytest.mark.parametrize("part", ["commands", "variables", "definition"])
def test_commands_variables_and_definitions_mean_what_they_did(release, part):
    assert broken(claims(release, part), dict(getattr(interface, part)())) == []


def test_routes_take_what_they_took_and_answer_with_the_same_fields(serve, tmp_path):
    routes = dict(interface.routes(serve("--role", "api", cwd=tmp_path)))
    assert [fault for release in RELEASES for fault in broken(claims(release, "routes"), routes)] == []


@pytest.mark.slow
def test_files_reports_tables_and_metrics_keep_their_names_and_columns(tmp_path):
    outputs = dict(interface.outputs(tmp_path))
    assert [fault for release in RELEASES for fault in broken(claims(release, "outputs"), outputs)] == []


@pytest.mark.parametrize(
    ("rule", "allowed", "breaking"),
    [("has", "cab", "a"), ("needs", "a", "abc"), ("gives", "b", "c"), ("order", "abc", "acb"), ("is", "ab", "abc")],
)
def test_each_rule_tells_an_addition_from_a_break(rule, allowed, breaking):
    released = {f"x {rule}": ["a", "b"]}
    assert not broken(released, {f"x {rule}": list(allowed), "y needs": ["z"]})
    assert broken(released, {f"x {rule}": list(breaking)})
    assert broken(released, {})
