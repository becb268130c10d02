"""Options that mean the same wherever they appear. Each option has an ONEMORE_… variable of the same name."""

import inspect
from collections.abc import Callable, Sequence
from functools import update_wrapper
from pathlib import Path
from typing import Annotated, Any

import typer

from schemas.errors import BadInput

DATA = Path("onemore-data")


def option(name: str, text: str, metavar: str | None = None, **more: Any) -> Any:
    variable = "ONEMORE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=text, metavar=metavar, **more)


GameFile = Annotated[
    Path | None,
    option("game", "Use this game definition. The default is ./game.toml, or else the one in the store.", "FILE"),
]
Data = Annotated[
    Path, option("data", "Keep the archive, the embedded log and the embedded Redis in this folder.", "DIR")
]
Redis = Annotated[
    str | None,
    option(
        "redis",
        "Use this Redis or Redis Cluster in place of the embedded one. Write redis://HOST:PORT[/DB], "
        "rediss://HOST:PORT or unix:///PATH.",
        "URL",
    ),
]
Kafka = Annotated[
    str | None,
    option(
        "kafka",
        "Use Kafka in place of the embedded log. Write each broker as HOST:PORT, with commas between them.",
        "SERVERS",
    ),
]
ArchiveLocation = Annotated[
    str | None,
    option(
        "archive",
        "Keep the archive in this folder, or at s3://BUCKET/PREFIX. The default is `archive` in the data folder.",
        "PATH",
    ),
]
Shards = Annotated[
    int | None,
    option(
        "shards",
        "Give a new store this many shards, which cannot be changed later. "
        "The default is 1 on the embedded log, and 8 on a new Kafka topic.",
        "N",
        min=1,
        max=1024,
    ),
]
Host = Annotated[str, option("host", "Listen on this address.", "HOST")]
Port = Annotated[int, option("port", "Listen on this port. Port 0 takes a free one.", "PORT", min=0, max=65535)]
Json = Annotated[bool, option("json", "Print the result as JSON.")]
FILES = typer.Argument(
    metavar="FILE...",
    help="Read these files or folders. They may hold CSV, TSV, JSON, Parquet or Excel, compressed or not.",
)
Files = Annotated[list[Path], FILES]
TraitsFiles = Annotated[
    list[Path] | None,
    option("traits", "Also read this table, which has a row for each player. It may be repeated.", "FILE"),
]
SpendTables = Annotated[
    list[Path] | None,
    option(
        "spend",
        "Read a table of what was spent to acquire players. It has a date and a cost, and may have columns that are "
        "named after segments, such as channel. This option may repeat.",
        "FILE",
    ),
]
ChurnAfter = Annotated[
    str | None,
    option(
        "churn-after", "Count this much silence as churn, such as 7d, in place of the defined or guessed span.", "SPAN"
    ),
]


def span(name: str, text: str) -> int:
    from schemas.times import parse_span

    try:
        length = parse_span(text)
    except ValueError as error:
        raise BadInput(f"--{name}: {error}.") from None
    if not length:
        raise BadInput(f"--{name} must be longer than zero.")
    return length


def instant(name: str, text: str) -> int:
    from consumers.runtime.wall_clock import now
    from schemas.errors import Rejected
    from schemas.events import check_time

    try:
        return check_time(text, now())
    except Rejected:
        raise BadInput(
            f"--{name}: {text!r} is not a time between the year 2000 and now. Write 2026-03-01 or 2026-03-01T12:00:00Z."
        ) from None


Command = Callable[..., None]
_STORE_OPTIONS = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
    for name, annotation, default in (
        ("game", GameFile, None),
        ("data", Data, DATA),
        ("redis", Redis, None),
        ("kafka", Kafka, None),
        ("archive", ArchiveLocation, None),
        ("shards", Shards, None),
    )
]


def store_options(*, game: bool = True, shards: bool = False) -> Callable[[Command], Command]:
    """Give a command the options that locate a store. It receives them together, as its parameter `settings`.

    `shards` is for the commands that may create a store.
    """
    left_out = {"game": not game, "shards": not shards}
    offered = [each for each in _STORE_OPTIONS if not left_out.get(each.name)]

    def decorate(command: Command) -> Command:
        def run(*positional: Any, **arguments: Any) -> None:
            from service.bootstrap.settings import Settings

            given = {each.name: arguments.pop(each.name, each.default) for each in _STORE_OPTIONS}
            command(*positional, settings=Settings(**given), **arguments)

        parameters: list[inspect.Parameter] = []
        for each in inspect.signature(command).parameters.values():
            parameters += offered if each.name == "settings" else [each]
        return standing_for(command, run, parameters)

    return decorate


def standing_for(command: Command, wrapper: Command, parameters: Sequence[inspect.Parameter]) -> Command:
    """Give the wrapper the command's name and help, and these parameters, from which Typer makes options."""
    update_wrapper(wrapper, command)
    named = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters]
    wrapper.__dict__["__signature__"] = inspect.Signature(named)
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper
