"""Reading players, for everyone but the worker that owns them."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice

from consumers.log.partitioning import DIGEST_BYTES, digest, digest_in, owning_shard, shard_at, twin_digest
from consumers.players.links import LinkState, linked
from consumers.players.player import Player, unpack_player
from consumers.store.namespace import Store, StoreLost
from schemas.events import spelling_of

PlayerKey = tuple[int, bytes]
"""A player's shard and digest. It names the player without holding their id."""

_AT_ONCE = 1000


def key_of(store: Store, player_id: str) -> PlayerKey:
    return owning_shard(player_id, store.shards), digest(player_id)


def key_at(store: Store, address: bytes) -> PlayerKey:
    return shard_at(address, store.shards), digest_in(address)


def digests_of(player: Player) -> list[bytes]:
    """Return the digests of all of a player's ids, with the account's first."""
    digests = [digest(player.id)]
    for guest in linked(player):
        is_twin = player.guests[guest] == LinkState.LINKED_TWIN
        digests.append(twin_digest(digest_in(guest)) if is_twin else digest_in(guest))
    return digests


def read_linked_ids(store: Store, account: Player) -> list[str]:
    """Return the guest ids that are linked to an account, as the game sent them."""
    shards = [shard_at(guest, store.shards) for guest in linked(account)]
    aliases = read_stored(store, list(zip(shards, digests_of(account)[1:], strict=True)))
    return sorted(spelling_of(alias.id) for alias in aliases if alias and alias.account)


async def read_player(store: Store, player_id: str) -> Player | None:
    """Read a player in one round trip, or in two if the id is an alias."""
    player = await _read_one(store, key_of(store, player_id))
    if player and player.account:
        player = await _read_one(store, key_at(store, player.account))
    return _known(player)


def read_players(store: Store, places: Sequence[PlayerKey]) -> list[Player | None]:
    """Read the players who are stored at these places. An alias gives None."""
    return list(map(_known, read_stored(store, places)))


def read_accounts(store: Store, places: Sequence[PlayerKey]) -> list[tuple[PlayerKey, Player] | None]:
    """Return the player whom each id stands for, and where they are stored. An alias gives its account."""
    return [(place, player) if player and player.events else None for place, player in _followed(store, places)]


def is_excluded(store: Store, player_id: str) -> bool:
    """Say whether the definition excludes this player.

    Raises StoreLost, so that a player whom Redis has lost is not called unknown.
    """
    [(_, player)] = _followed(store, [key_of(store, player_id)])
    return bool(player and player.excluded)


def all_players(store: Store) -> Iterator[tuple[PlayerKey, Player]]:
    """Yield each player once, in an order that has nothing to do with how they play, so the first are a fair sample."""
    return _read(store, _places(store))


def _read(store: Store, places: Iterator[PlayerKey]) -> Iterator[tuple[PlayerKey, Player]]:
    """Yield each of these players once, though Redis may scan a key twice.

    Those seen are kept in a nameless temporary file, so memory stays bounded.
    """
    with closing(sqlite3.connect("", check_same_thread=False)) as seen:  # A streamed reply moves between threads.
        seen.execute("CREATE TABLE seen (digest BLOB PRIMARY KEY) WITHOUT ROWID")
        while chunk := list(islice(places, _AT_ONCE)):
            for place, player in zip(chunk, read_players(store, chunk), strict=True):
                if player and seen.execute("INSERT OR IGNORE INTO seen VALUES (?)", place[1:]).rowcount:
                    yield place, player


def _places(store: Store) -> Iterator[PlayerKey]:
    skip = len(store.prefix) + 1
    for key in store.server.scan(store.prefix + "{*}:p:*"):
        yield int(key[skip : key.index(b"}")]), key[-DIGEST_BYTES:]


def _followed(store: Store, places: Sequence[PlayerKey]) -> list[tuple[PlayerKey, Player | None]]:
    found = list(zip(places, read_stored(store, places), strict=True))
    aliases = {at: key_at(store, player.account) for at, (_, player) in enumerate(found) if player and player.account}
    for (at, place), account in zip(aliases.items(), read_stored(store, list(aliases.values())), strict=True):
        found[at] = place, account
    return found


def read_stored(store: Store, places: Sequence[PlayerKey]) -> list[Player | None]:
    """Return what is stored in each place, aliases and tombstones too. Raises StoreLost if their shard is gone."""
    if not places:
        return []
    wanted = defaultdict(list)
    for shard, key in places:
        wanted[shard].append(store.shard_keys[shard].player + key)
    replies = store.server.calls([("MGET", *keys) for keys in wanted.values()])
    doubtful = [shard for shard, reply in zip(wanted, replies, strict=True) if None in reply]
    if doubtful and not all(store.server.calls([("EXISTS", store.shard_keys[shard].state) for shard in doubtful])):
        raise StoreLost("these players")
    values = dict(zip(wanted, map(iter, replies), strict=True))
    return [unpack_player(value) if (value := next(values[shard])) else None for shard, _ in places]


async def _read_one(store: Store, place: PlayerKey) -> Player | None:
    [value] = await store.server.values(store.shard_keys[place[0]].player + place[1])
    return unpack_player(value) if value else None


def _known(player: Player | None) -> Player | None:
    return player if player and player.events else None
