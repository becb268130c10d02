"""Options that mean the same wherever they appear. Each option has an ONEMORE_… variable of the same name."""

from pathlib import Path
from typing import Annotated, Any

import typer

from schemas.problems import BadInput

DATA = Path("onemore-data")


def option(name: str, text: str, metavar: str | None = None, **more: Any) -> Any:
    variable = "ONEMORE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=text, metavar=metavar, **more)


GameFile = Annotated[
    Path | None, option("game", "The game definition. Default: ./game.toml, else the one in the store.", "FILE")
]
Data = Annotated[Path, option("data", "The folder of the archive, and of the embedded log and Redis.", "DIR")]
Redis = Annotated[str | None, option("redis", "Use this Redis or Redis Cluster, not an embedded one.", "URL")]
Kafka = Annotated[str | None, option("kafka", "Use Kafka at these HOST:PORT, not the embedded log.", "SERVERS")]
ArchiveLocation = Annotated[
    str | None, option("archive", "The archive's folder or s3://BUCKET/PREFIX. Default: in the data folder.", "PATH")
]
Shards = Annotated[
    int | None, option("shards", "Of a new store. Default: 1 embedded, 8 on a new topic.", "N", min=1, max=1024)
]
Host = Annotated[str, option("host", "The address to listen on.", "HOST")]
Port = Annotated[int, option("port", "The port to listen on; 0 takes a free one.", "PORT", min=0, max=65535)]
Json = Annotated[bool, option("json", "Report as JSON.")]
FILES = typer.Argument(metavar="FILE...", help="CSV, TSV, JSON, Parquet or xlsx; gzip or zip.")
Files = Annotated[list[Path], FILES]
TraitsFiles = Annotated[list[Path] | None, option("traits", "A table with a row for each player. May repeat.", "FILE")]
ChurnAfter = Annotated[str | None, option("churn-after", "This much silence is churn, such as 7d.", "SPAN")]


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
    from schemas.events import check_time
    from schemas.problems import Rejected

    try:
        return check_time(text, now())
    except Rejected:
        raise BadInput(
            f"--{name}: {text!r} is not a time between the year 2000 and now. Write 2026-03-01 or 2026-03-01T12:00:00Z."
        ) from None
