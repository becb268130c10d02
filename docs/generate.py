"""Writes the reference pages for commands, game.toml and routes from the code. Run it with `make docs`.

The text comes from help strings, the docstrings under fields and routes, and the descriptions in the OpenAPI document.
To change a page, change those.
"""

import ast
import inspect
import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from typer.main import get_command

from consumers.log.kafka.settings import KafkaSettings
from schemas.game import Activation, Bounds, Game, Rule
from schemas.table import Table
from service.cli import app as cli
from service.server.app import make_app
from service.web.access import Keys
from service.web.routes import ROUTES

REFERENCE = Path(__file__).parent / "reference"
NOTICE = "<!-- `make docs` writes this page from the code. Edit the code, and not the page. -->"
UNDESCRIBED = "**This has no description in the code.**"
Schema = dict[str, Any]


class Entry(NamedTuple):
    """One row of a table: an option, a key, a parameter or a field."""

    name: str
    kind: str
    default: str
    meaning: str


def table(heading: str, entries: Iterable[Entry]) -> str:
    rows = [(f"`{each.name}`", each.kind, each.default, each.meaning or UNDESCRIBED) for each in entries]
    lines = [f"| {' | '.join(one_line(cell).replace('|', '&#124;') for cell in row)} |" for row in rows]
    return "\n".join([f"| {heading} | Takes | Default | Meaning |", "|---|---|---|---|", *lines]) if rows else ""


def one_line(text: str) -> str:
    return " ".join(text.split())


def paragraphs(docstring: str | None) -> str:
    return "\n\n".join(map(one_line, inspect.cleandoc(docstring or UNDESCRIBED).split("\n\n")))


def names(entries: Iterable[Entry]) -> str:
    return ", ".join(f"`{each.name}`" for each in entries)


def link(heading: str) -> str:
    """Return a link to a heading of the same page."""
    return f"[{heading}](#{re.sub(r'[^a-z0-9_ -]', '', heading.lower()).replace(' ', '-')})"


def shared_entries(groups: Iterable[list[Entry]]) -> list[Entry]:
    """Return the entries that three or more groups have word for word. Each name keeps only its commonest form."""
    shared: dict[str, Entry] = {}
    for entry, count in Counter(entry for group in groups for entry in group).most_common():
        if count >= 3:
            shared.setdefault(entry.name, entry)
    return sorted(shared.values())


# From JSON Schema to words

_TYPES = {"string": "text", "integer": "whole number", "boolean": "true or false", "array": "list", "object": "table"}
_FORMATS = {"date": "date", "date-time": "time", "file-path": "file"}


def kinds(schema: Schema) -> list[str]:
    """Name the kinds of value that a JSON Schema allows."""
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return list(dict.fromkeys(kind for branch in branches for kind in kinds(branch)))
    if "enum" in schema or "const" in schema:
        return [code(value) for value in schema.get("enum") or [schema["const"]]]
    if "[wdhms]" in schema.get("pattern", ""):
        return ["span"]
    if schema.get("type") in (None, "null"):
        return ["table"] if "$ref" in schema else []
    return [_FORMATS.get(schema.get("format")) or _TYPES.get(schema["type"], schema["type"])]


def code(value: object) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def entry_of(name: str, schema: Schema, meaning: str | None, *, required: bool) -> Entry:
    default = schema.get("default")
    described = (each["description"] for each in (schema, *schema.get("anyOf", ())) if "description" in each)
    shown = code(default) if isinstance(default, str | int | float) and default != "" else ""
    return Entry(name, ", ".join(kinds(schema)), "required" if required else shown, meaning or next(described, ""))


def field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Return the docstring under each field of a model and of its bases. Python keeps them only in the source."""
    found = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        [definition] = ast.parse(inspect.getsource(base)).body
        for field, following in pairwise(definition.body):
            match field, following:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = text
    return found


class WithoutDefaults(GenerateJsonSchema):
    """Leaves defaults out of a schema. A span's default is the text that a user writes, which cannot be serialised."""

    def default_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])


