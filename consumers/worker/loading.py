"""Writes a new generation's shards in bulk, just as workers would have left them after the archive's last record."""

from array import array
from collections import defaultdict
from collections.abc import Iterable

from consumers.log.partitioning import digest, owning_shard, twin_digest
from consumers.players.player import Player, SentAs, pack, unpack_player
from consumers.players.timeline import GameTimeline
from consumers.runtime.wall_clock import now
from consumers.store.namespace import Store
from consumers.store.shards import Changes, ShardStore
from consumers.worker.ids import fill_buckets, hash_id
from schemas.events import Role
from schemas.times import DAY

_PLAYERS_AT_ONCE = 2_000
"""Redis answers nobody else during a commit, and the old generation is still serving."""
_BUCKETS_AT_ONCE = 2_000


class GenerationLoader:
    """Fills the shards of one generation.

    Add the players, then the erasures and the event ids, and then call `finish`. Any method raises Conflict if Redis
    has lost an earlier write.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._shards = [ShardStore(store, shard) for shard in range(store.shards)]
        self._states = [shard.start() for shard in self._shards]

    def add_players(self, players: Iterable[Player]) -> None:
        """Write each player to their shard, and count them in its totals."""
        shards, rules = self._store.shards, self._store.rules
        waiting: list[dict[bytes, bytes]] = [{} for _ in range(shards)]
        for player in players:
            shard = owning_shard(player.id, shards)
            state = self._states[shard]
            state.tally(player, rules)
            state.played = max(state.played, player.last_seen)
            waiting[shard][digest(player.id)] = pack(player)
            if len(waiting[shard]) == _PLAYERS_AT_ONCE:
                self._commit(shard, Changes(waiting[shard]))
                waiting[shard] = {}
        for shard, rest in enumerate(waiting):
            self._commit(shard, Changes(rest))

    def add_erasures(self, tombstones: Iterable[tuple[int, bytes, int, bool]]) -> None:
        """Write tombstones.

        Each is a shard, a digest, the time up to which that id was erased, and whether the id was only a guest's.
        """
        by_shard: defaultdict[int, dict[bytes, tuple[int, bool]]] = defaultdict(dict)
        for shard, key, time, guest in tombstones:
            by_shard[shard][key] = max((time, guest), by_shard[shard].get(key, (0, False)))
        for shard, erased in by_shard.items():
            keys = list(erased)
            twins = {twin_digest(key) for key in keys}
            for start in range(0, len(keys), _PLAYERS_AT_ONCE):
                some, changes = keys[start : start + _PLAYERS_AT_ONCE], Changes()
                for key, stored in zip(some, self._shards[shard].read(some, {})[0], strict=True):
                    player = unpack_player(stored) if stored else self._store.rules.new_player("")
                    player.erased, guest = erased[key]
                    if not stored and (guest or key in twins):
                        player.sent_as = SentAs.GUEST
                    elif not stored and twin_digest(key) not in erased:
                        player.sent_as = SentAs.ACCOUNT
                    changes.players[key] = pack(player)
                self._states[shard].erasures += len(some)
                self._commit(shard, changes)

    def add_event_ids(self, events: Iterable[tuple[str, Role, str, str, int]]) -> None:
        """Write the deduplication keys of recent events.

        Each event is given as its player's id, that id's role, its name, its own id and its time.
        """
        shards = self._store.shards
        hashes: defaultdict[tuple[int, int], array[int]] = defaultdict(lambda: array("Q"))
        for player_id, role, name, event_id, time in events:
            hashes[owning_shard(player_id, shards), time // DAY].append(hash_id(player_id, role, name, event_id))
        for (shard, day), of_day in hashes.items():
            self._states[shard].id_days[day] = len(of_day)
            buckets = list(fill_buckets(of_day).items())
            for start in range(0, len(buckets), _BUCKETS_AT_ONCE):
                self._commit(shard, Changes(ids={day: dict(buckets[start : start + _BUCKETS_AT_ONCE])}))

    def finish(self, timeline: GameTimeline, unusable: dict[str, int]) -> None:
        """Give every shard the watermark and the gaps, and commit its state."""
        self._states[0].unusable = unusable
        for shard, state in enumerate(self._states):
            state.timeline, state.played = timeline, min(state.played, now())
            self._commit(shard, Changes())

    def _commit(self, shard: int, changes: Changes) -> None:
        self._shards[shard].commit(self._states[shard], changes)
