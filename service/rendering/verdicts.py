"""What a study comes to, in a plain sentence, and which studies a snapshot cannot show."""

import math

from schemas.impact import ModeCurves, ModePart, StudyComparison
from schemas.model import CalibrationBin, HorizonRecord, TrackRecord
from schemas.network import RetentionPart
from schemas.responses import Missing
from schemas.snapshot import Snapshot
from schemas.times import DAY, describe_span, parse_span

_CLEAR_AUC, _WEAK_AUC = 0.01, 0.6
_CLEAR_EARLY_AUC = 0.03
"""Fewer moments have a short silence, so a lead among them must be larger to count."""
_CLOSE, _ROUGH = 0.03, 0.08
_CLOSE_BAND = 0.05
_MOMENTS_ALIKE = 2
"""About this many moments in one band come from the same silence, and so share their outcome."""
_FEW_MOMENTS = 1_000
"""A count of the rarer outcome. One player gives several, so below this the scores still swing by a few hundredths."""
_SETTLED_SESSION = 5
_GOOD_FIT = 1.5


def track_record(record: TrackRecord, churn_after: int) -> str:
    """Say how well risk has ranked players, and how far its figures have held at each horizon."""
    horizons = {parse_span(name): each for name, each in record.horizons.items()} | {churn_after: record}
    sentences = [f"Risk has {_ranking(record)}."]
    by_verdict: dict[str, list[str]] = {}
    for horizon, each in sorted(horizons.items()):
        verdict = "it has no record yet" if isinstance(each, Missing) else _figures(each)
        if not isinstance(each, Missing) and horizon != churn_after and _ranks_badly(each):
            verdict = f"it has {_ranking(each)}, and {verdict}"
        by_verdict.setdefault(verdict, []).append(_in_words(horizon))
    sentences += [f"At {_listed(spans)}, {verdict}." for verdict, spans in by_verdict.items()]
    if record.moments * min(record.churn_rate, 1 - record.churn_rate) < _FEW_MOMENTS:
        sentences.append("The record is still short, so this may change.")
    return " ".join(sentences)


def _ranking(record: HorizonRecord) -> str:
    lead = record.auc - record.silence_alone.auc
    if record.auc < _WEAK_AUC:
        return "told those who churn from those who return little better than a coin flip"
    if abs(lead) < _CLEAR_AUC and _leads_early(record):
        return (
            "picked out those who churn better than their silence alone while that silence is still short, and about "
            "as well overall"
        )
    if abs(lead) < _CLEAR_AUC:
        return "picked out those who churn about as well as the length of their silence alone"
    return f"picked out those who churn {'better' if lead > 0 else 'worse'} than their silence alone"


def _leads_early(record: HorizonRecord) -> bool:
    """Say whether the model beats silence alone while a silence is short.

    Long silences flatter both scores, and can hide a lead at the time when a message can still help.
    """
    risk, alone = record.short_silence, record.short_silence_alone
    return bool(risk and alone and risk.auc >= max(alone.auc + _CLEAR_EARLY_AUC, _WEAK_AUC))


def _ranks_badly(record: HorizonRecord) -> bool:
    return record.auc < _WEAK_AUC or record.auc <= record.silence_alone.auc - _CLEAR_AUC


def _figures(record: HorizonRecord) -> str:
    """Describe how far the model's percentages can be trusted.

    A small mean error can hide a band of risk that is far off, so each band is judged too.
    """
    error, bands = record.calibration_error, record.calibration
    if error > _ROUGH:
        bias = sum((each.predicted - each.observed) * each.moments for each in bands) / record.moments
        way = "been off" if abs(bias) < error / 2 else f"run too {'high' if bias > 0 else 'low'}"
        advice = "do not rely on them" if _ranks_badly(record) else "use them only to rank"
        return f"its percentages have {way}, so {advice}"
    if wrong := [each for each in bands if _miss(each) > max(_CLOSE_BAND, 2 * _standard_error(each))]:
        worst = max(wrong, key=_miss)
        how_far = "are only roughly right" if _miss(worst) <= _ROUGH else "do not hold for every level of risk"
        return f"its percentages {how_far}: where it said {worst.predicted:.0%}, {worst.observed:.0%} stayed away"
    if error > _CLOSE:
        return "its percentages are only roughly right"
    unproven = [each for each in bands if _miss(each) > _CLOSE_BAND or _standard_error(each) > _CLOSE_BAND]
    if sum(each.moments for each in unproven) > record.moments / 2:
        return "the record is too short to vouch for its percentages"
    exception = f", except for risks of {_ranges(unproven)}, which have been too rare to judge" if unproven else ""
    return f"its percentages can be taken at face value{exception}"