def fields_of(model: type[BaseModel]) -> dict[str, Entry]:
    """Return the fields that a user may set, by their Python names."""
    properties = model.model_json_schema(mode="serialization", schema_generator=WithoutDefaults)["properties"]
    docstrings, entries = field_docstrings(model), {}
    for name, field in model.model_fields.items():
        if (key := field.alias or name) in properties:
            schema = properties[key] | {"default": field.default}
            entries[name] = entry_of(key, schema, docstrings.get(name, field.description), required=field.is_required())
    return entries


# Commands


def commands_page() -> Iterator[str]:
    root = get_command(cli)
    options = {name: [option_entry(each) for each in command.params] for name, command in root.commands.items()}
    shared = shared_entries(options.values())
    yield "# Commands and options"
    yield (
        "Each option can also be set by a variable of its name: `--tick-every` is `ONEMORE_TICK_EVERY`. The option "
        "wins if both are given. Separate several roles or keys in one variable with spaces. Pass secrets as "
        "variables, because other users of a machine can see command lines. "
        "[Operations](operations.md#exit-codes) has the exit codes."
    )
    yield f"The commands are {', '.join(map(link, root.commands))}."
    for name, command in root.commands.items():
        arguments = [each.metavar for each in command.params if not each.opts[0].startswith("-")]
        yield f"## {name}"
        yield f"`{' '.join(['onemore', name, *arguments])}`"
        yield paragraphs(command.help)
        yield table("Option", [each for each in options[name] if each not in shared])
        common = names(each for each in options[name] if each in shared)
        yield f"It takes these [shared options](#shared-options): {common}."
    yield "## Shared options"
    yield table("Option", shared)
    yield "## Kafka's settings"
    yield (
        "These are variables only, and an empty one counts as unset. A password or a certificate that the chosen "
        "protocol would not use is an error. Kerberos, OAuth and AWS IAM are not supported."
    )
    prefix, settings = KafkaSettings.model_config["env_prefix"], fields_of(KafkaSettings).values()
    yield table("Variable", [each._replace(name=prefix + each.name.upper()) for each in settings])


def option_entry(parameter: Any) -> Entry:
    if not parameter.opts[0].startswith("-"):
        return Entry(parameter.metavar, "", "required" if parameter.required else "", parameter.help)
    choices = ", ".join(f"`{each}`" for each in parameter.type_descriptor.choices or ())
    default = "" if parameter.default is None or parameter.is_flag else f"`{parameter.default}`"
    takes = choices or (parameter.metavar or "")
    return Entry(parameter.opts[0], takes, "required" if parameter.required else default, parameter.help)


# game.toml


def game_keys_page() -> Iterator[str]:
    yield "# The keys of game.toml"
    yield (
        "[Define a game](../guides/define-a-game.md) shows how to write the file, and [The game definition](game.md) "
        "explains conditions and which changes need a rebuild. Every table is optional. A span is a number and a unit "
        '(`s`, `m`, `h`, `d` or `w`), or several, as in `"1h30m"`. Where a key takes a list of names, one name will do.'
    )
    headings = {Game: "The top level", Rule: "Rules", Bounds: "Bounds"}
    find_tables(Game, "", headings)
    order = sorted(headings, key=lambda model: model in (Rule, Bounds))
    for model in order:
        entries, is_rule = [], issubclass(model, Rule) and model is not Rule
        for name, entry in fields_of(model).items():
            inner = table_in(model.model_fields[name].annotation) if name != "where" else None
            if not (is_rule and name in Rule.model_fields):
                entries.append(entry._replace(kind=link(headings[inner])) if inner else entry)
        yield f"## {headings[model]}"
        yield paragraphs(model.__doc__) + " It takes a [rule's](#rules) `event` and `where`, and these keys." * is_rule
        yield table("Key", entries)


def table_in(annotation: Any) -> type[Table] | None:
    """Return the table that a field holds, by itself or in a list or a mapping. Conditions do not count."""
    if isinstance(annotation, type) and issubclass(annotation, Table):
        return None if annotation is Bounds else annotation
    return next(filter(None, map(table_in, get_args(annotation))), None)


