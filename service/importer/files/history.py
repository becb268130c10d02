"""Read history files completely, check every row, and give the events back in time order."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import duckdb
import msgspec

from schemas.columns import Columns
from schemas.events import Role
from schemas.game import Game
from schemas.problems import BadInput, Problem
from service.importer.files.database import connect
from service.importer.files.exports import reader_for
from service.importer.files.oddities import lookalikes, oddities
from service.importer.files.sheet import Sheet
from service.importer.files.sources import sheets
from service.importer.files.spool import ADDED_LINK, LINK, ROW, TRAITS, WITHOUT_ID, Spool
from service.importer.files.spool import EventDay as EventDay
from service.importer.files.spooler import Spooler
from service.importer.files.traits import TraitsReader

_decode_text = msgspec.json.Decoder(str).decode
_EVENT_HEADS = {b"account": b'{"player_id"', b"guest": b'{"guest_id"', b"unknown": b'{"maybe_guest":true,"player_id"'}
_TRAITS_HEADS = _EVENT_HEADS | {role: b'{"role":"%b","player_id"' % role for role in (b"guest", b"unknown")}


class HistoryRow(NamedTuple):
    time: int
    player_id: str
    value: bytes
    kind: Literal["event", "traits"]
    file: str
    line: int
    link: bool = False
    """An event that is a link alone, and no play."""
    guest_id: str | None = None
    added: bool = False
    """A link that has no row of its own."""
    role: Role = "account"


class RejectedLine(NamedTuple):
    file: str
    line: int
    code: str
    message: str
    text: str
    player_id: str | None


class File(NamedTuple):
    """A file that has rows, with the settings that it was read with, found or given."""

    name: str
    settings: Columns
    columns: list[str]
    traits: bool = False


@dataclass
class History:
    """What the files hold. Every row is an event, traits, a link, rejected or skipped."""

    _folder: Path
    events: int = 0
    traits: int = 0
    links: int = 0
    added: int = 0
    """Links that have no row of their own: beside a row's traits, or between the spellings of one id."""
    rejected: int = 0
    skipped: int = 0
    """Dated after `until`, or a vendor's call that is not play."""
    players: int = 0
    """Those with an event, each account with its guests as one."""
    sessions: int = 0
    has_guests: bool = False
    days: list[EventDay] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: list[File] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return self.events + self.traits + self.links + self.rejected + self.skipped

    @property
    def size(self) -> int:
        """The number of records."""
        return self.events + self.traits + self.links + self.added

    def records(self) -> Iterator[HistoryRow]:
        """By time; equal times by player and content, whatever the order of files and rows."""
        counted, occurrence, plain_counted, plain_occurrence = None, 0, None, 0
        names, make = {b"%d" % number: file.name for number, file in enumerate(self.files)}, tuple.__new__
        with (self._folder / "rows").open("rb") as spool, (self._folder / "bodies").open("rb") as bodies:
            for spooled in spool:
                time, player, digest, file, line, form, body, plain, guest, role, _ = spooled.split(b"\t", 10)
                if body.isdigit():
                    bodies.seek(int(body))
                    body = bodies.readline()[:-1]
                ids = b""
                # Sorting has brought the identical rows of a file together.
                if form == WITHOUT_ID:
                    occurrence = occurrence + 1 if (digest, file) == counted else 1
                    counted, ids = (digest, file), b'"id":"%b-%d",' % (digest, occurrence)
                if plain:
                    plain_occurrence = plain_occurrence + 1 if (plain, file) == plain_counted else 1
                    plain_counted = plain, file
                    ids += b'"imported_as":%b-%d"],' % (plain.removesuffix(b'"]'), plain_occurrence)
                head = (_TRAITS_HEADS if form == TRAITS else _EVENT_HEADS)[role]
                value = b'%b:%b,"time":%b,%b%b' % (head, player, time, ids, body[1:])
                kind = "traits" if form == TRAITS else "event"
                added, guest_id = form == ADDED_LINK, _decode_text(guest) if guest else None
                link, where = added or form == LINK, names[file]
                yield make(
                    HistoryRow,
                    (
                        int(time),
                        _decode_text(player),
                        value,
                        kind,
                        where,
                        int(line),
                        link,
                        guest_id,
                        added,
                        role.decode(),
                    ),
                )

    def rejections(self) -> Iterator[RejectedLine]:
        """In the order of files and lines."""
        with (self._folder / "rejected").open("rb") as spool:
            for spooled in spool:
                yield RejectedLine(*json.loads(spooled))


