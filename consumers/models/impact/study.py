"""Which features go with playing more: the method of Weber, John, Mateas and Jhala (2011), with a noise floor.

The regressors learn from half of the players. On the other half, the unique effect g(k, v) is the mean prediction with
feature k set to v, and the feature's impact is the mean over v of |g − mean g|, summed over the regressors.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

from consumers.models.arrays import Bools, FeatureRows, Floats
from consumers.models.impact.regressors import (
    FEWEST_WITH_FEATURE,
    Predictor,
    accuracy,
    as_sessions,
    correlation,
    cross_validate,
    fit_regressors,
    rounded,
    sample,
)
from consumers.models.multiple_tests import benjamini_hochberg
from schemas.game import Game
from schemas.impact import Curve, Direction, Effect, FeatureImpact, ImpactStudy, PredictedVsActual, Regressor, Study
from schemas.responses import Missing
from schemas.times import describe_span

GRID = np.linspace(0, 1, 21)
WEIGHTS = np.array([0.5, *[1.0] * 19, 0.5]) / 20
"""The trapezoid rule on GRID, under which a line of slope β has an impact of exactly |β| / 4."""
SWEPT_PLAYERS = 300
"""Players differ in a curve's shape only through interactions, so a few hundred of them pin it down."""
REFITS, REFIT_PLAYERS = 5, 60
"""For standard errors: fits on other random halves, each swept over fewer players."""
FEWEST_SHUFFLED = 24
TAIL = 0.005
"""The early study pulls this share of each feature's values in from either end, so that a bot sets no scale."""
PLOTTED_PLAYERS = 300
NEARLY_FLAT = 0.15
"""A regressor's move counts for nothing while it is below this share of the mean curve's."""


@dataclass(frozen=True)
class _Sweep:
    """The unique effect of one column."""

    values: Floats
    """(21,), scaled to [0, 1]."""
    curves: dict[Regressor, Floats]
    """(21,) each, among the players who have the feature."""
    coverage: float

    def impact_by(self, name: Regressor) -> float:
        return self.coverage * float(np.abs(self.curves[name] - self.curves[name] @ WEIGHTS) @ WEIGHTS)

    @property
    def impact(self) -> float:
        return sum(map(self.impact_by, self.curves))

    @property
    def ensemble(self) -> Floats:
        return np.asarray(np.mean(list(self.curves.values()), axis=0))

    @property
    def direction(self) -> Direction:
        """Return the direction of the effect.

        It is `mixed` unless the mean curve clearly goes one way, and no regressor's curve contradicts it.

        The mean curve may give back a third of its move. One steep curve can carry the mean by itself, so each curve is
        also judged on its own scale, unless it is nearly flat. The ends hold few players, and are left out.
        """
        inner = slice(1, -1) if np.ptp(self.values[1:-1]) else slice(None)
        rise, fall = _moves(self.ensemble[inner])
        if max(rise, fall) <= 3 * min(rise, fall):
            return "mixed"
        for curve in self.curves.values():
            along, against = _moves(curve[inner] if rise > fall else -curve[inner])
            if against > max(along / 2, NEARLY_FLAT * max(rise, fall)):
                return "mixed"
        return "+" if rise > fall else "-"


def _moves(curve: Floats) -> tuple[float, float]:
    """Return the curve's largest rise and its largest fall."""
    return (curve - np.minimum.accumulate(curve)).max(), (np.maximum.accumulate(curve) - curve).max()


def study_impact(game: Game, rows: FeatureRows, study: Study, seed: int) -> ImpactStudy | Missing:
    """Rank the features by their impact on sessions, against a noise floor.

    The same arguments give the same study. It runs on one core, so that it leaves the service the others.
    """
    names, random = list(game.all_features()), np.random.default_rng(seed)
    if not names:
        return Missing(unavailable="The game defines no features. Add [features] or [modes] to game.toml.")
    chosen = sample(game, rows, study, random)
    if isinstance(chosen, Missing):
        return chosen
    faults = {name: _fault(column) for name, column in zip(names, chosen.features.T, strict=True)}
    left_out = {name: Missing(unavailable=fault) for name, fault in faults.items() if fault}
    if len(left_out) == len(names):
        reasons = " ".join(f"{name}: {faults[name]}" for name in names[:3])
        return Missing(unavailable=f"No feature can be studied. {reasons}")
    features, sessions = chosen.features[:, [name not in left_out for name in names]], chosen.sessions

    with threadpool_limits(1):
        predicted = cross_validate(_scale(features, study)[0], sessions)
        ranking, floor = _rank([name for name in names if name not in left_out], features, sessions, study, random)
    actual = sessions[:PLOTTED_PLAYERS].tolist()
    return ImpactStudy(
        study=study,
        note=_note(game, study, len(sessions), any(feature.above_noise for feature in ranking)),
        players=len(sessions),
        mean_sessions=rounded(sessions.mean()),
        unit="log_sessions" if study == "early" else "sessions",
        noise_floor=rounded(floor),
        accuracy={name: accuracy(guesses, sessions) for name, guesses in predicted.items()},
        predicted_vs_actual={
            name: PredictedVsActual(actual=actual, predicted=guesses[:PLOTTED_PLAYERS].round(2).tolist())
            for name, guesses in predicted.items()
        },
        features=ranking,
        left_out=left_out,
    )


def _fault(column: Floats) -> str | None:
    values = column[~np.isnan(column)]
    if not len(values):
        return "No player has it. Check its event, conditions and property against the events that the game sends."
    if len(values) < FEWEST_WITH_FEATURE:
        return (
            f"The study needs {FEWEST_WITH_FEATURE} players who have it, and has {len(values)}. "
            "Load more history, or widen its conditions."
        )
    distinct, counts = np.unique(values, return_counts=True)
    others, usual = len(values) - counts.max(), distinct[counts.argmax()]
    if not others:
        return f"It is {usual:g} for every player who has it. Check its rule in game.toml, or remove it."
    if others < FEWEST_WITH_FEATURE // 3:
        return f"It is {usual:g} for all but {others} of the players who have it. Load more history, or widen its rule."
    return None


