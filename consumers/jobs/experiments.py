"""What campaigns and triggers share: who may enter, who the members are, and what became of them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile

from msgspec.structs import replace

from consumers.models.experiments.results import MemberOutcome, results_of
from consumers.models.ranking import RankedRows, explain, keys_of
from consumers.players.days import day_of
from consumers.players.player import Player
from consumers.players.timeline import WHOLE_GAME, GameTimeline, Gap
from consumers.runtime.wall_clock import now
from consumers.store import experiments
from consumers.store.experiments import Enrolment, Entrant
from consumers.store.namespace import Store
from consumers.store.players import digests_of, read_accounts, read_players
from consumers.store.ranking.layout import Scoring
from consumers.store.totals import read_totals
from schemas.campaign import Group, Results
from schemas.game import Game


def opening(store: Store) -> int:
    """When a window that is made now opens. The game's clock may lag, and nothing before now is a return."""
    totals = read_totals(store)
    return -(-max(now(), totals.clock, totals.played) // 1000) * 1000


def in_global_holdout(game: Game, digest: bytes) -> bool:
    """A digest is uniform already. Raising the share adds players and releases none."""
    return int.from_bytes(digest[-4:]) < game.campaigns.global_holdout * 2**32


def eligible(store: Store, scoring: Scoring, rows: RankedRows) -> list[tuple[Entrant, Player]]:
    """Those who may enter, as treated: all but the global holdout and whoever was erased since their row was made."""
    game = store.game
    rows = rows[[not in_global_holdout(game, digest) for digest in rows["player"].tolist()]]
    places, cells = keys_of(rows), rows[["risk", "value", "sessions", "erased"]].tolist()
    found = []
    for place, player, (risk, value, sessions, erased), reasons in zip(
        places, read_players(store, places), cells, explain(rows, scoring.model, game, scoring.timeline), strict=True
    ):
        if player and player.erased == erased:
            segments = {name: text for name, (_, text) in zip(game.segments, player.segments, strict=True) if text}
            known = None if math.isnan(risk) else risk, value if game.value else None
            found.append((Entrant(*place, True, *known, sessions, segments, reasons), player))
    return found


def members(store: Store, name: str, group: Group) -> Iterator[tuple[Entrant, Player]]:
    """In the order of entry, each with their account. Not the erased, nor a player who has an id in each group."""
    treated, batches = group == "treated", list(experiments.enrolments(store, name))
    passed = {each.player for batch in batches for each in batch.entrants() if each.treated != treated}
    for batch in batches:
        for entrant, player in _present(store, batch, [each for each in batch.entrants() if each.treated == treated]):
            if passed.isdisjoint(digests := digests_of(player)):
                passed.add(digests[0])
                yield entrant, player


def measure_experiment(store: Store, name: str, *, ongoing: bool = True) -> Results | None:
    """Over the members whose window has closed on the game's clock; None if nobody's has. It is stored too."""
    old, totals = experiments.read_measurement(store, name), read_totals(store)
    if old is None:
        return None
    inputs = [store.identity.generation, totals.timeline.clock, totals.counts.applied, totals.erasures]
    waiting = experiments.enrolments(store, name, old.final)
    closed = [] if inputs == old.inputs else list(takewhile(lambda batch: batch.closes <= totals.clock, waiting))
    if not closed:
        return old.read_results()

    final = list(takewhile(lambda batch: is_final(store.game, totals.timeline, batch.opens, batch.closes), closed))
    for_good, for_now = (_outcomes(store, name, totals.timeline, each) for each in (final, closed[len(final) :]))
    results = results_of([*experiments.read_outcomes(store, name), *for_good, *for_now], ongoing=ongoing)
    new = replace(old, final=old.final + len(final), inputs=inputs, results=results.model_dump_json().encode())
    if final:
        new.since = final[-1].opens
    if experiments.save_measurement(store, name, old, new, for_good):
        return results
    return measure_experiment(store, name, ongoing=ongoing)


def is_final(game: Game, timeline: GameTimeline, opens: int, closes: int) -> bool:
    """Whether late events can no longer reach a window. Those of a gap are taken for longer."""
    gaps = _gaps_in(timeline, opens, closes)
    return closes <= timeline.cutoff and all(gap.end + game.horizon <= timeline.clock for gap in gaps)


def _gaps_in(timeline: GameTimeline, start: int, end: int) -> list[Gap]:
    return [gap for gap in timeline.gaps if gap.start < end and gap.end > start]


def _unseen(game: Game, gaps: Sequence[Gap], batch: Enrolment, entrant: Entrant) -> float:
    """The share of a window that gaps cover. Segments are those at entry, which a return cannot have changed."""
    hidden, reached = 0, batch.opens
    for gap in gaps:
        if gap.segment == WHOLE_GAME or entrant.segments.get(game.segments[gap.segment]) == gap.value:
            hidden += max(min(gap.end, batch.closes) - max(gap.start, reached), 0)
            reached = max(reached, gap.end)
    return hidden / (batch.closes - batch.opens)


def _present(store: Store, batch: Enrolment, entrants: Sequence[Entrant]) -> list[tuple[Entrant, Player]]:
    accounts = read_accounts(store, [(each.shard, each.player) for each in entrants])
    found = zip(entrants, accounts, strict=True)
    return [(entrant, account[1]) for entrant, account in found if account and account[1].erased < batch.made]


def _outcomes(store: Store, name: str, timeline: GameTimeline, batches: Sequence[Enrolment]) -> list[MemberOutcome]:
    """A member has returned if a session ended in their window. One with an id in each group is left out."""
    valuation, outcomes = store.rules.valuation, []
    forgotten: defaultdict[bytes, list[tuple[MemberOutcome, Enrolment]]] = defaultdict(list)
    for batch in batches:
        present = _present(store, batch, batch.entrants())
        gaps = _gaps_in(timeline, batch.opens, batch.closes + store.game.churn_after)
        entered = experiments.windows(store, name, [player for _, player in present])
        for (entrant, player), windows in zip(present, entered, strict=True):
            if any(window.treated != entrant.treated for window in windows):
                continue
            digests, ends = digests_of(player), [player.past.end, *(session.end for session in player.open)]
            returned = any(batch.opens < end <= batch.closes for end in ends)
            value = None
            at_entry = entrant.treated, entrant.risk, entrant.sessions, entrant.segments
            outcomes.append(
                MemberOutcome(digests[0], *at_entry, returned, value, _unseen(store.game, gaps, batch, entrant))
            )
    return outcomes
