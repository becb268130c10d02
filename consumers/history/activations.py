"""Tries rules as activations on a game's history, and searches it for good ones. Neither changes anything.

Both work on a bounded sample, so their cost stops growing with the archive. Players are taken in the order of their
keys, which are hashes, so the same history always gives the same sample.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from consumers.archive.engine import scalar
from consumers.history import History
from consumers.history.baseline import veteran_keys
from consumers.history.names import event_names, suggestion
from consumers.history.parts import names_not_play
from consumers.history.rules import RuleCompiler
from consumers.history.sessions import player_groups, read_sessions
from consumers.history.studies import Timelines
from consumers.models.arrays import Ints
from consumers.models.discovery.search import Reached, Trials, search
from consumers.models.discovery.sessions import Events, Sessions
from consumers.models.discovery.verdicts import describe_trial, name_for, too_few_sessions
from consumers.models.discovery.writing import named_apart
from consumers.models.network.transitions import CENSORED, QUIT, RETURNED
from consumers.players.timeline import GameTimeline
from schemas.activations import Suggestion, Suggestions, Trial
from schemas.game import Activation, Game
from schemas.network import QUIT_NODE
from schemas.times import format_time


class _Budget(NamedTuple):
    """How large a sample may be. Only a history that does not fit has its players' later sessions left out."""

    events: int
    events_per_player: int
    sessions: int = 120_000


_TRIAL = _Budget(events=2_000_000, events_per_player=2_000)
_SEARCH = _Budget(events=400_000, events_per_player=200)


class _Drawn(NamedTuple):
    """The columns of `Sessions` that are known before their events are read."""

    player: Ints
    number: Ints
    end: Ints
    outcome: Ints
    state: Ints


def try_activation(history: History, timeline: GameTimeline, written: str) -> Trial:
    """Try a rule, which is given as JSON so that it can be the key of a cache."""
    rule = Activation.model_validate_json(written)
    [trial] = _try_rules(history, timeline, [name_for(rule)], [rule])
    if rule.event and not any(map(history.game.is_play, rule.event)):
        message = (
            f"{rule.event[0]!r} is not play in this game, and only play can reach an activation. To count it, take it "
            "out of `ignore` or add it to `play` in game.toml."
        )
        return trial.model_copy(update={"message": message})
    if not trial.reached and rule.event and not set(rule.event) & set(known := event_names(history)):
        return trial.model_copy(update={"message": f"{trial.message} {suggestion(rule.event[0], known)}".strip()})
    return trial


def suggest_activations(history: History, timeline: GameTimeline) -> Suggestions:
    """Search the events for first experiences that go with staying or quitting, and that the definition lacks."""
    # These need pandas, which the process that only passes the question on should not have to load.
    from consumers.models.discovery.candidates import list_candidates, survey
    from consumers.models.discovery.sample import build_sample

    db, game = history.db, history.game
    drawn = _draw(history, timeline, _SEARCH)
    db.execute("SELECT session, time, type, name, duration, properties, events, true FROM drawn_events ORDER BY ALL")
    # The sample numbers its senders, so sending each session as one lets its events be traced back to it.
    sample = build_sample(chain.from_iterable(iter(lambda: db.fetchmany(2048), [])), game, _SEARCH.events)
    place = np.array(sample.ids, np.int64)[sample.events.player.to_numpy(np.int64)]
    player = drawn.player[place]
    counts = np.bincount(drawn.player)
    played = counts + (drawn.outcome[np.cumsum(counts) - 1] == RETURNED)  # A later session may have been left out.
    sample.events = sample.events.assign(player=player, session=drawn.number[place], sessions=played[player])
    read = _Drawn(*(column[: place.max(initial=-1) + 1] for column in drawn))
    sessions = Sessions(*read, len(game.activations), sample.event_arrays(place))

    as_of = format_time(timeline.clock) if timeline.clock else None
    if why := too_few_sessions(sessions):
        return Suggestions(activations=[], as_of=as_of, candidates=0, players=sessions.players, message=why)
    candidates = list_candidates(sample, survey(sample, _not_proposed(game)))
    with threadpool_limits(1):
        confirmed = [candidates[at] for at in search(sessions, [each.reached for each in candidates]).confirmed]
    rules = [Activation.model_validate(each.rule) for each in confirmed]
    trials = _try_rules(history, timeline, [each.name for each in confirmed], rules) if rules else []
    found = [
        Suggestion(**dict(trial), rule=each.rule) for each, trial in zip(confirmed, trials, strict=True) if trial.found
    ]
    return Suggestions(
        activations=found,
        as_of=as_of,
        candidates=len(candidates),
        players=sessions.players,
        message=_describe_search(len(found), len(candidates), sessions.players),
    )


def _describe_search(found: int, candidates: int, players: int) -> str:
    if not candidates:
        return (
            "No event, value or count divides the players: each is reached by nearly all of them or by hardly any. "
            "Send events for the things that only some players find."
        )
    searched = (
        f"Onemore screened {candidates:,} rules on half of {players:,} players, and tested the best on the others."
    )
    if not found:
        return f"{searched} None that the definition lacks clearly goes with staying or quitting."
    return f"{searched} {found} held up, with tenure, session size and the present activations held fixed."


