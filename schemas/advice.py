"""Fits the remedies in a snapshot's messages to the reader's situation.

A study knows what it lacks, but not why. The same shortage of players calls for more history in one snapshot and for a
longer period in another, and a change of definition is applied in one way by a service and in another by `analyze`. So
studies write the remedy for a whole store, in the phrases below, and the snapshot exchanges them.
"""

import re
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from schemas.snapshot import OF_THE_WHOLE_GAME, Snapshot

_MORE_HISTORY = re.compile(r"([Ll])oad (?:more|a longer) history")
_IMPORT = re.compile(r"(?:(K)eep sending \w+, or )?load (?:older )?history with `onemore import`")
_MESSAGES = {"unavailable", "message", "note", "needs", "summary"}


def for_limits(snapshot: Snapshot) -> Snapshot:
    """Advise a wider snapshot, where more history would add only players whom its limits leave out."""
    scope = snapshot.scope
    wider = ["a longer period"] * bool(scope.since or scope.days) + ["a larger segment"] * bool(scope.segment)
    if not wider:
        return snapshot
    remedy = f"take a snapshot of {' or '.join(wider)}"
    limited = {name: part for name, part in snapshot if name not in OF_THE_WHOLE_GAME}
    return snapshot.model_copy(update=_reworded(limited, lambda text: _instead_of_more_history(remedy, text)))


def without_a_store(text: str) -> str:
    """Reword advice for the reader of `onemore analyze`, who has files, and a game.toml among the results."""
    text = text.replace("A running service then needs", "Then run")
    text = _IMPORT.sub(lambda found: "Load more history" if found[1] == "K" else "load more history", text)
    text = text.replace("`onemore rebuild`", "`onemore analyze` again with `--game` and the edited game.toml")
    text = text.replace("Import its events", "Add its events to the files").replace("and import what", "and add what")
    return _instead_of_more_history("analyze a longer export", text)


def for_files(snapshot: Snapshot) -> Snapshot:
    """Apply `without_a_store` to every message of a snapshot."""
    return snapshot.model_copy(update=_reworded(dict(snapshot), without_a_store))


def _instead_of_more_history(remedy: str, text: str) -> str:
    return _MORE_HISTORY.sub(lambda found: remedy.capitalize() if found[1].isupper() else remedy, text)


def _reworded(value: Any, reword: Callable[[str], str]) -> Any:
    if isinstance(value, BaseModel):
        fields = {
            name: reword(each) if name in _MESSAGES and isinstance(each, str) else _reworded(each, reword)
            for name, each in value
        }
        return value.model_copy(update=fields)
    if isinstance(value, dict):
        return {key: _reworded(each, reword) for key, each in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], BaseModel):
        return [_reworded(each, reword) for each in value]
    return value
