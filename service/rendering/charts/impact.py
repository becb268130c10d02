"""Charts of the impact and win-ratio studies, and of two studies side by side."""

import math
from statistics import fmean

from schemas.impact import FeatureImpact, ImpactStudy, ModeCurves, ModePart, Regressor, Standing, StudyComparison
from service.rendering.charts import axes
from service.rendering.charts.figure import Chart
from service.rendering.charts.marks import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PALE,
    PINK,
    Bars,
    Key,
    Line,
    Mark,
    Points,
    Shade,
    Upright,
    Whisker,
)
from service.rendering.words import DIRECTIONS, REGRESSORS, amount, counted

_RANKED, _CURVES, _COMPARED = 15, 6, 12
_SIGNS = {"+": Key("▲", BLUE, "box"), "-": Key("▼", ORANGE, "box"), "mixed": Key("◆", PINK, "box")}
_REGRESSORS: dict[Regressor, Key] = {
    "linear": Key(REGRESSORS["linear"], AMBER, "dot"),
    "m5": Key(REGRESSORS["m5"], GREEN, "dash"),
    "additive": Key(REGRESSORS["additive"], BLUE, "solid"),
}
_UNITS = {"sessions": "Impact (sessions)", "log_sessions": "Impact (log sessions)"}
_OUTCOMES = {"early": "Later sessions", "lifetime": "Lifetime sessions"}


def ranking(study: ImpactStudy) -> Chart:
    features = [each for rank, each in enumerate(study.features) if rank < _RANKED or each.above_noise]
    keys = [_direction(feature) for feature in features]
    texts = [f"{f.name}\n{f.impact:.3g} ± {f.standard_error:.2g}\n{_direction(f).name}" for f in features]
    whiskers = [
        Whisker(
            "#1b24338c",
            row,
            max(each.impact - each.standard_error, 0),
            each.impact + each.standard_error,
            sign=_SIGNS[each.direction] if each.above_noise else None,
        )
        for row, each in enumerate(features)
    ]
    bars = Bars(range(len(features)), [each.impact for each in features], [key.colour for key in keys], texts)
    shown = f" These are the top {len(features)} of {len(study.features)}." if features != study.features else ""
    return Chart(
        "Features, by impact",
        "A longer bar means that predicted play varies more with that feature. Shuffled features reach the dashed line "
        "by chance; a grey bar that passes it did not hold up on other players. Whiskers are one standard error."
        + shown,
        [bars, *whiskers, Upright(study.noise_floor)],
        axes.from_zero(_UNITS[study.unit], [study.noise_floor, *(whisker.high for whisker in whiskers)]),
        axes.rows("Feature", [each.name for each in features]),
        [*dict.fromkeys(keys), Key("Noise floor", INK, "dash")],
        pointing="y",
    )


def _direction(feature: FeatureImpact) -> Key:
    if not feature.above_noise:
        return Key("Not told apart from noise", PALE, "box")
    sign = _SIGNS[feature.direction]
    return sign._replace(name=f"{sign.name} {DIRECTIONS[feature.direction]}")


def effects(study: ImpactStudy) -> list[Chart]:
    """Chart the effects of the features above the noise, filled up to a row of three. They share one scale."""
    clear = sum(each.above_noise for each in study.features)
    features = sorted(study.features, key=lambda each: not each.above_noise)[: _CURVES if clear > 3 else 3]
    lines = {each.name: _effect_lines(each) for each in features}
    heights = [y for own in lines.values() for line in own for y in line.y if y is not None]
    return [
        Chart(
            feature.name,
            DIRECTIONS[feature.direction] if feature.above_noise else "Not told apart from noise",
            [*lines[feature.name]],
            axes.around(feature.name, (x for effect in feature.by_regressor.values() for x in effect.curve.values)),
            axes.around(_OUTCOMES[study.study], heights),
            list(_REGRESSORS.values()),
            height=140,
        )
        for feature in features
    ]


def _effect_lines(feature: FeatureImpact) -> list[Line]:
    lines = []
    for name, key in _REGRESSORS.items():
        if effect := feature.by_regressor.get(name):
            # An older snapshot may hold a line that runs below zero.
            x, y = effect.curve.values, [max(sessions, 0) for sessions in effect.curve.sessions]
            texts = [f"At {amount(at)}\n{key.name}: {sessions:.2f} sessions" for at, sessions in zip(x, y, strict=True)]
            lines.append(Line(key, x, y, texts, dotted=False))
    return lines


