"""Puts the trial of a rule into words."""

import math

from consumers.models.discovery.candidates import toml_line
from consumers.models.discovery.search import FEWEST_SESSIONS, Z95, Edge, Reached
from consumers.models.discovery.sessions import Sessions
from schemas.activations import Trial
from schemas.game import Activation


def describe_trial(name: str, rule: Activation, reached: Reached, edge: Edge | None, sessions: Sessions) -> Trial:
    reach = len(reached.players) / max(sessions.players, 1)
    written = {"kind": rule.kind} | rule.model_dump(mode="json", exclude_defaults=True)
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
    return "It does not clearly go with staying or with quitting."


def _why_no_edge(reach: float, sessions: Sessions) -> str:
    if sessions.players and not reach:
        return "No player has reached it. Check its event and conditions against the events that the game sends."
    if reach > 0.5:
        others = "Nearly every player reaches it in their first session, so there is nobody to compare them with."
    else:
        others = "Too few players have reached it to judge it. Widen the rule."
    return too_few_sessions(sessions) or others
