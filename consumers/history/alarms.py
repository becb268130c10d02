"""Says of each open alarm whether the feed was sound, what changed among new players, and where to look next."""

from collections.abc import Sequence
from urllib.parse import urlencode

from consumers.history import History
from consumers.history.choice import PlayerChoice
from consumers.history.explain import explain
from consumers.models.analytics.calendar import as_date
from consumers.models.feed.report import describe_shortfall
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
        doubt, choice = _doubt_about_feed(alarm, timeline, game), _choice(alarm, game)
        address = "/why?" + urlencode({"since": choice.since, "segment": choice.segments}, doseq=True)
        sound = "The feed was sound: Onemore has found no gap or shortfall in it since the fall began."
        checked.append(
            ExplainedAlarm(
                **dict(alarm), feed_sound=not doubt, feed=doubt or sound, next_step="/" if doubt else address
            )
        )
    return checked


def _choice(alarm: Alarm, game: Game) -> PlayerChoice:
    since = as_date(day_of(parse_time(alarm.since), game.timezone))
    return PlayerChoice((alarm.segment,) if alarm.segment else (), since=since)


def _doubt_about_feed(alarm: Alarm, timeline: GameTimeline, game: Game) -> str | None:
    """A gap in one value of a segment spares only the other values of that segment."""
    since, name = parse_time(alarm.since), (alarm.segment or "").partition(":")[0]
    advice = "Some of the fall may be missing events, so check what sends them first."
    for gap in reversed(timeline.gaps):
        label = gap.label(game)
        is_spared = label and label.partition(":")[0] == name and label != alarm.segment
        if gap.end > since and gap.start < timeline.clock and not is_spared:
            until = "is still open" if gap.end > timeline.clock else f"ended {describe_time(gap.end)}"
            feed = f"The feed of {label}" if label else "The feed"
            return f"{feed} was not sound: a gap began {describe_time(gap.start)} and {until}. {advice}"
    for shortfall in reversed(timeline.shortfalls):
        if shortfall.end > since:
            # The alarm for regulars who stopped together has said so itself.
            facts = "" if shortfall.start == since else f" {describe_shortfall(shortfall)}"
            return f"The feed may not have been sound.{facts} {advice}"
    return None
