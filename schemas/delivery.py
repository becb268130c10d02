"""Destinations, and what became of the messages for them."""

from typing import Literal

from schemas.responses import ResponseModel
from schemas.times import Time

MessageStatus = Literal["pending", "delivered", "failed", "dropped"]


class DeliveryRecord(ResponseModel):
    id: str
    """The message's, as in its `webhook-id` header."""
    time: Time
    status: MessageStatus
    attempts: int
    player_id: str | None = None
    detail: str | None = None
    """The error, or why the message was dropped."""
    variant: str | None = None


class Deliveries(ResponseModel):
    """Every message is in exactly one of the four counts."""

    delivered: int = 0
    pending: int = 0
    failed: int = 0
    """Given up after a day, or refused with 410."""
    dropped: int = 0
    """No longer wanted when their turn came, as when the player had returned."""
    errors: int = 0
    """Attempts that failed, whatever became of their messages."""
    last_error: str | None = None
    last_error_at: Time | None = None
    recent: list[DeliveryRecord]
    """The latest attempts, newest first."""


class DestinationSummary(ResponseModel):
    """Without its address, which may hold a secret."""

    name: str
    kind: Literal["webhook", "kafka"]
    disabled: bool
    """Its receiver answered 410 Gone. Nothing is sent until it is enabled again or given another address."""
    waiting: str | None
    """Why its messages are held up, and what to do about it."""
    alarms: Deliveries | None
    """Of alarms and gaps, if they are sent here."""


class DestinationList(ResponseModel):
    destinations: list[DestinationSummary]


class DestinationTest(ResponseModel):
    destination: str
    id: str
    delivered: bool
    status: int | None
    """Of the HTTP answer, if there was one."""
    error: str | None
    seconds: float
