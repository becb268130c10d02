"""A campaign is an experiment that enrols its members once, from a list that is frozen when it is made."""

import hashlib
import json
import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from consumers.messaging.confirmation import confirm, confirmation_of
from consumers.messaging.enrolment import eligible, experiment_key, in_global_holdout
from consumers.messaging.ledger import Change, open_ledger
from consumers.messaging.variants import assign_variant, describe_split
from consumers.models.experiments.power import describe_power, detectable_lift, expected_return_rate
from consumers.models.ranking import (
    RankedRows,
    is_listed,
    matching,
    rows_of,
    scored,
    silences,
    why_no_forecast,
    with_forecasts,
)
from consumers.models.selection import CHUNK, Selection
from consumers.runtime.wall_clock import now
from consumers.store.experiments import (
    Enrolment,
    Entrant,
    StoredCampaign,
    campaign_ids,
    list_campaigns,
    open_windows,
    read_campaign,
)
from consumers.store.namespace import Store
from consumers.store.players import key_of, read_accounts
from consumers.store.ranking import Ranking, select
from consumers.store.ranking.layout import Scoring
from consumers.store.ranking.writer import latest_scoring
from consumers.store.totals import read_totals
from schemas import limits
from schemas.campaign import (
    Campaign,
    CampaignPlan,
    CampaignPreview,
    GroupResult,
    LeftOut,
    Overlap,
    Reach,
    VariantResult,
)
from schemas.errors import BadInput, OnemoreError
from schemas.times import describe_time, format_time

if TYPE_CHECKING:
    from consumers.archive import Archive

_PREVIEWED = 500
_OVERLAPS_NAMED = 10


class TooManyCampaigns(OnemoreError):
    """The limit is reached, and no campaign has a final result that could make room."""


class _Applicants(NamedTuple):
    """The players who pass a plan's filters, in its order."""

    selection: Selection
    scoring: Scoring
    unknown: int = 0


@dataclass
class _Screened:
    entrants: list[Entrant] = field(default_factory=list)
    global_holdout: int = 0
    busy: int = 0
    overlaps: Counter[str] = field(default_factory=Counter)
    held_out: Counter[str] = field(default_factory=Counter)


def start_campaign(
    store: Store,
    archive: "Archive",
    ranking: Ranking | None,
    plan: CampaignPlan,
    opens: int = 0,
    confirmation: str | None = None,
) -> Campaign:
    """Make a campaign durably and return it, or return the one that has this id already.

    Its window opens now, unless a time is given. Only a plan with `player_ids` needs no ranking. Raises BadInput if it
    has fewer than two players, and NotConfirmed if it is not what the preview that gave `confirmation` showed.
    """
    candidates = _candidates(store, ranking, plan)
    with open_ledger(store, archive) as ledger:
        if earlier := read_campaign(store, plan.id):
            return earlier
        displaced, created, opens = _displaced(store), now(), opens or _opening(store)
        if confirmation:
            # A long list's preview is an estimate, so it is compared with the same estimate and not with the count.
            shown = _preview(store, candidates, plan, opens)
            confirm(confirmation, plan, shown.treated.players + shown.holdout.players)
        found = _screen(store, candidates, candidates.selection.chunks(), plan, opens, plan.limit)
        treated, holdout = _sizes(len(found.entrants), plan)
        reach = _reach(candidates, found, plan, 1)
        if not holdout:
            raise BadInput(_too_few(treated, reach))
        _assign(store, plan, found.entrants, holdout)
        offered = Counter(each.variant for each in found.entrants)
        campaign = Campaign(
            id=plan.id,
            plan=plan.model_copy(update={"player_ids": None}),
            player_ids_hash=_hash_of_ids(plan),
            created_at=format_time(created),
            starts=format_time(opens),
            ends=format_time(opens + plan.window),
            status="too_early",
            message=f"{_too_early(opens + plan.window)} {_describe(store, plan, reach, candidates, opens)}",
            treated=GroupResult(players=treated),
            holdout=GroupResult(players=holdout),
            variants=[VariantResult(variant=name, players=offered[name]) for name in plan.variants or ()],
            **dict(reach),
        )
        enrolment = Enrolment(plan.id, opens, opens + plan.window, created, found.entrants)
        ledger.commit(Change(saved=[StoredCampaign(campaign=campaign)], deleted=displaced, enrolments=[enrolment]))
    return campaign


