"""Upgrades a store of format 1 or 2: it copies the log into the archive, and rebuilds from there.

A process may be killed anywhere, and the next one goes on. The `Plan` in the archive fixes how much of the log is old,
and counts the steps that are done. Each step is safe to repeat, and the old state stays until the new one is live.
"""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import closing
from functools import cached_property

import msgspec
from msgspec.structs import replace

from consumers.archive import Archive, Progress, Tombstone
from consumers.archive.engine import Connection
from consumers.history.links import Claim, record_accepted
from consumers.history.parts import names_not_play
from consumers.jobs.archiver import Archiver
from consumers.jobs.erasure.tasks import Request, add_tasks
from consumers.jobs.erasure.tombstones import Tombstones
from consumers.jobs.rebuild import build_generation, exclusively
from consumers.jobs.system import System, record_learned, recorded_identity
from consumers.log import OffsetRange
from consumers.log.embedded import EmbeddedLog
from consumers.log.partitioning import address, digest_in, shard_at, twin_digest
from consumers.log.reading import logged_shards
from consumers.messaging.ledger import replace_ledger
from consumers.messaging.results import measure_all
from consumers.migrations.experiments import read_experiments
from consumers.migrations.old_log import OldLog
from consumers.migrations.old_store import OldIdentity, OldStore
from consumers.migrations.veterans import keep_as_baseline
from consumers.players.unknown_fields import capped
from consumers.runtime.wall_clock import now
from consumers.store import snapshots
from consumers.store.archived import KeptRejection, keep_rejections
from consumers.store.fence import swap
from consumers.store.keys import GAMES
from consumers.store.lease import Lease
from consumers.store.namespace import FORMAT, Identity, Store, definition_of, drop_generations, name_of, read_identity
from consumers.worker.control import Erasure
from schemas.errors import OnemoreError
from schemas.game import Game
from schemas.times import YEAR_5000

logger = logging.getLogger("onemore")
_PLAN = "upgrade", "plan"
_NOTICE_SECONDS = 0.25
"""An old process trusts the identity that it last read for a tenth of a second."""
_LINKS_AT_ONCE = 200_000
_SNAPSHOT_KEYS = {"snapshots": snapshots.SNAPSHOT, "index": snapshots.SUMMARY, "requests": snapshots.REQUEST}


class Plan(msgspec.Struct, frozen=True):
    identity: OldIdentity
    stored_positions: dict[int, int]
    """Where the old workers had stopped."""
    ranges: dict[int, OffsetRange]
    """The old part of the log. Whatever arrives after it is read by today's rules."""
    applied: dict[int, int]
    """The offset in each of those ranges up to which the old state holds the records."""
    trimmed: frozenset[int]
    """The partitions that lack records which the old state holds. If there are any, that state becomes a baseline."""
    done: int = 0


def upgrade(system: System, given: Game | None, *, force: bool) -> None:
    """Upgrade the store, unless another process has done so by the time that this one has the lease."""
    server, keys = system.namespace.server, system.namespace.keys
    with Lease(server, keys, "upgrade", task=True).held("another process's upgrade of the store"):
        identity = _old_identity(system, given)
        if identity is None:
            return
        archive = system.any_archive(create=True)
        if not _is_rebuilt(system, identity):
            logger.info("Upgrading the store to format %d.", FORMAT, extra={"event": "upgrade"})
            partitions = len(system.log.offset_ranges())
            # Nothing changes until the log and the archive are known to fit. The old workers may move on meanwhile.
            _find_plan(system, archive, OldStore(server, identity, partitions), force=force)
            store = _stop_old_processes(system, archive, OldStore(server, identity, partitions))
            old = OldStore(server, identity, partitions)
            with archive.connect() as db:
                _Upgrade(system, store, archive, old, _find_plan(system, archive, old, force=force), db).run()
        _publish_results(system)
        _remove_old_state(system, archive)
        logger.info("The store has been upgraded.", extra={"event": "upgraded"})


