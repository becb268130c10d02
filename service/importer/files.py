"""Step 1 of an import: open the files.

Folders, archives and compression are taken off, and each file's format is told from its content. Text is streamed
from inside its containers. Only the formats that need random access are unpacked to disk.
"""

import bz2
import codecs
import gzip
import io
import lzma
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal
from urllib.parse import unquote

import lz4.frame

from schemas.columns import Columns
from schemas.errors import BadInput
from schemas.game import Game
from service.bootstrap.encoding import text_encoding

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Stream = Callable[[], AbstractContextManager[IO[bytes]]]
"""Opens a file's bytes from their start, as often as it is called."""

_PIECE_BYTES = 2**18
_DETECTION_BYTES = 2**20
_NESTING = 4
_NOT_DATA = re.compile(
    r"(^|/)(\.|__MACOSX/|~\$|(readme|license)(\.\w+)?$|_(SUCCESS$|temporary/|started_|committed_|(common_)?metadata$))",
    re.IGNORECASE,
)
_COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\x28\xb5\x2f\xfd": zstd.open,
    rb"\xfd7zXZ": lzma.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\x04\x22\x4d\x18": lz4.frame.open,
}
_DAMAGE = (EOFError, gzip.BadGzipFile, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error, zstd.ZstdError)
_EXPORT_ROWS = "Export the table's present rows as plain Parquet or CSV, and give that."
_TABLE_LOGS = {
    "_delta_log/*": ("a Delta", "Give the table's whole folder, unpacked."),
    "metadata/*.metadata.json": ("an Iceberg", _EXPORT_ROWS),
    ".hoodie/*": ("a Hudi", _EXPORT_ROWS),
}
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook; save it as .xlsx or CSV",
    b"%PDF": "a PDF; export the data as CSV",
    b"SQLite format 3": "an SQLite database; export its table of events as CSV",
    b"Obj\x01": "an Avro file; export the data as Parquet or JSON Lines",
    b"\xff\x06\x00\x00sNaPpY": "compressed with Snappy; unpack it first",
    b"7z\xbc\xaf": "a 7z archive; unpack it first",
    b"Rar!": "a RAR archive; unpack it first",
}


@dataclass
class TextFile:
    name: str
    stream: Stream

    def pieces(self, encoding: str | None, note: Callable[[str], None]) -> Iterator[str]:
        """Yield the text in pieces of bounded size, with every line end as a newline and without byte order marks.

        Without an `encoding`, the first bytes that are not plain ASCII tell it. A byte that is not text is kept as
        a lone surrogate, so that only its own row is rejected.
        """
        decoder = _decoder(encoding or "ascii")
        with _reading(self.name), self.stream() as file:
            try:
                while data := file.read(_PIECE_BYTES):
                    if not encoding and (not data.isascii() or b"\0" in data):
                        data += file.read(_DETECTION_BYTES)
                        encoding = self._detect(data, note)
                        data = b"\r" * (decoder.getstate()[1] & 1) + data  # A CR waits to see whether an LF follows.
                        decoder = _decoder(encoding)
                    yield decoder.decode(data).removeprefix("\ufeff").replace("\n\ufeff", "\n")
                yield decoder.decode(b"", final=True)
            except UnicodeError as error:
                raise BadInput(
                    f"{self.name} is cut short or is not {encoding} ({error}). Check encoding under [columns]."
                ) from None

    def _detect(self, data: bytes, note: Callable[[str], None]) -> str:
        encoding = text_encoding(data, _DETECTION_BYTES)
        if encoding is None:
            raise BadInput(
                f"{self.name} is not text in UTF-8, UTF-16 or Windows-1252, nor another format that can be read. "
                'If it is text, name its encoding under [columns], such as encoding = "shift_jis".'
            )
        if encoding == "cp1252":
            note("Read as Windows-1252. If letters look wrong, set encoding under [columns].")
        return encoding


@dataclass
class BinaryFile:
    name: str
    path: Path
    format: Literal["parquet", "workbook", "delta"]


def open_files(paths: Sequence[Path], scratch: Path) -> Iterator[TextFile | BinaryFile]:
    """Yield every file of data under these paths. Each can be read until the next one is taken."""
    opener = _Opener(scratch)
    for path in paths:
        yield from opener.walk(path, path)


def settings_for(name: str, game: Game) -> Columns:
    """Return `[columns]`, overridden by each `[files]` table whose pattern matches the name, a folder or an archive."""
    settings, path = game.columns, PurePosixPath(name.lower())
    for pattern, override in game.files.items():
        if any(fnmatch(part, pattern.lower()) for part in path.parts) or fnmatch(f"/{path}", f"*/{pattern.lower()}"):
            settings = settings.model_copy(update={key: getattr(override, key) for key in override.model_fields_set})
    return settings


def partition_of(name: str) -> dict[str, str]:
    """Return the columns that the `key=value` folders in a file's path stand for."""
    folders = (re.fullmatch(r"(\w+)=(.*)", part) for part in PurePosixPath(name).parts[:-1])
    return {found[1]: unquote(found[2]).replace("__HIVE_DEFAULT_PARTITION__", "") for found in folders if found}


