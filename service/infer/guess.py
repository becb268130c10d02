"""Propose a game definition from history files, as a commented game.toml to edit."""

import glob
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import tomlkit
from tomlkit.items import Table

from consumers.models.discovery.sample import PlayerSample
from consumers.models.discovery.writing import inline
from consumers.players.exclusion import PLAYER
from schemas.columns import Columns
from schemas.errors import BadInput
from schemas.game import Game
from schemas.times import DAY, HOUR, MINUTE, SECOND, describe_span, format_span
from service.importer.files import settings_for
from service.importer.history import File, History, read_history
from service.importer.tables import fold
from service.infer import sessions
from service.infer.business import find_arms, find_versions
from service.infer.candidates import RuleCandidates, TomlLine, find_candidates
from service.infer.money import find_value
from service.infer.not_play import find_bots, find_heartbeats, find_messages
from service.infer.progress import find_ending, find_progress
from service.infer.sample import take_sample

_BOTS_NAMED = 20
_NAMES_SHOWN = 20
_SILENCES = [days * DAY for days in (180, 90, 60, 30, 14, 7, 3)]
_RETURNS_COVERED = 0.7
"""`churn_after` is to be longer than this share of the times between sessions."""
_FEWEST_RETURNS = 20
_STUDIES = ("segments", "compare", "finished", "progress", "value", "activations", "features", "modes", "impact")
_OPTIONAL = [("id", "id"), ("duration", "duration")]


class Proposal(NamedTuple):
    toml: str
    notes: list[str]
    """What was guessed and why, in plain sentences."""


def propose_game(
    paths: Sequence[Path],
    now: int,
    churn_after: int | None = None,
    *,
    given: Game | None = None,
    until: int | None = None,
    traits: Sequence[Path] = (),
) -> Proposal:
    """Propose a definition for these files.

    `given` supplies `[columns]` and `[files]`, for files that cannot be read without them. Raises BadInput.
    """
    with read_history(paths, given or Game(), now, until=until, traits=traits) as history:
        return propose_from(history, paths, churn_after)


def propose_from(history: History, paths: Sequence[Path], churn_after: int | None) -> Proposal:
    if not history.events:
        first = next(history.rejections(), None)
        cause = f" The first was refused at {first.file}, line {first.line}: {first.message}" if first else ""
        raise BadInput(f"None of the {history.rows:,} rows is an event, so no definition can be proposed.{cause}")
    return _DefinitionWriter(history, take_sample(history), paths).propose(churn_after)


def reads_alike(history: History, given: Game, proposed: Game) -> bool:
    """Say whether files that were read with `given` need not be read again for the definition that they gave."""
    for file in history.files:
        settings = settings_for(file.name, proposed)
        for key in ("order", "duration", "duration_unit"):
            if not file.traits and getattr(settings, key) not in (None, getattr(file.settings, key)):
                return False
    return (given.ignore, given.sessions.model_dump()) == (proposed.ignore, proposed.sessions.model_dump())


def with_studies(text: str, proposal: Proposal) -> Proposal:
    """Add the proposal's studies to a definition that only reads files. Its players, sessions and churn stay."""
    proposed, added = tomlkit.parse(proposal.toml), tomlkit.document()
    for key in _STUDIES:
        if key in proposed:
            added[key] = proposed[key]
    document = tomlkit.parse(text)
    document.update(added)
    note = "The definition only says how to read the files, so what to study was guessed. See game.toml in the results."
    return Proposal(document.as_string(), [note])


