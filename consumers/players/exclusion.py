"""Tells bots and testers from players, by the definition's `exclude`."""

from consumers.players.conditions import NAME, Conditions
from schemas.events import Event, Properties
from schemas.game import Rule

PLAYER = "$player"


class Exclusion:
    """The compiled `exclude` rule."""

    def __init__(self, rule: Rule) -> None:
        self._conditions = Conditions()
        self._mask = self._conditions.mask(rule)
        self._by_id, self._by_name = PLAYER in rule.where, bool(rule.event) or NAME in rule.where
        self._needed = next((key for key in rule.where if key not in (NAME, PLAYER)), None)

    def met_by_event(self, event: Event) -> bool:
        """Say whether an event excludes its player. Events that are not play count too, as do inner events."""
        if self._needed and self._needed not in event.properties and not event.inner:
            return False  # No condition holds for a missing property.
        ids = [event.player_id, event.guest_id] if event.guest_id else [event.player_id]
        if event.link:
            return any(self.met_by_traits(each, event.properties) for each in ids)
        return self._met(ids, event.name, event.properties) or any(
            self._met(ids, inner["name"], event.properties | (inner.get("properties") or {}))
            for inner in event.inner or ()
        )

    def met_by_traits(self, player_id: str, traits: Properties) -> bool:
        """Say whether traits exclude their player. They have no name, so a rule that names an event never matches."""
        return not self._by_name and self._met([player_id], "", traits)

    def _met(self, ids: list[str], name: str, properties: Properties) -> bool:
        met, mask = self._conditions.met, self._mask
        if self._by_id:
            return any(met(name, properties | {PLAYER: each}) & mask == mask for each in ids)
        return met(name, properties) & mask == mask