def _not_proposed(game: Game) -> set[str]:
    """Return the events and properties that should not be proposed as activations.

    Every survivor reaches the next step in time, and the properties of segments say who a player is.
    """
    steps = [game.progress.property, *map(str, game.progress.steps)] if game.progress else []
    ending = game.finished.event if game.finished and not game.finished.where else ()
    return {*steps, *ending, *game.segments, *game.compare}


def _try_rules(
    history: History, timeline: GameTimeline, descriptions: Sequence[str], rules: Sequence[Activation]
) -> list[Trial]:
    game, compiler = history.game, RuleCompiler()
    drawn = _draw(history, timeline, _TRIAL)
    ignored = compiler.is_named(game.ignore)
    matches = ", ".join(f"{compiler.matches(rule)} AS matches_{at}" for at, rule in enumerate(rules))
    has_inner = bool(scalar(history.db, "SELECT count(events) FROM drawn_events"))
    query = f"""
        SELECT session, (hash(name) >> 1)::BIGINT AS name, time - coalesce(duration * 1e6, 0)::BIGINT AS start, time,
            {matches}
        FROM ({compiler.rows("drawn_events", inner=has_inner)}) WHERE NOT coalesce({ignored}, false) ORDER BY session
    """
    session, name, start, time, *matched = map(np.asarray, compiler.execute(history.db, query).fetchnumpy().values())
    sessions = Sessions(*drawn, len(game.activations), Events(session, name, start, time))
    names = named_apart(descriptions, {QUIT_NODE, *game.activations})
    reached = [_reached(drawn, session[which], rule.times) for rule, which in zip(rules, matched, strict=True)]
    with threadpool_limits(1):
        trials = Trials(sessions)
        return [
            describe_trial(*each, trials.edge(each[2]), sessions) for each in zip(names, rules, reached, strict=True)
        ]


def _reached(drawn: _Drawn, matches: Ints, times: int) -> Reached:
    """Find each player's session with their `times`-th match, given the sorted places of all matches' sessions."""
    players, firsts, counts = np.unique(drawn.player[matches], return_index=True, return_counts=True)
    enough = counts >= times
    return Reached(players[enough], drawn.number[matches[firsts[enough] + times - 1]])


def _draw(history: History, timeline: GameTimeline, budget: _Budget) -> _Drawn:
    """Sample players, and return their sessions. Their play goes to the table `drawn_events`."""
    game, db = history.game, history.db
    keys, most_events = _choose_players(history, budget)
    columns = [np.empty((0, 5), np.int64)]
    for group in player_groups(history, keys):
        played = Timelines(read_sessions(history, group, timeline.outages()), timeline)
        sessions = played.sessions
        churned_at = sessions.end + game.churn_after
        censored = (churned_at > played.known_until) | (played.unseen_from < churned_at) | sessions.finished
        outcome = np.where(censored, CENSORED, np.where(sessions.next_first < churned_at, RETURNED, QUIT))
        # Whether a session is kept depends only on the play before it, so the cut says nothing of its outcome.
        earlier = np.cumsum(sessions.size) - sessions.size
        kept = earlier - earlier[played.starts[played.owner]] < most_events
        columns.append(np.column_stack([sessions.player, played.number, sessions.end, outcome, sessions.after])[kept])
    key, number, end, outcome, state = np.concatenate(columns).T
    history.load("drawn_sessions", session=np.arange(len(key)), player=key, last_time=end)
    db.execute(
        """
        CREATE OR REPLACE TEMP TABLE drawn_events AS
        WITH spans AS (
            SELECT player, max(last_time) AS until FROM drawn_sessions GROUP BY player
        ), played AS (
            SELECT player, time, type, name, duration, properties, events FROM player_events JOIN spans USING (player)
            WHERE time <= until AND type IN ('event', 'session') AND play
                AND NOT list_contains($ignored::VARCHAR[], name)
        )
        -- One row for each event, with the first of its player's sessions that had not ended before it.
        SELECT session, played.* FROM played
        ASOF JOIN drawn_sessions ON played.player = drawn_sessions.player AND time <= last_time
        """,
        {"ignored": names_not_play(db, game, "events")},
    )
    return _Drawn(np.cumsum(number == 1) - 1, number, end, outcome, state)


def _choose_players(history: History, budget: _Budget) -> tuple[Ints, int]:
    """Return the sorted keys of the sample, and after how many events a player's sessions are left out.

    Veterans are left out, because their first experiences are not in the archive. So is anyone whose play would take a
    tenth of the sample in one sitting.
    """
    query = f"""
        SELECT player, sum(size)::BIGINT AS events, count(*) AS parts FROM parts
        GROUP BY player HAVING max(size) < {budget.events // 10} ORDER BY player LIMIT {budget.sessions}
    """
    keys, events, parts = map(np.asarray, history.db.execute(query).fetchnumpy().values())
    is_new = ~np.isin(keys, veteran_keys(history))
    keys, events, parts = keys[is_new], events[is_new], parts[is_new]
    if events.sum() <= budget.events and parts.sum() <= budget.sessions:
        return keys, budget.events
    kept = np.minimum(1, (budget.events_per_player + events / parts) / np.maximum(events, 1))
    fits = (np.cumsum(events * kept) <= budget.events) & (np.cumsum(parts * kept) <= budget.sessions)
    return keys[fits], budget.events_per_player
