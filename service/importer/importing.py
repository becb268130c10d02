"""Commits history to the archive, rebuilds from it, and accounts for every row."""

import logging
from collections.abc import Iterable, Sequence
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING, Any

from consumers.archive import Archive, Removal, Tombstone
from consumers.archive.engine import Connection, load, scalar
from consumers.archive.events import judged
from consumers.log.partitioning import key_of_digest, player_key
from consumers.migrations.reimport import replaced_rows
from consumers.players.days import day_of
from consumers.players.timeline import GameTimeline
from consumers.runtime.wall_clock import now
from schemas.errors import BadInput, OnemoreError
from schemas.events import guest_twin
from schemas.game import Game
from schemas.imports import ImportReport, RejectedRow
from schemas.status import Uncounted
from schemas.times import DAY, HOUR, MINUTE, format_time
from service.importer.history import EventDay, History, history_of
from service.importer.staging import SPELLING_LINK

if TYPE_CHECKING:
    from consumers.history.baseline import BaselineHeader
    from consumers.jobs.learning import OnProgress
    from consumers.jobs.system import System
    from consumers.store.totals import Totals

logger = logging.getLogger("onemore")
_GAPS_NOTED = 5
_STRAGGLER_GAP = 30 * DAY
_STRAGGLER_SHARE = 0.01
_EXAMPLES = 10
_NAMES_NOT_PLAY = 50
_EXAMPLES_OF_A_CODE = 3
_ROWS_AT_ONCE = 10_000
_QUARTER_HOUR = 15 * MINUTE  # Every time zone's midnight is on a quarter of an hour.
_ERASED = "The player has been erased, and this row is from before that."

# A row's number is an id only together with its time, as "7@TIME". But a copy of that row may have come live, or in a
# later part of the table, where its number was taken as a plain id. There is one row here for each such copy.
_OTHER_IDS = """
    CREATE OR REPLACE TEMP TABLE other_ids AS
    WITH stored AS NOT MATERIALIZED (
        SELECT coalesce(player_id, guest_id) AS sender, name, epoch_us(time) AS time, id
        FROM events WHERE source <> 'import-1.x'
    ),
    with_time AS (FROM stored WHERE $has_plain_ids AND contains(id, '@') AND regexp_full_match(id, '[0-9]+@[0-9]+')),
    plain AS (
        FROM stored
        UNION ALL
        SELECT sender, name, time, id FROM parts
        WHERE (sender, name, id || '@' || time) NOT IN (SELECT (sender, name, id) FROM with_time)
    )
    SELECT sender, name, time, split_part(id, '@', 1) AS staged_id, id FROM with_time
    UNION
    SELECT sender, name, time, id || '@' || time, id FROM plain
    WHERE $has_numbered_rows AND regexp_full_match(id, '[0-9]{1,9}')"""

# One row for each guest's event in the files that the archive has under `player_id` with `maybe_guest`, as it has all
# that release 1.x received. The rule for duplicates keeps the two roles apart, so it would miss these copies.
_SENT_IN_DOUBT = f"""
    CREATE OR REPLACE TEMP TABLE sent_in_doubt AS
    SELECT DISTINCT guests.sender, guests.name, guests.time, guests.id
    FROM (FROM file_rows WHERE role = 'guest' AND $has_guests) AS guests
    SEMI JOIN (FROM events WHERE maybe_guest AND source <> 'import-1.x') AS stored
        ON (stored.player_id, stored.name, stored.id) = (guests.sender, guests.name, guests.id)
            AND epoch_us(stored.time) // {DAY} = guests.time // {DAY}"""

# The staged rows under the ids and roles that their copies have, less the links between spellings that need no commit.
_ARRIVING = """
    CREATE OR REPLACE TEMP VIEW arriving AS
    SELECT staged.* REPLACE (
        coalesce(other.id, staged.id) AS id,
        coalesce(doubt.sender, player_id) AS player_id,
        if(doubt.sender IS NULL, guest_id, NULL) AS guest_id,
        maybe_guest OR doubt.sender IS NOT NULL AS maybe_guest
    )
    FROM staged
    LEFT JOIN other_ids AS other
        ON other.sender = coalesce(player_id, guest_id) AND other.name = staged.name
            AND other.time = epoch_us(staged.time) AND other.staged_id = staged.id
    LEFT JOIN sent_in_doubt AS doubt
        ON doubt.sender = if(player_id IS NULL, guest_id, NULL) AND doubt.name = staged.name
            AND doubt.time = epoch_us(staged.time) AND doubt.id = staged.id
    WHERE staged.type <> 'link' OR staged.id NOT IN (FROM needless_links)"""

