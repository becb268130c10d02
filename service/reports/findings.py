"""A snapshot's main findings, in plain sentences. They speak of associations, since that is all that it can show."""

import math
from collections import defaultdict
from statistics import fmean

from schemas.filters import each_of
from schemas.impact import FeatureImpact, ImpactStudy, ModePart
from schemas.model import TrackRecord
from schemas.network import QUIT_NODE, NetworkPart, TypesPart
from schemas.player_value import SpendingRecord
from schemas.responses import Missing
from schemas.snapshot import Snapshot
from schemas.times import parse_span
from service.rendering import gaps, headlines, revenue, uncounted, verdicts, words
from service.rendering.charts import player_value

_NAMED = 4
_FEWEST_SEEN = 10
"""Players behind a quoted point of the retention curve."""
_PARTS = {
    "Feed": "gaps",
    "Alarms": "alarms",
    "Walls": "progress",
    "Comparisons": "comparisons",
    "Revenue": "uncounted",
    "Not play": "uncounted",
    "Churn risk": "track_record",
    "Predicted value": "value_record",
}
"""The topics that may cover more than a snapshot is limited to, each with its part."""


def findings(snapshot: Snapshot) -> list[str]:
    return [sentence for sentences in findings_by_topic(snapshot).values() for sentence in sentences]


def findings_by_topic(snapshot: Snapshot, *, with_counts: bool = True) -> dict[str, list[str]]:
    """Return a snapshot's findings by topic. Topics with nothing to say are left out."""
    counts = {
        "Feed": gaps.sentences(snapshot.gaps),
        "Alarms": [*headlines.alarm_sentences(snapshot.alarms), *_causes(snapshot)],
        "Walls": headlines.wall_sentences(snapshot.progress),
        "Comparisons": headlines.comparison_sentences(snapshot.comparisons),
        "Retention": headlines.retention_sentences(snapshot.activity, snapshot.cohorts),
    }
    counts["Revenue"] = uncounted.money_sentences(snapshot.uncounted)
    counts["Outlook"] = revenue.sentences(snapshot.weekly_ltv, snapshot.channel_ltv, snapshot.forecast)
    counts["Not play"] = uncounted.play_sentences(snapshot.uncounted)
    topics = (counts if with_counts else {}) | {
        "Players": [*_audience(snapshot), *_retention(snapshot)],
        "Early play": _impact(snapshot.impact.early),
        "Winning": _win_ratios(snapshot.win_ratio),
        "Activations": _network(snapshot.network, in_segment=bool(snapshot.scope.segment)),
        "Player types": _types(snapshot.player_types, is_sample=_is_sample(snapshot, "player_types")),
        "Churn risk": _track_record(snapshot.track_record, parse_span(snapshot.game.churn_after)),
        "Predicted value": _value_record(snapshot.value_record),
    }
    for topic, part in _PARTS.items():
        if topics.get(topic) and (mark := verdicts.beyond_scope(snapshot, part)):
            topics[topic] = [f"{mark}: {topics[topic][0]}", *topics[topic][1:]]
    return {topic: sentences for topic, sentences in topics.items() if sentences}


def _causes(snapshot: Snapshot) -> list[str]:
    return list(dict.fromkeys(alarm.causes[0].sentence for alarm in snapshot.alarms if alarm.causes))


def _audience(snapshot: Snapshot) -> list[str]:
    counts, scope = snapshot.counts, snapshot.scope
    players, sessions = words.counted(counts.players, "player"), words.counted(counts.sessions, "session")
    found = [f"{players} played {sessions} up to {snapshot.as_of[:10]}."]
    if scope.since or scope.days:
        days = words.counted(scope.days or 0, "day")
        period = f"the time since {scope.since[:10]}" if scope.since else f"the last {days}"
        found[0] = f"Over all time, {found[0]}"
        found.append(f"The studies cover only {period}.")
    if scope.segment:
        found[0] = f"In the whole game, {found[0][0].lower()}{found[0][1:]}"
        found.append(
            f"The findings are for {', '.join(each_of(scope.segment))} only, other than those on alarms, comparisons, "
            "activations and churn risk."
        )
    return found


def _is_sample(snapshot: Snapshot, study: str) -> bool:
    return study in snapshot.populations and snapshot.populations[study].is_sample


def _retention(snapshot: Snapshot) -> list[str]:
    part, churn_after = snapshot.retention, snapshot.game.churn_after
    if isinstance(part, Missing):
        return []
    shares = [
        f"{share:.{0 if share >= 0.095 else 1}%} reach session {number}"
        for number, left, seen in zip(part.sessions, part.observed, part.seen, strict=True)
        if number in (2, 5, 20) and seen >= _FEWEST_SEEN and (share := left / part.observed[0]) >= 0.001
    ]
    unbroken = f"with no silence of {words.span(churn_after)}"
    who = f"Of the {part.players:,}"
    if _is_sample(snapshot, "retention"):
        who = f"In a random sample of {part.players:,} of the players"
    return [f"{who} who began early enough to tell, {_listed(shares)} {unbroken}."] if shares else []


