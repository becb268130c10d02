"""Where log lines go, and their two forms. Modules log through `logging.getLogger("onemore")`, and never a secret."""

import logging
import time
from typing import Literal

from pythonjsonlogger.json import JsonFormatter

LogLevel = Literal["debug", "info", "warning", "error"]
LogFormat = Literal["text", "json"]


def configure_logging(level: LogLevel, form: LogFormat) -> None:
    formatter = _TextFormatter("%(asctime)s %(levelname)s %(message)s") if form == "text" else _json_formatter()
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    # Below a warning, libraries log whole requests and addresses, and with them keys and players' events.
    logging.basicConfig(handlers=[handler], level="ERROR" if level == "error" else "WARNING", force=True)
    logging.captureWarnings(True)
    logging.getLogger("onemore").setLevel(level.upper())
    # Every failure of these that matters comes back as an OnemoreError, with its remedy.
    for library in ("kafka",):
        logging.getLogger(library).setLevel(logging.CRITICAL)


def logging_in_force() -> tuple[LogLevel, LogFormat]:
    """Return the log level and format, so that a child process can log in the same way."""
    level = logging.getLevelName(logging.getLogger("onemore").getEffectiveLevel()).lower()
    in_json = any(isinstance(handler.formatter, JsonFormatter) for handler in logging.root.handlers)
    return level, "json" if in_json else "text"  # type: ignore[return-value]


def _json_formatter() -> logging.Formatter:
    names = {"asctime": "time", "levelname": "level", "threadName": "thread"}
    formatter = JsonFormatter([*names, "message"], rename_fields=names)
    formatter.converter, formatter.default_msec_format = time.gmtime, "%s.%03dZ"
    formatter.default_time_format = "%Y-%m-%dT%H:%M:%S"
    return formatter


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        """Format the message as one line, so that users' text can neither forge another line nor steer a terminal."""
        return "".join(each if each.isprintable() else repr(each)[1:-1] for each in super().formatMessage(record))
