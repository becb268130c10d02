"""The steps that players go through, what completes one, and where the game ends."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from consumers.models.discovery import leaks
from consumers.models.discovery.sample import PlayerSample
from consumers.players.conditions import NAME
from consumers.players.values import label
from schemas import limits
from schemas.play import words

_SUFFIX = r"( (number|num|no|nr|index|id|name|reached))?"
_LEVEL = re.compile(rf"((current|game) )?(level|lvl|stage|chapter){_SUFFIX}")
_STEP = re.compile(rf"(\w+ )?(step|task|lesson|module|unit|exercise|mission|quest|puzzle|episode|world|act){_SUFFIX}")
_WINS = r"won|wins?|victory|solved|succe(ss|sses|ssful|eded)|completed?|completions|passed|pass|cleared?|beaten|correct"
_WON = re.compile(rf"((is|was|has|num|n|level) )?({_WINS})( count)?")
_WIN = re.compile(rf"\b({_WINS}|finish(ed)?|done)\b")
_LOSS = re.compile(r"\b(fail(ed|ure)?|los[st]|lose|defeat(ed)?|died|death|quit|abandon(ed)?|not|game over)\b")
_START = re.compile(r"\b(start(ed)?|beg[iau]n|attempt(ed)?|enter(ed)?|play(ed)?)\b")
_RESULT = re.compile(r"((level|match) )?(result|outcome|status)")
_TRIES = re.compile(r"((num|n|total) )?(attempts|tries|plays)|attempt count")
_ENDING = re.compile(
    r"credits|(game|story|campaign|course) (completed?|finished|beaten)|(completed?|finished|beat) (game|course)"
)
_NAMED_STEPS = 200


class Course(NamedTuple):
    table: dict[str, Any]
    """`[progress]`."""
    attempts: pd.DataFrame
    """Its events, with each one's `place` in the order of steps."""
    win: dict[str, Any] | None
    """The rule for completing a step, where the data tells."""
    wins: pd.DataFrame
    """The events that meet it, or else all attempts."""


def find_progress(sample: PlayerSample) -> Course | None:
    for name, rows in _stepped(sample):
        if rows.value.nunique() < 3 or leaks.is_constant(rows):
            continue
        if rows.value.dtype == float and (rows.value % 1).any() and _LEVEL.fullmatch(words(name)):
            rows = rows.assign(value=rows.value.map(label))  # Levels such as 1.2 and 2.1 are labels.
        if rows.value.dtype == float and rows.value.between(0, limits.STEPS).mean() >= 0.95:
            rows = rows[rows.value.between(0, limits.STEPS)].assign(place=lambda rows: rows.value)
            steps: list[Any] = []
            in_order = not (rows.value % 1).any() and (_LEVEL.fullmatch(words(name)) or _is_in_order(rows))
        elif rows.value.nunique() <= _NAMED_STEPS and all(map(_can_name_a_step, rows.value.unique())):
            steps = _usual_order(rows)
            rows = rows.assign(place=rows.value.map({step: place for place, step in enumerate(steps)}))
            in_order = _is_in_order(rows)
        else:
            continue
        if in_order:
            course = Course({}, rows, None, rows) if name == NAME else _attempts(sample, rows)
            tries = next((each for each in sample.numbers() if _TRIES.fullmatch(words(each))), None)
            listed = [each if type(each) is str else int(each) for each in steps]
            table: dict[str, Any] = {"property": name, "steps": listed}
            table |= course.table | {"attempts": tries if tries and _is_on(sample, tries, course.attempts) else None}
            return course._replace(table={key: value for key, value in table.items() if value})
    return None


def find_ending(sample: PlayerSample, course: Course | None, silence: int) -> tuple[dict[str, Any], str] | None:
    """Return a rule for `finished` and its description.

    It is an event that is named for the end, or a last step after which most players stop.
    """
    for name in sample.events.name.unique():
        if not _ENDING.fullmatch(words(name)):
            continue
        matches = sample.events[sample.events.name == name]
        # In many games, "game_completed" ends each match.
        once = len(matches) < 1.5 * matches.player.nunique() < 1.2 * sample.players
        if once and ("credits" in words(name) or _stop_there(matches) > 0.6):
            return {"event": name}, f"reach {name}"
    if course is None:
        return None
    table, rows, win, done = course
    reached = rows.groupby("place").player.nunique()
    # A cheat or a tester may be past the last step.
    common = reached[reached >= max(10, 0.02 * sample.players)]
    if len(common) < 4 or reached[reached.index > common.index[-1]].sum() > 0.1 * common.iloc[-1]:
        return None
    last = int(common.index[-1])
    # Whoever is still playing as the data ends has not been seen to stop.
    last_seen = sample.events.groupby("player").time.max()
    gone = last_seen.index[last_seen < last_seen.max() - silence]
    done = done[done.player.isin(gone) | (done.session < done.sessions)]
    ends, before = done[done.place == last], done[done.place.isin(common.index[:-1])]
    usual = before.drop_duplicates(["player", "session"])
    if ends.player.nunique() < 10 or _stop_there(ends) < min(0.8, max(0.6, 1.5 * _share_last(usual))):
        return None
    step = table["steps"][last] if "steps" in table else last
    if table["property"] == NAME:
        return {"event": step}, f"reach {step}"
    rule = win or {key: table[key] for key in table.keys() & {"event"}}
    where = {table["property"]: step if "steps" in table else {"at_least": last}} | rule.get("where", {})
    return rule | {"where": where}, f"{'win' if win else 'reach'} {table['property']} {step}"