def _scale(features: Floats, study: Study) -> tuple[Floats, Floats, Floats]:
    """Scale the features to [0, 1], and return them with the values that 0 and 1 stand for."""
    low, high = np.nanmin(features, axis=0), np.nanmax(features, axis=0)
    if study == "early":
        inner_low = np.nanquantile(features, TAIL, axis=0, method="higher")
        inner_high = np.nanquantile(features, 1 - TAIL, axis=0, method="lower")
        low, high = np.where(inner_low < inner_high, (inner_low, inner_high), (low, high))
    return (np.clip(features, low, high) - low) / (high - low), low, high


def _rank(
    names: list[str], features: Floats, sessions: Floats, study: Study, random: np.random.Generator
) -> tuple[list[FeatureImpact], float]:
    scaled, low, high = _scale(features, study)
    copies = [random.permutation(scaled[:, k % len(names)]) for k in range(max(len(names), FEWEST_SHUFFLED))]
    x, y = np.column_stack([scaled, *copies]), np.log1p(sessions) if study == "early" else sessions
    half = len(y) // 2
    models = fit_regressors(x[:half], y[:half])
    sweeps = [_sweep(models, x[half:], k, x[:, k], study, SWEPT_PLAYERS) for k in range(x.shape[1])]
    floor = max(sweep.impact for sweep in sweeps[len(names) :])
    confirmed = _confirmed(sweeps[: len(names)], scaled[half:], y[half:])
    errors = _standard_errors(scaled, y, study, random)

    def describe(k: int) -> FeatureImpact:
        sweep, present = sweeps[k], ~np.isnan(scaled[:, k])
        values = [rounded(value) for value in low[k] + sweep.values * (high[k] - low[k])]
        curves = {name: as_sessions(curve, sessions, study) for name, curve in sweep.curves.items()}
        return FeatureImpact(
            name=names[k],
            impact=rounded(sweep.impact),
            standard_error=rounded(errors[k]),
            direction=sweep.direction,
            correlation=round(correlation(features[present, k], sessions[present]), 4),
            above_noise=bool(sweep.impact > floor and confirmed[k]),
            coverage=rounded(sweep.coverage),
            by_regressor={
                name: Effect(
                    impact=rounded(sweep.impact_by(name)), curve=Curve(values=values, sessions=[*map(rounded, curve)])
                )
                for name, curve in curves.items()
            },
        )

    return sorted(map(describe, range(len(names))), key=lambda feature: -feature.impact), floor


def _standard_errors(x: Floats, y: Floats, study: Study, random: np.random.Generator) -> Floats:
    """Estimate the standard error of each impact from fits on random halves.

    Halves of one sample overlap, so they vary √2 times less than halves of different samples would.
    """
    impacts = []
    for _ in range(REFITS):
        train, test = np.array_split(random.permutation(len(y)), 2)
        models, held_out = fit_regressors(x[train], y[train]), x[test]
        impacts.append([_sweep(models, held_out, k, x[:, k], study, REFIT_PLAYERS).impact for k in range(x.shape[1])])
    return np.asarray(np.sqrt(2) * np.std(impacts, axis=0, ddof=1))


def _sweep(
    models: dict[Regressor, Predictor], held_out: Floats, k: int, column: Floats, study: Study, most: int
) -> _Sweep:
    """Predict the outcome as feature `k` moves through its range.

    Players who lack the feature are left alone: nobody has a win ratio in a mode that they never played.
    """
    values = np.nanquantile(column, GRID, method="nearest") if study == "early" else GRID
    distinct, place = np.unique(values, return_inverse=True)
    players = held_out[np.argsort(np.isnan(held_out[:, k]), kind="stable")[:most]]
    players = players[: max(1, (~np.isnan(players[:, k])).sum())]
    altered = np.tile(players, (len(distinct), 1))
    altered[:, k] = np.repeat(distinct, len(players))
    curves = {
        name: model.predict(altered).reshape(len(distinct), -1).mean(axis=1)[place] for name, model in models.items()
    }
    return _Sweep(values, curves, float(np.mean(~np.isnan(column))))


def _confirmed(sweeps: list[_Sweep], held_out: Floats, labels: Floats) -> Bools:
    """Say whether players whom each curve favours really did play more, by Benjamini–Hochberg over one-sided tests.

    The floor alone would not do: among features without any effect, the largest beats every copy half of the time.
    """
    chances = []
    for sweep, column in zip(sweeps, held_out.T, strict=True):
        present = ~np.isnan(column)
        favour = np.interp(column[present], sweep.values, sweep.ensemble)
        agreement = correlation(stats.rankdata(favour), labels[present])
        chances.append(stats.norm.sf(agreement * np.sqrt(max(len(favour) - 1, 0))))
    return benjamini_hochberg(chances)


def _note(game: Game, study: Study, players: int, found: bool) -> str:
    if study == "lifetime":
        note = (
            f"Descriptive only: the whole histories of {players:,} players against all their sessions. A feature that "
            "changes with the length of a history, such as a diversity or a sum, ranks high even if it has no effect."
        )
    else:
        first = "first session" if game.early_sessions == 1 else f"first {game.early_sessions} sessions"
        note = (
            f"The {first} of {players:,} players, against their sessions in the next "
            f"{describe_span(game.impact.outcome_window)}. These are associations, not causes."
        )
    return note if found else f"{note} No feature is above the noise, so the order means nothing."