@contextmanager
def read_history(
    paths: Sequence[Path],
    game: Game,
    now: int,
    *,
    until: int | None = None,
    traits: Sequence[Path] = (),
    progress: Callable[[int], None] | None = None,
) -> Iterator[History]:
    """Raises BadInput on entry if any file cannot be read. `progress` is told the number of rows read so far."""
    with tempfile.TemporaryDirectory(prefix="onemore-") as scratch:
        folder = Path(scratch)
        history = History(folder)
        noted: dict[str, dict[str, None]] = {}

        def note(name: str, text: str) -> None:
            noted.setdefault(text, {})[name] = None

        try:
            with (
                (folder / "rows").open("wb") as rows,
                (folder / "bodies").open("wb") as bodies,
                (folder / "rejected").open("wb") as rejections,
            ):
                spooler = Spooler(game, rows, bodies, rejections, now, until, progress or (lambda _: None))
                for sheet in sheets(paths, game, folder, note):
                    _take(history, spooler, sheet, traits=False)
                for sheet in sheets(traits, game, folder, note):
                    _take(history, spooler, sheet, traits=True)
            if not history.rows:
                raise BadInput(
                    f"There are no rows of data in {_listed(list(map(str, [*paths, *traits])))}. Check the export."
                )
            history.notes = [f"{_listed(list(names))}: {text}" for text, names in noted.items()]
            history.notes += lookalikes(spooler.names)
            if history.size:
                _finish(history, folder, spooler)
        except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
            cause = str(error).splitlines()[0]
            raise Problem(f"Cannot sort the rows in {folder.parent} ({cause}). Set TMPDIR to a larger disk.") from None
        yield history


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1:,} more files"


def _take(history: History, spooler: Spooler, sheet: Sheet, *, traits: bool) -> None:
    reader = (TraitsReader if traits else reader_for)(sheet, spooler.game, spooler.now) if sheet.sample else None
    spooler.file = len(history.files)
    spooler.take(sheet, reader)
    if spooler.rows == history.rows:
        sheet.note("There are no rows of data.")
    elif reader:
        history.files.append(File(sheet.name, reader.columns(), sheet.columns, traits))
        for text in reader.describe():
            sheet.note(text)
    history.events, history.traits, history.links = spooler.events, spooler.traits, spooler.links
    history.added, history.rejected, history.skipped = spooler.added, spooler.rejected, spooler.skipped


def _finish(history: History, folder: Path, spooler: Spooler) -> None:
    with connect(folder / "spill") as database:
        spool, game = Spool(database, folder / "rows"), spooler.game
        if spooler.respelled:
            _link_spellings(history, spool, folder / "rows")
        spool.sort(spooler.ordered)
        history.has_guests = spooler.guests or spooler.respelled
        counts = spool.counts(None if game.by_summaries else game.sessions.gap, history.has_guests)
        history.days, history.players, history.sessions = counts.days, counts.players, counts.sessions
    history.notes += oddities(history.events, counts)


def _link_spellings(history: History, spool: Spool, path: Path) -> None:
    """One id in two spellings is one player. Links say so, and leave both spellings answering."""
    counts, examples = Counter[str](), dict[str, str]()
    spellings = spool.spellings()  # This replaces the file.
    with path.open("ab") as rows:
        for spelling, player, time, can_link, is_unusual in spellings:
            how = "UUIDs that also appear in another letter case" if spelling.isascii() else "in two Unicode forms"
            counts[how] += is_unusual
            examples.setdefault(how, spelling)
            if can_link and spelling != player:
                guest = spelling.encode()
                body = b'{"guest_id":%b,"type":"link"}' % guest
                link = (time, player.encode(), guest[1:-1], 0, 0, ADDED_LINK, body, b"", guest, b"unknown", 0, b"")
                rows.write(ROW % link)
                history.added += 1
    history.notes += [
        f"{count:,} ids, such as {examples[how]}, are {how}. Each was linked to its other spelling, unless both have "
        "guests of their own or it is already stored as an account. Send each id in one spelling."
        for how, count in counts.items()
    ]