def _stop_there(matches: pd.DataFrame) -> float:
    return _share_last(matches.drop_duplicates("player"))


def _share_last(rows: pd.DataFrame) -> float:
    return float((rows.session == rows.sessions).mean()) if len(rows) else 0.0


def _stepped(sample: PlayerSample) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield whatever may hold the step, the likeliest first.

    The last is the name of events such as lesson_1 and lesson_2.
    """
    for pattern in (_LEVEL, _STEP):
        yield from ((name, sample.having(name)) for name in sample.properties if pattern.fullmatch(words(name)))
    names = pd.Series(sample.events.name.unique())
    stems = names.str.replace(r"\d+", "0", regex=True)
    if len(family := names[stems == stems.mode()[0]]) >= 5:
        rows = sample.events[sample.events.name.isin(family)]
        yield NAME, rows.assign(value=rows.name)


def _can_name_a_step(value: Any) -> bool:
    return 0 < len(value) <= limits.ID_CHARACTERS if isinstance(value, str) else float(value).is_integer()


def _usual_order(rows: pd.DataFrame) -> list[Any]:
    arrivals = rows.drop_duplicates(["player", "value"])
    return list(arrivals.groupby("player").cumcount().groupby(arrivals.value, sort=False).mean().sort_values().index)


def _is_in_order(rows: pd.DataFrame) -> bool:
    """Say whether players come to the steps one after another. The order of rows with one time is unknown."""
    arrivals = rows.sort_values(["player", "time", "place"]).drop_duplicates(["player", "place"])
    moves = arrivals.assign(rank=arrivals.place.rank(method="dense")).groupby("player")[["rank", "time"]].diff()
    moves = moves[moves.time > 0]
    return len(moves) >= 20 and bool((moves["rank"] == 1).mean() >= 0.8)


def _is_on(sample: PlayerSample, name: str, rows: pd.DataFrame) -> bool:
    return bool(sample.properties[name].index.isin(rows.index).mean() > 0.5)


def _attempts(sample: PlayerSample, rows: pd.DataFrame) -> Course:
    """Work out which of these events are attempts, and which are wins. Many games put the level on every event."""
    for name, values in sample.properties.items():
        condition: Any = None
        if _WON.fullmatch(words(name)) and values.dtype == float:
            condition, won = True if values.isin([0, 1]).all() else {"at_least": 1}, values >= 1
        elif (_RESULT.fullmatch(words(name)) or _WON.fullmatch(words(name))) and values.dtype != float:
            wins = [each for each in values.unique()[:20] if _is_win(str(each)) or words(str(each)) in ("yes", "y")]
            condition, won = wins[0] if len(wins) == 1 else wins, values.isin(wins)
        if condition and len(names := rows.name[rows.index.isin(values.index)].unique()):
            rule, rows = sample.rule_for(names), rows[rows.name.isin(names)]
            winning = rows[won.reindex(rows.index, fill_value=False)]
            return Course(rule | {"completed": {name: condition}}, rows, rule | {"where": {name: condition}}, winning)
    names = list(rows.name.value_counts().index)
    of_levels = [name for name in names if any(map(_LEVEL.fullmatch, words(name).split()))] or names
    wins = [name for name in of_levels if _is_win(name)][:1]
    losses = [name for name in of_levels if _LOSS.search(words(name))]
    starts = [name for name in of_levels if _START.search(words(name)) and name not in wins + losses][:1]
    # With a start and an end for each attempt, both would count it twice.
    picked = wins + losses if wins and losses else starts or wins or of_levels
    completed = {NAME: wins[0]} if wins and wins[0] in picked else None
    table, attempts = sample.rule_for(picked) | {"completed": completed}, rows[rows.name.isin(picked)]
    return Course(table, attempts, sample.rule_for(wins) if wins else None, rows[rows.name.isin(wins or picked)])


def _is_win(text: str) -> bool:
    return bool(_WIN.search(words(text))) and not _LOSS.search(words(text))