def preview_campaign(store: Store, ranking: Ranking | None, plan: CampaignPlan) -> CampaignPreview:
    """Estimate what starting the campaign now would give, from a bounded number of players."""
    return _preview(store, _candidates(store, ranking, plan), plan, _opening(store))


def _preview(store: Store, candidates: _Applicants, plan: CampaignPlan, opens: int) -> CampaignPreview:
    selection = candidates.selection
    found = _screen(store, candidates, [selection.sample(_PREVIEWED)], plan, opens)
    scale = max(len(selection) / _PREVIEWED, 1)
    if plan.limit and len(found.entrants) * scale > plan.limit:
        reached = round(plan.limit / len(found.entrants) * len(selection) / scale)
        found = _screen(store, candidates, [selection.sample(_PREVIEWED, reached)], plan, opens)
        scale = plan.limit / max(len(found.entrants), 1)
    (treated, holdout), reach = _sizes(round(len(found.entrants) * scale), plan), _reach(candidates, found, plan, scale)
    return CampaignPreview(
        treated=GroupResult(players=treated),
        holdout=GroupResult(players=holdout),
        estimated=scale != 1,
        message=_describe(store, plan, reach, candidates, opens) if holdout else _too_few(treated, reach),
        confirmation=confirmation_of(plan, treated + holdout),
        **dict(reach),
    )


def follows(campaign: Campaign, plan: CampaignPlan) -> bool:
    same_ids = campaign.player_ids_hash == _hash_of_ids(plan)
    return same_ids and dict(campaign.plan) == dict(plan) | {"player_ids": None}


