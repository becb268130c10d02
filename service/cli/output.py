"""What commands show while they work and when they are done. Users' text is never taken for markup or control codes."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

# Control codes, Unicode's line separators, and the marks that reverse the direction of the text after them.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NOT_ASCII = re.compile(r"[^\x00-\x7e]")


def say(*lines: str, aside: bool = False) -> None:
    """Write each argument as exactly one line. An aside goes to standard error, so that the output can be piped."""
    for line in lines:
        text = _CONTROL.sub(lambda found: repr(found[0])[1:-1], line)
        stream = sys.stderr if aside else sys.stdout
        # Unbuffered, `print` writes the line's end by itself, and another thread's log line can come before it.
        stream.write(f"{text}\n".encode(stream.encoding, "backslashreplace").decode(stream.encoding))
        stream.flush()


def say_json(document: str) -> None:
    """Write a JSON document in ASCII, using JSON's own escapes, so that it parses to the same values anywhere."""
    say(*_NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], document).split("\n"))


def say_toml(document: str) -> None:
    """Write a TOML document in UTF-8, using TOML's own escapes for the control codes in its strings."""
    lines = (_CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", line) for line in document.split("\n"))
    sys.stdout.buffer.write("\n".join(lines).encode())


def say_table(rows: Mapping[str, object]) -> None:
    shown = {name: f"{value:,}" if type(value) is int else value for name, value in rows.items() if value is not None}
    width = max(map(len, shown))
    say(*(f"{name:<{width}}  {value}" for name, value in shown.items()))


def by_reason(total: int, reasons: Mapping[str, int]) -> str:
    return f"{total:,}" + (f" ({', '.join(f'{count:,} {code}' for code, count in reasons.items())})" if reasons else "")


@contextmanager
def progress(text: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Show a progress bar on a terminal, and nothing elsewhere.

    Yield a function that takes the amount done and, if it is new, the total.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = TextColumn(text), BarColumn(), TextColumn("{task.completed:,.0f}"), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(text, total=total)
        yield lambda done, whole=None: bar.update(task, completed=done, total=whole)
