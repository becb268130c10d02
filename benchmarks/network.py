"""Accuracy and speed of the activation network: python -m benchmarks.network [FOLDER_OF_PUBLIC_DATA]."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import histories, planted
from benchmarks.planted import GAME, NODES
from consumers.models.network.forward import count_first_runs
from consumers.models.network.influence import study_network
from consumers.models.network.outlook import describe_player, next_activations
from consumers.models.network.player_types import study_types
from consumers.models.network.retention import compare_retention, study_retention
from consumers.models.network.sdbn import refit
from service.simulate import puzzle


def timed(what: str, job: Callable[[], object], repeats: int = 1) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(repeats):
        job()
    wall, cpu = (time.perf_counter() - wall) / repeats, (time.process_time() - cpu) / repeats
    print(f"  {what}: {cpu * 1000:,.2f} ms of CPU, {wall * 1000:,.2f} ms of wall time")


def recovery() -> None:
    for players, seeds in (2_000, 40), (50_000, 10):
        counts = [count_first_runs(puzzle.journeys(players, seed)) for seed in range(seeds)]
        errors = [planted.rmse(refit(each, NODES)) for each in counts]
        parts = [study_network(GAME, each) for each in counts]
        found = np.array([planted.true_weight(e.source, e.target) != 0 for p in parts for e in p.edges if e.found])
        true_edges = sum(planted.true_weight(e.source, e.target) != 0 for e in parts[0].edges)
        print(
            f"{players:,} players, {seeds} seeds: RMSE {np.mean(errors):.3f} (worst {max(errors):.3f}), coverage "
            f"{np.mean([planted.coverage(part) for part in parts]):.1%}, {found.sum() / seeds:.1f} of {true_edges} "
            f"true edges found and {(~found).sum() / seeds:.1f} false ones"
        )


def speed() -> None:
    journeys = puzzle.journeys(50_000, 0)
    counts, tick = count_first_runs(journeys), count_first_runs(puzzle.journeys(100, 1))
    network = refit(counts, NODES)
    print(f"50,000 players, {counts.sessions:,} sessions, {len(counts.to_bytes()):,} bytes of counts")
    timed("refit from nothing", lambda: refit(counts, NODES), 5)
    timed("add 100 players and refit", lambda: refit(counts + tick, NODES, network), 5)
    timed("network study", lambda: study_network(GAME, counts))
    timed("retention study", lambda: study_retention(network, journeys, 0))
    timed("types study", lambda: study_types(GAME, network, journeys, 0))
    types, part = study_types(GAME, network, journeys, 0), study_network(GAME, counts)
    row = int(np.argmax(journeys.sessions == 20))
    timed("one player's type", lambda: describe_player(GAME, network, types, 20, journeys.activated_in[row]), 200)
    timed("one player's next activations", lambda: next_activations(GAME, network, part, 0b101), 200)


def unequal_quitters(players: int = 20_000, seeds: int = 10) -> None:
    parts = [study_network(GAME, count_first_runs(planted.unequal_quitters(players, seed))) for seed in range(seeds)]
    edges = [edge for part in parts for edge in part.edges if edge.target == "quit"]
    idle = [edge for edge in edges if edge.source != planted.HELPFUL]
    print(
        f"Unequal quitters, {players:,} players, {seeds} seeds: of {len(idle)} do-nothing edges into quit, "
        f"{sum(edge.high < 0 for edge in idle)} have a plain interval below 0 and {sum(edge.found for edge in idle)} "
        f"are found; the planted one is found {sum(e.found for e in edges if e.source == planted.HELPFUL)} times"
    )


def types(players: int = 10_000, seeds: int = 5, seeds_without: int = 20) -> None:
    print(f"Player types, {players:,} players")
    for name in planted.TYPES:
        scores, parts = [], []
        for seed in range(seeds):
            journeys, labels = planted.typed_players(name, players, seed)
            network = refit(count_first_runs(journeys), NODES)
            parts.append(study_types(GAME, network, journeys, seed))
            scores.append(planted.agreement(network, parts[-1], journeys, labels))
        print(
            f"  {name}: adjusted Rand index {np.mean(scores):.2f} (worst {min(scores):.2f}), distinct in "
            f"{sum(part.distinct for part in parts)} of {seeds}, types {[len(part.types) for part in parts]}"
        )
    for size in 400, players:
        alike = [puzzle.journeys(size, seed) for seed in range(seeds_without)]
        false = sum(study_types(GAME, refit(count_first_runs(each), NODES), each, 0).distinct for each in alike)
        print(f"  none planted, {size:,} players: distinct in {false} of {seeds_without}")


def retention(folder: Path, splits: int = 20) -> None:
    print(f"Worst factor against a held-out half of the players: median and largest of {splits} random splits")
    for name, file in histories.FILES.items():
        if not (folder / file).exists():
            print(f"  {name}: skipped, as {folder / file} is absent")
            continue
        game = histories.example(name)
        sessions, errors = histories.settled_sessions(game, folder / file), []
        for seed in range(splits):
            held = (np.random.default_rng(seed).random(sessions.player.max() + 1) < 0.5)[sessions.player]
            network = refit(count_first_runs(histories.journeys(game, sessions[~held])), len(game.activations))
            errors.append(compare_retention(network, histories.journeys(game, sessions[held]), seed).worst_factor)
        for curve in "sdbn_with_tenure", "sdbn", "exponential":
            factors = np.array([getattr(error, curve) for error in errors])
            print(f"  {name}, {curve}: {np.median(factors):.3g}, {max(factors):.3g}; {sum(factors <= 2)} within 2")


if __name__ == "__main__":
    threadpool_limits(1)  # As in the service.
    speed()
    recovery()
    unequal_quitters()
    types()
    retention(Path(sys.argv[1] if sys.argv[1:] else "../shared/data"))