# The rows of the files with the keys by which tombstones find them. An id without any tombstone has the key 0.
_KEYED_ROWS = """(
    SELECT file, line, id, type, role = 'unknown' AS maybe_guest, make_timestamptz(time) AS time,
        if(role = 'guest', NULL, coalesce(senders.key, 0)) AS player_key,
        if(role = 'guest', senders.twin_key, guests.twin_key) AS twin_key
    FROM file_rows
    LEFT JOIN erased_ids AS senders ON senders.spelling = sender
    LEFT JOIN erased_ids AS guests ON guests.spelling = guest
)"""


def preview(history: History) -> ImportReport:
    """Report what the files hold, without a store."""
    days, notes = history.days, list(history.notes)
    body = _without_stragglers(days)
    if body and (early := sum(day.events for day in days if day.last < body[0].first)):
        notes.append(f"{early:,} events are dated long before the rest, from {format_time(days[0].first)}.")
    if body and (late := sum(day.events for day in days if day.first > body[-1].last)):
        notes.append(f"{late:,} events are dated long after the rest, up to {format_time(days[-1].last)}.")
    return ImportReport(
        rows=history.rows,
        events=history.events,
        traits=history.traits,
        skipped=history.skipped,
        rejected=history.rejected,
        rejected_by_reason=dict(history.rejected_by_reason),
        rejected_examples=_examples(history.rejections()),
        players=history.players,
        first=format_time(days[0].first) if days else None,
        last=format_time(days[-1].last) if days else None,
        notes=notes,
        uncounted=Uncounted(not_play=dict(islice(history.not_play.items(), _NAMES_NOT_PLAY))),
    )


def import_history(
    system: "System", history: History, *, clock: int = 0, progress: "OnProgress | None" = None
) -> ImportReport:
    """Add history to the archive in one commit, and rebuild. The watermark goes on to `clock`, if that is later."""
    from consumers.jobs.rebuild import rebuild
    from consumers.store.totals import read_uncounted

    reports: list[ImportReport] = []

    def commit(archive: Archive, game: Game) -> None:
        reports.append(archive_history(archive, game, history))

    totals = rebuild(system, clock=clock, progress=progress, change=commit)
    [report] = reports
    report.rebuilt, report.uncounted = True, read_uncounted(system.namespace.current())
    note_outcome(report, totals.players, totals.sessions, totals.timeline, system.namespace.current().game)
    fields = report.model_dump(include={"applied", "duplicate", "rejected"})
    text = "Imported: %(applied)d applied, %(duplicate)d duplicate, %(rejected)d rejected."
    logger.info(text, fields, extra={"event": "import", **fields})
    return report


def note_outcome(report: ImportReport, players: int, sessions: int, timeline: GameTimeline, game: Game) -> None:
    """Add to a report what is known only once the history has been learned."""
    from consumers.models.feed.report import report_gaps

    report.players, report.sessions = players, sessions
    report.clock = format_time(timeline.game_clock()) if timeline.game_clock() else None
    report.gaps = report_gaps(timeline, game)
    report.notes += [gap.message for gap in report.gaps[-_GAPS_NOTED:]]
    if len(report.gaps) > _GAPS_NOTED:
        report.notes.append(f"The feed has {len(report.gaps):,} gaps in all, which `onemore status` lists.")


def load_events(
    system: "System", events: Iterable[dict[str, Any]], *, clock: int = 0, progress: "OnProgress | None" = None
) -> ImportReport:
    """Import events that have the form in which they are sent, in any order."""
    with history_of(events, system.namespace.current().game, now()) as history:
        return import_history(system, history, clock=clock, progress=progress)


def rebuild_from_files(
    system: "System",
    history: History | None,
    game: Game | None = None,
    *,
    cut: int = 0,
    force: bool = False,
    progress: "OnProgress | None" = None,
) -> "Totals":
    """Replace the archive's events before `cut` with the history, in one commit, and rebuild.

    With `force`, the files may lack days that the archive has, and rows that are dated in the future are removed too.
    They can only have been accepted by a machine whose date was wrong.
    """
    from consumers.history.baseline import drop_replaced_baseline
    from consumers.jobs.rebuild import rebuild

    if history and not history.events:
        raise BadInput("The files hold no event from before the cut, so nothing was rebuilt.")
    conditions = [f"type IN ('event', 'session') AND epoch_us(time) < {cut:d}"] if history else []
    if force:
        conditions.append(f"epoch_us(time) > {now() + HOUR:d}")
    removal = Removal(" OR ".join(f"({condition})" for condition in conditions), replaces_baseline=bool(history))

    def commit(archive: Archive, game: Game) -> None:
        if history:
            if not force:
                _check_days(archive, game, history, cut)
            archive_history(archive, game, history, remove=removal)
        elif force:
            with history_of((), game, now()) as nothing:
                archive_history(archive, game, nothing, remove=removal)

    totals = rebuild(system, game, force=force, progress=progress, change=commit)
    drop_replaced_baseline(system.archive)
    return totals


