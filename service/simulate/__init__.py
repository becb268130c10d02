"""Simulated games with planted, known truth, for the demo, for tests and for trying Onemore without data."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

Simulated = Literal["football", "puzzle", "showcase"]


def definition(game: Simulated) -> Path:
    return Path(__file__).with_name(f"{game}.toml")


def events(game: Simulated, players: int, start: int, end: int, seed: int) -> Iterator[dict[str, Any]]:
    """Yield, in time order, the events of players who sign up evenly between the two times."""
    return import_module(f"{__name__}.{game}").events(players, start, end, seed)  # type: ignore[no-any-return]