def find_tables(model: type[Table], path: str, headings: dict[type[Table], str]) -> None:
    """Give each table below `model` a heading, which is the first place in the file where it can stand."""
    for name, field in model.model_fields.items():
        if (inner := table_in(field.annotation)) and inner not in headings:
            is_named = getattr(field.annotation, "__origin__", None) is dict
            headings[inner] = f"{path}{name}{'.NAME' * is_named}"
            find_tables(inner, f"{headings[inner]}.", headings)


# Routes

_LEFT_OUT = {
    "Dashboard": "the [dashboard's pages](dashboard.md)",
    "Vendors": "the routes that [vendors' SDKs](events.md#vendors-sdks) call",
}


def routes_page() -> Iterator[str]:
    document = make_app(None, None, Keys(), whole=True).openapi()
    schemas = document["components"]["schemas"]
    keys = {route: key for key, routes in ROUTES.items() for route in routes}
    sections = defaultdict(dict)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            if (tag := operation["tags"][0]) not in _LEFT_OUT:
                sections[tag][f"{method.upper()} {path}"] = operation

    yield "# HTTP routes"
    yield (
        "Send a [key](operations.md#keys-and-tls) as `Authorization: Bearer KEY`, and a body as JSON. "
        "A running service describes every answer's fields at `/openapi.json`. "
        f"This page leaves out {' and '.join(_LEFT_OUT.values())}."
    )
    yield f"The sections are {', '.join(map(link, sections))}."
    described_under: dict[Entry, str] = {}
    for tag, operations in sections.items():
        yield f"## {tag}"
        for route, operation in operations.items():
            by_route = defaultdict(list)
            for entry in (*parameters_of(operation), *body_of(operation, schemas)):
                by_route[described_under.setdefault(entry, route)].append(entry)
            yield f"### {route}"
            yield f"Key: {keys[route]}"
            yield paragraphs(operation.get("description"))
            yield table("Field" if "requestBody" in operation else "Parameter", by_route.pop(route, []))
            for earlier, entries in by_route.items():
                yield f"It takes {names(entries)} as {link(earlier)} does."


def parameters_of(operation: Schema) -> list[Entry]:
    return [
        entry_of(each["name"], each["schema"], each.get("description"), required=each.get("required", False))
        for each in operation.get("parameters", ())
        if each["in"] == "query"
    ]


def body_of(operation: Schema, schemas: dict[str, Schema]) -> list[Entry]:
    """Return the fields of a JSON body. Where it may have several forms, the first is the one that is described."""
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    body = body.get("anyOf", [body])[0]
    if "$ref" in body:
        body = schemas[body["$ref"].rpartition("/")[2]]
    if body.get("title") == Activation.__name__:  # A table of game.toml has docstrings, which OpenAPI does not carry.
        return list(fields_of(Activation).values())
    return [
        entry_of(name, field, field.get("description"), required=name in body.get("required", ()))
        for name, field in body.get("properties", {}).items()
    ]


def pages() -> dict[Path, str]:
    blocks = {"commands.md": commands_page(), "game-keys.md": game_keys_page(), "routes.md": routes_page()}
    return {REFERENCE / name: "\n\n".join([NOTICE, *filter(None, page)]) + "\n" for name, page in blocks.items()}


def undescribed(page: str) -> list[str]:
    """Return the heading and the name of each thing on a page that the code does not describe."""
    found, heading = [], ""
    for line in page.splitlines():
        heading = line.lstrip("# ") if line.startswith("#") else heading
        if UNDESCRIBED in line:
            found.append(f"{heading}: {line.split('|')[1].strip() if line.startswith('|') else 'its docstring'}")
    return found


if __name__ == "__main__":
    missing = []
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
        missing += [f"{file.name}, {each}" for each in undescribed(text)]
    if missing:
        sys.exit("\n".join(["These have no description in the code:", *missing]))
