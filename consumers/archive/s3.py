"""An archive's storage under an S3 prefix, configured by the standard AWS_* variables.

Commits are safe among machines because Delta writes each one with `If-None-Match`, so only one writer can create a
version's file. DuckDB reads through fsspec, since its own S3 support is an extension that would have to be downloaded.
"""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import uuid4

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem
from obstore.exceptions import BaseError
from obstore.store import S3Store

from consumers.archive.engine import Connection, scratch_path
from consumers.archive.storage import LeaseKind
from schemas.errors import BadInput
from schemas.times import from_datetime

LEASE_SECONDS = 120.0
"""A lease whose holder has not renewed it for this long has ended."""

_CREDENTIAL_SOURCES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
# Callers try again by themselves, so an outage is reported in seconds rather than in the libraries' minutes.
_RETRIES = 2
_RETRY_SECONDS = 10
_CONNECT_SECONDS = 3


class Bucket:
    """A `Storage` on an S3 server."""

    def __init__(self, location: str) -> None:
        bucket, _, prefix = location.removeprefix("s3://").partition("/")
        if not bucket:
            raise BadInput("--archive names no bucket. Write it as s3://BUCKET/PREFIX.")
        self.location = location
        settings = _settings()
        allow_http = settings.get("aws_endpoint", "").startswith("http://")
        self.delta_options: dict[str, str] | None = settings | {
            "allow_http": str(allow_http).lower(),
            "connect_timeout": f"{_CONNECT_SECONDS}s",
            "max_retries": str(_RETRIES),
            "retry_timeout": f"{_RETRY_SECONDS}s",
        }
        with _as_os_errors():
            self._store = S3Store(
                bucket,
                prefix=prefix or None,
                config=settings,  # type: ignore[arg-type]
                client_options={"allow_http": allow_http, "connect_timeout": timedelta(seconds=_CONNECT_SECONDS)},
                retry_config={"max_retries": _RETRIES, "retry_timeout": timedelta(seconds=_RETRY_SECONDS)},
            )
        self._file_system = _FileSystem(self._store, location)
        self._own_leases: dict[str, _Lease] = {}
        self._leases_seen: dict[str, tuple[object, float]] = {}

    def address(self, path: str) -> str:
        return f"{self.location}/{path}"

    def prepare(self, db: Connection) -> None:
        if not db.filesystem_is_registered("s3"):
            db.register_filesystem(self._file_system)

    def folders(self) -> list[str]:
        with _as_os_errors():
            return sorted(each.rsplit("/", 1)[-1] for each in self._store.list_with_delimiter()["common_prefixes"])

    def files(self, folder: str) -> dict[str, int]:
        with _as_os_errors():
            return {each["path"]: from_datetime(each["last_modified"]) for each in self._store.list(folder).collect()}

    def exists(self, path: str) -> bool:
        try:
            with _as_os_errors():
                self._store.head(path)
        except FileNotFoundError:
            return False
        return True

    def chunks(self, path: str) -> Iterator[bytes]:
        with _as_os_errors():
            for chunk in self._store.get(path).stream():
                yield bytes(chunk)

    def make_folder(self, path: str) -> None:
        """Do nothing, because S3 has no folders and a key needs no parent."""

    def drafts(self, folder: str) -> Path:
        return scratch_path().parent

    def publish(self, draft: Path, path: str) -> None:
        with _as_os_errors():
            self._store.put(path, draft)
        draft.unlink()

    def secure(self, path: str) -> None:
        """Do nothing. An object is durable once it is written, and the bucket's policy decides who may read it."""

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError), _as_os_errors():
                self._store.delete(path)

    @contextmanager
    def lease(self, kind: LeaseKind) -> Iterator[str]:
        name = f"{kind}-{uuid4().hex}"
        lease = self._own_leases[name] = _Lease(self._store, f"_leases/{name}")
        try:
            yield name
        finally:
            del self._own_leases[name]
            lease.end()

    def leases(self, kind: LeaseKind) -> set[str]:
        """Return the names of the leases that any process holds.

        A lease has ended once this process has seen it unchanged for long enough, so machines' clocks need not agree.
        """
        with _as_os_errors():
            listed = self._store.list("_leases").collect()
        now = time.monotonic()
        seen = {}
        for each in listed:
            before = self._leases_seen.get(each["path"])
            seen[each["path"]] = before if before and before[0] == each["e_tag"] else (each["e_tag"], now)
        self._leases_seen = seen
        ended = {path for path, (_, since) in seen.items() if now - since > LEASE_SECONDS}
        with suppress(OSError):
            self.delete(ended)
        return {path.removeprefix("_leases/") for path in seen.keys() - ended if path.startswith(f"_leases/{kind}-")}

    def confirm_leases(self) -> None:
        if any(each.thread == threading.get_ident() and each.has_lapsed() for each in list(self._own_leases.values())):
            raise OSError("this process was cut off for so long that a vacuum may have removed its new files")


