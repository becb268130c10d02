"""Player types: k-means on per-player networks, judged against players simulated from the game's one network.

Any spread of skill makes players cluster more than simulated ones do, into the quicker and the slower. So clusters
are types only if they also differ in kind: one must be quicker than another at one thing, and slower at something else.
"""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances, silhouette_score
from threadpoolctl import threadpool_limits

from consumers.models.arrays import Floats, Ints, Journeys
from consumers.models.network.forward import play
from consumers.models.network.offsets import MOST_SESSIONS, NAMES, fit_offsets, name_offsets
from consumers.models.network.retention import kaplan_meier
from consumers.models.network.sdbn import Network
from schemas.game import Game, Kind
from schemas.network import Offsets, PlayerType, Timeline, TypesPart
from schemas.responses import Missing

MIN_SESSIONS = (10, 5, 3)
"""Players are studied from the first of these that leaves enough of them. Shorter lives say little but the prior."""
FEWEST_PLAYERS = 100
TYPE_COUNTS = (2, 3, 4, 5, 6)
TIMELINE_SESSIONS = 20
RETENTION_SESSIONS = 100

_COMPARED_PLAYERS = 2_000
_SIMULATIONS = 6
_STARTS = 10  # with three, k-means sometimes misses the split between two close types
# To be distinct, a silhouette must beat the simulated ones by this much, and by this many of their deviations.
_SMALLEST_EXCESS, _DEVIATIONS = 0.02, 4
_NOTABLE_OFFSET = 0.2
_DIFFERENCE_IN_KIND = 0.25  # The prior shrinks offsets, so types that are 1.5 logits apart have centres 0.5 apart.
_NOUNS = {"ui": "the interface", "milestone": "milestones", "technique": "techniques"}


def study_types(game: Game, network: Network, journeys: Journeys, seed: int) -> TypesPart | Missing:
    """Cluster players by their own networks, and say whether the clusters are distinct types."""
    if not game.activations:
        return Missing(unavailable="The game has no activations. Add an [activations] table to game.toml.")
    least = next((n for n in MIN_SESSIONS if (journeys.sessions >= n).sum() >= FEWEST_PLAYERS), MIN_SESSIONS[-1])
    studied = _some(journeys, np.flatnonzero(journeys.sessions >= least))
    players = len(studied.sessions)
    if players < FEWEST_PLAYERS:
        return Missing(
            unavailable=f"Player types need {FEWEST_PLAYERS} players with {least} settled sessions or more, and "
            f"there are {players}."
        )
    offsets = fit_offsets(game, network, studied.sessions, studied.activated_in)
    rng = np.random.default_rng(seed)
    sample = rng.permutation(players)[:_COMPARED_PLAYERS]
    if _different(studied.activated_in[sample]) < 2 or _different(offsets[sample]) < 2:
        return Missing(
            unavailable="Players switch on the same activations in the same sessions, so there is nothing to tell "
            "types apart by. Add activations that only some players reach."
        )

    # With more threads k-means adds in a varying order, and a seed would no longer fix the result.
    with threadpool_limits(1):
        observed = _silhouettes(offsets[sample], rng)
        simulated = np.array(
            [
                _silhouettes(_offsets_by_chance(game, network, studied.sessions[sample], rng), rng)
                for _ in range(_SIMULATIONS)
            ]
        )
        noise = np.sqrt(simulated.var(0, ddof=1).mean())
        excess, margin = observed - simulated.mean(0), max(_SMALLEST_EXCESS, _DEVIATIONS * noise)
        clustered = bool(excess.max() > margin)
        # With few nodes, offsets take few values and any silhouette rises with the count, so it must also beat chance.
        best = int(np.argmax(observed * (excess > margin / 2))) if clustered else 0
        clusters = _k_means(offsets, TYPE_COUNTS[best], rng)
        distinct = clustered and _differ_in_kind(clusters.cluster_centers_)
        if best and not distinct:
            best, clusters = 0, _k_means(offsets, TYPE_COUNTS[0], rng)

    largest_first = np.argsort(-np.bincount(clusters.labels_), kind="stable")
    types = [
        _portray(
            game,
            number,
            name_offsets(game, clusters.cluster_centers_[cluster]),
            _some(studied, np.flatnonzero(clusters.labels_ == cluster)),
            players,
        )
        for number, cluster in enumerate(largest_first, 1)
    ]
    who = f"The {players:,} players with {least} sessions or more"
    summary = f"{who} fall into {len(types)} types, more clearly than players simulated from one network do."
    if not distinct:
        why = "players simulated from one network cluster about as well"
        if clustered:
            why = "some are quicker than others, but they differ only by degree"
        summary = f"{who} show no distinct types: {why}. The two groups given are only the two sides of a continuum."
    return TypesPart(
        distinct=distinct,
        summary=summary,
        players=players,
        min_sessions=least,
        silhouette=observed[best],
        silhouette_without_types=simulated[:, best].mean(),
        types=types,
    )


