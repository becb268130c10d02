"""Ties the start of a campaign or a trigger to the preview that its maker saw.

A preview gives a confirmation: its count of players, and a hash of the settings that it counted. It is a guard against
mistakes and no secret, so nothing about it is stored.
"""

import hashlib
import json
from typing import Literal

from schemas.campaign import CampaignPlan
from schemas.errors import OnemoreError
from schemas.trigger import TriggerRules

_DRIFT_SHARE = 0.1
_DRIFT_PLAYERS = 2
"""Players come and go while a person reads a preview, so the count may move by the larger of these two."""


class NotConfirmed(OnemoreError):
    """Starting now would not do what the preview showed."""

    def __init__(self, code: Literal["not_previewed", "count_changed"], message: str) -> None:
        super().__init__(message)
        self.code = code


def confirmation_of(settings: CampaignPlan | TriggerRules, players: int) -> str:
    return f"{players}-{_fingerprint(settings)}"


def confirm(confirmation: str, settings: CampaignPlan | TriggerRules, players: int) -> None:
    """Raise NotConfirmed unless the preview was of these settings, and counted about as many as `players`."""
    count, _, fingerprint = confirmation.partition("-")
    if fingerprint != _fingerprint(settings):
        raise NotConfirmed(
            "not_previewed",
            f"Nothing was started, because the preview was of other settings. These settings match {players:,} "
            "players. Preview them, and send the confirmation that the preview gives.",
        )
    previewed = int(count)
    if abs(players - previewed) > max(_DRIFT_PLAYERS, _DRIFT_SHARE * previewed):
        raise NotConfirmed(
            "count_changed",
            f"Nothing was started, because the preview counted {previewed:,} players and there are now {players:,}. "
            "Preview it again to confirm the new count.",
        )


def _fingerprint(settings: CampaignPlan | TriggerRules) -> str:
    """Hash the settings that choose the players.

    The name and the destination are left out, since they choose nobody and are often filled in last.
    """
    chosen = settings.model_dump(mode="json", exclude={"id", "destination"})
    if isinstance(settings, CampaignPlan) and settings.player_ids is not None:
        chosen["player_ids"] = sorted(set(map(str, settings.player_ids)))
        chosen["state"] = settings.state if "state" in settings.model_fields_set else None
    return hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:16]
