"""The retention alarms, which the trainer commits with its models."""

import msgspec

from consumers.models.analytics.alarm import FEWEST_DAYS, NEW_NORMAL_DAYS, RetentionFall, RetentionWatch
from consumers.models.analytics.calendar import as_date
from consumers.models.feed.report import describe_shortfall
from consumers.players.days import day_start
from consumers.players.timeline import GameTimeline, Shortfall
from consumers.store.namespace import Store
from consumers.store.server import Command
from consumers.store.totals import read_totals
from schemas.analytics import Alarm, Alarms
from schemas.game import Game
from schemas.times import format_time

_decode = msgspec.msgpack.Decoder(RetentionWatch).decode


def read_watch(store: Store) -> RetentionWatch:
    stored = store.server.call("GET", store.model_keys.alarms)
    return _decode(stored) if stored else RetentionWatch()


def save_watch(store: Store, watch: RetentionWatch) -> Command:
    return "SET", store.model_keys.alarms, msgspec.msgpack.encode(watch)


def read_alarms(store: Store) -> list[Alarm]:
    """Return the retention alarms, from the newest to the oldest."""
    return read_alarm_status(store).alarms


def read_alarm_status(store: Store) -> Alarms:
    return describe_alarms(read_watch(store), read_totals(store).timeline, store.game)


def describe_alarms(watch: RetentionWatch, timeline: GameTimeline, game: Game) -> Alarms:
    zone = game.timezone
    needs = f"The retention alarm needs {FEWEST_DAYS} days of returns that the risk model has forecast."
    alarms = [_describe(fall, zone) for fall in reversed(watch.falls)]
    # A loss in one night is a single day's evidence for the watch, which can be too little.
    for loss in timeline.shortfalls:
        known = any(not fall.segment and not fall.ended for fall in watch.falls)
        if loss.cause == "regulars" and loss.found <= timeline.clock and not known:
            alarms.append(_describe_loss(loss, timeline.clock))
    return Alarms(
        alarms=sorted(alarms, key=lambda alarm: alarm.raised, reverse=True),
        judged_until=format_time(day_start(watch.judged + 1, zone)) if watch.armed else None,
        needs=None if watch.armed else needs,
    )


def _describe_loss(loss: Shortfall, clock: int) -> Alarm:
    return Alarm(
        since=format_time(loss.start),
        raised=format_time(loss.found),
        ended=format_time(loss.end) if loss.end <= clock else None,
        segment=None,
        observed=loss.observed,
        expected=loss.expected,
        message=f"{describe_shortfall(loss)} Either they have left, or their events no longer arrive.",
    )


def _describe(fall: RetentionFall, zone: str) -> Alarm:
    who = f" in {fall.segment}" if fall.segment else ""
    when = f"From {as_date(fall.since)} to {as_date(fall.until)}" if fall.ended else f"Since {as_date(fall.since)}"
    message = (
        f"{when}, {1 - fall.observed / fall.expected:.0%} fewer sessions{who} were followed by another within 24 "
        f"hours than expected: {fall.observed:,} against {fall.expected:,.0f}."
    )
    if fall.lasting:
        message += f" It had not recovered after {NEW_NORMAL_DAYS} days, and is now taken as normal."
    return Alarm(
        since=format_time(day_start(fall.since, zone)),
        raised=format_time(fall.raised),
        ended=format_time(day_start(fall.until + 1, zone)) if fall.ended else None,
        segment=fall.segment or None,
        observed=fall.observed,
        expected=round(fall.expected, 1),
        message=message,
    )