def _differ_in_kind(centres: Floats) -> bool:
    """Say whether one cluster is clearly quicker than another with one kind of node, and slower with another."""
    rates = centres[:, [NAMES.index(kind) for kind in _NOUNS]]
    ahead = (rates[:, None] - rates[None, :]).max(2) >= _DIFFERENCE_IN_KIND
    return bool((ahead & ahead.T).any())


def _offsets_by_chance(game: Game, network: Network, sessions: Ints, rng: np.random.Generator) -> Floats:
    """Simulate the offsets of players who play as many sessions as the real ones, and all follow the game's network."""
    alike = play(network, np.minimum(sessions, MOST_SESSIONS), rng, restlessness=-np.inf)
    return fit_offsets(game, network, alike.sessions, alike.activated_in)


def _silhouettes(offsets: Floats, rng: np.random.Generator) -> Floats:
    """Return the silhouette for each of `TYPE_COUNTS`.

    It is 0 where there are too few different players for that many types.
    """
    distances, different = pairwise_distances(offsets), _different(offsets)
    return np.array(
        [
            silhouette_score(distances, _k_means(offsets, count, rng).labels_, metric="precomputed")
            if count <= different
            else 0.0
            for count in TYPE_COUNTS
        ]
    )


def _k_means(offsets: Floats, count: int, rng: np.random.Generator) -> KMeans:
    # Offsets share one prior, so they are not z-scored: that would inflate the noise in the weakly determined ones.
    return KMeans(count, n_init=_STARTS, random_state=int(rng.integers(2**31))).fit(offsets)


def _different(rows: Floats | Ints) -> int:
    return len(np.unique(rows.round(3), axis=0))


def _some(journeys: Journeys, rows: Ints) -> Journeys:
    return Journeys(journeys.sessions[rows], journeys.activated_in[rows], journeys.run[rows], journeys.lapsed[rows])


def _portray(game: Game, number: int, centre: Offsets, members: Journeys, studied: int) -> PlayerType:
    timeline = [
        _timeline(name, activation.kind, members.sessions, first)
        for (name, activation), first in zip(game.activations.items(), members.activated_in.T, strict=True)
    ]
    milestones = [node.eventually for node in timeline if node.kind == "milestone"]
    players, median = len(members.sessions), float(np.median(members.sessions))
    name = _name(centre)
    description = f"{name}. They are {players / studied:.0%} of those studied, with a median of {median:g} sessions."
    if early := sorted((node.median_session, node.node) for node in timeline if node.median_session):
        landmarks = sorted({early[0], early[len(early) // 2], early[-1]})
        description += f" Half have {', '.join(f'{node} by session {session}' for session, node in landmarks)}."
    if milestones:
        description += f" On average they have reached {sum(milestones):.1f} of {len(milestones)} milestones."
    retention, seen = kaplan_meier(members.run, members.lapsed, RETENTION_SESSIONS)
    return PlayerType(
        id=number,
        name=name,
        description=description,
        players=players,
        share=players / studied,
        offsets=centre,
        median_sessions=median,
        retention=retention.tolist(),
        seen=seen.tolist(),
        milestones=sum(milestones),
        timeline=timeline,
    )


def _timeline(name: str, kind: Kind, sessions: Ints, first: Ints) -> Timeline:
    numbers = range(1, min(int(sessions.max()), TIMELINE_SESSIONS) + 1)
    shares = [float(((first > 0) & (first <= number))[sessions >= number].mean()) for number in numbers]
    median = next((number for number, share in zip(numbers, shares, strict=True) if share >= 0.5), None)
    return Timeline(node=name, kind=kind, by_session=shares, median_session=median, eventually=(first > 0).mean())


def _name(centre: Offsets) -> str:
    """Name a type, as in "Quick with the interface, slow with milestones".

    Only the rates count, as the slopes are noisy.
    """
    rates = {noun: getattr(centre, kind) or 0.0 for kind, noun in _NOUNS.items()}
    phrases = []
    for pace, sign in ("quick", 1), ("slow", -1):
        if nouns := [noun for noun, rate in rates.items() if sign * rate >= _NOTABLE_OFFSET]:
            very = "very " if min(abs(rates[noun]) for noun in nouns) >= 1 else ""
            listed = f"{', '.join(nouns[:-1])} and {nouns[-1]}" if nouns[1:] else nouns[0]
            phrases.append(f"{very}{pace} with {listed}")
    return (", ".join(phrases) or "near the usual pace").capitalize()
