"""Brings a store of an older format up to today's. Only this package knows what older formats looked like."""

from consumers.jobs.system import System
from schemas.game import Game


def migrate(system: System, given: Game | None) -> None:
    """Return once the store, if there is one, is in today's format."""
