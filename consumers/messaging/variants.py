"""Which variant, or offer, each treated player gets.

A keyed hash of the player's digest picks the variant at their first entry. It is independent of the choice of the
holdout, and of every other experiment. The variant is archived with the entry and is never computed again, so it
outlasts a link, a rebuild and the loss of Redis.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from consumers.log.partitioning import key_of_digest
from consumers.players.player import Player
from consumers.store.experiments import Window, member_digests

if TYPE_CHECKING:
    from consumers.archive import Archive


def assign_variant(key: str, weights: Mapping[str, float] | None, player: bytes) -> str | None:
    """Return the variant for a digest. The order in which the variants were written makes no difference."""
    if not weights:
        return None
    names = sorted(weights)
    bounds = list(accumulate(weights[name] for name in names))
    hashed = hashlib.blake2b(player, digest_size=6, key=key.encode(), person=b"variant").digest()
    return names[bisect_right(bounds[:-1], int.from_bytes(hashed) / 2**48 * bounds[-1])]


def kept_variants(
    archive: "Archive", name: str, players: Sequence[Player], windows: Sequence[Sequence[Window]]
) -> list[str | None]:
    """Return the variant that each player has had in one experiment, given the windows of their ids in it.

    Two ids may have entered apart, with different variants, before a link made them one player. That player keeps the
    variant of the first entry, which only the archive remembers.
    """
    from consumers.history.messaging import read_entries

    had = [{window.variant for window in theirs if window.variant} for theirs in windows]
    kept = [min(variants, default=None) for variants in had]
    owners = {
        key_of_digest(each): place
        for place, player in enumerate(players)
        if len(had[place]) > 1
        for each in member_digests(player)
    }
    for entry in reversed(read_entries(archive, owners)) if owners else ():
        if entry.name == name and entry.variant:
            kept[owners[entry.sender_key]] = entry.variant
    return kept


def describe_split(weights: Mapping[str, float] | None) -> str:
    if not weights:
        return ""
    total = sum(weights.values())
    shares = ", ".join(f"{weight / total:.0%} get {name}" for name, weight in weights.items())
    return f"Of the treated, {shares}."