class _DefinitionWriter:
    def __init__(self, history: History, sample: PlayerSample, paths: Sequence[Path]) -> None:
        self._history, self._sample, self._paths = history, sample, paths
        self._document = tomlkit.document()
        self._table: tomlkit.TOMLDocument | Table = self._document
        self._notes = list(history.notes)

    def propose(self, churn_after: int | None) -> Proposal:
        history, sample = self._history, self._sample
        self._comment(f"Proposed from {history.events:,} events of {history.players:,} players. Edit it freely.")
        stem = self._paths[0].name.lower().split(".")[0]
        self._set("name", re.sub(r"[^a-z0-9_]+", "-", stem)[:64].strip("-") or "game")
        self._not_play()
        span, daily = _span(history), sessions.has_only_dates(sample)
        silence = self._churn_after(churn_after, span, daily)

        headers = {fold(column) for file in history.files for column in file.columns}
        columns = [name for name in sample.numbers() if fold(name) in headers]
        order = sessions.find_order(sample, columns)
        by_summaries = sessions.summary_sessions(sample, order)
        needs_duration = not (by_summaries or daily or sample.events.duration.any())
        length = sessions.find_duration(sample, columns) if needs_duration else None
        session_table = by_summaries or sessions.gap_sessions(sample, min(30 * MINUTE, silence // 2))

        course, arms, takings = find_progress(sample), find_arms(sample), find_value(history)
        ending = find_ending(sample, course, silence)
        used = {course.table["property"], *course.table.get("steps", ())} if course else set()
        used |= {ending[0]["event"]} if ending and "where" not in ending[0] else set()
        found = find_candidates(sample, used, arms, silence, ending[0] if ending else None)
        if found.segments:
            self._set("segments", found.segments, "the latest value is kept for each player")
        if compare := arms + find_versions(sample):
            self._set("compare", compare, "players are compared by the first value that they had")
        if ending:
            self._explain(f"Most players who {ending[1]} stop there. That is an ending: they have finished, not quit.")
            self._set("finished", ending[0])

        self._open("sessions")
        if session_table.get("events"):
            self._explain(f"A player's rows share one time, so each row counts as a session, in order of {order}.")
        elif daily and not by_summaries:
            self._explain("The rows have dates and no time of day, so a player's day is one session.")
        if length:
            self._explain(length.note)
        for key, value in session_table.items():
            self._set(key, value, "more silence than this ends a session" if key == "gap" else "")
        self._columns(order, length if length and length.usable else None)
        if course:
            self._table_of("progress", "the funnel by step, and its walls", course.table)
        if takings.table:
            self._table_of("value", "what a player is worth", takings.table)
            for caveat in takings.notes:
                self._explain(caveat)
        self._rules(found)
        window = min(28 * DAY, max(span // 4 // DAY * DAY, min(silence, DAY), HOUR))
        self._open("impact")
        self._set("outcome_window", format_span(window), "sessions in this time after the first ones are the outcome")
        return Proposal(self._document.as_string(), self._notes)

    def _churn_after(self, given: int | None, span: int, daily: bool) -> int:
        # With dates alone, a return on the next day comes after a whole day's silence.
        longest = next((h for h in _SILENCES if 4 * h <= span), 2 * DAY if daily else DAY)
        breaks = sessions.times_between_sessions(self._sample)
        usual = breaks.quantile(_RETURNS_COVERED) if len(breaks) >= _FEWEST_RETURNS else 0
        needed = next((h for h in reversed(_SILENCES) if h >= 7 * DAY and h > usual), _SILENCES[0])
        silence = given or min(needed, longest)
        self._set("churn_after", format_span(silence), "this much silence is churn")
        if not given and len(breaks) >= _FEWEST_RETURNS:
            self._explain(
                f"The median time between a player's sessions is {describe_span(breaks.median())}, and "
                f"{(breaks < silence).mean():.0%} of returns come within the churn_after of {format_span(silence)}."
            )
        if not given and silence < needed:
            wanted = "the usual churn_after of 7d" if needed == 7 * DAY else f"a churn_after of {format_span(needed)}"
            self._explain(f"The data spans {describe_span(span)}, too short for {wanted}.")
        if silence < 3 * DAY:
            self._set("lateness", format_span(max(silence // 4 // SECOND, 1) * SECOND), "how late an event may arrive")
        return silence

    def _not_play(self) -> None:
        """Propose what is not play, and take those events and the bots out of the sample."""
        sample = self._sample
        if passive := list(self._history.not_play)[:_NAMES_SHOWN]:
            self._comment(f"These are not play, and need no entry in ignore: {_listed(passive)}.")
        sample.drop(sample.events.name.isin(messages := find_messages(sample)))
        sample.drop(sample.events.name.isin(heartbeats := find_heartbeats(sample)))
        if heartbeats:
            self._explain(f"Ignored as heartbeats, which would make an idle device a player: {_listed(heartbeats)}.")
        if ignored := sorted(messages + heartbeats):
            self._set("ignore", ignored, "these happen without anyone playing")
        if bots := find_bots(self._history, sample, [*ignored, *self._history.not_play]):
            sample.drop(sample.events.player.isin([at for at, player in enumerate(sample.ids) if player in bots]))
            named = list(bots)[:_BOTS_NAMED]
            who = f"{len(bots):,} {'id' if len(bots) == 1 else 'ids'}"
            self._explain(
                f"No person could keep up the play of {who}: {_listed(named)}{' and more' * (len(bots) > len(named))} "
                f"({', or '.join(sorted(set(bots.values())))}). They may be bots, servers or shared ids, and still "
                "count. To leave them out, switch on the exclude line in game.toml."
            )
            self._table.add(tomlkit.comment(f"exclude = {inline({'where': {PLAYER: list(bots)[:1000]}}).as_string()}"))

    def _columns(self, order: str | None, length: sessions.PlayLength | None) -> None:
        def table(file: File) -> dict[str, Any]:
            settings = file.settings.model_dump(exclude_defaults=True)
            named = {fold(column): column for column in file.columns if file.settings.player_id}
            if order and fold(order) in named:
                settings.setdefault("order", named[fold(order)])
            if length and fold(length.name) in named:
                settings |= {"duration": named[fold(length.name)], "duration_unit": length.unit}
            # These two are found by name where they exist, and a later file may lack them.
            kept = [key for key in Columns.model_fields if key in settings and (key, settings[key]) not in _OPTIONAL]
            return {key: v[0] if isinstance(v := settings[key], tuple) and len(v) == 1 else v for key in kept}

        tables = {file.name: table(file) for file in self._history.files if not file.traits}
        first, *others = tables.values()
        headed: dict[tuple[str, ...], dict[str, Any]] = {("columns",): first}
        if any(settings != first for settings in others):
            names = [PurePosixPath(name).name for name in tables]
            patterns = names if len(set(names)) == len(names) else list(tables)
            headed = {("files", glob.escape(p)): t for p, t in zip(patterns, tables.values(), strict=True)}
        for path, settings in headed.items():
            if settings:
                self._open(*path, remark="all other columns become properties")
            for key, value in settings.items():
                self._set(key, value, "breaks ties in time" if key == "order" else "")

    def _rules(self, found: RuleCandidates) -> None:
        self._entries("activations", "has this player ever...", found.activations)
        self._entries("features", "how a player plays in the first sessions", found.features)
        confirmed = f"{found.confirmed} of the activations" if found.confirmed else "none of the activations"
        self._notes.append(
            f"Proposed activations: {len(found.activations)}; features: {len(found.features)}. On players held out "
            f"from the search, {confirmed} clearly went with staying or quitting. The rest only show what the data "
            "can say; replace them with what matters in the game."
        )
        reasons: dict[str, list[str]] = {}
        for name, reason in found.left_out.items():
            reasons.setdefault(reason, []).append(name)
        for reason, names in reasons.items():
            self._explain(f"Left out as a stand-in for the outcome, since {reason}: {_listed(names[:12])}.")
        if found.modes:
            self._table_of("modes", "adds usage and win features for each mode", found.modes)

    def _table_of(self, name: str, remark: str, table: dict[str, Any]) -> None:
        self._entries(name, remark, [TomlLine(key, value) for key, value in table.items()])

    def _entries(self, name: str, remark: str, entries: list[TomlLine]) -> None:
        self._open(name, remark=remark)
        for entry in entries:
            self._set(*entry)

    def _open(self, *path: str, remark: str = "") -> None:
        parent = self._document.setdefault(path[0], tomlkit.table(True)) if path[1:] else self._document
        self._table = parent[path[-1]] = tomlkit.table()
        if remark:
            self._table.comment(remark)

    def _set(self, key: str, value: Any, remark: str = "") -> None:
        self._table[key] = inline(value).comment(_printable(remark)) if remark else inline(value)

    def _comment(self, text: str) -> None:
        for line in textwrap.wrap(_printable(text), 110):
            self._table.add(tomlkit.comment(line))

    def _explain(self, text: str) -> None:
        self._comment(text)
        self._notes.append(text)


def _span(history: History) -> int:
    """Return how long the data runs, without the first and last hundredth of events, which may be stragglers."""
    shares = np.cumsum([day.events for day in history.days]) / history.events
    first, last = np.searchsorted(shares, [0.01, 0.99])
    return history.days[int(last)].last - history.days[int(first)].first


def _printable(text: str) -> str:
    """Remove the characters that cannot stand in a comment.

    A comment has no escapes, and a newline in users' text would start a line of the definition.
    """
    return "".join(filter(str.isprintable, text))


def _listed(names: list[str]) -> str:
    return ", ".join(inline(name).as_string() for name in names)
