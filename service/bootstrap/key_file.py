"""The keys that `onemore serve` makes in the data folder when it is given none."""

import hashlib
import logging
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from consumers.store.access import agree_on
from consumers.store.namespace import Namespace
from schemas.errors import OnemoreError

logger = logging.getLogger("onemore")
KEY_FILE = "keys.json"

_Key = Annotated[str, msgspec.Meta(min_length=1)]


class MadeKeys(msgspec.Struct, forbid_unknown_fields=True):
    ingest: _Key
    read: _Key
    admin: _Key


def read_keys(data: Path) -> MadeKeys | None:
    """Return the keys in this data folder, or None if it has none."""
    path = data / KEY_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=MadeKeys)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise OnemoreError(
            f"Cannot read {path} ({error.strerror}). Run this as the user who owns the folder."
        ) from None
    except msgspec.DecodeError:
        raise OnemoreError(
            f"{path} does not hold an ingest, a read and an admin key. Restore it from a backup. If you delete it "
            "instead, `onemore serve` makes new keys, and every client will need them."
        ) from None


def read_or_make_keys(data: Path) -> MadeKeys:
    """Return the keys in this data folder, making them first if it has none."""
    if keys := read_keys(data):
        return keys
    try:
        _write_new_keys(data)
        return msgspec.json.decode((data / KEY_FILE).read_bytes(), type=MadeKeys)
    except OSError as error:
        raise OnemoreError(
            f"Cannot write keys to {data} ({error.strerror}). Check that this user may write there and that the "
            "disk has free space, or set ONEMORE_INGEST_KEY, ONEMORE_READ_KEY and ONEMORE_ADMIN_KEY."
        ) from None


def check_same_keys(namespace: Namespace, keys: MadeKeys, data: Path) -> None:
    """Raise OnemoreError if an API process of this store has served with the keys of another data folder.

    Behind one load balancer, two sets of keys would refuse a share of all requests, and some game clients delete the
    events that are refused.
    """
    digest = hashlib.sha256(msgspec.json.encode(keys)).hexdigest()
    if not agree_on(namespace.server, namespace.keys.made_keys, digest):
        raise OnemoreError(
            f"The keys in {data / KEY_FILE} are not the ones that this store has been served with, so this process "
            "would refuse its clients. Set ONEMORE_INGEST_KEY, ONEMORE_READ_KEY and ONEMORE_ADMIN_KEY to the same "
            "values for every process. `onemore keys` prints the earlier keys on the machine that made them."
        )


def _write_new_keys(data: Path) -> None:
    """Write a file of new keys.

    The file appears whole, readable by its owner only. Of several processes that start at once, the first wins.
    """
    keys = MadeKeys(ingest=secrets.token_hex(24), read=secrets.token_hex(24), admin=secrets.token_hex(24))
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=data, prefix=".keys-") as draft:
        draft.write(msgspec.json.format(msgspec.json.encode(keys)) + b"\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, data / KEY_FILE)
            logger.info("Made keys in %s. `onemore keys` prints them.", data / KEY_FILE, extra={"event": "keys"})
