"""The one way to load history: compute players and models from the archive, and make them the live generation.

An import, a new definition, an emptied Redis and an upgrade all end in `rebuild`. The old generation keeps answering
until the new one is whole, so an interrupted rebuild changes nothing.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from msgspec.structs import replace

from consumers.archive import Archive, Progress
from consumers.history import History, open_history, update_parts
from consumers.history.links import settle_claims
from consumers.history.players import build_players, missing_values, recent_event_ids
from consumers.history.sessions import Chunk, SessionColumns
from consumers.history.uncounted import in_one_currency
from consumers.jobs.archiver import Archiver, accept_loss
from consumers.jobs.checks import publish_uncounted
from consumers.jobs.learning import OnProgress, learn_history
from consumers.jobs.ranker import Ranker
from consumers.jobs.system import System, record_identity, record_learned, recorded_identity, recorded_learned
from consumers.messaging.ledger import restore_ledger
from consumers.models.learned import Learned
from consumers.players.timeline import GameTimeline
from consumers.runtime.wall_clock import now
from consumers.store.archived import mirror_progress
from consumers.store.fence import Conflict
from consumers.store.lease import is_worker_running, rebuild_lease
from consumers.store.models import ModelStore, read_trainer_state
from consumers.store.namespace import (
    Identity,
    Store,
    StoreLost,
    definition_of,
    drop_generations,
    name_of,
    read_identity,
    switch,
)
from consumers.store.totals import Totals, read_totals
from consumers.worker.loading import GenerationLoader
from consumers.worker.loop import Worker
from schemas.errors import OnemoreError, Unavailable
from schemas.game import Game
from schemas.play import LIST_VERSION

logger = logging.getLogger("onemore")
HANDOVER = 2.0
"""The seconds for which the old generation stays, while running processes notice the switch."""
_TRIES_TO_SETTLE = 10
_OVERTAKEN = "The store changed during the rebuild, which was given up. Nothing is lost. Run it again."


def rebuild(
    system: System,
    game: Game | None = None,
    *,
    clock: int = 0,
    force: bool = False,
    progress: OnProgress | None = None,
    change: Callable[[Archive, Game], None] | None = None,
) -> Totals:
    """Learn all of the archive again and switch to the result. It waits for any other rebuild to end.

    `game` is a new definition. The watermark ends at the last play, at the live watermark or at `clock`, whichever is
    latest. `force` accepts that the log or the archive is not the one that the store was made from, or has lost
    records.
    `change` commits an import first. It runs under the same lease, so the trainer does not rebuild for it as well.
    """
    with exclusively(system):
        archive = system.any_archive(create=True) if force else system.archive
        previous = latest_identity(system, archive)
        assert previous, "A store is created before it is rebuilt."
        if force:
            accept_loss(archive, system.log)
        rules = game or previous.game
        with closing(Archiver(archive, system.log, rules, previous.shards, system.namespace.server)) as archiver:
            archiver.drain()
            if change:
                change(archive, rules)
                archiver.drain()  # An import may name guests of an erased account, who are now erased too.
        # A setting such as the global holdout may have been edited meanwhile.
        game = game or (latest_identity(system, archive) or previous).game
        return build_generation(system, game, previous.shards, clock=clock, progress=progress)


@contextmanager
def exclusively(system: System) -> Iterator[None]:
    """Hold the lease that lets one process at a time build a generation."""
    try:
        with rebuild_lease(system.namespace.server, system.namespace.keys).held("another import or rebuild"):
            yield
    except Conflict:
        raise Unavailable(
            "Redis lost writes during the rebuild, which was given up. The archive is unharmed. Run it again."
        ) from None


def build_generation(
    system: System, game: Game, shards: int, *, clock: int = 0, relearn: bool = True, progress: OnProgress | None = None
) -> Totals:
    """Build the next generation from the archive as it stands, and switch to it. The caller is `exclusively` at work.

    Unless it must `relearn`, the models go on from the trainer's recorded state, if that is still valid.
    """
    archive, server, log = system.any_archive(), system.namespace.server, system.log
    live, previous = read_identity(server, game.name), latest_identity(system, archive)
    earlier = _earlier_totals(system, live) if live else None
    logger.info("Rebuilding from the archive." if previous else "Making a new store.", extra={"event": "rebuild"})
    # An interrupted rebuild, or a partial loss of Redis, may have left keys under the number that this one will take.
    drop_generations(server, game.name, keep=live.generation if live else None)

    archived = archive.progress()
    if previous is None and archived == Progress() and not archive.last_erasure():
        # A new store has no history to read, and every first command would pay for reading it.
        store, learned = Store(server, _next_identity(system, None, game, shards, archived), game), Learned()
        GenerationLoader(store).finish(learned.timeline, {})
        ModelStore(store).start(learned)
    else:
        store, learned = _load(system, game, shards, previous, earlier, clock, relearn=relearn, progress=progress)

    _record_watermark(archive, shards, learned.timeline.clock)

    # Apply what the log has gained since that version of the archive, and rank the players.
    mirror_progress(server, store.keys, archive.progress)
    restore_ledger(store, archive)
    _catch_up(system, store)

    # Switch. The archive comes first: if this process dies between the two, the trainer sees that Redis trails it.
    counted = _lessons_counted(system, archive, live or previous)
    identity = replace(store.identity, forgotten_lessons=max(counted - learned.state.lessons, 0))
    current = read_identity(server, game.name)
    if (current and current.generation) != (live and live.generation):
        raise OnemoreError(_OVERTAKEN)  # This process stalled for longer than its lease, and another has rebuilt.
    if current and current != live and current.fingerprint == identity.fingerprint:
        identity = replace(identity, definition=current.definition, defined_at=current.defined_at)
    record_learned(archive, identity.generation, learned)
    record_identity(archive, identity)
    if not switch(server, current, identity):
        raise OnemoreError(_OVERTAKEN)
    system.namespace.refresh()
    logger.info("The rebuilt state is live.", extra={"event": "rebuilt", "generation": identity.generation})
    if live:
        if system.may_have_readers and ((earlier and earlier.players) or is_worker_running(server, store.keys)):
            time.sleep(HANDOVER)
        drop_generations(server, game.name, keep=identity.generation)
    return read_totals(store, log.offset_ranges())


def _load(
    system: System,
    game: Game,
    shards: int,
    previous: Identity | None,
    earlier: Totals | None,
    clock: int,
    *,
    relearn: bool,
    progress: OnProgress | None,
) -> tuple[Store, Learned]:
    """Write the players of one version of the archive to a new generation, and learn its sessions."""
    archive = system.any_archive()
    update_parts(archive, game)
    with _settled_history(archive, game) as history:
        if (in_one := in_one_currency(history)) != game:
            return _load(system, in_one, shards, previous, earlier, clock, relearn=True, progress=progress)
        identity = _next_identity(system, previous, game, shards, history.progress)
        recorded = None if relearn else _reusable_models(archive, previous, identity)
        if previous and recorded:
            identity = replace(identity, batch=previous.batch, late=previous.late, built_at=previous.built_at)
        if history.baseline and (losses := history.baseline.losses()):
            logger.warning(
                "The play from before the upgrade is kept only as totals, under the definition of that time. So these "
                "follow only from later play: %s. To apply them to all of it, run `onemore rebuild FILE… --cut TIME` "
                "with an export of the history.",
                "; ".join(losses),
            )
        store = Store(system.namespace.server, identity, game)
        return store, _fill(store, history, _watermark(clock, history.progress, earlier), recorded, earlier, progress)


@contextmanager
def _settled_history(archive: Archive, game: Game) -> Iterator[History]:
    """Open a version of the archive in which every claim of a link has been decided.

    The new generation never sees the records of that version, so it would lack a link that the archiver committed
    just after the claims were settled. Each further try has only the last moment's claims to settle.
    """
    settled = None
    for tries_left in reversed(range(_TRIES_TO_SETTLE)):
        batch = archive.progress().batch
        settle_claims(archive, settled)
        settled = batch
        with open_history(archive, game) as history:
            if history.progress.batch == settled or not tries_left:
                yield history
                return


def _fill(
    store: Store,
    history: History,
    clock: int,
    recorded: Learned | None,
    earlier: Totals | None,
    progress: OnProgress | None,
) -> Learned:
    loader = GenerationLoader(store)

    def load_players(chunk: Chunk, sessions: SessionColumns, timeline: GameTimeline) -> None:
        loader.add_players(build_players(history, chunk, sessions, timeline.too_late_until))

    learned = learn_history(history, clock, progress, load_players, recorded)
    loader.add_event_ids(recent_event_ids(history, learned.timeline.too_late_until))
    loader.add_erasures(history.db.execute("SELECT shard, digest, time, guest FROM erasures").fetchall())
    # This is a Prometheus counter, so it must not fall, though erased players' events are no longer there to count.
    missing = missing_values(history)
    for name, count in (earlier.unusable if earlier else {}).items():
        missing[name] = max(missing.get(name, 0), count)
    loader.finish(learned.timeline, missing)
    publish_uncounted(store, history)
    ModelStore(store).start(learned)
    return learned


def latest_identity(system: System, archive: Archive) -> Identity | None:
    """Return the later of the identities that Redis and the archive hold. Either may have lost the last generation."""
    known = [read_identity(system.namespace.server, system.wiring.game), recorded_identity(archive)]
    return max(filter(None, known), key=lambda each: (each.generation, each.defined_at), default=None)


def _earlier_totals(system: System, live: Identity) -> Totals | None:
    with suppress(StoreLost):
        return read_totals(Store(system.namespace.server, live, live.game))
    return None


def _lessons_counted(system: System, archive: Archive, identity: Identity | None) -> int:
    """Return the value that the Prometheus counter of lessons has in a generation, as far as that is still known."""
    if identity is None:
        return 0
    try:
        lessons = read_trainer_state(Store(system.namespace.server, identity, identity.game)).lessons
    except StoreLost:
        recorded = recorded_learned(archive, identity.generation)
        lessons = recorded.state.lessons if recorded else 0
    return lessons + identity.forgotten_lessons


def _next_identity(system: System, previous: Identity | None, game: Game, shards: int, archived: Progress) -> Identity:
    ranges = system.log.offset_ranges()
    return Identity(
        generation=previous.generation + 1 if previous else 1,
        fingerprint=game.fingerprint(),
        definition=definition_of(game),
        defined_at=now(),
        shards=shards,
        log=system.log.identity,
        archive=system.any_archive().id,
        redis=name_of(system.namespace.server),
        starts={each: archived.positions.get(each, offsets.start) for each, offsets in ranges.items()},
        batch=archived.batch,
        imports=archived.imports,
        late=archived.late,
        built_at=now(),
        play_list=LIST_VERSION,
    )


def _reusable_models(archive: Archive, previous: Identity | None, identity: Identity) -> Learned | None:
    """Return the trainer's recorded state, if it was learned from the same imports under the same definition."""
    # A store that is being upgraded has no list yet. The upgrade records its models only if the list changes nothing.
    if previous is None or previous.play_list not in ("", identity.play_list):
        return None
    if (previous.fingerprint, previous.imports) == (identity.fingerprint, identity.imports):
        return recorded_learned(archive, previous.generation)
    return None


