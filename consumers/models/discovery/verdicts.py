"""Puts the trial of a rule into words."""

import math
from typing import Any

from consumers.models.discovery.search import FEWEST_SESSIONS, Z95, Edge, Reached
from consumers.models.discovery.sessions import Sessions
from consumers.models.discovery.writing import toml_line
from schemas.activations import Trial
from schemas.game import Activation, Bounds


def describe_trial(name: str, rule: Activation, reached: Reached, edge: Edge | None, sessions: Sessions) -> Trial:
    """Return a rule's trial as the API gives it, with its reach and its edge into `quit`."""
    reach = len(reached.players) / max(sessions.players, 1)
    written = {"kind": rule.kind} | _with_whole_numbers(rule.model_dump(mode="json", exclude_defaults=True))
    if len(rule.event) == 1:
        written["event"] = rule.event[0]
    return Trial(
        reach=round(reach, 6),
        reached=len(reached.players),
        players=sessions.players,
        weight=edge and edge.plain.weight,
        low=edge and edge.plain.weight - Z95 * edge.plain.error,
        high=edge and edge.plain.weight + Z95 * edge.plain.error,
        found=bool(edge and edge.found),
        weight_with_tenure=edge and edge.with_tenure.weight,
        weight_with_size=edge and edge.with_size.weight,
        marks=edge and edge.marks,
        message=_verdict(edge) if edge else _why_no_edge(reach, sessions),
        name=name,
        toml=toml_line(name, written),
    )


def name_for(rule: Activation) -> str:
    """Describe a rule in the words that its name is made from."""
    parts = list(rule.event[:1])
    for key, condition in list(rule.where.items())[:1]:
        bound = condition.at_least if isinstance(condition, Bounds) else condition
        parts += [key] if bound is None or isinstance(bound, bool | tuple) else [key, str(_with_whole_numbers(bound))]
    if rule.times > 1:
        parts = [*(parts or ["played"]), f"{rule.times} times"]
    return rule.label or " ".join(parts)


def _with_whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_whole_numbers(each) for key, each in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def too_few_sessions(sessions: Sessions) -> str | None:
    """Say why no rule can be judged yet, if that is so."""
    if (known := int(sessions.known.sum())) >= FEWEST_SESSIONS:
        return None
    return (
        f"Judging a rule takes {FEWEST_SESSIONS} sessions whose outcome is known, and there are {known}. An outcome is "
        "known once churn_after and lateness have passed. Wait for more play, or import older history if you have it."
    )


def _verdict(edge: Edge) -> str:
    if edge.marks == "tenure":
        return "Reaching it is much the same as having stayed for some time, so it cannot say why players stay."
    if edge.marks == "size":
        return (
            "It only marks long sessions. Among players who have played as much, it cannot be seen to make a "
            "difference."
        )
    if edge.found:
        return (
            f"It goes with {'staying' if edge.plain.weight < 0 else 'quitting'}. Among players who have played as "
            f"much, those who have reached it have {math.exp(-edge.with_size.weight):.2f} times the odds of playing "
            "again. That is an association, so test a change before you count on it."
        )
    if edge.plain.is_clear and edge.plain.weight < 0 and not edge.with_tenure.is_clear:
        return (
            "Players who have reached it quit less, but they have also played more sessions. Among players with as "
            "many sessions, the difference is not clear."
        )
    if all(abs(fit.weight) >= Z95 * fit.error and fit.weight * edge.plain.weight > 0 for fit in edge.fits):
        return (
            f"It goes with {'staying' if edge.plain.weight < 0 else 'quitting'}, but too weakly to count as found: it "
            f"has {math.exp(-edge.with_size.weight):.2f} times the odds of playing again among players who have played "
            "as much."
        )
    return "It does not clearly go with staying or with quitting."


def _why_no_edge(reach: float, sessions: Sessions) -> str:
    if sessions.players and not reach:
        return "No player has reached it. Check its event and conditions against the events that the game sends."
    if reach > 0.5:
        others = "Nearly every player reaches it in their first session, so there is nobody to compare them with."
    else:
        others = "Too few players have reached it to judge it. Widen the rule."
    return too_few_sessions(sessions) or others