class _Opener:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    def walk(self, path: Path, top: Path) -> Iterator[TextFile | BinaryFile]:
        name, stream = str(path), partial(io.FileIO, path)
        if (path / "_delta_log").is_dir():
            yield BinaryFile(name, path, "delta")
        elif path.is_dir():
            _refuse_table_formats(name, _table_logs_in([path]))
            with _reading(name):
                children = sorted(path.iterdir())
            for child in children:
                is_data = not _NOT_DATA.search(child.relative_to(top).as_posix() + "/" * child.is_dir())
                if is_data and (child.is_file() or (child.is_dir() and not child.is_symlink())):
                    yield from self.walk(child, top)
        elif path.is_file():
            yield from self._open(name, lambda: path.open("rb"), 0, path)
        else:  # A pipe can be read only once.
            with self._on_disk(name, stream, None) as copy:
                yield from self._open(name, lambda: copy.open("rb"), 0, copy)

    def _open(self, name: str, stream: Stream, depth: int, path: Path | None = None) -> Iterator[TextFile | BinaryFile]:
        """Open one file. `path` is where it lies on disk, unless it is inside a container."""
        if depth > _NESTING:
            raise BadInput(f"{name} is packed more than {_NESTING} times over; unpack it first.")
        with _reading(name), stream() as file:
            head = file.read(512)
        for magic, what in _UNREADABLE.items():
            if head.startswith(magic):
                raise BadInput(f"{name} is {what}.")
        if head[257:263] in {b"ustar\0", b"ustar "}:
            with self._on_disk(name, stream, path) as tar:
                yield from self._tar(name, tar, depth)
        elif codec := next((codec for magic, codec in _COMPRESSED.items() if re.match(magic, head)), None):
            yield from self._open(name, partial(_decompressed, codec, stream), depth + 1)
        elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            with self._on_disk(name, stream, path) as zipped:
                yield from self._zip(name, zipped, depth)
        elif head.startswith(b"PAR1"):
            _refuse_table_formats(name, _table_logs_in(path.absolute().parents if path else ()))
            with self._on_disk(name, stream, path) as parquet:
                yield BinaryFile(name, parquet, "parquet")
        else:
            yield TextFile(name, stream)

    @contextmanager
    def _on_disk(self, name: str, stream: Stream, path: Path | None) -> Iterator[Path]:
        if path:
            yield path
            return
        with tempfile.NamedTemporaryFile(dir=self._scratch) as copy:
            with _reading(name), stream() as source:
                shutil.copyfileobj(source, copy)
            copy.flush()
            yield Path(copy.name)

    def _zip(self, name: str, path: Path, depth: int) -> Iterator[TextFile | BinaryFile]:
        try:
            archive = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError, OSError) as error:
            raise _damaged(name, error) from None
        with archive:
            members = sorted(archive.namelist())
            if "xl/workbook.xml" in members:
                yield BinaryFile(name, path, "workbook")
            elif "mimetype" in members:
                raise BadInput(f"{name} is an OpenDocument file; save it as .xlsx or CSV.")
            else:
                _refuse_table_formats(name, members)
                for member in members:
                    if not member.endswith("/") and not _NOT_DATA.search(member.removeprefix("./")):
                        yield from self._open(f"{name}/{member}", partial(archive.open, member), depth + 1)

    def _tar(self, name: str, path: Path, depth: int) -> Iterator[TextFile | BinaryFile]:
        with _reading(name), tarfile.open(path) as archive:
            members = {member.name.removeprefix("./"): member for member in archive if member.isfile()}
            _refuse_table_formats(name, members)
            for member in sorted(members):
                if not _NOT_DATA.search(member):
                    stream: Any = partial(archive.extractfile, members[member])
                    yield from self._open(f"{name}/{member}", stream, depth + 1)


def _decoder(encoding: str) -> io.IncrementalNewlineDecoder:
    return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("surrogateescape"), translate=True)


@contextmanager
def _decompressed(codec: Callable[[IO[bytes]], Any], stream: Stream) -> Iterator[IO[bytes]]:
    with stream() as packed, codec(packed) as file:
        yield file


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turn the errors of the system and of the decompressors into messages that name the file."""
    try:
        yield
    except (*_DAMAGE, UnicodeDecodeError) as error:
        raise _damaged(name, error) from None
    except OSError as error:
        raise BadInput(f"Cannot read {name}: {error.strerror or error}.") from None
    except RuntimeError as error:  # This is how zipfile reports a password, or a method that it lacks.
        raise BadInput(f"Cannot unpack {name} ({error}). Unpack it first.") from None


def _damaged(name: str, error: Exception) -> BadInput:
    return BadInput(f"{name} is cut short or damaged ({error}). Download or export it again.")


def _table_logs_in(folders: Iterable[Path]) -> Iterator[Path]:
    return (file for folder in folders for log in _TABLE_LOGS for file in folder.glob(log))


def _refuse_table_formats(name: str, files: Iterable[str | Path]) -> None:
    for file in files:
        for log, (kind, remedy) in _TABLE_LOGS.items():
            if fnmatch(f"/{file}", f"*/{log}"):
                raise BadInput(
                    f"{name} is, or is part of, {kind} table, whose files keep deleted and rewritten rows. {remedy}"
                )