def _old_identity(system: System, given: Game | None) -> OldIdentity | None:
    """Return the identity of the store that is to be upgraded, or None if there is none."""
    server, keys, log = system.namespace.server, system.namespace.keys, system.log
    live, unfinished = server.calls([("GET", keys.identity), ("GET", keys.upgrading)])
    if live and msgspec.json.decode(live)["format"] < FORMAT:
        return msgspec.json.decode(live, type=OldIdentity)
    if unfinished:
        return msgspec.json.decode(unfinished, type=OldIdentity)
    if live or recorded_identity(system.any_archive(create=True)):
        return None
    starts = {partition: offsets.start for partition, offsets in log.offset_ranges().items()}
    return OldIdentity(2, 0, definition_of(given or Game()), logged_shards(log) or len(starts), log.identity, starts)


def _is_rebuilt(system: System, old: OldIdentity) -> bool:
    stored = system.namespace.server.call("GET", system.namespace.keys.identity)
    return bool(stored) and msgspec.json.decode(stored)["generation"] > old.generation


def _read_plan(archive: Archive) -> Plan | None:
    stored = archive.documents.get(*_PLAN)
    return msgspec.json.decode(stored, type=Plan) if stored else None


def _find_plan(system: System, archive: Archive, old: OldStore, *, force: bool) -> Plan:
    """Return the plan of an upgrade that was interrupted, or else a new one.

    Raises OnemoreError if the parts do not fit.
    """
    identity, positions = old.identity, {partition: shard.position for partition, shard in old.shards.items()}
    if (
        (plan := _read_plan(archive))
        and plan.identity == identity
        and plan.stored_positions.items() <= positions.items()
    ):
        return plan
    if plan or archive.progress().log or recorded_identity(archive):
        raise OnemoreError(
            f"The store of {old.game.name!r} needs an upgrade, but the archive in {archive.location} already holds "
            "another store's history, or that of an earlier attempt. Move that archive away, or name an empty one with "
            "--archive."
        )

    ranges = system.log.offset_ranges()
    is_same_log = identity.log == system.log.identity
    fits = all(
        partition in ranges and ranges[partition].start <= at <= ranges[partition].end
        for partition, at in positions.items()
    )
    if not (force or (is_same_log and fits)):
        fault = "has lost records that the store's workers needed" if is_same_log else "is not the store's own"
        raise OnemoreError(
            f"The store of {old.game.name!r} was not upgraded, because the log {fault}. Point Onemore at the original "
            "log, or run `onemore rebuild --force` to keep the stored players and go on with this one."
        )
    applied, trimmed = {}, set()
    for partition, (start, end) in ranges.items():
        applied[partition] = min(max(positions[partition], start), end) if is_same_log else start
        if not is_same_log or start > identity.starts.get(partition, 0) or end < positions[partition]:
            trimmed.add(partition)
    return Plan(identity, positions, ranges, applied, frozenset(trimmed if old.has_state else ()))


def _stop_old_processes(system: System, archive: Archive, old: OldStore) -> Store:
    """Give the old generation an identity of today's format, which an older release refuses. Return that store."""
    server, keys, game = system.namespace.server, system.namespace.keys, old.game
    identity = Identity(
        generation=old.identity.generation,
        fingerprint=game.fingerprint(),
        definition=old.identity.definition,
        defined_at=0,
        shards=old.identity.shards,
        log=system.log.identity,
        archive=archive.id,
        redis=name_of(server),
        starts=old.identity.starts,
        batch=0,
        imports=0,
        late=0,
        built_at=now(),
    )
    stored = server.call("GET", keys.identity) or b""
    found = msgspec.json.decode(stored, type=OldIdentity) if stored else old.identity
    has_changed = found.format < FORMAT and found != old.identity
    server.call("SADD", GAMES, game.name)
    server.call("SET", keys.upgrading, msgspec.json.encode(old.identity))
    if has_changed or not swap(server, keys.identity, stored, msgspec.json.encode(identity)):
        raise OnemoreError("The store changed as its upgrade began. Stop the older release, and run the command again.")
    time.sleep(_NOTICE_SECONDS)
    # A process that was in the middle of a batch must not commit it.
    server.calls([("SET", key, f"0 {secrets.token_hex(12)}") for key in old.fences()])
    old.set_trainer_aside()
    return Store(server, identity, game)


