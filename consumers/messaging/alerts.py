"""Queues one message for each retention alarm, and each gap and shortfall in the feed."""

import hashlib
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from consumers.messaging.gate import FeedState, Gate
from consumers.messaging.ledger import Change, open_ledger
from consumers.models.feed.report import report_gaps, report_shortfalls
from consumers.store.alarms import read_alarm_status
from consumers.store.outbox import ALARMS, Announcement, QueuedMessage, read_announced
from schemas.times import DAY, HOUR, parse_time

_REMEMBERED = 2_000


def queue_alerts(gate: Gate) -> bool:
    feed = gate.look()
    if feed.current and _news(feed):
        with open_ledger(feed.store, gate.archive()) as ledger:
            if change := _news(feed):
                ledger.commit(change)
    return False


def _news(feed: FeedState) -> Change | None:
    """Return the change that announces whatever is new, or None.

    Late events and rebuilds can move the start of an alarm or a gap, so one that overlaps an announced one is taken to
    be the same.
    """
    store = feed.store
    announced, messages = read_announced(store), []
    before = announced.copy()
    for found, data in (*_alarms(feed), *_gaps(feed), *_shortfalls(feed)):
        at = next((at for at, each in enumerate(announced) if found.overlaps(each)), None)
        if at is None:
            announced.append(found)
            name = f"{store.game.name} {found.type} {found.segment} {found.start}"
            message_id = "msg_" + hashlib.blake2b(name.encode(), digest_size=16).hexdigest()
            messages.append(
                QueuedMessage(message_id, found.type, feed.now, feed.now, {"game": store.game.name, **data})
            )
        elif found.end >= announced[at].end + HOUR:
            announced[at] = replace(announced[at], end=found.end)
    return Change(queued={ALARMS: messages}, announced=announced[-_REMEMBERED:]) if announced != before else None


def _alarms(feed: FeedState) -> Iterator[tuple[Announcement, dict[str, Any]]]:
    """Yield the alarms to announce. Those that are long over, which an import of history finds, are left out."""
    status = read_alarm_status(feed.store)
    for alarm in status.alarms:
        if alarm.ended is None or parse_time(alarm.raised) > feed.now - DAY:
            # An alarm ends at midnight, when the next may begin. The days of an open one are not judged up to now.
            until = parse_time(alarm.ended or status.judged_until or alarm.raised) - 1
            yield Announcement("retention.alarm", alarm.segment, parse_time(alarm.since), until), alarm.model_dump()


def _gaps(feed: FeedState) -> Iterator[tuple[Announcement, dict[str, Any]]]:
    """Yield the gaps to announce. Those that are long over, or that the operator has declared, are left out."""
    timeline = feed.totals.timeline
    for gap, report in zip(timeline.gaps, report_gaps(timeline, feed.store.game), strict=True):
        if gap.cause != "declared" and gap.end > min(feed.now - DAY, timeline.clock):
            found = Announcement("feed.gap", report.segment, gap.start, min(gap.end - 1, timeline.clock))
            yield found, report.model_dump()


def _shortfalls(feed: FeedState) -> Iterator[tuple[Announcement, dict[str, Any]]]:
    """Yield those that hold all messages."""
    clock = feed.totals.timeline.clock
    for shortfall, report in zip(
        feed.shortfalls, report_shortfalls(feed.shortfalls, feed.shortfalls, clock), strict=True
    ):
        if report.holds == "everyone":
            yield Announcement("feed.shortfall", None, shortfall.start, clock), report.model_dump()
