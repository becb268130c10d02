"""The headers of Standard Webhooks."""

import re
from datetime import UTC, datetime

from standardwebhooks import Webhook

from consumers.messaging.destinations import OutgoingMessage
from schemas.errors import BadInput

SECRET_VARIABLE = "ONEMORE_WEBHOOK_SECRET"
MAKE_A_SECRET = 'Make one with `echo "whsec_$(openssl rand -base64 32)"`, and give the receiver the same.'
_SECRET = re.compile(r"whsec_([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2,3}=*)?")
_SHORTEST_SECRET = 24
"""The fewest bytes that the specification allows."""


class Signer:
    """Signs with each of several secrets, so that a receiver can move from one to the next.

    `secrets` are separated by spaces. `variable` names the environment variable that they came from, for messages.
    """

    def __init__(self, secrets: str, variable: str = SECRET_VARIABLE) -> None:
        self.variable = variable
        for secret in secrets.split():
            if not _SECRET.fullmatch(secret):
                raise BadInput(f"{variable} must be whsec_ followed by base64. {MAKE_A_SECRET}")
            size = len(secret.removeprefix("whsec_").rstrip("=")) * 3 // 4
            if size < _SHORTEST_SECRET:
                raise BadInput(
                    f"{variable} holds a secret of {size} bytes, and Standard Webhooks requires at least "
                    f"{_SHORTEST_SECRET}, because a shorter one can be guessed. {MAKE_A_SECRET}"
                )
        self._keys = [Webhook(secret) for secret in secrets.split()]

    def headers(self, message: OutgoingMessage) -> dict[str, str]:
        """Return the headers of an attempt that is made now."""
        moment = datetime.now(UTC)
        headers = {"webhook-id": message.id, "webhook-timestamp": str(int(moment.timestamp()))}
        if self._keys:
            headers["webhook-signature"] = " ".join(key.sign(message.id, moment, message.body) for key in self._keys)
        return headers