def archive_history(archive: Archive, game: Game, history: History, *, remove: Removal | None = None) -> ImportReport:
    """Add history to the archive in one commit, and report what became of its rows.

    The commit also removes the rows that `remove` names or, without it, those that release 1.x made of the same rows.
    Rows of erased players are added to `history.rejections()`.
    """
    db, rejected = history.db, dict(history.rejected_by_reason)
    if not remove:
        _refuse_overlap(archive, game, history)
    report = preview(history)
    tombstones = archive.erasures()
    with archive.read(db) as reading:
        since = history.days[0].first - DAY if history.days else now()
        reading.attach_events("events", since=min(since, scalar(db, "SELECT min(time) FROM spellings") or since))
        _find_disguised_copies(history)
        db.execute("CREATE OR REPLACE TEMP TABLE needless_links (id VARCHAR)")
        if tombstones:
            _list_erased_rows(history, tombstones)
        spelling_links = _count_new_spelling_links(db)
        exports = [number for number, file in enumerate(history.files) if file.is_export]
        older = None if remove else replaced_rows(db, "file_rows", exports, game.timezone)
    db.execute(_ARRIVING)
    if remove:
        from consumers.history.links import settle_claims

        settle_claims(archive)  # Links outlast the events that made them.
    if tombstones:
        _note_erased_claims(archive, db)
    added = archive.add_events(db, "arriving", horizon=game.horizon, rejected=rejected, remove=remove or older)
    if archive.last_erasure() > len(tombstones):
        _note_erased_claims(archive, db)  # An erasure that finished meanwhile could not see the files' claims.

    report.applied, report.duplicate, report.replaced = added.applied - spelling_links, added.duplicate, added.replaced
    if added.erased:
        report.rejected += added.erased
        report.rejected_by_reason["erased"] = added.erased
        report.rejected_examples = _examples(history.rejections())
        report.notes.append(f"{added.erased:,} rows were left out, because their players have been erased.")
    if older and added.replaced:
        report.notes.append(
            f"{added.replaced:,} rows had been imported by an earlier release, and replaced what it made of them."
        )
    return report


def _note_erased_claims(archive: Archive, db: Connection) -> None:
    from consumers.jobs.erasure.tombstones import note_erased_claims

    note_erased_claims(archive, db, "arriving")


def _find_disguised_copies(history: History) -> None:
    """Look for the copies that have another id or role in the archive. Most files can have none, and scan nothing."""
    db = history.db

    def has_row(condition: str) -> bool:
        return bool(scalar(db, f"SELECT count(*) FROM (FROM parts WHERE {condition} LIMIT 1)"))

    has_numbered_rows = any(file.is_numbered for file in history.files)
    has_plain_ids = has_row("try_cast(id AS INTEGER) >= 0")
    db.execute(_OTHER_IDS, {"has_numbered_rows": has_numbered_rows, "has_plain_ids": has_plain_ids})
    db.execute(_SENT_IN_DOUBT, {"has_guests": has_row("role = 'guest'")})


def _find_baseline(archive: Archive, game: Game) -> "BaselineHeader | None":
    if (progress := archive.progress()).baseline is None:
        return None
    from consumers.history.baseline import find_baseline

    baseline = find_baseline(archive, progress, game)
    return baseline.header if baseline else None


def _refuse_overlap(archive: Archive, game: Game, history: History) -> None:
    """Refuse files that reach into a baseline, which has no events with which theirs could be compared."""
    if history.days and (baseline := _find_baseline(archive, game)) and history.days[0].first <= baseline.until:
        raise OnemoreError(
            f"Nothing was imported. The files reach back to {format_time(history.days[0].first)}, and the play up to "
            f"{format_time(baseline.until)} is kept as totals from before the upgrade, so some would count twice. "
            "Import only later events, or replace those totals by running `onemore rebuild FILE… --cut TIME` with an "
            "export of the whole history."
        )


