"""Checks every row of each sheet, and writes it to the spool or among the rejected."""

import json
import unicodedata
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import filterfalse, repeat
from operator import attrgetter
from typing import IO, Any

import msgspec
import xxhash

from schemas import limits
from schemas.events import parse_event, player_named_in
from schemas.game import Game
from schemas.problems import Rejected
from schemas.times import HOUR, SECOND
from service.importer.files.blocks import BlockReader, EventColumns
from service.importer.files.rows import ColumnReader, Reading, RowReader
from service.importer.files.sheet import Block, Fields, Sheet, SheetLine
from service.importer.files.spool import ADDED_LINK, LINK, ROW, TRAITS, WITH_ID, WITHOUT_ID
from service.queries.letter_case import UUID

_encode = msgspec.json.Encoder(order="sorted").encode
_encode_lines = msgspec.json.Encoder().encode_lines
_PROGRESS_ROWS = 10_000
_NAMES_COMPARED = 5_000
# DuckDB works on thousands of rows at once, so a long body waits in another file and is sorted as its offset there.
_LONGEST_BODY = 500


@dataclass
class Spooler:
    game: Game
    spool: IO[bytes]
    bodies: IO[bytes]
    rejections: IO[bytes]
    now: int
    until: int | None
    progress: Callable[[int], None]
    file: int = 0
    """The number of the sheet that is being read."""
    events: int = 0
    traits: int = 0
    links: int = 0
    added: int = 0
    rejected: int = 0
    skipped: int = 0
    ordered: bool = False
    guests: bool = False
    respelled: bool = False
    """Whether any id may have another spelling: a UUID with capitals, or accents apart from their letters."""
    names: set[str] = field(default_factory=set)

    @property
    def rows(self) -> int:
        return self.events + self.traits + self.links + self.rejected + self.skipped

    def take(self, sheet: Sheet, reader: RowReader | None) -> None:
        """Without a reader, the sheet has only rejected lines."""
        if isinstance(reader, ColumnReader):
            latest = self.now + HOUR if self.until is None else min(self.until, self.now + HOUR)
            by_column = BlockReader(reader, latest)
            for block in sheet.blocks():
                self._take_lines(sheet.name, reader, block.lines_at(self._take_block(by_column, block)))
        else:
            self._take_lines(sheet.name, reader, reader.lines() if reader else sheet.lines())

    def _take_block(self, reader: BlockReader, block: Block) -> Iterable[int]:
        """Gives the places of the rows that have to be read one by one."""
        read = reader.read(block)
        return read[1] if read and self._keep_columns(read[0]) else range(len(block.numbers))

    def _keep_columns(self, events: EventColumns) -> bool:
        """Writes what `_spooled` would for each. False, with nothing written, if some event may be invalid."""
        lines, player_ids, times, names, fields, contents, places, roles = events
        try:
            players, bodies = _each_encoded(player_ids), _each_encoded(fields)
            hashed = _each_encoded(zip(player_ids, times, names, contents, strict=True))
        except UnicodeError:
            return False
        if (longest := max(map(len, bodies))) > limits.EVENT_BYTES // 2:
            return False
        if longest > _LONGEST_BODY:
            bodies = list(map(self._shortened, bodies))
        digests = map(str.encode, map(xxhash.xxh3_64_hexdigest, hashed))
        forms = [WITHOUT_ID if each.id is None else WITH_ID for each in fields]
        spans = map(attrgetter("duration"), fields)
        starts = [time - round(span * SECOND) if span else time for time, span in zip(times, spans, strict=True)]
        if apart := {name for name in set(names) if not self._is_of_a_session(name)}:
            starts = [0 if name in apart else start for name, start in zip(names, starts, strict=True)]
        blank: Iterable[bytes] = repeat(b"")
        guests = ranks = blank
        if any(guest_ids := list(map(attrgetter("guest_id"), fields))):
            self.guests, guests = True, (_encode(each) if each else b"" for each in guest_ids)
        if places.count(None) < len(places):
            self.ordered, ranks = True, (b"" if each is None else b"%r" % each for each in places)
        self.guests |= "guest" in roles
        files, sent_as = repeat(self.file), map(str.encode, roles)
        columns = (times, players, digests, files, lines, forms, bodies, blank, guests, sent_as, starts, ranks)
        rows = zip(*columns, strict=False)  # Some of them repeat without end.
        self.spool.write(b"".join(map(ROW.__mod__, rows)))
        self._note_spellings([*player_ids, *filter(None, guest_ids)])
        self.events += len(lines)
        if len(self.names) < _NAMES_COMPARED:
            self.names.update(names)
        return True

    def _take_lines(self, name: str, reader: RowReader | None, lines: Iterable[SheetLine]) -> None:
        for count, (line, record, shown) in enumerate(lines, 1):
            try:
                if isinstance(record, Rejected):
                    raise record
                assert reader
                readings = reader.read(record)
                if not readings or (self.until is not None and readings[0].time > self.until):
                    self.skipped += 1
                else:
                    self._keep(readings, line)
            except Rejected as rejected:
                self._reject(name, line, rejected, shown, _player(reader, record))
            if count % _PROGRESS_ROWS == 0:
                self.progress(self.rows)
        self.progress(self.rows)

    def _keep(self, readings: list[Reading], line: int) -> None:
        first = readings[0]
        try:
            self.spool.writelines(
                [self._spooled(each, line, LINK if each is first else ADDED_LINK) for each in readings]
            )
        except UnicodeError:
            raise Rejected("invalid_text", "The row has bytes that are not text (see encoding).") from None
        except RecursionError:
            raise Rejected("too_large", "The row is nested too deeply.") from None
        if first.kind == "event":
            self.events += 1
            if len(self.names) < _NAMES_COMPARED:
                self.names.add(first.fields["name"])
        elif first.kind == "traits":
            self.traits += 1
        else:
            self.links += 1
        self.added += len(readings) - 1
        self.ordered |= first.order is not None

    def _spooled(self, reading: Reading, line: int, as_link: bytes) -> bytes:
        kind, player_id, time, fields, _, order, by_columns, role = reading
        digest, plain = _digest(reading), b""
        if by_columns and "id" not in by_columns.fields:
            plain = _encode((by_columns.fields["name"], _digest(by_columns).decode()))
        elif by_columns and any(fields.get(key) != by_columns.fields[key] for key in ("name", "id")):
            fields = fields | {"imported_as": (by_columns.fields["name"], str(by_columns.fields["id"]))}
        player, body, guest_id = _encode(player_id), _encode(fields), fields.get("guest_id", "")
        form = TRAITS if kind == "traits" else as_link if kind == "link" else WITH_ID if "id" in fields else WITHOUT_ID
        start = 0
        if kind != "traits":
            room = b'"id":"%b-1000000000",' % digest if form == WITHOUT_ID else b""
            room += b'"maybe_guest":true,' if role != "account" else b""
            room += b'"imported_as":%b%12b,' % (plain, b"") if plain else b""
            event = parse_event(b'{"player_id":%b,"time":%d,%b%b' % (player, time, room, body[1:]), self.now)
            start = time - event.duration if not event.link and self._is_of_a_session(event.name, event.summary) else 0
        elif len(body) > limits.EVENT_BYTES:
            raise Rejected("too_large", f"The traits are over {limits.EVENT_BYTES:,} bytes.")
        self._note_spellings((player_id, guest_id))
        self.guests |= bool(guest_id) or role == "guest"
        guest, place = _encode(guest_id) if guest_id else b"", b"" if order is None else b"%r" % order
        body = self._shortened(body)
        return ROW % (time, player, digest, self.file, line, form, body, plain, guest, role.encode(), start, place)

    def _shortened(self, body: bytes) -> bytes:
        if len(body) <= _LONGEST_BODY:
            return body
        offset = self.bodies.tell()
        self.bodies.write(body + b"\n")
        return b"%d" % offset

    def _note_spellings(self, ids: Collection[str]) -> None:
        if self.respelled or not unicodedata.is_normalized("NFC", text := " ".join(ids)):
            self.respelled = True
        elif len(text) >= 32 and max(map(len, ids)) >= 32:
            self.respelled = any(map(UUID.fullmatch, filterfalse(str.islower, ids)))

    def _is_of_a_session(self, name: str, summary: bool = False) -> bool:
        game = self.game
        return name not in game.ignore and (not game.by_summaries or summary or name in game.sessions.events)

    def _reject(self, name: str, line: int, rejected: Rejected, shown: object, player: str | None) -> None:
        text = shown.rstrip("\n") if isinstance(shown, str) else json.dumps(shown, default=str, ensure_ascii=False)
        raw = text.encode(errors="replace")
        player = player or player_named_in(raw)
        parts = [name, rejected.message, raw.decode()[: limits.REJECTION_CHARACTERS], player or ""]
        name, message, text, player = (part.encode(errors="replace").decode() for part in parts)
        self.rejections.write(_encode((name, line, rejected.code, message, text, player or None)) + b"\n")
        self.rejected += 1


def _player(reader: RowReader | None, record: Fields | Rejected) -> str | None:
    """Whom a refused row is about, so that erasing the player also finds it."""
    try:
        return reader.player(record) if reader and isinstance(record, dict) else None
    except Rejected:
        return None


def _digest(reading: Reading) -> bytes:
    content = (reading.player_id, reading.time, reading.fields.get("name"), reading.content)
    return xxhash.xxh3_64_hexdigest(_encode(content)).encode()


def _each_encoded(values: Iterable[Any]) -> list[bytes]:
    return _encode_lines(values).splitlines()
