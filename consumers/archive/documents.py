"""What operators and the trainer make, such as definitions, campaigns and models: small values by kind and key."""

from collections.abc import Callable, Iterable, Mapping
from threading import Lock
from typing import Any

from consumers.archive.delta import DataFile, Layout
from consumers.archive.engine import Connection, Parameters
from consumers.archive.errors import Conflict
from consumers.archive.table import Table, guarded, reading_lease, temporary

# Replacing a document rewrites the file that holds it, so these files are kept small.
DOCUMENTS = Layout({"kind": "VARCHAR", "key": "VARCHAR", "value": "BLOB"}, partition_by=("kind",), file_bytes=1 << 20)

_REMEMBERED_BYTES = 256 * 2**10


class Documents:
    """A durable key-value store, in which each change is one commit.

    A kind is part of a path, so it must be a plain word. A key may be any text. A writer that passes `if_version` gets
    `Conflict` if the kind has changed since it had that version.
    """

    def __init__(self, table: Table, connect: Callable[[], Connection]) -> None:
        self._table = table
        self._connect = connect
        self._db: Connection | None = None
        self._connecting = Lock()
        self._remembered: dict[tuple[str, str, str], tuple[object, list[Any]]] = {}
        """Each query's last small result, with the files and parameters that gave it. Loops ask again and again."""

    def version(self, kind: str) -> int:
        """Return a number that rises with each change to documents of this kind. It is cheap to ask for."""
        return self._table.transactions().get(kind, 0)

    def get(self, kind: str, key: str) -> bytes | None:
        """Return a document, or None if there is none."""
        found = self._select(kind, "value", "key = $key", {"key": key})
        return found[0][0] if found else None

    def keys(self, kind: str) -> list[str]:
        """Return the keys of the documents of one kind, in order."""
        return sorted(key for (key,) in self._select(kind, "key"))

    def items(self, kind: str) -> list[tuple[str, bytes]]:
        """Return the keys and values of the documents of one kind, in order."""
        return sorted(self._select(kind, "key, value"))

    def put(self, kind: str, key: str, value: bytes, *, if_version: int | None = None) -> None:
        """Store a document, in place of any that has the same key."""
        self.update(kind, {key: value}, if_version=if_version)

    def delete(self, kind: str, key: str, *, if_version: int | None = None) -> None:
        """Delete a document, if it exists."""
        self.update(kind, {}, [key], if_version=if_version)

    def update(
        self, kind: str, values: Mapping[str, bytes], deleted: Iterable[str] = (), *, if_version: int | None = None
    ) -> None:
        """Put some documents and delete others, all in one commit."""
        rows = "SELECT $kind AS kind, unnest($keys::VARCHAR[]) AS key, unnest($values::BLOB[]) AS value"
        parameters = {"kind": kind, "keys": list(values), "values": list(values.values())}
        replaced = {"keys": [*values, *deleted]}
        with self._cursor() as db, temporary(db, rows, parameters) as new:
            while True:
                version = self.version(kind) if if_version is None else if_version
                try:
                    self._table.replace(
                        db,
                        new,
                        "key IN (SELECT unnest($keys::VARCHAR[]))",
                        replaced,
                        partitions=[kind],
                        transactions={kind: version + 1},
                        expect={kind: version},
                    )
                except Conflict:
                    if if_version is not None:
                        raise
                else:
                    return

    def _select(self, kind: str, columns: str, where: str = "true", parameters: Parameters | None = None) -> list[Any]:
        table, query = self._table, (kind, columns, where)
        with guarded(table.storage, [table]):
            asked = self._files(kind), parameters
            if (remembered := self._remembered.get(query)) and remembered[0] == asked:
                return remembered[1]
            with reading_lease(table.storage):
                if not (files := self._files(kind)):
                    return []
                with self._cursor() as db:
                    rows = db.execute(f"SELECT {columns} FROM {table.scan(files)} WHERE {where}", parameters).fetchall()
        if sum(len(cell) for row in rows for cell in row) <= _REMEMBERED_BYTES:
            self._remembered[query] = (files, parameters), rows
        return rows

    def _files(self, kind: str) -> list[DataFile]:
        return [file for file in self._table.log.latest().files if file.partition == (kind,)]

    def _cursor(self) -> Connection:
        with self._connecting:
            self._db = self._db or self._connect()
            return self._db.cursor()
