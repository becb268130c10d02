"""What the trainer commits to Redis, and what everyone else reads of it."""

from functools import lru_cache

import msgspec

from consumers.models.learned import Learned
from consumers.models.network.sdbn import Transitions
from consumers.models.risk.learning import ServingModel, TrainerState, publish
from consumers.runtime.metrics import timed
from consumers.store.alarms import read_watch, save_watch
from consumers.store.fence import Fence, split
from consumers.store.namespace import Store, StoreLost
from consumers.store.server import Command
from consumers.store.totals import read_totals

_decode_state = msgspec.msgpack.Decoder(TrainerState).decode


class ModelStore:
    """Commits the trainer's state, its position and the served model at once, behind a fence."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._keys = store.model_keys
        self._fence = Fence(store.server, self._keys.token)
        self._stored_days: dict[int, Transitions] = {}
        self.check = self._fence.check

    def start(self, learned: Learned) -> None:
        """Write the models of a new generation."""
        self._fence.load(self._keys.learned)
        self.commit(learned)

    def load(self) -> Learned:
        """Read what was last committed, and allow a commit on top of it."""
        if self._fence.load(self._keys.learned) is None:
            raise StoreLost("the models")
        learned = read_learned(self.store)
        self._stored_days = dict(learned.days)
        return learned

    @timed("trainer", "commit")
    def commit(self, learned: Learned) -> None:
        """Store what has been learned.

        Raises Conflict if another trainer has committed since `load`, or Redis has lost writes.
        """
        keys, stored = self._keys, self._stored_days
        commands: list[Command] = [
            ("SET", keys.learned, msgspec.msgpack.encode(learned.state)),
            save_watch(self.store, learned.watch),
            *split(["HDEL", keys.days], [day for day in stored if day not in learned.days]),
        ]
        if model := publish(learned.state):
            commands.append(("SET", keys.model, msgspec.json.encode(model)))
        for day, counts in learned.days.items():
            if counts is not stored.get(day):
                commands.append(("HSET", keys.days, day, counts.to_bytes()))
        self._fence.commit(commands)
        self._stored_days = dict(learned.days)


def has_models(store: Store) -> bool:
    return bool(store.server.call("EXISTS", store.model_keys.learned))


def read_trainer_state(store: Store) -> TrainerState:
    stored = store.server.call("GET", store.model_keys.learned)
    if stored is None:
        raise StoreLost("the models")
    return _decode_state(stored)


def read_model(store: Store) -> ServingModel | None:
    stored = store.server.call("GET", store.model_keys.model)
    return _decode_model(stored) if stored else None


@lru_cache(maxsize=1)
def _decode_model(stored: bytes) -> ServingModel:
    """Decode the model, with a cache.

    An API process reads it ten times a second, and the same object keeps the arrays that it has prepared.
    """
    return msgspec.json.decode(stored, type=ServingModel)


def read_learned(store: Store) -> Learned:
    """Read all that has been learned. Raises StoreLost if the generation is dropped meanwhile."""
    stored = store.server.call("HGETALL", store.model_keys.days)
    days = {int(day): Transitions.from_bytes(counts) for day, counts in stored.items()}
    watch = read_watch(store)
    return Learned(read_totals(store).timeline, read_trainer_state(store), watch, days)
