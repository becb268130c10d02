"""The impact and win-ratio studies at full size: their cost, their tables, and how often noise fools them."""

import itertools
import resource
import sys
import time

from benchmarks.rows import FOOTBALL_DAYS, data_option, games
from consumers.models.arrays import FeatureRows
from consumers.models.impact.comparison import compare_studies
from consumers.models.impact.study import study_impact
from consumers.models.impact.win_ratio import study_win_ratio
from schemas.game import Game
from schemas.impact import ImpactStudy, ModeCurves, ModePart, StudyComparison
from service.simulate import football
from tests.support import football_rows

SEEDS, SEED_PLAYERS = 10, 15_000


def table(*rows: list[object]) -> None:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    print("", lines[0], "|" + "---|" * len(rows[0]), *lines[1:], "", sep="\n")


def show(study: ImpactStudy) -> None:
    print(f"{study.study}: {study.players:,} players, noise floor {study.noise_floor:.3f}")
    table(
        ["", *study.accuracy],
        *(
            [measure, *(f"{getattr(each, measure):.2f}" for each in study.accuracy.values())]
            for measure in ("mean_error", "rmse", "correlation")
        ),
    )
    table(
        ["Feature", "Impact", "Direction", "Correlation", "Above noise"],
        *(
            [
                f"`{feature.name}`",
                f"{feature.impact:.2f} ± {feature.standard_error:.2f}",
                feature.direction,
                f"{feature.correlation:.2f}",
                "yes" if feature.above_noise else "no",
            ]
            for feature in study.features[:10]
        ),
    )
    print("Also above the noise:", [feature.name for feature in study.features[10:] if feature.above_noise])


def measure(title: str, game: Game, early: FeatureRows, lifetime: FeatureRows) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    studies = study_impact(game, early, "early", 0), study_impact(game, lifetime, "lifetime", 0)
    modes = study_win_ratio(game, early, lifetime, 0)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(f"\n## {title}\n")
    print(f"All studies: {cpu:.1f} s of CPU, {wall:.1f} s in all; the process peaked at {megabytes:.0f} MB")
    for study in studies:
        assert isinstance(study, ImpactStudy)
        show(study)
    if isinstance(modes, dict):
        table(
            ["Mode", "Players", "Planted", "Best range"],
            *(
                [name, mode.early.players, football.BEST_WIN_RATIOS[name], mode.best_range]
                for name, mode in modes.items()
                if isinstance(mode, ModePart) and isinstance(mode.early, ModeCurves)
            ),
        )


def without_effects() -> int:
    """In how many seeds the early study found an effect of diversity or wins, in a game that has none."""
    game, fooled, studies = football.game(), 0, []
    print(f"\n## football without effects of diversity and wins, {SEED_PLAYERS:,} players a seed\n")
    for seed in range(SEEDS):
        early, lifetime = football_rows.rows(SEED_PLAYERS, FOOTBALL_DAYS, seed, diversity_and_wins=False)
        study, modes = study_impact(game, early, "early", seed), study_win_ratio(game, early, lifetime, seed)
        assert isinstance(study, ImpactStudy)
        assert isinstance(modes, dict)
        found = [feature.name for feature in study.features if feature.above_noise]
        ranges = [name for name, mode in modes.items() if isinstance(mode, ModePart) and mode.best_range]
        fooled += bool(ranges) or any(name.startswith("win_") or name.endswith("_diversity") for name in found)
        studies.append(study)
        print(f"seed {seed}: {study.players:,} early rows; above the noise {found}; best ranges {ranges}", flush=True)
        if seed == 0:
            whole = study_impact(game, lifetime, "lifetime", seed)
            assert isinstance(whole, ImpactStudy)
            print("  lifetime is led by", [(feature.name, feature.impact) for feature in whole.features[:3]])
    pairs = [compare_studies(*pair) for pair in itertools.combinations(studies, 2)]
    changed = sum(isinstance(pair, StudyComparison) and pair.features[0].above_noise for pair in pairs)
    print(f"Fooled in {fooled} of {SEEDS} seeds (target: at most 1). {changed} of {len(pairs)} pairs show a change.")
    return fooled


def main() -> None:
    for title, game, early, lifetime in games(data_option(__doc__)):
        measure(title, game, early, lifetime)
    raise SystemExit(int(without_effects() > 1))


if __name__ == "__main__":
    main()
