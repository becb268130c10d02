"""Erases a player under all of their ids: from the archive, the workers' state, the embedded log and kept rejections.

The archiver notes each erasure that it reads as a pending task in the archive. Once it has archived everything that
the log held at that moment, every earlier claim and link is known, whichever partition it is on. It then:

1. finds the player's other ids (see `Relations`);
2. logs an `Erasure` of each id for the workers;
3. redacts the embedded log;
4. writes the tombstones, and deletes the task.

The tombstones hide the claims that step 1 reads, so they come last, and a process that is killed earlier starts again
from the same facts. A claim that arrives after its account's tombstone is never archived, and becomes a task instead.
"""

from collections.abc import Mapping, Sequence

from consumers.archive import Archive
from consumers.history import links
from consumers.jobs.erasure.redaction import Redactor
from consumers.jobs.erasure.relations import Relations, Target, with_events_dated_ahead
from consumers.jobs.erasure.tasks import PENDING, LateClaim, Request, Task, WaitingLink
from consumers.jobs.erasure.tombstones import Tombstones
from consumers.log import Log, OffsetRange
from consumers.log.embedded import EmbeddedLog
from consumers.log.partitioning import digest_in, twin_digest


def finish_tasks(archive: Archive, log: Log, shards: int, tombstones: Tombstones, tasks: Mapping[str, Task]) -> None:
    """Carry out tasks and delete them. All that the log held when they were read must have been archived."""
    late = [task for task in tasks.values() if isinstance(task, LateClaim)]
    waiting = [task.claim for task in tasks.values() if isinstance(task, WaitingLink)]
    waiting.sort(key=lambda claim: claim.time)
    requests = sorted((task for task in tasks.values() if isinstance(task, Request)), key=lambda task: task.received)

    tombstones.refresh(archive)
    if late:
        with archive.read() as reading:
            relations = Relations(reading.db, tombstones, shards, late=late)
        _erase(archive, log, list(relations.guests_of_late_claims()), relations)

    # An erasure ends links and so changes whom a later one takes. Each round therefore takes unrelated players only.
    while True:
        tombstones.refresh(archive)
        waiting = links.record_accepted(archive, [claim for claim in waiting if not tombstones.ends(claim)])
        requests = [request for request in requests if not tombstones.covers(request.erasure)]
        if not requests:
            break
        with archive.read() as reading:
            relations = Relations(reading.db, tombstones, shards, requests=requests)
            players, requests = relations.unrelated_players(requests)
            targets = with_events_dated_ahead(reading.db, players)
        _erase(archive, log, targets, relations)
    archive.documents.update(PENDING, {}, list(tasks))


def _erase(archive: Archive, log: Log, targets: Sequence[Target], relations: Relations) -> None:
    tombstones = [tombstone for target in targets for tombstone in target.tombstones()]
    # The named id is logged again too: a rebuild may have started after its first record, and before its tombstone.
    log.append([target.entry() for target in targets])
    if isinstance(log, EmbeddedLog) and targets:
        # Later records are redacted as they are read, once the claims in them have been noted.
        archived = {partition: OffsetRange(0, end) for partition, end in archive.progress().positions.items()}
        mentions = list(relations.mentions(targets))
        filed_under = {each for target in targets for each in (target.plain, twin_digest(target.plain))}
        filed_under |= {digest_in(mention.claim.account) for mention in mentions}
        Redactor(Tombstones(tombstones)).redact(
            log, archived, filed_under, {mention.guest_id for mention in mentions if mention.guest_id}
        )
    archive.add_erasures(tombstones)
