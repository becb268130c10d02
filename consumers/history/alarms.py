"""Says of each open alarm whether the feed was sound, what changed among new players, and where to look next."""

from collections.abc import Sequence
from urllib.parse import urlencode

from consumers.history import History
from consumers.history.choice import PlayerChoice
from consumers.history.explain import explain
from consumers.models.analytics.calendar import as_date
from consumers.players.days import day_of
from consumers.players.timeline import GameTimeline
from schemas.analytics import Alarm
from schemas.explanation import ExplainedAlarm
from schemas.game import Game
from schemas.times import describe_time, parse_time

_EXPLAINED = 3


def explain_alarms(history: History, timeline: GameTimeline, alarms: Sequence[Alarm]) -> list[ExplainedAlarm]:
    """Return the alarms in their order, with the causes of the first few that are open.

    A fall in the whole game shows in its segments too. Their alarms then get no causes of their own.
    """
    game, checked = history.game, check_feed(alarms, timeline, history.game)
    ringing = [at for at, alarm in enumerate(checked) if not alarm.ended]
    for at in ([at for at in ringing if not checked[at].segment] or ringing)[:_EXPLAINED]:
        explanation = explain(history, timeline, _choice(checked[at], game), "d1")
        why = f"Among new players: {explanation.summary}"
        if (
            explanation.low is not None
            and explanation.low > -0.1 * (explanation.before or 0)
            and not explanation.causes
        ):
            why += " So the fall is probably among players who began earlier."
        checked[at] = checked[at].model_copy(update={"why": why, "causes": explanation.causes})
    return checked


def check_feed(alarms: Sequence[Alarm], timeline: GameTimeline, game: Game) -> list[ExplainedAlarm]:
    """Add to each open alarm all that can be said without the archive."""
    checked = []
    for alarm in alarms:
        if alarm.ended:
            checked.append(ExplainedAlarm(**dict(alarm)))
            continue
        gap, choice = _gap_in(alarm, timeline, game), _choice(alarm, game)
        doubt = gap or _shortfall_in(alarm, timeline)
        why = "/why?" + urlencode({"since": choice.since, "segment": choice.segments}, doseq=True)
        feed = doubt or "The feed was sound: Onemore has found no gap or shortfall in it since the fall began."
        checked.append(ExplainedAlarm(**dict(alarm), feed_sound=not doubt, feed=feed, next_step="/" if gap else why))
    return checked


def _choice(alarm: Alarm, game: Game) -> PlayerChoice:
    since = as_date(day_of(parse_time(alarm.since), game.timezone))
    return PlayerChoice((alarm.segment,) if alarm.segment else (), since=since)


def _gap_in(alarm: Alarm, timeline: GameTimeline, game: Game) -> str | None:
    """Describe the latest gap since the fall began. A gap in one value spares only its segment's other values."""
    name = (alarm.segment or "").partition(":")[0]
    for gap in reversed(timeline.gaps):
        label = gap.label(game)
        is_spared = label and label.partition(":")[0] == name and label != alarm.segment
        if gap.end > parse_time(alarm.since) and gap.start < timeline.clock and not is_spared:
            until = "is still open" if gap.end > timeline.clock else f"ended {describe_time(gap.end)}"
            return (
                f"The feed{f' of {label}' if label else ''} was not sound: a gap began {describe_time(gap.start)} and "
                f"{until}. Some of the fall may be missing events, so check what sends them first."
            )
    return None


def _shortfall_in(alarm: Alarm, timeline: GameTimeline) -> str | None:
    """Describe a shortfall that overlaps the alarm, or return None.

    Only a loss of regulars lasts long enough to raise an alarm. The other shortfalls are a matter of minutes.
    """
    for shortfall in reversed(timeline.shortfalls):
        if shortfall.cause == "regulars" and shortfall.end > parse_time(alarm.since):
            return (
                "The feed had no gap, but many regular players stopped together around "
                f"{describe_time(shortfall.start)}. A bad update does that, and so does a client that has stopped "
                "sending events, so check both."
            )
    return None
