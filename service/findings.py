"""A snapshot's main findings, in plain sentences. They speak of associations, since that is all that it can show."""

from schemas.impact import ImpactStudy, ModePart
from schemas.model import TrackRecord
from schemas.network import QUIT_NODE, NetworkPart, RetentionPart, TypesPart
from schemas.parts import Missing
from schemas.snapshot import Snapshot

_NAMED = 4


def findings(snapshot: Snapshot) -> list[str]:
    counts = snapshot.counts
    found = [f"{counts.players:,} players played {counts.sessions:,} sessions up to {snapshot.as_of[:10]}."]
    if isinstance(snapshot.retention, RetentionPart):
        found += _retention(snapshot.retention, snapshot.game.churn_after)
    found.append(_track_record(snapshot.track_record))
    found += _impact(snapshot.impact.early)
    for mode, part in snapshot.win_ratio.items() if isinstance(snapshot.win_ratio, dict) else ():
        if isinstance(part, ModePart) and part.best_range:
            low, high = part.best_range
            found.append(
                f"In {mode}, an early win ratio of {low:.0%} to {high:.0%} is associated with most play later."
            )
    if isinstance(snapshot.network, NetworkPart):
        found += _network(snapshot.network)
    if isinstance(snapshot.player_types, TypesPart):
        found.append(snapshot.player_types.summary)
    return found


def _retention(part: RetentionPart, churn_after: str) -> list[str]:
    reached = {number: left / part.observed[0] for number, left in zip(part.sessions, part.observed, strict=True)}
    shares = [
        f"{reached[number]:.0%} reach session {number}" for number in (2, 5, 20) if reached.get(number, 0) >= 0.005
    ]
    return [f"Before their first silence of {churn_after}, {_listed(shares)}."] if shares else []


def _track_record(record: TrackRecord | Missing) -> str:
    if isinstance(record, Missing):
        return f"Churn risk has no track record yet. {record.unavailable}"
    return (
        f"Scored before the outcome was known, churn risk had an AUC of {record.auc:.2f}, against "
        f"{record.silence_alone.auc:.2f} for silence alone, and was off by {record.calibration_error * 100:.1f} points "
        "on average."
    )


def _impact(study: ImpactStudy | Missing) -> list[str]:
    if isinstance(study, Missing):
        return [f"Early play could not be studied. {study.unavailable}"]
    found = []
    for direction, link in (("+", "more sessions"), ("-", "fewer sessions"), ("mixed", "a rise and fall in sessions")):
        names = [each.name for each in study.features if each.above_noise and each.direction == direction]
        if names:
            verb = "is" if len(names) == 1 else "are"
            found.append(f"In early play, higher {_listed(names)} {verb} associated with {link} later.")
    return found or [f"Among {study.players:,} players, no early feature stands out from the noise."]


def _network(network: NetworkPart) -> list[str]:
    edges = sorted((each for each in network.edges if each.found), key=lambda edge: -abs(edge.weight))
    found = []
    for sign, link in ((-1, "staying"), (1, "quitting")):
        if names := [edge.source for edge in edges if edge.target == QUIT_NODE and edge.weight * sign > 0]:
            found.append(f"Having activated {_listed(names, 'or')} is associated with {link}.")
    return found or ["No activation is clearly associated with staying or quitting."]


def _listed(names: list[str], word: str = "and") -> str:
    if len(names) > _NAMED + 1:
        names = [*names[:_NAMED], f"{len(names) - _NAMED} more"]
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]
