"""The logging options, which every command takes."""

import inspect
import logging
from typing import Annotated, Any

import typer

from consumers.runtime.logs import LogFormat, LogLevel, configure_logging
from schemas.errors import BadInput, OnemoreError, Unavailable
from service.cli.environment import check_address_space, service_link
from service.cli.options import Command, option, standing_for
from service.cli.output import say


def with_logging(command: Command) -> Command:
    """Add the logging options to a command, and report its errors in the format that they ask for."""

    def run(
        *,
        log_level: Annotated[LogLevel, option("log-level", "Log only messages of this level or above.")] = "info",
        log_format: Annotated[
            LogFormat, option("log-format", "Write the log as text, or as one JSON object on each line.")
        ] = "text",
        **arguments: Any,
    ) -> None:
        configure_logging(log_level, log_format)
        if "port" in arguments and (link := service_link()):
            logging.getLogger("onemore").warning(
                "ONEMORE_PORT=%s is ignored: Kubernetes sets it for a service named onemore. Use --port.", link
            )
        try:
            check_address_space()
            command(**arguments)
        except OnemoreError as problem:
            if log_format == "json":
                logging.getLogger("onemore").error("%s", problem, extra={"event": "failed"})
            else:
                first, *others = problem.lines
                say(f"onemore: {first}", *others, aside=True)
            raise typer.Exit(
                2 if isinstance(problem, BadInput) else 3 if isinstance(problem, Unavailable) else 1
            ) from None

    *added, _ = inspect.signature(run).parameters.values()
    return standing_for(command, run, [*inspect.signature(command).parameters.values(), *added])
