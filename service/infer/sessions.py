"""What a session is in these files, and the columns that order rows and say how long their play lasted."""

import re
from typing import Any, NamedTuple

import pandas as pd

from consumers.models.discovery.sample import PlayerSample
from schemas.play import words
from schemas.times import DAY, HOUR, MINUTE, SECOND, format_span
from service.importer.durations import UNITS, named_unit

_ORDER = re.compile(r"(event )?(order|seq|sequence|index|sequence index|sequence number)")
_LEVEL = re.compile(r"level|stage|chapter")
_SPAN = re.compile(r"\b(time|length|duration|elapsed|playtime)\b")
_PLAY = re.compile(r"\b(match|game|round|play(ed|time)?|session|race|battle|run|level|solve|attempt|duration|spent)\b")
_NOT_PLAY = re.compile(r"\b(load(ing)?|wait|queue|idle|left|remaining|limit|best|avg|mean|since|until|ping|latency)\b")


class PlayLength(NamedTuple):
    name: str
    unit: str
    note: str
    usable: bool


def has_only_dates(sample: PlayerSample) -> bool:
    """Say whether all events have one time of day. Two are allowed, because daylight saving moves it."""
    times = sample.events.time
    return bool((times % DAY // MINUTE).nunique() <= 2 < (times // DAY).nunique())


def times_between_sessions(sample: PlayerSample) -> pd.Series:
    """Return each silence of over half an hour after which a player came back."""
    silences = sample.events.groupby("player").time.diff() - sample.events.duration
    return silences[silences > 30 * MINUTE]


def find_order(sample: PlayerSample, columns: list[str]) -> str | None:
    """Find a column that orders a player's rows with one time. It is named for that, or counts through each tie."""
    tied = sample.events[~sample.events.inner].duplicated(["player", "time"], keep=False)
    for name in sorted(columns, key=lambda name: not _ORDER.fullmatch(words(name))) if tied.any() else ():
        rows = sample.having(name)
        rows = rows[tied.reindex(rows.index, fill_value=False)]
        steps = rows.sort_values("value").groupby(["player", "time"]).value.diff().dropna()
        if len(rows) < tied.sum() or steps.empty:
            continue
        named = _ORDER.fullmatch(words(name)) and (steps > 0).mean() > 0.9
        if named or (tied.mean() > 0.5 and (steps == 1).mean() > 0.8):
            sample.reorder(name)
            return name
    return None


def summary_sessions(sample: PlayerSample, order: str | None) -> dict[str, Any] | None:
    """Propose `[sessions]` if the data has summaries, or has levels and too few return visits to go by."""
    events = sample.events
    if events.summary.any():
        sample.number_sessions(events.groupby("player").summary.shift(fill_value=True))
        return {"by": "summaries"}
    one_visit = (events.groupby("player").time.nunique() == 1).mean() >= 0.8 and not has_only_dates(sample)
    if order and _LEVEL.fullmatch(words(order)) and events.name.nunique() == 1 and one_visit:
        sample.number_sessions(pd.Series(True, events.index))
        return {"by": "summaries", "events": [events.name.iloc[0]]}
    return None


def gap_sessions(sample: PlayerSample, gap: int) -> dict[str, Any]:
    events = sample.events
    sample.number_sessions(~(events.groupby("player").time.diff() - events.duration <= gap))
    return {"by": "gaps", "gap": format_span(gap)}


def find_duration(sample: PlayerSample, columns: list[str]) -> PlayLength | None:
    """Find a column named as a span, whose spans fit between the player's rows. The sample takes it as the duration."""
    for name in sorted(columns, key=lambda name: not _PLAY.search(words(name))):
        unit, text = named_unit(name), words(name)
        if not (unit or _SPAN.search(text)) or _NOT_PLAY.search(text):
            continue
        rows = sample.having(name)
        by_player = rows.groupby("player").time
        for each in [unit] if unit else ["s", "ms"]:
            spans, named = rows.value * UNITS[each], bool(_PLAY.search(text))
            ends = _fits(spans, by_player.diff(), named)
            if not ends and not _fits(spans, -by_player.diff(-1), named):
                continue
            if name in sample.mixed or not spans.between(0, DAY).all():
                why = "but some of its values are no span of up to a day, and those rows would be rejected"
                return PlayLength(name, each, f'"{name}" looks like the length of play, {why}. It is not used.', False)
            sample.events = sample.events.assign(duration=spans.reindex(sample.events.index, fill_value=0))
            note = f'"{name}" is taken as how long each row\'s play lasted, so a long match does not end a session.'
            if not ends:
                note += " The time seems to be when that play began. Sessions are exact only if it is when it ended."
            return PlayLength(name, each, note, True)
    return None


def _fits(spans: pd.Series, gaps: pd.Series, named_as_play: bool) -> bool:
    """Say whether the spans fit between the players' rows.

    Nobody plays two matches at once. Without a name to go by, longer spans must also make longer gaps.
    """
    near = gaps < spans.median() + HOUR
    if gaps.count() < 10 or not spans.median() > 0:
        return False
    if (spans <= 1.05 * gaps + 5 * SECOND)[near if near.sum() >= 10 else gaps.notna()].mean() < 0.9:
        return False
    if named_as_play:
        return True
    return bool(near.sum() >= 30 and spans[near].nunique() > 1 < gaps[near].nunique()) and bool(
        spans[near].rank().corr(gaps[near].rank()) > 0.5
    )