def _opening(store: Store) -> int:
    """Return when a window that is made now opens. The game's clock may lag, and nothing before now is a return."""
    totals = read_totals(store)
    return -(-max(now(), totals.clock, totals.played) // 1000) * 1000


def _displaced(store: Store) -> list[StoredCampaign]:
    """Return the oldest campaign with a final result, if one must go to make room.

    Raises TooManyCampaigns if all are running.
    """
    if len(campaign_ids(store)) < limits.CAMPAIGNS:
        return []
    final = [each for each in list_campaigns(store) if each.status == "final"]
    if not final:
        raise TooManyCampaigns(
            f"{limits.CAMPAIGNS:,} campaigns are running, which is the limit. Delete one, or let one end."
        )
    return [StoredCampaign(campaign=final[-1])]


def _candidates(store: Store, ranking: Ranking | None, plan: CampaignPlan) -> _Applicants:
    rules, scoring = store.rules, ranking.scoring if ranking and plan.player_ids is None else latest_scoring(store)
    if needs := why_no_forecast(scoring.model, plan, plan.sort):
        raise BadInput(f"A campaign cannot choose players by predicted value yet. {needs}")
    if plan.player_ids is None:
        assert ranking
        return _Applicants(select(store, ranking, plan, plan.sort), scoring)
    places = [key_of(store, each) for each in dict.fromkeys(map(str, plan.player_ids))]
    found = [each for at in range(0, len(places), CHUNK) for each in read_accounts(store, places[at : at + CHUNK])]
    players = dict(filter(None, found))
    rows = rows_of(players.items(), rules, scoring.timeline.outages())
    rows = with_forecasts(rows, scoring.model, scoring.timeline)
    playing = np.array([is_listed(each, rules) for each in players.values()], bool)
    rows[playing] = scored(rows[playing], scoring.model, scoring.timeline, plan.horizon or rules.churn_after)
    wanted = matching(rows, store.game, plan)
    if "state" in plan.model_fields_set:
        wanted &= playing & ((silences(rows, scoring.timeline) < rules.churn_after) == (plan.state == "active"))
    return _Applicants(Selection.of(rows, wanted, plan.sort), scoring, found.count(None))


def _screen(
    store: Store,
    candidates: _Applicants,
    chunks: Iterable[RankedRows],
    plan: CampaignPlan,
    opens: int,
    limit: int | None = None,
) -> _Screened:
    found = _Screened()
    for rows in chunks:
        while len(rows) and (room := (limit or 2**31) - len(found.entrants)):
            part, rows = rows[:room], rows[room:]
            found.global_holdout += sum(in_global_holdout(store.game, digest) for digest in part["player"].tolist())
            allowed = eligible(store, candidates.scoring, part, plan.horizon)
            others = open_windows(store, [player for _, player in allowed], opens)
            for (entrant, _), windows in zip(allowed, others, strict=True):
                found.busy += bool(windows)
                if not (windows and plan.exclusive):
                    found.entrants.append(entrant)
                    found.overlaps.update(windows.keys())
                    found.held_out.update(name for name, window in windows.items() if not window.treated)
        if len(found.entrants) == limit:
            break
    return found


def _assign(store: Store, plan: CampaignPlan, entrants: list[Entrant], holdout: int) -> None:
    """Hold out so many at random, and give each of the others their variant."""
    for entrant in random.SystemRandom().sample(entrants, holdout):
        entrant.treated = False
    key = experiment_key(store, f"campaign/{plan.id}")
    for entrant in entrants:
        if entrant.treated:
            entrant.variant = assign_variant(key, plan.variants, entrant.player)


def _sizes(players: int, plan: CampaignPlan) -> tuple[int, int]:
    """Return the sizes of the treated group and the holdout. There is a holdout only with two players or more."""
    holdout = min(max(round(players * plan.holdout), 1), max(players - 1, 0))
    return players - holdout, holdout


def _reach(candidates: _Applicants, found: _Screened, plan: CampaignPlan, scale: float) -> Reach:
    sample = candidates.selection.sample(_PREVIEWED, plan.limit)
    rate = expected_return_rate(sample, candidates.scoring.model, candidates.scoring.timeline, plan.window)
    busy = round(found.busy * scale)
    return Reach(
        detectable_lift=detectable_lift(
            *_sizes(round(len(found.entrants) * scale), plan), rate, variants=plan.variants
        ),
        overlap=0 if plan.exclusive else busy,
        overlaps=[
            Overlap(name=name, players=round(players * scale), held_out=round(found.held_out[name] * scale))
            for name, players in found.overlaps.most_common(_OVERLAPS_NAMED)
        ],
        left_out=LeftOut(
            global_holdout=round(found.global_holdout * scale),
            in_open_windows=busy if plan.exclusive else 0,
            unknown=candidates.unknown,
        ),
    )


def _describe(store: Store, plan: CampaignPlan, reach: Reach, candidates: _Applicants, opens: int) -> str:
    timeline = candidates.scoring.timeline
    power = describe_power(reach.detectable_lift, has_variants=bool(plan.variants))
    sentences = [describe_split(plan.variants), power, _left_out(reach)]
    if reach.overlap:
        others = "; ".join(f"{e.players:,} in {e.name}, which holds out {e.held_out:,}" for e in reach.overlaps[:3])
        sentences.append(
            f"{reach.overlap:,} of its players are in other open windows ({others}). That blurs the results of both, "
            "and an `exclusive` campaign leaves them out."
        )
    if opens - (clock := timeline.game_clock()) > store.game.stale_after:
        sentences.append(f"Its list is from play up to {describe_time(clock)}, so some may be back already.")
    elif dark := ", ".join(filter(None, (gap.label(store.game) for gap in timeline.open_gaps()))):
        sentences.append(f"The feed of {dark} has a gap, so some of those players may be back already.")
    return " ".join(filter(None, sentences))


def _left_out(reach: Reach) -> str:
    counts = {
        "in the global holdout": reach.left_out.global_holdout,
        "in another open window": reach.left_out.in_open_windows,
        "unknown": reach.left_out.unknown,
    }
    reasons = ", ".join(f"{count:,} {why}" for why, count in counts.items() if count)
    return f"Left out: {reasons}." if reasons else ""


def _too_few(players: int, reach: Reach) -> str:
    needs = f"These filters leave {players} to take part, and a campaign needs one to treat and one to hold out."
    return f"{needs} Widen them. {_left_out(reach)}".strip()


def _too_early(closes: int) -> str:
    return f"It is too early to tell: the window stays open until the game's clock reaches {format_time(closes)}."


def _hash_of_ids(plan: CampaignPlan) -> str | None:
    if plan.player_ids is None:
        return None
    return hashlib.sha256(json.dumps(sorted(set(map(str, plan.player_ids)))).encode()).hexdigest()[:16]