def _list_erased_rows(history: History, tombstones: Sequence[Tombstone]) -> None:
    """Add the rows that the archive is going to drop to the history's rejections, without their text."""
    db, erased = history.db, {key_of_digest(tombstone.digest) for tombstone in tombstones}
    found: list[tuple[str, int, int]] = []
    db.execute("SELECT sender FROM parts UNION SELECT guest FROM parts WHERE guest IS NOT NULL")
    while ids := db.fetchmany(_ROWS_AT_ONCE):
        keyed = ((spelling, player_key(spelling), player_key(guest_twin(spelling))) for (spelling,) in ids)
        found += (each for each in keyed if not erased.isdisjoint(each[1:]))
    if not found:
        return
    types = {"spelling": "VARCHAR", "key": "BIGINT", "twin_key": "BIGINT"}
    db.execute("DROP TABLE IF EXISTS erased_ids")
    load(db, "erased_ids", dict(zip(types, zip(*found, strict=True), strict=True)), types)
    rows = f"FROM ({judged(_KEYED_ROWS, 'erasures')}) WHERE is_erased"
    db.execute(f"INSERT INTO needless_links SELECT id {rows} AND file IS NULL")
    db.execute(f"SELECT file, line {rows} AND file IS NOT NULL ORDER BY ALL")
    places = chain.from_iterable(iter(lambda: db.fetchmany(_ROWS_AT_ONCE), []))
    history.list_rejected(RejectedRow(history.files[file].name, line, "erased", _ERASED, "") for file, line in places)


def _count_new_spelling_links(db: Connection) -> int:
    """Count the links between spellings that the archive lacks. They are no rows of the files, and are not reported."""
    if not scalar(db, "SELECT count(*) FROM spellings WHERE is_linked"):
        return 0
    db.execute(
        f"INSERT INTO needless_links SELECT id FROM events WHERE type = 'link' AND starts_with(id, '{SPELLING_LINK}')"
    )
    return int(scalar(db, "SELECT count(*) FROM file_rows WHERE file IS NULL AND id NOT IN (FROM needless_links)"))


def _check_days(archive: Archive, game: Game, history: History, cut: int) -> None:
    """Refuse files that have nothing on a day before the cut on which the archive has play."""

    def days(db: Connection, times: str) -> set[int]:
        quarters = db.execute(f"SELECT DISTINCT time // {_QUARTER_HOUR} FROM ({times})").fetchall()
        return {day_of(quarter * _QUARTER_HOUR, game.timezone) for (quarter,) in quarters}

    with archive.read() as reading:
        play = f"SELECT epoch_us(time) AS time FROM events WHERE name IS NOT NULL AND epoch_us(time) < {cut:d}"
        stored = days(reading.db, play)
    if baseline := _find_baseline(archive, game):
        from consumers.history.baseline import played_days

        if cut < baseline.archived_from:
            raise OnemoreError(
                f"Nothing was rebuilt. The archive has every event only from {format_time(baseline.archived_from)} on, "
                f"so the play after the cut at {format_time(cut)} would be incomplete. Name files that reach that "
                "time, with a cut no earlier than it, or add --force to forget what lies between."
            )
        stored |= played_days(archive)
    held = days(history.db, "SELECT time FROM parts WHERE name IS NOT NULL")
    if lacking := sorted(day for day in stored - held if day < day_of(cut, game.timezone)):
        first, last = (format_time(day * DAY)[:10] for day in (lacking[0], lacking[-1]))
        raise OnemoreError(
            f"Nothing was rebuilt. Files stand for all play before the cut, and have none on {len(lacking):,} of the "
            f"days that the store has, from {first} to {last}. Name a whole export, or add --force to forget those "
            "days. To add files to the history, use `onemore import`."
        )


def _examples(rejections: Iterable[RejectedRow]) -> list[dict[str, Any]]:
    examples: list[dict[str, Any]] = []
    for row in rejections:
        if sum(example["code"] == row.code for example in examples) < _EXAMPLES_OF_A_CODE:
            examples.append(row._asdict())
        if len(examples) == _EXAMPLES:
            break
    return examples


def _without_stragglers(days: Sequence[EventDay]) -> Sequence[EventDay]:
    """Leave out the days of stragglers, which are under 1% of the events, at either end, and over 30 days from the
    rest.
    """
    total = sum(day.events for day in days)
    few = _STRAGGLER_SHARE * total
    start, stop, before = 0, len(days), 0
    for index, (day, following) in enumerate(pairwise(days), 1):
        before += day.events
        if following.first - day.last > _STRAGGLER_GAP:
            if before < few:
                start = index
            elif total - before < few:
                stop = min(stop, index)
    return days[start:stop]
