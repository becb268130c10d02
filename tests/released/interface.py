"""Describes what programs can rely on. To freeze it at a release: `python -m tests.released.interface > FILE`.

A description maps claims to lists. The last word of a claim says how its list may change in a later release:
`needs` and `gives` may shrink, `order` may grow at its end, `is` may not change, and all others may grow.
"""

import csv
import json
import sys
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from typer.main import get_command

from schemas.game import Game, parse_game
from service.cli import app
from tests.formats.freeze import DAYS, ERASED
from tests.support.pipeline import event
from tests.support.processes import Service, onemore, onemore_json

HERE = Path(__file__).parent


def broken(released, today):
    """A sentence for each released claim that no longer holds."""

    def holds(rule, old, new):
        if rule in ("needs", "gives"):
            return set(new) <= set(old)
        return new == old if rule == "is" else new[: len(old)] == old if rule == "order" else set(old) <= set(new)

    return [
        f"{claim}: was {old}, and is {today.get(claim, 'gone')}"
        for claim, old in released.items()
        if claim not in today or not holds(claim.split()[-1], old, today[claim])
    ]


def commands():
    root = get_command(app)
    for name, command in {"onemore": root, **{f"onemore {key}": each for key, each in root.commands.items()}}.items():
        yield f"{name} needs", [each.opts[0] for each in command.params if each.required]
        yield f"{name} argument order", [each.nargs for each in command.params if each.opts[0][0] != "-"]
        for each in command.params:
            for flag in (flag for flag in each.opts if flag[0] == "-"):
                form = ["flag"] * each.is_flag + ["repeats"] * each.multiple + [*(each.type_descriptor.choices or ())]
                yield f"{name} {flag} has", [str(each.envvar), f"default {each.default}", *map(str, form)]


def variables():
    from consumers.log.kafka.settings import KafkaSettings

    for name, field in KafkaSettings.model_fields.items():
        yield f"{KafkaSettings.model_config['env_prefix']}{name.upper()} default is", [str(field.default)]


def definition():
    document = Game.model_json_schema()
    yield from _shape("game.toml ", [document], document, sent=True)
    yield "the hash of an empty definition is", [Game().fingerprint()]
    for path in sorted(HERE.glob("*.toml")):
        yield f"the hash of {path.name} is", [parse_game(path.read_text()).fingerprint()]


def routes(service):
    document = service.read("/openapi.json")
    yield from _shape("any error ", [document["paths"]["/v1/status"]["get"]["responses"]["401"]], document, sent=False)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route, parameters = f"{method.upper()} {path}", operation.get("parameters", ())
            yield f"{route} needs", [each["name"] for each in parameters if each.get("required")]
            yield f"{route} has", [operation["operationId"], *operation["responses"]]
            for each in parameters:
                yield from _shape(f"{route} {each['in']} {each['name']}", [each["schema"]], document, sent=True)
            if body := operation.get("requestBody"):
                yield from _shape(f"{route} body", [body], document, sent=True)
            for status, answer in operation["responses"].items():
                if status.startswith("2"):
                    yield f"{route} {status} has", list(answer.get("content", ()))
                    yield from _shape(f"{route} {status} answer", [answer], document, sent=False)


def outputs(folder):
    """Files, reports of commands, tables and metrics, from the oldest frozen store and a few more events."""
    with tarfile.open(HERE.parent / "formats/format-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    events = [event("newcomer", DAYS - 0.5), event("null", DAYS - 0.5), ERASED]
    (folder / "history.jsonl").write_text("\n".join(map(json.dumps, events)))
    with Service("serve", "--role", "api", cwd=folder) as service:
        operation = service.read("/openapi.json")["paths"]["/v1/snapshots/{snapshot_id}"]["get"]
        [tables] = [each["schema"]["enum"] for each in operation["parameters"] if each["name"] == "table"]
        paths = ["/v1/risk?", "/v1/campaigns/winback/players?group=holdout&"]
        for path in paths + [f"/v1/snapshots/latest?table={table}&" for table in tables]:
            if (reply := service.get(f"{path}format=csv")).is_success:
                yield f"GET {path}format=csv column order", next(csv.reader(reply.text.splitlines()))
        for family in text_string_to_metric_families(service.get("/metrics").text):
            if family.name.startswith("onemore_"):
                labels = {label for sample in family.samples for label in sample.labels}
                yield f"metric {family.name} has", [family.type, *sorted(labels)]
    for command in ("analyze history.jsonl --out analyzed", "import history.jsonl --rejected imported.csv", "rebuild"):
        yield from _fields(f"onemore {command.split()[0]} --json ", onemore_json(*command.split(), cwd=folder))
    yield from _fields("onemore status --json ", onemore_json("status", cwd=folder))
    onemore("snapshot", "latest", "--out", "fetched", cwd=folder)
    for out in ("analyzed", "fetched"):
        yield f"{out}/ has", sorted(path.name for path in (folder / out).iterdir())
        yield f"{out}/snapshot.json has", list(json.loads((folder / out / "snapshot.json").read_text()))
    for name in ("analyzed/players.csv", "analyzed/rejected.csv", "imported.csv"):
        yield f"{name} column order", next(csv.reader((folder / name).read_text().splitlines()))


def _fields(path, value):
    if isinstance(value, dict):
        yield f"{path} has", list(value)
        for key, each in value.items():
            yield from _fields(f"{path}.{key}", each)


def _shape(path, alternatives, document, *, sent):
    """Of JSON that meets one of these schemas. What is `sent` may become looser, and what is answered stricter."""
    branches = [branch for each in alternatives for branch in _branches(each, document)]
    if not branches:
        return
    types = sorted({each.get("type", "any") for each in branches})
    values = [value for each in branches for value in each.get("enum", [each["const"]] if "const" in each else [])]
    required = [set(each.get("required", ())) for each in branches if "properties" in each]
    if sent:
        defaults = [each["default"] for each in alternatives if isinstance(each.get("default"), str | int | float)]
        yield f"{path} takes", [*types, *map(str, values), *(f"default {each}" for each in defaults)]
        if required:
            yield f"{path} needs", sorted(set.intersection(*required))
    else:
        yield f"{path} gives", types
        if required:
            yield f"{path} always has", sorted(set.union(*required))
    inner = defaultdict(list)
    for each in branches:
        for name, schema in each.get("properties", {}).items():
            inner[f".{name}"].append(schema)
        for step, key in (("[]", "items"), (".*", "additionalProperties")):
            if isinstance(each.get(key), dict):
                inner[step].append(each[key])
    for step, found in inner.items():
        yield from _shape(path + step, found, document, sent=sent)


def _branches(schema, document):
    if "$ref" in schema:
        target = document
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return _branches(target, document)
    if "content" in schema:
        json_body = schema["content"].get("application/json", {}).get("schema")
        return _branches(json_body, document) if json_body else []
    if isinstance(schema.get("type"), list):
        return [schema | {"type": each} for each in schema["type"]]
    shared = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
    choices = [branch for each in schema.get("anyOf", schema.get("oneOf", ())) for branch in _branches(each, document)]
    return [each | shared for each in choices] or [schema]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        with Service("serve", "--role", "api", "--data", Path(scratch, "empty")) as served:
            parts = {"routes": dict(routes(served))}
        parts |= {part.__name__: dict(part()) for part in (commands, variables, definition)}
        parts["outputs"] = dict(outputs(Path(scratch)))
    for part, claims in parts.items():
        sys.stdout.writelines(json.dumps([part, claim, values]) + "\n" for claim, values in claims.items())
