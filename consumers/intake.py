"""Takes a run of records into a shard: forwards, rejects, drops as a duplicate or applies each one."""

from collections.abc import Iterable, Sequence

from consumers.control import ERASED, Refusal, Traits, encode
from consumers.ids import Ids
from consumers.log import Entry, Extent, Origin, Record
from consumers.log.homes import digest, home
from consumers.players.apply import apply, apply_traits
from consumers.players.player import Player
from consumers.players.rules import Rules
from consumers.players.settle import NEVER, due
from consumers.store.shards import Changes, Kept, ShardState, ShardStore
from schemas import limits
from schemas.events import Event, too_late
from schemas.times import HOUR

Parsed = tuple[Record, int, Event | Traits | Refusal]
"""A record, when it was first received, and what it holds."""


class Intake:
    """Changes `state` as it goes. The caller appends `forwards`, redacts `redactions` and commits `changes`."""

    def __init__(self, state: ShardState, partition: int, shards: int, rules: Rules) -> None:
        self.changes = Changes()
        self.forwards: list[Entry] = []
        self.redactions: list[tuple[bytes, Extent]] = []
        self._state, self._partition, self._shards, self._rules = state, partition, shards, rules
        self._horizon = rules.game.horizon

    def take(self, items: Sequence[Parsed], store: ShardStore) -> None:
        state, rules, touched = self._state, self._rules, self.changes.players
        contents = [item for _, _, item in items]
        digests = {name: digest(name) for name in {item.player_id for item in contents} if name is not None}
        # A partition that is no shard only forwards, and gets no ticks that would drop its days.
        ids = Ids(state.id_days if self._partition < self._shards else {}, state.clock, self._horizon)
        marks = ids.mark(contents)
        players, buckets = store.read(list(digests.values()), ids.wanted())
        ids.load(buckets)
        was_due = {key: due(player, rules) for key, player in players.items()}
        count_players(state, players.values(), rules, -1)

        oldest, hours, played, applied = state.clock - self._horizon, state.hours, state.played, 0
        for (record, received, item), mark in zip(items, marks, strict=True):
            key = digests.get(item.player_id, b"")  # type: ignore[arg-type]
            player = players.get(key)
            # A player who is stored here is at home, which spares most records the hash.
            if player is None and item.player_id and (shard := home(item.player_id, self._shards)) != self._partition:
                self._forward(record, received, item, shard)
            elif isinstance(item, Refusal):
                self._reject(item, record, received, key, player)
            elif player and item.time <= player.erased:
                self._reject(ERASED, record, received, key, player)
            elif isinstance(item, Traits):
                applied += 1
                if any(name in item.traits for _, name in rules.segments):
                    player = touched[key] = players[key] = player or rules.new_player(item.player_id)
                    player.id = item.player_id
                    apply_traits(player, item.time, item.traits, rules)
            elif item.time <= oldest:
                refusal = Refusal.of(too_late(item.time, state.clock, self._horizon), record.value, item.player_id)
                self._reject(refusal, record, received, key, player)
            elif mark and ids.is_repeat(mark):
                state.received += 1
                state.duplicate += 1
                if player and not player.id:
                    self._redact(key, record, player)
            else:
                applied += 1
                if item.name not in rules.ignored:
                    if player is None:
                        player = players[key] = rules.new_player(item.player_id)
                    player.id = item.player_id
                    touched[key] = player
                    apply(player, item, rules, state.unusable)
                    hour = item.time // HOUR
                    hours[hour] = hours.get(hour, 0) + 1
                    if item.time > played:
                        played = item.time if item.time <= received else max(played, received)

        state.received += applied
        state.applied += applied
        state.played = played
        self.changes.ids = ids.changed()
        for hour in sorted(hours)[: -limits.FLOW_HOURS]:
            del hours[hour]
        count_players(state, players.values(), rules, 1)
        for key, player in touched.items():
            if (time := due(player, rules)) < was_due.get(key, NEVER):
                self.changes.due[key] = time

    def _forward(self, record: Record, received: int, item: Event | Traits | Refusal, shard: int) -> None:
        origin = Origin(self._partition, record.offset, received, self._state.forwarded.get(shard, -1))
        self._state.forwarded[shard] = record.offset
        if isinstance(item, Refusal):
            # Rejections go home so that erasure finds them, and as an excerpt, because the record may be too large.
            self.forwards.append(Entry(shard, encode(item), item.player_id, "rejection", origin))
        else:
            self.forwards.append(Entry(shard, record.value, item.player_id, record.kind, origin))

    def _reject(self, refusal: Refusal, record: Record, received: int, key: bytes, player: Player | None) -> None:
        state = self._state
        state.received += refusal.count
        state.rejected[refusal.code] = state.rejected.get(refusal.code, 0) + refusal.count
        kept = Kept(received, refusal.code, refusal.message, refusal.text, key or None)
        if player and player.erased:
            kept.message, kept.text = ERASED.message if refusal is ERASED else "About an erased player.", ""
            self._redact(key, record, player)
        self.changes.rejections.append(kept)

    def _redact(self, key: bytes, record: Record, player: Player) -> None:
        """Each redaction rewrites the log, so a run of retries by a player who has not come back shares one."""
        start = record.offset
        if not player.id and self.redactions and self.redactions[-1][0] == key:
            start = self.redactions.pop()[1].start
        self.redactions.append((key, Extent(start, record.offset + 1)))


def count_players(state: ShardState, players: Iterable[Player], rules: Rules, sign: int) -> None:
    """Add these players to the shard's totals, or take them out."""
    known = [player for player in players if player.events]
    sessions = [player.past.sessions + len(player.open) for player in known]
    finished = (
        [count for player, count in zip(known, sessions, strict=True) if rules.finished_at(player)]
        if (rules.game.finished)
        else []
    )
    state.players += sign * len(known)
    state.sessions += sign * sum(sessions)
    state.finished += sign * len(finished)
    state.new += sign * (sessions.count(0) - finished.count(0))