class _Upgrade:
    def __init__(
        self, system: System, store: Store, archive: Archive, old: OldStore, plan: Plan, db: Connection
    ) -> None:
        self._system = system
        self._store = store
        self._archive = archive
        self._old = old
        self._plan = plan
        self._db = db

    def run(self) -> None:
        steps: list[Callable[[], None]] = [
            self._keep_erasures,
            self._archive_applied_records,
            self._take_over_from_the_old_state,
            self._archive_unread_records,
            self._keep_links,
            self._keep_what_operators_made,
        ]
        for done in range(self._plan.done, len(steps)):
            self._record_plan(done)
            steps[done]()
        self._record_plan(len(steps))
        self._rebuild()

    def _record_plan(self, done: int) -> None:
        self._archive.documents.put(*_PLAN, msgspec.json.encode(replace(self._plan, done=done)))

    @cached_property
    def _log(self) -> OldLog:
        return OldLog(self._system.log, self._old, self._remaining(), self._db, has_baseline=bool(self._plan.trimmed))

    def _remaining(self) -> dict[int, OffsetRange]:
        """Return the plan's ranges, less what Kafka's retention has deleted since the plan was made."""
        current = self._system.log.offset_ranges()
        return {
            each: OffsetRange(max(start, current[each].start), end) for each, (start, end) in self._plan.ranges.items()
        }

    def _keep_erasures(self) -> None:
        """Write the tombstones first, so that nothing of an erased player ever enters the archive.

        An erasure that no worker had read is left to the archiver, which also finds the player's other ids.
        """
        old, shards = self._old, self._old.identity.shards
        erased = [(key, shard, player.erased) for shard, key, player in old.players() if player.erased]
        unread = []
        for partition, record, erasure in self._log.erasures:
            until = min(erasure.time, self._log.found_by(partition, record.offset))
            erased += [(digest_in(other), shard_at(other, shards), until) for other in erasure.pending]
            if old.has_state and record.offset >= self._plan.applied[partition]:
                unread.append(Request(Erasure(erasure.player, until), partition % shards, record.received))
            else:
                erased.append((erasure.player, partition % shards, until))
        # An old id may be an account's or a guest's, so both of its tombstones are written.
        self._archive.add_erasures(
            Tombstone(each, shard, until) for key, shard, until in erased for each in (key, twin_digest(key))
        )
        add_tasks(self._archive, unread)

    def _archive_applied_records(self) -> None:
        self._copy(self._plan.applied)  # The old store has kept its own account of their rejections.

    def _take_over_from_the_old_state(self) -> None:
        """Go on from the old counts, so that none falls, and from the old players if the log cannot give them."""
        old, plan = self._old, self._plan
        if plan.trimmed:
            keep_as_baseline(self._archive, old, self._log, plan.applied, set(plan.trimmed))

        def with_old_counts(progress: Progress) -> Progress:
            return replace(
                progress,
                applied=sum(shard.applied for shard in old.shards.values()),
                duplicate=sum(shard.duplicate for shard in old.shards.values()),
                rejected=dict(old.total("rejected")),
                unknown_fields=capped(old.total("unknown_fields")),
                baseline=progress.batch if plan.trimmed else None,
            )

        self._archive.amend_progress(with_old_counts)
        self._keep_rejections(list(old.rejections()))

    def _archive_unread_records(self) -> None:
        archive, old = self._archive, self._old
        self._keep_rejections(self._copy({partition: offsets.end for partition, offsets in self._plan.ranges.items()}))
        self._log.drop_second_copies(archive)
        if self._log.left_out:
            logger.warning(
                "The upgrade left out %d records of an import or a rebuild from files that never finished. Run that "
                "command again.",
                self._log.left_out,
            )
        clock = old.timeline().clock if old.has_state else self._log.clock()
        ticked = dict.fromkeys(range(old.identity.shards), clock) if 0 < clock <= now() else {}
        archive.amend_progress(lambda progress: replace(progress, ticked=ticked, roleless=progress.batch))

    def _copy(self, ends: dict[int, int]) -> list[KeptRejection]:
        """Archive the records before these offsets, and return the latest of their rejections."""
        starts = {partition: offsets.start for partition, offsets in self._plan.ranges.items()}
        positions = starts | self._archive.progress().positions
        remaining = self._remaining()
        if lost := [each for each, at in positions.items() if at < min(remaining[each].start, ends[each])]:
            if not self._plan.trimmed or any(remaining[each].start > self._plan.applied[each] for each in lost):
                raise OnemoreError(
                    "The log's retention deleted records during the upgrade, before they were archived. Raise the "
                    f"topic's retention.ms, move the unfinished archive in {self._archive.location} away, and run the "
                    "command again. The stored players are then kept in place of those records."
                )
            positions |= {each: remaining[each].start for each in lost}  # The baseline holds them.
        return self._log.copy(self._archive, {each: OffsetRange(positions[each], end) for each, end in ends.items()})

    def _keep_rejections(self, rejections: list[KeptRejection]) -> None:
        keep_rejections(self._store.server, self._store.keys, rejections)

    def _keep_links(self) -> None:
        """Record the links that stood, so that the rebuild moves no guest to another account."""
        tombstones = Tombstones(self._archive.erasures())
        claims = []
        for _, key, guest in self._old.players():
            if guest.account:
                after = max(tombstones.until(key, "unknown"), tombstones.until(digest_in(guest.account), "unknown"))
                claims.append(Claim(address(guest.id), guest.account, after + 1))
        logged = [*self._log.carried_links, *(claim for _, claim in sorted(self._log.handovers))]
        claims += [claim for claim in logged if not tombstones.ends(claim)]
        for start in range(0, len(claims), _LINKS_AT_ONCE):
            record_accepted(self._archive, claims[start : start + _LINKS_AT_ONCE])

    def _keep_what_operators_made(self) -> None:
        for name, kind in _SNAPSHOT_KEYS.items():
            if stored := self._store.server.call("HGETALL", f"{self._old.game_prefix}{{s}}:{name}"):
                self._archive.documents.update(kind, {key.decode(): value for key, value in stored.items()})
        replace_ledger(self._archive, read_experiments(self._old))

    def _rebuild(self) -> None:
        system, archive, old = self._system, self._archive, self._old
        with exclusively(system):
            with closing(Archiver(archive, system.log, old.game, old.identity.shards, old.server)) as archiver:
                archiver.drain()
            # A baseline has its own copy of the models.
            is_first_try = not self._plan.trimmed and not recorded_identity(archive)
            if is_first_try and (learned := old.learned()) and not self._took_other_events_for_play():
                record_learned(archive, old.identity.generation, learned)
            build_generation(system, old.game, old.identity.shards, relearn=False)

    def _took_other_events_for_play(self) -> bool:
        """Say whether the old models learned returns from events that the built-in list now says are not play."""
        game = self._old.game
        with self._archive.read() as reading:
            return not set(names_not_play(reading.db, game, "events")) <= set(game.ignore)


def _publish_results(system: System) -> None:
    """Put the studies and the experiments' results into Redis, which would otherwise lack them until a trainer ran."""
    store = system.namespace.refresh()
    snapshots.publish_player_studies(store, system.archive)
    measure_all(store, system.archive)


def _remove_old_state(system: System, archive: Archive) -> None:
    server, keys, log = system.namespace.server, system.namespace.keys, system.log
    live, plan = read_identity(server, system.wiring.game), _read_plan(archive)
    assert live
    if plan and isinstance(log, EmbeddedLog):
        # An erasure could not find every old record of a player, because the log filed guests differently then.
        while log.trim({partition: offsets.end for partition, offsets in plan.ranges.items()}, YEAR_5000):
            pass
    drop_generations(server, system.wiring.game, keep=live.generation)
    old_keys: list[str | bytes] = [keys.prefix + "imports", *server.scan(keys.prefix + "{s}:*")]
    todays = keys.messaging.encode(), keys.ledger_lease.encode()
    old_keys += (key for key in server.scan(keys.prefix + "{c}:*") if not key.startswith(todays))
    server.calls([("UNLINK", key) for key in old_keys])
    if plan:
        archive.documents.delete(*_PLAN)
    server.call("DEL", keys.upgrading)
