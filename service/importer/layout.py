"""Works out which columns of a table hold the player, the time, the duration and the other fields of an event.

Settings come first. Without them, the columns' names and a sample of their values decide. Where they leave a doubt,
the functions here raise BadInput with the cause, the candidates and the setting to add.
"""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from schemas.columns import Columns
from schemas.errors import Rejected
from schemas.events import check_player_id
from service.importer.cells import time_at, value_at
from service.importer.durations import names_a_duration
from service.importer.lookup import (
    by_name,
    evident,
    inner_columns,
    is_given,
    lookup,
    needs_setting,
    own_columns,
    partition_columns,
    sampled,
)
from service.importer.tables import (
    ANONYMOUS,
    DEVICES,
    PLAYERS,
    Column,
    Table,
    dotted,
    fold,
    names_a_player,
    quoted,
)
from service.importer.time_columns import TimeColumns, TimeFinder

_NAMES = ["eventname", "event", "eventtype", "name", "action"]
_JOINED = [
    "installdate installedat installtime installtimestamp installts installedon installdatetime installed",
    "joined joinedat joindate joinedon datejoined firstseen firstseenat firstopen firstopentime",
    "signupdate signedupat signuptime registeredat registrationdate registerdate regdate registered createdat",
]
_A_PERSON = re.compile(r"player|plyr|user|usr|gamer|learner|student|member|account|acct|cust|person|profile|nick|login")
_AN_ATTRIBUTE = re.compile(
    r"(country|region|city|platform|os|language|locale|version|channel|source|campaign|currency|level|type|status"
    r"|gender|age|model|name|date|time|score|amount|price)(code)?$"
)
_IDS = ["eventid", "messageid", "insertid", "id"]
_TIME_OR_OBJECT = re.compile(r"\s*(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(\s|T|$)|\d\d?:\d\d|\{.*[:=])")
_ENOUGH_ROWS = 20
"""From this many on, it is no chance that a column never repeats."""


def is_player(value: Any) -> bool:
    """Say whether a cell names a player.

    A damaged id does, so that its row is rejected and does not pass to another id.
    """
    try:
        return isinstance(value, str | int | float) and value == value and bool(check_player_id(value))
    except Rejected as rejected:
        return rejected.code != "placeholder_player"


@dataclass(frozen=True)
class Layout:
    """The columns of each field. Of several columns for an id, the first that has a value counts."""

    player: tuple[Column, ...]
    guest: tuple[Column, ...]
    time: TimeColumns
    name: Column | None
    id: Column | None
    duration: Column | None
    order: Column | None


def find_layout(table: Table, settings: Columns, now: int) -> Layout:
    player, guest = find_player(table, settings)
    times, own = TimeFinder(table, settings, now), own_columns(table)
    times.check(time := _given(table, "time", settings.time) or times.find(player + guest))
    name, event_id, duration, order = (
        _given(table, role, (given,))[0] if (given := getattr(settings, role)) else None
        for role in ("name", "id", "duration", "order")
    )
    name = name or evident(_NAMES, own, besides=player) or evident(_NAMES, partition_columns(table))
    name = None if settings.event else name
    event_id = event_id or _event_id(table, player + guest, name, time)
    duration = duration or evident(["duration"], own) or next((c for c in own if names_a_duration(c[0])), None)
    return Layout(player, guest, time, name, event_id, duration or _if_json(table, "duration"), order)


def find_player(table: Table, settings: Columns) -> tuple[tuple[Column, ...], tuple[Column, ...]]:
    """Return the columns of the player's id, and those of a guest's id."""
    own = own_columns(table)
    guest = _given(table, "guest_id", settings.guest_id)
    named = guest or _some(evident(["guestid"], own) or _if_json(table, "guest_id"))
    if player := _given(table, "player_id", settings.player_id):
        return player, named
    known = _best_player(table, PLAYERS, own)
    if known and fold(known[0]).startswith("player"):
        # Beside such a column a device's id is a mere property, unless there are rows that have nothing else.
        always = all(is_player(value_at(record, known)) for record in table.sample)
        return (known,), guest or named + _some(evident(ANONYMOUS if always else DEVICES, own))
    device = _best_player(table, DEVICES, own)
    if known:
        return (known,), guest or named + _some(device)
    if device and device not in guest:
        return (device,), named
    if any(sampled(table, column) for column in named):
        return _some(_if_json(table, "player_id")) or named, named
    for columns in (inner_columns(table), partition_columns(table)):
        if found := _best_player(table, PLAYERS + DEVICES, columns):
            return (found,), named
    if ("player_id",) in own and sampled(table, ("player_id",)):
        return (("player_id",),), ()  # Each row is then rejected with its own reason.
    empty = [column for column in own if names_a_player(column[0])]
    cause = f"{quoted(empty)} holds no player ids" if empty else "no column is evidently the player"
    if empty and all(_never_repeats(table, column) for column in empty):
        cause = f"{quoted(empty)} is different in every row, as a row's own id is"
    raise needs_setting(table, cause, "player_id", _likely_players(table, besides=empty))


def find_joined(table: Table, now: int) -> tuple[Column | None, Columns]:
    """Return the column of a table of players that says when each one began, and the settings to read it with.

    `[columns]` is written for the events, so its `time_format` counts only if it fits these dates too.
    """
    given = table.settings.joined
    if given and lookup(table, given) is None:
        table.note(f'There is no column "{given}", which joined names, so this table gives no install dates.')
        return None, table.settings
    named = lookup(table, given) if given else None
    for settings in (table.settings, table.settings.model_copy(update={"time_format": None})):
        dated = list(filter(TimeFinder(table, settings, now).holds_times, [named] if named else own_columns(table)))
        if dated and (column := named or evident(_JOINED, dated)):
            return column, settings
    return named, table.settings


