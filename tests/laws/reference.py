"""A game, random play in it, and what that play means, worked out in the plainest way with all events in hand."""

import math
from fractions import Fraction

import numpy as np
import pytest

from consumers.history.features import early_features
from consumers.log.partitioning import player_key
from schemas.times import DAY, MINUTE
from tests.support.pipeline import START, at

CHURN_AFTER, LATENESS, GAP, EARLY = 2 * DAY, DAY, 30 * MINUTE, 2
LAST_DAY = 13


def definition(by):
    return f"""
    churn_after = "2d"
    lateness = "1d"
    ignore = ["push"]
    segments = ["platform"]
    finished = {{ event = "credits", times = 2 }}
    sessions = {{ by = "{by}", events = ["match"] }}
    impact = {{ early_sessions = {EARLY}, outcome_window = "3d" }}
    [activations]
    hinted = {{ event = "hint" }}
    scored = {{ where = {{ score = {{ at_least = 5 }} }} }}
    thrice = {{ event = ["play", "match"], times = 3 }}
    [features]
    on_ios = {{ share = {{ platform = "ios" }} }}
    mean_score = {{ mean = "score" }}
    total_score = {{ event = "match", sum = "score" }}
    best_score = {{ max = "score" }}
    names = {{ distinct = "$name" }}
    variety = {{ diversity = "score" }}
    hints = {{ event = "hint", per_session = true }}
    """


KINDS_OF_SESSION = pytest.mark.parametrize("by", ["gaps", "summaries"])


def random_play(random, players):
    """Players do not affect each other, so each is a case of their own, and one store tries them all.

    Times lie on a coarse grid, so that ties, and gaps of exactly 30 minutes and exactly two days, are common.
    """
    events = []
    for player in range(players):
        days = random.sample(range(12), random.randint(1, 12))
        for _ in range(random.randint(1, 30)):
            properties = {"score": random.choice([0, 0.1, 0.7, 3, 5, 9.25]), "platform": random.choice(["ios", "web"])}
            optional = {"duration": random.choice([600, 3600]), "events": [{"name": "hint"}, {"name": "push"}]}
            event = {
                "player_id": f"p{player}",
                "id": str(len(events)),
                "name": random.choice(["play", "match", "match", "match", "hint", "push", "credits"]),
                "time": at(random.choice(days)) + random.randrange(10) * 15 * MINUTE,
                "properties": {key: value for key, value in properties.items() if random.random() < 0.5},
            }
            events.append(event | {key: value for key, value in optional.items() if random.random() < 0.3})
    return events


def deliver(pipeline, arrivals, **options):
    """Write (time of arrival, event) pairs in order of arrival, with a tick every twelve hours among them."""
    waiting = sorted(arrivals, key=lambda arrival: arrival[0])
    for half_day in range(2 * LAST_DAY + 1):
        pipeline.send(*(event for time, event in waiting if time < at(half_day / 2)), **options)
        waiting = [(time, event) for time, event in waiting if time >= at(half_day / 2)]
        pipeline.tick(half_day / 2)
    return pipeline.send(*(event for _, event in waiting), **options)


def on_time(events):
    return [(event["time"], event) for event in events]


def observed(pipeline):
    """The stored players, and their training rows and early windows in the archive, in the form of `expected`."""
    state, rules, found = pipeline.dump(), pipeline.store.rules, {}
    with pipeline.history() as history:
        windows = early_features(history, np.array(sorted(map(player_key, state["players"])), np.int64))
    early = dict(zip(windows.player.tolist(), map(_rounded, windows.values.tolist()), strict=True))
    for name, player in state["players"].items():
        found[name] = {
            "events": player.events,
            "seen": (player.first_seen, player.last_seen),
            "sessions": player.sessions,
            "platform": player.segments[0][1],
            "reached": player.reached,
            "features": _rounded(rules.features.read(player.aggregates, player.sessions)),
            "early": early.get(player_key(name)),
            "labels": [
                (each.past.sessions, each.past.end - START, each.before, each.after, each.silence)
                for each in state["labels"]
                if each.player == player_key(name)
            ],
        }
    return found


def expected(events, by):
    play = [event for event in events if event["name"] != "push"]
    names = {event["player_id"] for event in play}
    return {name: _player([event for event in events if event["player_id"] == name], by) for name in names}


def _player(sent, by):
    """A push is not play, and counts only for the segment."""
    events = [event for event in sent if event["name"] != "push"]
    clock, times = at(LAST_DAY), [event["time"] for event in events]
    parts = [(event["time"], event["name"], event["properties"]) for event in events]
    parts += [(event["time"], "hint", event["properties"]) for event in events if "events" in event]
    sessions = _sessions(events, by)

    def nth(number, wanted):
        matches = sorted(time for time, name, properties in parts if wanted(name, properties))
        return matches[number - 1] if len(matches) >= number else 0

    reached = [
        nth(1, lambda name, _: name == "hint"),
        nth(1, lambda _, properties: properties.get("score", 0) >= 5),
        nth(3, lambda name, _: name in ("play", "match")),
        nth(2, lambda name, _: name == "credits"),
    ]
    labels, before = [], 0
    for number, (_, end) in enumerate(sessions, 1):
        if end + CHURN_AFTER + LATENESS <= clock:
            after = sum(2**node for node in range(3) if 0 < reached[node] <= end)
            silence = min(sessions[number][0] - end, CHURN_AFTER) if number < len(sessions) else CHURN_AFTER
            labels.append((number, end - START, before, after, None if 0 < reached[3] <= end else silence))
            before = after
    early = None
    if len(sessions) >= EARLY:
        early = _features([part for part in parts if part[0] <= sessions[EARLY - 1][1]], EARLY)
    platforms = [
        (event["time"], event["properties"]["platform"]) for event in sent if "platform" in event["properties"]
    ]
    return {
        "events": len(events),
        "seen": (min(times), max(times)),
        "sessions": len(sessions),
        "platform": max(platforms, default=(0, ""))[1],
        "reached": reached,
        "features": _features(parts, len(sessions)),
        "early": early,
        "labels": labels,
    }


def _sessions(events, by):
    """The times of each session's first and last event."""
    if by == "summaries":
        return sorted((event["time"], event["time"]) for event in events if event["name"] == "match")
    groups = []
    for start, time in sorted((event["time"] - event.get("duration", 0) * 10**6, event["time"]) for event in events):
        if not groups or start - max(groups[-1]) > GAP:
            groups.append([])
        groups[-1].append(time)
    return [(min(group), max(group)) for group in groups]


def _features(parts, sessions):
    scored = [(name, Fraction(str(properties["score"]))) for _, name, properties in parts if "score" in properties]
    scores = [score for _, score in scored]
    return _rounded(
        [
            sum(properties.get("platform") == "ios" for _, _, properties in parts) / len(parts),
            sum(scores) / len(scores) if scores else None,
            sum(score for name, score in scored if name == "match"),
            max(scores, default=None),
            len({name for _, name, _ in parts}),
            len(set(scores)) / len(scores) if scores else None,
            sum(name == "hint" for _, name, _ in parts) / sessions if sessions else None,
        ]
    )


def _rounded(values):
    """To a precision at which fixed-point and exact sums agree."""
    return [None if value is None or math.isnan(value) else np.float32(float(value)).item() for value in values]
