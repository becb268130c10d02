"""Checks that an attempt at a step of `[progress]` names a step that can be read.

The steps themselves are counted from the archive. Only the values that cannot be used are counted live, so that they
show in the status as soon as a release of the game starts to send them.
"""

from consumers.players.conditions import NAME, Conditions
from consumers.players.values import number, spelled
from schemas import limits
from schemas.events import Properties
from schemas.game import Progress


class StepCheck:
    """The compiled `[progress]` rule."""

    def __init__(self, progress: Progress, conditions: Conditions) -> None:
        self.mask = conditions.mask(progress)
        """The conditions that an attempt meets."""
        self._property, self._attempts = progress.property, progress.attempts
        self._named = set(map(spelled, progress.steps))

    def count_unusable(self, name: str, properties: Properties, unusable: dict[str, int]) -> None:
        """Count in `unusable` an attempt's step, or its number of attempts, if that cannot be read."""
        step = name if self._property == NAME else properties.get(self._property)
        if step is None:
            return
        is_step = (
            spelled(step) in self._named if self._named else _is_whole(self._property, step, limits.STEPS, unusable)
        )
        if is_step and self._attempts and (attempts := properties.get(self._attempts)) is not None:
            _is_whole(self._attempts, attempts, limits.LARGEST_NUMBER, unusable)


def _is_whole(name: str, value: object, largest: float, unusable: dict[str, int]) -> bool:
    """Say whether the value is a whole number from 0 to `largest`, and count it as unusable if it is not."""
    found = value if type(value) is int else number(value)
    if isinstance(found, int) and 0 <= found <= largest:
        return True
    unusable[name] = unusable.get(name, 0) + 1
    return False
