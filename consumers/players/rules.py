"""Compiles a game definition into the form in which the worker applies it to one event at a time."""

from functools import lru_cache
from itertools import compress

from msgspec import Struct

from consumers.players.conditions import REMEMBERED, Conditions
from consumers.players.exclusion import Exclusion
from consumers.players.features import Additions, Features
from consumers.players.nested import property_names
from consumers.players.player import Player
from consumers.players.signals import Signal, Signals
from consumers.players.steps import StepCheck
from consumers.players.valuation import Valuation
from schemas.events import Event, Properties
from schemas.game import Game


class EventEffect(Struct, frozen=True):
    """What one kind of event does to a player."""

    firsts: list[int]
    """The thresholds that one such event reaches."""
    steps: list[tuple[int, int, int]]
    """The thresholds that it counts towards, each with its place in `Player.progress` and its `times`."""
    additions: Additions | None
    attempt: StepCheck | None
    """It is set if the event is an attempt at a step of `[progress]`."""
    signal: Signal | None


class Rules:
    """A compiled game definition. It remembers the effect of each combination of conditions that it has seen."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.by_summaries = game.by_summaries
        self.summaries = frozenset(game.sessions.events)
        self.ignored = frozenset(game.ignore)
        self.segments = list(enumerate(game.segments))
        self.traits = frozenset(game.segments)
        self.exclusion = Exclusion(game.exclude) if game.exclude else None
        self.nested = [name for name in property_names(game) if "." in name]
        self.timezone = game.timezone
        self.gap = game.sessions.gap
        self.churn_after = game.churn_after
        self.nodes = len(game.activations)

        self._conditions = Conditions()
        thresholds = [*game.activations.values(), *([game.finished] if game.finished else [])]
        self._masks = [self._conditions.mask(threshold) for threshold in thresholds]
        counted = [(index, threshold.times) for index, threshold in enumerate(thresholds) if threshold.times > 1]
        self._steps = {index: (index, place, times) for place, (index, times) in enumerate(counted)}
        self.counted = list(self._steps.values())
        """Each threshold with `times`: its place in `Player.reached`, that in `Player.progress`, and its `times`."""
        self.features = Features(game.all_features().values(), self._conditions)
        self.valuation = Valuation(game, self._conditions) if game.value else None
        self._step_check = StepCheck(game.progress, self._conditions) if game.progress else None
        self._signals = Signals(game, self._conditions)
        self._effects: dict[int, EventEffect] = {}
        self._is_played = lru_cache(REMEMBERED)(game.is_play)

    def new_player(self, player_id: str) -> Player:
        """Return a player who has no events, with the lists that this definition needs."""
        return Player(
            player_id,
            self.features.empty(),
            [0] * len(self._masks),
            [[0] for _ in self._steps] if self._steps else [],
            [0] * self.nodes,
            [(0, "")] * len(self.segments),
        )

    def is_play(self, event: Event) -> bool:
        """Say whether an event is play, by its own flag and by its name."""
        return event.play and self._is_played(event.name)

    def effect(self, name: str, properties: Properties) -> EventEffect:
        """Return what an event with this name and these properties does to a player."""
        met = self._conditions.met(name, properties)
        return self._effects.get(met) or self._learn(met)

    def finished_at(self, player: Player) -> int:
        """Return when the player finished the game, or 0 if they have not."""
        return player.reached[-1] if len(player.reached) > self.nodes else 0

    def state(self, player: Player, until: int) -> int:
        """Return a bit mask of the activations that the player had reached by `until`."""
        state, reached = 0, player.reached
        for node in compress(range(self.nodes), reached):
            if reached[node] <= until:
                state |= 1 << node
        return state

    def recent_value(self, player: Player) -> float:
        """Return the player's `value`, over the window up to their last play or payment, or 0 without `[value]`."""
        return self.valuation.recent(player.value, player.last_seen) if self.valuation else 0.0

    def _learn(self, met: int) -> EventEffect:
        if len(self._effects) >= 4 * REMEMBERED:
            self._effects.clear()
        matched = [index for index, mask in enumerate(self._masks) if met & mask == mask]
        check = self._step_check
        effect = self._effects[met] = EventEffect(
            [index for index in matched if index not in self._steps],
            [self._steps[index] for index in matched if index in self._steps],
            self.features.additions(met),
            check if check and met & check.mask == check.mask else None,
            self._signals.of(met),
        )
        return effect