def numbers_rows(table: Table, column: Column) -> bool:
    """Say whether the column counts the file's rows, and so may start again in the next file."""
    texts = [str(value).strip().removesuffix(".0") for value in sampled(table, column)]
    if not texts or not all(text.isascii() and text.isdecimal() and len(text) < 10 for text in texts):
        return False
    numbers = list(map(int, texts))
    counting = all(number in (0, 1, before + 1) for before, number in pairwise(numbers)) and max(numbers) > 1
    return min(numbers) <= len(numbers) and (counting or len(set(numbers)) == len(numbers))


def _some(column: Column | None) -> tuple[Column, ...]:
    return (column,) if column else ()


def _if_json(table: Table, key: str) -> Column | None:
    """Return the key as a column if the file is JSON.

    A key of Onemore's own events may come later in it, though the sample lacks it.
    """
    return None if table.has_header else (key,)


def _given(table: Table, role: str, names: Sequence[str]) -> tuple[Column, ...]:
    found = [lookup(table, name) or _late(table, name) for name in names]
    # Of a list of player columns, each file needs only one; and not every file has guests.
    if not all(found) and not (role == "player_id" and any(found)):
        missing, everything = names[found.index(None)], own_columns(table) + inner_columns(table)
        cause = f'there is no column "{missing}", which {role} names'
        if role != "guest_id":
            near = difflib.get_close_matches(missing, dotted(everything), cutoff=0.5)
            raise needs_setting(table, cause, role, [(name,) for name in near])
        table.note(f"T{cause[1:]}.")
    return tuple(filter(None, found))


def _late(table: Table, name: str) -> Column | None:
    """Look through the whole file for a JSON key that the sample lacks."""
    column = tuple(name.split("."))
    if table.has_header and len(column) == 1:
        return None
    return column if any(value_at(record, column) is not None for record in table.records()) else None


def _best_player(table: Table, tiers: list[str], columns: list[Column]) -> Column | None:
    named = [column for tier in by_name(tiers, columns) for column in tier]
    row_ids = [column for column in named if _never_repeats(table, column)]
    if row_ids == named:  # Then the file may well have one row for each player. Only a "uid" is as likely the row's.
        row_ids = [column for column in row_ids if fold(column[-1]) == "uid"]
    for tier in by_name(tiers, [column for column in named if column not in row_ids or _is_plain(column)]):
        used = [c for c in tier if any(is_player(value_at(record, c)) for record in table.records())]
        if len(used) > 1:
            raise needs_setting(table, "more than one column could be the player", "player_id", used)
        if used:
            return used[0]
    return None


def _is_plain(column: Column) -> bool:
    return fold(column[-1]) in ("playerid", "userid")


def _never_repeats(table: Table, column: Column) -> bool:
    values = sampled(table, column)
    if not _ENOUGH_ROWS <= len(set(map(str, values))) == len(table.sample):
        return False
    # A large game's first rows may all be of different players.
    seen = {str(value) for value in values}
    return sum(str(value_at(record, column)) in seen for record in table.records()) == len(seen)


def _likely_players(table: Table, besides: list[Column]) -> list[Column]:
    """Return the columns that could be the player, the likeliest first, by their values as well as their names."""
    ranked = []
    for column in own_columns(table) + inner_columns(table):
        values, name = [str(value) for value in sampled(table, column)], fold(column[-1])
        if not values or column in besides or evident(_NAMES, [column]) or _TIME_OR_OBJECT.match(values[0]):
            continue
        distinct = set(values)
        is_id = re.search(r"(id|key|no|number|ref|token|hash)$", name) is not None
        is_person = _A_PERSON.search(name) is not None and (name.endswith("name") or not _AN_ATTRIBUTE.search(name))
        if not is_person and (_AN_ATTRIBUTE.search(name) or not _could_be_ids(distinct, is_id)):
            continue
        # A column that never repeats is a row's own id, unless it is named for a person: then each has one row.
        repeats = len(column) == 1 and len(distinct) <= len(values) / 2
        if is_person or repeats or (is_id and not _never_repeats(table, column)):
            is_constant = len(distinct) == 1 < len(values)
            ranked.append((is_constant, not is_person, not is_id, not repeats, -len(distinct), column))
    return [column for *_, column in sorted(ranked)]


def _could_be_ids(values: set[str], is_named_as_id: bool) -> bool:
    """Say whether these values could be players' ids.

    Codes of countries, flags and measurements repeat as players do, but do not look like their ids.
    """
    if all(re.fullmatch(r"[A-Z]{2,3}|[a-z]{2}|(?i:true|false)", value) for value in values):
        return False
    has_fractions = any(re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*", value) for value in values)
    return not has_fractions and (is_named_as_id or len(values) > 1)


def _event_id(table: Table, player: Sequence[Column], name: Column | None, time: TimeColumns) -> Column | None:
    """Find the column of events' ids.

    A column called "id" may hold a level's or a device's, and would then make most events duplicates.
    """
    column = evident(_IDS, own_columns(table), besides=player)
    if column is None:
        return _if_json(table, "id")
    times: dict[str, set[str]] = {}
    for record in table.sample:
        if is_given(value_at(record, column)):
            key = str([value_at(record, part) for part in (column, *player, name) if part])
            times.setdefault(key, set()).add(str(time_at(record, time)))
    if sum(map(len, times.values())) > 1.05 * len(times) + 1:
        table.note(f"{quoted([column])} repeats for different events, so it was not taken as their id.")
        return None
    return column
