"""Ids are matched exactly, so one UUID in two letter cases is two players until a link joins them."""

import re

from consumers.store.namespace import Store
from consumers.store.players import key_of, read_accounts, recent_players
from consumers.store.totals import read_totals

UUID = re.compile(r"\{?[0-9A-Fa-f]{8}(?:-?[0-9A-Fa-f]{4}){3}-?[0-9A-Fa-f]{12}\}?")
_SAMPLE = 64


def letter_case_notes(store: Store) -> list[str]:
    """Judged from a sample of the latest players, since the two spellings are in different shards."""
    players = recent_players(store, read_totals(store).played, _SAMPLE)
    ids = [player.id for player in players if UUID.fullmatch(player.id)]
    others = read_accounts(store, [key_of(store, each.lower() if each.isupper() else each.upper()) for each in ids])
    split = [each for each, other in zip(ids, others, strict=True) if other and other[1].id != each]
    if not split:
        return []
    return [
        f"{len(split)} of {len(ids)} recent players' UUIDs are also stored in another letter case, as other players. "
        "Send each id in one letter case. To join their play so far, run `onemore rebuild FILE…` with a whole export."
    ]
