"""What campaigns and triggers share: who may enter, who the members are, and the end of an experiment."""

import hashlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from consumers.messaging.ledger import Change, open_ledger
from consumers.models.ranking import RankedRows, explain, keys_of, with_forecasts
from consumers.players.player import Player, SentAs
from consumers.store.experiments import Entrant, Experiment, member_digests, read_members
from consumers.store.namespace import Store
from consumers.store.players import read_players
from consumers.store.ranking.layout import Scoring
from schemas.campaign import Group
from schemas.events import TWIN_PREFIX
from schemas.game import Game

if TYPE_CHECKING:
    from consumers.archive import Archive

decode_entrant = msgspec.json.Decoder(Entrant).decode


def in_global_holdout(game: Game, digest: bytes) -> bool:
    """Say whether a player is in the global holdout.

    A digest is uniform already. Raising the share adds players and releases none.
    """
    return int.from_bytes(digest[-4:]) < game.campaigns.global_holdout * 2**32


def experiment_key(store: Store, name: str) -> str:
    """Return the key of an experiment's hashes. It is not random, so one that is made again splits players alike."""
    return hashlib.sha256(f"{store.identity.log} {name}".encode()).hexdigest()


def eligible(store: Store, scoring: Scoring, rows: RankedRows, horizon: int | None) -> list[tuple[Entrant, Player]]:
    """Return those who may enter, as treated: all but the global holdout and whoever was erased since the ranking.

    `horizon` is the one at which the rows were scored, or None for `churn_after`.
    """
    game = store.game
    young = bool(scoring.model and scoring.model.risk.young(horizon or game.churn_after))
    rows = rows[[not in_global_holdout(game, digest) for digest in rows["player"].tolist()]]
    rows = with_forecasts(rows, scoring.model, scoring.timeline)
    places, cells = keys_of(rows), rows[["risk", "value", "sessions", "erased", "pay_probability", "expected_value"]]
    explanations = explain(rows, scoring.model, game, scoring.timeline)
    found = []
    for place, player, row, reasons in zip(
        places, read_players(store, places), cells.tolist(), explanations, strict=True
    ):
        risk, value, sessions, erased, pay_probability, expected_value = row
        if player is None or player.erased != erased:
            continue
        entrant = Entrant(
            *place,
            treated=True,
            risk=_if_known(risk),
            value=value if game.value else None,
            sessions=sessions,
            segments={name: text for name, (_, text) in zip(game.segments, player.segments, strict=True) if text},
            reasons=reasons,
            guest=player.sent_as == SentAs.GUEST and not player.id.startswith(TWIN_PREFIX),
            last_seen=player.last_seen,
            young=young and risk < 1,
            pay_probability=_if_known(pay_probability),
            expected_value=_if_known(expected_value),
        )
        found.append((entrant, player))
    return found


def members(store: Store, archive: "Archive", name: str, group: Group) -> Iterator[tuple[Entrant, Player]]:
    """Return a group's members in the order of entry, each with the player that they are now.

    Erased players are left out, and so is a player who has an id in each group.
    """
    from consumers.history.messaging import read_group

    batches, passed = read_group(archive, name, treated=group == "treated")

    def present() -> Iterator[tuple[Entrant, Player]]:
        for batch in batches:
            entrants = [decode_entrant(body) for body, _ in batch]
            players = read_members(store, [((each.shard, each.player), each.guest) for each in entrants])
            for (_, made), entrant, player in zip(batch, entrants, players, strict=True):
                if player and player.erased < made and passed.isdisjoint(digests := member_digests(player)):
                    passed.add(digests[0])
                    yield entrant, player

    return present()


def delete_experiment(store: Store, archive: "Archive", experiment: Experiment) -> None:
    """Delete it with its members, its results and its waiting messages."""
    with open_ledger(store, archive) as ledger:
        ledger.commit(Change(deleted=[experiment]))


def _if_known(score: float) -> float | None:
    return None if math.isnan(score) else score