def _miss(band: CalibrationBin) -> float:
    return abs(band.predicted - band.observed)


def _standard_error(band: CalibrationBin) -> float:
    """Return how far the observed share would stray by chance if the predicted one were right."""
    return math.sqrt(band.predicted * (1 - band.predicted) * _MOMENTS_ALIKE / band.moments)


def _ranges(bands: list[CalibrationBin]) -> str:
    """Name these tenths of risk, joining those that are neighbours."""
    tenths = {min(int(each.predicted * 10), 9) for each in bands}
    starts = sorted(tenth for tenth in tenths if tenth - 1 not in tenths)
    ends = sorted(tenth + 1 for tenth in tenths if tenth + 1 not in tenths)
    return _listed([f"{10 * start}% to {10 * end}%" for start, end in zip(starts, ends, strict=True)])


def _in_words(horizon: int) -> str:
    days, rest = divmod(horizon, DAY)
    return describe_span(horizon) if rest else f"{days} day{'' if days == 1 else 's'}"


def _listed(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def retention(part: RetentionPart) -> str:
    left, last = part.observed, part.worst_factor.through_session
    first = 1 - left[1] / left[0]
    verdict = f"{first:.0%} of players leave after their first session."
    if last > _SETTLED_SESSION:
        later = 1 - (left[last - 1] / left[_SETTLED_SESSION - 1]) ** (1 / (last - _SETTLED_SESSION))
        trend = "falls" if later < 0.75 * first else "rises" if first < 0.75 * later else "changes little"
        verdict += (
            f" From session {_SETTLED_SESSION} to {last}, about {later:.0%} leave after each, so the chance of leaving "
            f"{trend} as players go on."
        )
    if (factor := part.worst_factor.sdbn_with_tenure) <= _GOOD_FIT:
        return f"{verdict} The network with tenure follows this curve closely."
    return f"{verdict} The network with tenure is off by up to {factor:,.1f} times, so go by the observed curve."


def comparison(changed: StudyComparison) -> str:
    turned = [
        f"{each.name} has turned round: higher went with {_play(each.before.direction)} play in the other snapshot, "
        f"and goes with {_play(each.after.direction)} in this one."
        for each in changed.features
        if each.turned and each.before and each.after
    ]
    moved = [each.name for each in changed.features if each.above_noise and not each.turned]
    sentences = [*turned, *([f"Changed by more than noise: {', '.join(moved)}."] if moved else [])]
    return " ".join(sentences) or "No feature's impact differs by more than noise."


def absent(snapshot: Snapshot) -> dict[str, str]:
    """Return what each section with nothing to show lacks, by its title."""
    parts = {
        "Activity": snapshot.activity,
        "Cohorts": snapshot.cohorts,
        "Revenue": snapshot.weekly_ltv,
        "Forecast": snapshot.forecast,
        "Predicted value": snapshot.value_record,
        "Progress": snapshot.progress,
        "Comparisons": snapshot.comparisons,
        "Early play": snapshot.impact.early,
        "Winning": _modes(snapshot.win_ratio),
        "Activations": snapshot.network,
        "Retention curve": snapshot.retention,
        "Player types": snapshot.player_types,
        "Track record": snapshot.track_record,
        "Lifetime study": snapshot.impact.lifetime,
    }
    found = {title: part.unavailable for title, part in parts.items() if isinstance(part, Missing)}
    if not isinstance(funnel := snapshot.progress, Missing) and not any(step.players for step in funnel.steps):
        found["Progress"] = "No event has matched `[progress]` with a step."
    if not isinstance(compared := snapshot.comparisons, Missing) and not compared.groups:
        found["Comparisons"] = "No event or trait has carried a property that `compare` names."
    return found


def beyond_scope(snapshot: Snapshot, part: str) -> str:
    """Return the mark of a part that covers more than the snapshot is limited to, or else nothing."""
    covered = ["all players"] * (part in snapshot.all_players) + ["all time"] * (part in snapshot.all_time)
    return ", ".join(covered).capitalize()


def why_no_curves(part: ModePart | Missing) -> str | None:
    if isinstance(part, Missing):
        return part.unavailable
    return None if isinstance(part.early, ModeCurves) or isinstance(part.lifetime, ModeCurves) else part.note


def _modes(modes: dict[str, ModePart | Missing] | Missing) -> object:
    if isinstance(modes, Missing) or not all(map(why_no_curves, modes.values())):
        return modes
    return Missing(unavailable=" ".join(f"{mode}: {why_no_curves(part)}" for mode, part in modes.items()))


def _play(direction: str) -> str:
    return "more" if direction == "+" else "less"