def predictions(study: ImpactStudy) -> Chart:
    best = min(_REGRESSORS, key=lambda name: study.accuracy[name].rmse)
    sample = study.predicted_vs_actual[best]
    players, perfect = Key("A player", BLUE, "point"), Key("Perfect prediction", GREY, "dash")
    x, y = ([max(value, 0) for value in values] for values in (sample.actual, sample.predicted))
    top = max(*x, *y, 2) * 1.15
    texts = [f"Played {a:.0f}, predicted {p:.1f}" for a, p in zip(sample.actual, sample.predicted, strict=True)]
    return Chart(
        "Predicted against actual",
        f"A sample of players, as predicted by the most accurate regressor ({REGRESSORS[best].lower()}) without having "
        "seen them. The more the cloud leans along the diagonal, the more the features tell.",
        [Points(players, x, y, texts, radius=2.5, opacity=0.3), Line(perfect, [0, top], [0, top])],
        # A few players play a hundred times as much as most.
        axes.logarithmic_from_zero("Actual sessions (log scale)", top),
        axes.logarithmic_from_zero("Predicted sessions (log scale)", top),
        [players, perfect],
        height=240,
        pointing="nearest",
    )


def win_ratio(mode: str, part: ModePart) -> Chart:
    early, lifetime = Key("Early play: a typical player", BLUE, "solid"), Key("Lifetime: descriptive only", GREY, "dot")
    observed, best = Key("Early play: observed mean", BLUE, "point"), Key("Best range", "#cfe5f3", "box")
    series: list[Line | Points] = [
        _mean_curve(key, curves)
        for key, curves in ((lifetime, part.lifetime), (early, part.early))
        if isinstance(curves, ModeCurves)
    ]
    if isinstance(part.early, ModeCurves) and (seen := part.early.observed):
        most = max(each.players for each in seen)
        texts = [
            f"Winning {e.win_ratio:.0%}\nObserved: {e.sessions:.1f}, of {counted(e.players, 'player')}" for e in seen
        ]
        radii = [2 + 3.5 * math.sqrt(each.players / most) for each in seen]
        x, y = [each.win_ratio for each in seen], [each.sessions for each in seen]
        series.append(Points(observed, x, y, texts, radii, opacity=0.5))
    shades = [Shade(best, part.best_range[0] - 0.05, part.best_range[1] + 0.05)] if part.best_range else []
    return Chart(
        mode,
        part.note,
        [*shades, *series],
        axes.shares("Win ratio"),
        axes.from_zero("Sessions", (sessions for each in series for sessions in each.y)),
        [early, observed, lifetime, best],
        height=140,
    )


def _mean_curve(key: Key, curves: ModeCurves) -> Line:
    fitted = list(curves.by_regressor.values())
    x, y = fitted[0].values, [fmean(each) for each in zip(*(curve.sessions for curve in fitted), strict=True)]
    texts = [f"Winning {ratio:.0%}\n{key.name}, {sessions:.1f} sessions" for ratio, sessions in zip(x, y, strict=True)]
    return Line(key, x, y, texts, dotted=False)


def changes(comparison: StudyComparison) -> Chart:
    features = [(each, each.before, each.after) for each in comparison.features if each.before and each.after]
    features = features[:_COMPARED]
    before, after = Key("Other snapshot", GREY, "ring"), Key("This snapshot", BLUE, "point")
    moved, still = Key("Changed by more than noise", ORANGE, "solid"), Key("Within noise", PALE, "solid")
    turned = Key("Turned round", PINK, "solid")
    marks: list[Mark] = [Upright(0)]
    ends = [0.0]
    for row, (each, old, new) in enumerate(features):
        places = [_signed(old, new), _signed(new, old)]
        line = turned if each.turned else moved if each.above_noise else still
        marks.append(Whisker(line.colour, row, min(places), max(places), 2.2))
        for key, standing, at in zip((before, after), (old, new), places, strict=True):
            text = f"{each.name}\n{key.name}: {standing.impact:.3g}. {DIRECTIONS[standing.direction]}"
            marks.append(Points(key, [at], [row], [text]))
        ends += places
    return Chart(
        "Impact in each snapshot",
        "Each line joins a feature's impact in the two snapshots, with the largest changes first. Left of zero, higher "
        "goes with less play.",
        marks,
        axes.around(_UNITS[comparison.unit], ends),
        axes.rows("Feature", [each.name + " (turned round)" * each.turned for each, _, _ in features]),
        [before, after, *([turned] if any(each.turned for each, _, _ in features) else []), moved, still],
        pointing="y",
    )


def _signed(standing: Standing, other: Standing) -> float:
    """Return an impact with the sign of its direction.

    An effect with no single direction stays on the other's side, since it has not turned round.
    """
    direction = other.direction if standing.direction == "mixed" else standing.direction
    return -standing.impact if direction == "-" else standing.impact