def _impact(study: ImpactStudy | Missing) -> list[str]:
    if isinstance(study, Missing):
        return [f"Early play could not be studied. {study.unavailable}"]
    clear = [each for each in study.features if each.above_noise]
    if not clear:
        return [f"Among the {study.players:,} players studied, no early feature stands out from the noise."]
    found: list[str] = []
    for direction, link in (("+", "more"), ("-", "fewer")):
        if names := [each.name for each in clear if each.direction == direction]:
            start = "Higher" if found else "In early play, higher"
            found.append(f"{start} {_listed(names)} {_verb(names)} associated with {link} sessions later.")
    if names := [each.name for each in clear if each.direction == "mixed"]:
        found.append(f"Later play also varies with {_listed(names)}, but not clearly in one direction.")
    if size := _size(clear[0]):
        found.append(size)
    return found


def _size(feature: FeatureImpact) -> str | None:
    curves = [effect.curve for effect in feature.by_regressor.values()]
    values = curves[0].values
    ends = (1, -2) if len(values) > 4 else (0, -1)  # The very ends are a few extreme players.
    low, high = (fmean(curve.sessions[end] for curve in curves) for end in ends)
    if feature.direction == "mixed" or f"{low:.1f}" == f"{high:.1f}":
        return None
    least, most = (f"{x:,.0f}" if abs(x) >= 100 else f"{x:.2g}" for x in (values[end] for end in ends))
    return (
        f"The strongest link is {feature.name}: as it rises from {least} to {most}, a typical player's predicted "
        f"sessions go from {low:.1f} to {high:.1f}."
    )


def _win_ratios(modes: dict[str, ModePart | Missing] | Missing) -> list[str]:
    studied = {} if isinstance(modes, Missing) else {n: part for n, part in modes.items() if isinstance(part, ModePart)}
    by_range = defaultdict(list)
    for mode, part in studied.items():
        if part.best_range:
            by_range[part.best_range].append(mode)
    found = []
    for (low, high), names in by_range.items():
        ratio = f"about {low:.0%}" if low == high else f"{low:.0%} to {high:.0%}"
        found.append(f"In {_listed(names)}, an early win ratio of {ratio} is associated with the most play later.")
    return found or (["In no mode does a best win ratio stand out from the noise."] if studied else [])


def _network(network: NetworkPart | Missing, *, in_segment: bool) -> list[str]:
    if isinstance(network, Missing) or not network.edges:
        return []
    edges = sorted((e for e in network.edges if e.found), key=lambda e: -abs(e.weight_with_tenure or e.weight))
    endings = [node.name for node in network.nodes if node.ending]
    edges = [edge for edge in edges if edge.source not in endings]
    found = []
    for sign, link in ((-1, "staying"), (1, "quitting")):
        if names := [edge.source for edge in edges if edge.target == QUIT_NODE and edge.weight * sign > 0]:
            found.append(f"Having activated {_listed(names, 'or')} is associated with {link}.")
    if strongest := next((edge for edge in edges if edge.target == QUIT_NODE), None):
        odds = math.exp(-(strongest.weight_with_tenure or strongest.weight))
        found.append(
            f"Among players with as many sessions and the same other activations, those with {strongest.source} have "
            f"{odds:.{1 if odds > 1 else 2}f} times the odds of playing again."
        )
    if names := endings:
        found.append(
            f"{_listed(names)} {'looks' if len(names) == 1 else 'look'} like an ending: most players who get that far "
            "stop there. If the game does end there, set finished in game.toml, so that it does not count as quitting."
        )
    found = found or ["No activation is clearly associated with staying or quitting."]
    return [f"Among all players, {found[0][0].lower()}{found[0][1:]}", *found[1:]] if in_segment else found


def _types(part: TypesPart | Missing, *, is_sample: bool) -> list[str]:
    if isinstance(part, Missing):
        return []
    who = f"The {part.players:,} {'sampled ' * is_sample}players with {part.min_sessions} sessions or more"
    if not part.distinct:
        return [f"{who} show no distinct types: they differ by degree."]
    types = "; ".join(f"{each.name.lower()} ({each.share:.0%})" for each in part.types)
    return [f"{who} fall into {len(part.types)} types: {types}."]


def _value_record(record: SpendingRecord | Missing | None) -> list[str]:
    if isinstance(record, Missing):
        return [record.unavailable]
    return [player_value.verdict(record)] if record else []


def _track_record(record: TrackRecord | Missing, churn_after: int) -> list[str]:
    if isinstance(record, Missing):
        return [f"Churn risk has no track record yet. {record.unavailable}"]
    return [
        verdicts.track_record(record, churn_after),
        f"Scored before the outcome was known, a player who churned had a higher risk than one who returned in "
        f"{record.auc:.0%} of pairs (the AUC), against {record.silence_alone.auc:.0%} for silence alone.",
        f"Predicted and observed churn rates were {record.calibration_error * 100:.1f} points apart on average.",
    ]


def _listed(names: list[str], word: str = "and") -> str:
    if len(names) > _NAMED + 1:
        names = [*names[:_NAMED], f"{len(names) - _NAMED} more"]
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]


def _verb(names: list[str]) -> str:
    return "is" if len(names) == 1 else "are"
