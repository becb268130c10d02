"""Figures about the whole game, added up over its shards."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from consumers.archive import Progress
from consumers.log import OffsetRange
from consumers.players.timeline import GameTimeline, step_at
from consumers.store.archived import archiver_lag, read_progress
from consumers.store.namespace import Store
from consumers.store.shards import ShardState, read_states
from schemas.game import Game
from schemas.status import Counts, GameSummary, Uncounted
from schemas.times import format_span


class Totals:
    """The players and the watermark are the workers'. The counts of records are the archiver's."""

    def __init__(self, states: Mapping[int, ShardState], shards: int, archived: Progress) -> None:
        every = states.values()
        self.timeline = min((states[shard].timeline for shard in range(shards)), key=lambda each: each.clock)
        self.clock = self.timeline.game_clock()
        self.played = max(state.played for state in every)
        self.players = sum(state.players for state in every)
        self.sessions = sum(state.sessions for state in every)
        self.new = sum(state.new for state in every)
        self.finished = sum(state.finished for state in every)
        self.aliases = sum(state.aliases for state in every)
        self.refused_links = sum(state.refused_links for state in every)
        self.excluded = sum(state.excluded for state in every)
        self.erasures = sum(state.erasures for state in every)
        self.unusable = sum((Counter(state.unusable) for state in every), Counter[str]())
        self.archived = archived
        self.rejected = Counter(archived.rejected)
        self.unknown_fields = Counter(archived.unknown_fields)
        self.counts = counts_of(archived)
        self._states, self._shards = states, shards

    @property
    def as_of(self) -> int:
        """Return the watermark or, before the first tick, the latest play."""
        return self.clock or self.played

    def position(self, partition: int) -> int:
        return self._states[partition].position

    def worker_lag(self, offset_ranges: Mapping[int, OffsetRange]) -> int:
        """Return how many records the workers have yet to apply."""
        return sum(max(offsets.end - self.position(each), 0) for each, offsets in offset_ranges.items())

    def archiver_lag(self, offset_ranges: Mapping[int, OffsetRange]) -> int:
        return sum(archiver_lag(self.archived, offset_ranges).values())

    def lag(self, offset_ranges: Mapping[int, OffsetRange]) -> int:
        """Return how many records have yet to be applied by the workers, or to be archived."""
        unarchived = archiver_lag(self.archived, offset_ranges)
        return sum(max(end - self.position(each), unarchived[each]) for each, (_, end) in offset_ranges.items())

    def learnable_until(self, game: Game) -> int:
        """Return the time up to which released rows may be learned.

        It goes only as far as the last tick that has been archived on every shard, so that a slow archiver can never
        look like silence.
        """
        ticked = min(self.archived.ticked.get(shard, 0) for shard in range(self._shards))
        return min(self.timeline.cutoff, ticked - game.lateness)

    def archived_timeline(self, game: Game) -> GameTimeline:
        """Return the timeline against which the archive is counted.

        While the archiver trails the workers, the watermark is held at its last tick. Otherwise a day would look
        complete, and a player would look churned, only because their events have not been archived yet.
        """
        shards, timeline = range(self._shards), self.timeline
        if all(self.archived.positions.get(shard, 0) >= self.position(shard) for shard in shards):
            return timeline
        ticked = min(self.archived.ticked.get(shard, 0) for shard in shards)
        return replace(timeline, clock=min(timeline.clock, ticked), cutoff=max(self.learnable_until(game), 0))

    def trainer_is_behind(self, position: int, game: Game) -> bool:
        """Say whether a learning step is due for a trainer at this position."""
        return step_at(self.learnable_until(game), game) - game.lateness > position


def read_totals(store: Store, partitions: Iterable[int] = ()) -> Totals:
    """Read the totals. To ask them for the lag, name all of the log's partitions. Raises StoreLost."""
    return Totals(read_states(store, {*range(store.shards), *partitions}), store.shards, read_progress(store))


def save_uncounted(store: Store, uncounted: Uncounted) -> None:
    store.server.call("SET", store.model_keys.uncounted, uncounted.model_dump_json())


def read_uncounted(store: Store) -> Uncounted:
    """Return the latest account of the events that are not play, and of the money that is left out."""
    stored = store.server.call("GET", store.model_keys.uncounted)
    return Uncounted.model_validate_json(stored) if stored else Uncounted()


def save_letter_case(store: Store, split: int, sampled: int) -> None:
    store.server.call("HSET", store.keys.letter_case, "split", split, "sampled", sampled)


def read_letter_case(store: Store) -> tuple[int, int]:
    """Return how many of the sampled UUIDs were also stored in another letter case, and how many were sampled."""
    split, sampled = store.server.call("HMGET", store.keys.letter_case, "split", "sampled")
    return int(split or 0), int(sampled or 0)


def counts_of(archived: Progress) -> Counts:
    rejected = sum(archived.rejected.values())
    received = archived.applied + archived.duplicate + rejected
    return Counts(received=received, applied=archived.applied, duplicate=archived.duplicate, rejected=rejected)


def summarise(game: Game) -> GameSummary:
    return GameSummary(
        name=game.name,
        description=game.description,
        definition=game.fingerprint(),
        churn_after=format_span(game.churn_after),
        currency=game.value.currency if game.value else None,
    )
