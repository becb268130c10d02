"""`onemore rebuild`: from the log, and from files where the log no longer holds the early history."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from consumers.jobs.rebuild.generation import OnProgress, RebuildPlan, lacks_history, rebuild_anew
from consumers.jobs.rebuild.identities import carried_link
from consumers.log import Entry, Log, OffsetRange
from consumers.log.partitioning import twin_digest
from consumers.log.reading import read_ranges
from consumers.models.analytics.calendar import as_date
from consumers.models.analytics.counters import ACTIVE, CounterTable
from consumers.players.days import day_of
from consumers.players.links import erased_until, is_account
from consumers.players.player import SentAs
from consumers.runtime.wall_clock import now
from consumers.store.counters import read_counters
from consumers.store.keys import GameKeys
from consumers.store.lease import Lease
from consumers.store.namespace import Identity, Store, read_identity, stored_game
from consumers.store.players import read_erasures, read_links
from consumers.store.server import Server
from consumers.store.totals import Totals
from consumers.worker.control import Erasure, encode
from schemas.events import parse_event
from schemas.game import Game
from schemas.problems import BadInput, Problem, Rejected
from service.importer.files.history import History
from service.importer.importing import ErasedRows
from service.ingest.feed import HistoryWriter

_BUSY = "Another rebuild is running, or an import. Wait until it has finished."


def rebuild(
    game: Game,
    server: Server,
    log: Log,
    *,
    shards: int | None,
    force: bool,
    progress: OnProgress,
    history: History | None = None,
    cut: int = 0,
) -> Totals:
    """Events before `cut` come from the history, and later ones from the log. What is live changes only at the end."""
    with _leases(server, game) as live:
        new = Identity.of(game, log, shards, replacing=live.identity)
        lacking = lacks_history(live.identity, log)
        if lacking and not force and history is None:
            raise Problem(
                f"The log does not hold all that the store was made from: {lacking}. A rebuild would forget what is "
                "missing. Name files that hold it, as in `onemore rebuild FILE…`, or add --force to do without."
            )
        if history and not history.events:
            raise BadInput("The files hold no event from before the cut, so nothing was rebuilt.")
        logged_from = max(cut, _first_logged(log)) if history and lacking else cut
        if history and not force and (days := _days_left_out(live, history, logged_from)):
            raise Problem(
                f"Nothing was rebuilt. Files stand for all play before the cut or the log's start, and have none on "
                f"{len(days):,} of the days that the store has, from {as_date(days[0])} to {as_date(days[-1])}. Name a "
                "whole export, or add --force to forget those days. To add files to the history, use `onemore import`."
            )
        writer = HistoryWriter(log, new.shards, "backfill")
        if history or lacking:
            _carry_over(live, writer, new.shards)
        for item in ErasedRows(live).others(history) if history else ():
            writer.write(item)
        writer.flush()
        return rebuild_anew(live, new, log, RebuildPlan(force, 0, writer.starts, cut if history else 0), progress)


@contextmanager
def _leases(server: Server, game: Game) -> Iterator[Store]:
    keys = GameKeys(game.name)
    with Lease(server, keys, "clock", task=True).held(_BUSY), Lease(server, keys, "rebuild", task=True).held(_BUSY):
        identity = read_identity(server, game.name)
        assert identity
        yield Store(server, identity, game)


def _days_left_out(live: Store, history: History, logged_from: int) -> list[int]:
    zone = stored_game(live.identity).timezone
    held = {day_of(time, zone) for day in history.days for time in (day.first, day.last)}
    [days] = read_counters(live, [CounterTable("days")])
    end = day_of(logged_from, zone)
    return sorted(day for day, row in days.items() if row[ACTIVE] and day < end and day not in held)


def _first_logged(log: Log) -> int:
    """The earliest time among the oldest events that the log still holds."""
    oldest = {each: OffsetRange(start, min(start + 1_000, end)) for each, (start, end) in log.offset_ranges().items()}
    first = now()
    for record in (record for batch in read_ranges(log, oldest) for record in batch.records if record.kind == "event"):
        with suppress(Rejected):
            event = parse_event(record.value, record.received)
            first = first if event.link else min(first, event.time)
    return first


def _carry_over(live: Store, writer: HistoryWriter, shards: int) -> None:
    """The erasures and links that the log may have lost, and that no export holds."""
    erased = read_erasures(live)
    for (shard, key), player in erased.items():
        only_the_guest = not erased_until(player, erased.get((shard, twin_digest(key))), "account")
        erasure = Erasure(key, player.erased, guest=only_the_guest, account=is_account(player))
        # A digest does not tell its shard under another number of them.
        for each in [shard] if shards == live.shards else range(shards):
            writer.add(Entry(each, encode(erasure), kind="erasure", source="backfill"))
    for guest, account in read_links(live):
        time = max(guest.erased, account.erased) + 1
        writer.add(carried_link(guest.id, account.id, time, shards, bare=guest.sent_as == SentAs.LINK_ONLY))