class _Lease:
    """An object that a thread rewrites for as long as its holder lives."""

    def __init__(self, store: S3Store, path: str) -> None:
        self.thread = threading.get_ident()
        self._store = store
        self._path = path
        self._renewed = time.time()
        self._lapsed = False
        self._ended = threading.Event()
        self._renew()
        self._renewing = threading.Thread(target=self._keep_renewing, name="archive lease", daemon=True)
        self._renewing.start()

    def has_lapsed(self) -> bool:
        """Say whether others may have taken this lease for ended. The wall clock counts a machine's sleep too."""
        self._lapsed |= time.time() - self._renewed > LEASE_SECONDS / 2
        return self._lapsed

    def end(self) -> None:
        self._ended.set()
        self._renewing.join()
        with suppress(OSError), _as_os_errors():
            self._store.delete(self._path)

    def _renew(self) -> None:
        began = time.time()
        with _as_os_errors():
            self._store.put(self._path, uuid4().bytes)
        self.has_lapsed()
        self._renewed = began

    def _keep_renewing(self) -> None:
        while not self._ended.wait(LEASE_SECONDS / 12):
            with suppress(OSError):
                self._renew()


class _FileSystem(AbstractFileSystem):  # type: ignore[misc]
    """A file system that gives DuckDB an archive's data files. They never change, so each size is asked for once."""

    protocol = "s3"
    cachable = False

    def __init__(self, store: S3Store, location: str) -> None:
        super().__init__()
        self._store = store
        self._root = self._strip_protocol(location)
        self._size = lru_cache(maxsize=4096)(lambda key: store.head(key)["size"])

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        with _as_os_errors(path):
            return {"name": self._strip_protocol(path), "type": "file", "size": self._size(self._key(path))}

    def glob(self, path: str, maxdepth: int | None = None, **options: Any) -> list[str]:
        return [self.info(path)["name"]]

    def isdir(self, path: str) -> bool:
        return False

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def cat_file(self, path: str, start: int = 0, end: int | None = None, **options: Any) -> bytes:
        with _as_os_errors(path):
            return bytes(self._store.get_range(self._key(path), start=start, end=end))

    def _open(self, path: str, mode: str = "rb", **options: Any) -> AbstractBufferedFile:
        return AbstractBufferedFile(self, path, mode, cache_type="none")

    def _key(self, path: str) -> str:
        return str(self._strip_protocol(path)).removeprefix(f"{self._root}/")


def _settings() -> dict[str, str]:
    """Return what both libraries must be told. They read the credentials from the environment by themselves."""
    variables = os.environ
    if variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true" and not any(
        variables.get(name) for name in _CREDENTIAL_SOURCES
    ):
        raise BadInput(
            "The archive is on S3, but there are no credentials, and AWS_EC2_METADATA_DISABLED rules out the machine's "
            "role. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    settings = {"aws_region": variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION") or "us-east-1"}
    if endpoint := variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL"):
        settings["aws_endpoint"] = endpoint
    return settings


@contextmanager
def _as_os_errors(address: str = "") -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        raise OSError(f"{address} {error}".strip()) from error
