"""The `onemore` command. Each command imports what it needs when it runs, so that `--help` answers at once."""

import signal
from types import FrameType
from typing import Annotated

import typer

from service.cli import backups, export, history, operations, running, sql
from service.cli.environment import prepare_process
from service.cli.logs import with_logging

app = typer.Typer(
    help="Live churn risk with reasons, and impact snapshots, from a game's events.",
    epilog="Exit codes: 0 done; 1 cannot go on; 2 bad input; 3 Redis or the log is out of reach; 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    *(running.demo, running.serve, history.import_, history.analyze, history.init),
    *(running.simulate, operations.keys, operations.status, operations.snapshot, operations.rebuild),
    *(export.export, sql.sql, backups.backup, backups.restore, operations.schema),
):
    app.command(_command.__name__.rstrip("_"))(with_logging(_command))


@app.callback(invoke_without_command=True)
def _version(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        from importlib.metadata import version as installed

        print(f"onemore {installed('onemore')}")
        raise typer.Exit


def main() -> None:
    prepare_process()
    signal.signal(signal.SIGTERM, _interrupt)
    app(prog_name="onemore")


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Raise KeyboardInterrupt, so that SIGTERM tidies up as Ctrl-C does."""
    raise KeyboardInterrupt