def _watermark(clock: int, archived: Progress, earlier: Totals | None) -> int:
    """Return the new generation's watermark. A tick from the future came from a wrong clock, and is ignored."""
    ticks = [*archived.ticked.values(), earlier.timeline.clock if earlier else 0]
    return max([clock, *(tick for tick in ticks if tick <= now())])


def _record_watermark(archive: Archive, shards: int, clock: int) -> None:
    """Count the new watermark as an archived tick. History moves it without one, and the archiver judges by ticks.

    Otherwise the workers would pass over events that the archiver does not count as late, and no rebuild would follow.
    """

    def with_tick(progress: Progress) -> Progress:
        return replace(progress, ticked={shard: max(progress.ticked.get(shard, 0), clock) for shard in range(shards)})

    if any(archive.progress().ticked.get(shard, 0) < clock for shard in range(shards)):
        archive.amend_progress(with_tick)


def _catch_up(system: System, store: Store) -> None:
    """Apply what the log has gained during the rebuild.

    Each round applies what came during the last one, so that the switch sets answers back by moments only.
    """
    log, worker = system.log, None
    try:
        for ranks in (False, True, False):
            ranges = log.offset_ranges()
            while read_totals(store, ranges).worker_lag(ranges):
                worker = worker or Worker(lambda: store, log, shared=False)
                worker.step()
            if ranks:
                Ranker(store).rank()
    finally:
        if worker:
            worker.close()
