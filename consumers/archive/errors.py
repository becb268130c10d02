"""The ways in which the archive fails, and the translation of the libraries' errors into them."""

import re

from consumers.runtime.metrics import ARCHIVE_FAILURES
from schemas.errors import BadInput, OnemoreError, Unavailable

_FULL = re.compile(r"No space left|quota exceeded|File too large|Insufficient ?Storage|StorageFull", re.IGNORECASE)
_READ_ONLY = re.compile(
    r"Read-only file system|Permission denied|Operation not permitted|AccessDenied|403 Forbidden", re.IGNORECASE
)
_CAUSES = {
    "full": ("is full", "Free some space there"),
    "read_only": ("is read-only, or refuses this user", "Give this process permission to read and write there"),
    "unreachable": ("cannot be reached", "Check --archive, and the disk or server behind it"),
}


class NoArchive(BadInput):
    """The location holds no archive of this game."""


class Damaged(OnemoreError):
    """A file of the archive is missing, or is not as it was written."""


class Conflict(Exception):
    """Another writer has moved on from the state that this one started from. Nothing was committed."""


def unavailable(location: str, error: BaseException) -> Unavailable:
    """Count a failure of the storage, and return the error that explains it."""
    text = str(error)
    reason = "full" if _FULL.search(text) else "read_only" if _READ_ONLY.search(text) else "unreachable"
    ARCHIVE_FAILURES.labels(reason).inc()
    fact, remedy = _CAUSES[reason]
    return Unavailable(f"The archive at {location} {fact} ({summary(error)}). {remedy}, and nothing will be lost.")


def damaged(address: str, cause: str) -> Damaged:
    """Count a damaged file, and return the error that names it."""
    ARCHIVE_FAILURES.labels("damaged").inc()
    return Damaged(
        f"The archive's file {address} is damaged: {cause}. Copy that file back from a backup, "
        "or put a whole backup in place with `onemore restore`."
    )


def summary(error: BaseException) -> str:
    """Return a library's message on one line, without the colours and the debugging details that some add."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split("Debug source:")[0]
    return " ".join(text.split())[:400]


def is_refusal(error: BaseException) -> bool:
    """Say whether the storage was reached, and refused because it is full or read-only."""
    return bool(_FULL.search(str(error)) or _READ_ONLY.search(str(error)))
