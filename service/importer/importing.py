"""Imports history that has been read from files, and accounts for every row."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, filterfalse, pairwise

import msgspec
from msgspec.structs import replace

from consumers.log.partitioning import digest, twin_digest
from consumers.models.feed.report import report_gaps
from consumers.players.links import erased_until
from consumers.store.imports import begin_import, end_import
from consumers.store.namespace import Store
from consumers.store.players import read_erasures
from consumers.store.totals import read_totals
from consumers.worker.control import ERASED, RejectionRecord
from schemas import limits
from schemas.events import Role
from schemas.imports import ImportReport, RejectedRow
from schemas.times import DAY, format_time
from service.bootstrap.system import System
from service.importer.files.history import EventDay, History, HistoryRow
from service.importer.identity import ImportedIds
from service.ingest.feed import HistoryItem, feed

logger = logging.getLogger("onemore")
_GAPS_NOTED = 5
_STRAGGLER_GAP = 30 * DAY
_STRAGGLER_SHARE = 0.01
_EXAMPLES = 10


def preview(history: History) -> ImportReport:
    """What the files hold, without a store."""
    return _report(history, list(history.notes), rejected_rows(history))


class ErasedRows:
    """What is said of erased players from before their erasure, which must not enter the log again."""

    def __init__(self, store: Store) -> None:
        erasures = read_erasures(store) if read_totals(store).erasures else {}
        self._erased = {key: player for (_, key), player in erasures.items()}

    def others(self, history: History) -> Iterator[HistoryItem]:
        rows = history.records()
        if self._erased:
            rows = map(self._without_erased_guest, filterfalse(self._holds, rows))
        return (HistoryItem(r.time, r.player_id, r.value, r.kind, r.link, r.guest_id, r.added, r.role) for r in rows)

    def rejected(self, history: History) -> Iterator[RejectedRow]:
        rows = filter(self._holds, history.records()) if self._erased else ()
        return (RejectedRow(row.file, row.line, ERASED.code, ERASED.message, "") for row in rows if not row.added)

    def _holds(self, row: HistoryRow) -> bool:
        return self._is_erased(row.player_id, row.role, row.time) or (
            row.link and self._is_erased(row.guest_id, "guest", row.time)
        )

    def _without_erased_guest(self, row: HistoryRow) -> HistoryRow:
        """Another account on the same device keeps its play."""
        if not self._is_erased(row.guest_id, "guest", row.time):
            return row
        fields = msgspec.json.decode(row.value, type=dict[str, msgspec.Raw])
        del fields["guest_id"]
        return row._replace(value=msgspec.json.encode(fields), guest_id=None)

    def _is_erased(self, player_id: str | None, role: Role, time: int) -> bool:
        if player_id is None:
            return False
        key = digest(player_id)
        return time <= erased_until(self._erased.get(key), self._erased.get(twin_digest(key)), role)


def import_history(
    system: System, history: History, *, end: int | None = None, progress: Callable[[int], None] = lambda _: None
) -> tuple[ImportReport, Callable[[], Iterator[RejectedRow]]]:
    """Gives the report, and a way to list every rejected row while `history` is open."""
    store, days = system.namespace.current(), history.days
    erased, period = ErasedRows(store), (days[0].first, days[-1].last) if days else (0, 0)
    files = ", ".join(dict.fromkeys(file.name for file in history.files))[: limits.REJECTION_CHARACTERS]

    def rejected() -> Iterator[RejectedRow]:
        return chain(rejected_rows(history), erased.rejected(history))

    report = _report(history, list(history.notes), rejected())
    rejections = (RejectionRecord(each.code, each.message, each.text, each.player_id) for each in history.rejections())
    of_erased = report.rejected_by_reason.get(ERASED.code, 0)
    fed = feed(
        system,
        erased.others(history),
        chain(rejections, [replace(ERASED, count=of_erased)] if of_erased else []),
        first_play=period[0] or None,
        size=history.size,
        ids=ImportedIds(lambda: erased.others(history), has_guests=history.has_guests),
        end=end,
        progress=progress,
        on_start=lambda: begin_import(store, *period, files),
    )
    end_import(store, *period)

    taken = max(report.rows - report.rejected - report.skipped, 0)
    report.applied = min(fed.applied, taken)
    report.duplicate = taken - report.applied
    report.players, report.sessions = fed.after.players, fed.after.sessions
    report.clock = format_time(fed.after.clock) if fed.after.clock else None
    report.rebuilt, report.gaps = fed.rebuilt, report_gaps(fed.after.timeline, store.game)
    if of_erased:
        report.notes.append(f"{of_erased:,} rows were left out, because their players have been erased.")
    if fed.rebuilt and not fed.late_ids:
        report.notes.append("The files reach behind the clock, so all history was learned again, in order of time.")
    elif fed.rebuilt:
        report.notes.append("Links and exclusions were resolved first, and then all history was learned.")
    elif fed.late_ids:
        report.notes.append(
            "Links or exclusions in the files come after play that they change, and the log no longer holds all of "
            "the history. Players are counted rightly, but what was learned from that play stays. To learn it again, "
            "run `onemore rebuild FILE…` with an export of the whole history."
        )
    report.notes += [gap.message for gap in report.gaps[-_GAPS_NOTED:]]
    if len(report.gaps) > _GAPS_NOTED:
        report.notes.append(f"The feed has {len(report.gaps):,} gaps in all, which `onemore status` lists.")
    fields = report.model_dump(include={"applied", "duplicate", "rejected"})
    text = "Imported: %(applied)d applied, %(duplicate)d duplicate, %(rejected)d rejected."
    logger.info(text, fields, extra={"event": "import", **fields})
    return report, rejected


def rejected_rows(history: History) -> Iterator[RejectedRow]:
    return (RejectedRow(each.file, each.line, each.code, each.message, each.text) for each in history.rejections())


def _report(history: History, notes: list[str], rejected: Iterator[RejectedRow]) -> ImportReport:
    reasons = Counter[str]()
    examples: list[dict[str, object]] = []
    for row in rejected:
        reasons[row.code] += 1
        if reasons[row.code] <= 3 and len(examples) < _EXAMPLES:
            examples.append(row._asdict())
    days, body = history.days, _without_stragglers(history.days)
    if body and (early := sum(day.events for day in days if day.last < body[0].first)):
        notes.append(f"{early:,} events are dated long before the rest, from {format_time(days[0].first)}.")
    if body and (late := sum(day.events for day in days if day.first > body[-1].last)):
        notes.append(f"{late:,} events are dated long after the rest, up to {format_time(days[-1].last)}.")
    return ImportReport(
        rows=history.rows,
        events=history.events,
        traits=history.traits,
        skipped=history.skipped,
        rejected=reasons.total(),
        rejected_by_reason=dict(reasons),
        rejected_examples=examples,
        players=history.players,
        first=format_time(days[0].first) if days else None,
        last=format_time(days[-1].last) if days else None,
        notes=notes,
    )


def _without_stragglers(days: Sequence[EventDay]) -> Sequence[EventDay]:
    """Stragglers are under 1% of the events, at either end, and over 30 days from the rest."""
    few, start, stop, before = _STRAGGLER_SHARE * (total := sum(day.events for day in days)), 0, len(days), 0
    for index, (day, following) in enumerate(pairwise(days), 1):
        before += day.events
        if following.first - day.last > _STRAGGLER_GAP:
            if before < few:
                start = index
            elif total - before < few:
                stop = min(stop, index)
    return days[start:stop]
