"""What the API processes of one game must agree on about who gets in. Redis holds digests only, never a secret."""

from collections.abc import Sequence

from consumers.store.server import Server
from schemas import limits
from schemas.times import SECOND


class TokenSet:
    """A bounded set of token digests, each with the time at which it expires. Times are in microseconds."""

    def __init__(self, server: Server, key: str) -> None:
        self._server = server
        self._key = key

    def add(self, digest: str, now: int, seconds: int) -> None:
        """Add a token, and drop the expired ones. If the set is full, the oldest token is dropped too."""
        self._server.calls(
            [
                ("ZADD", self._key, now + seconds * SECOND, digest),
                ("ZREMRANGEBYSCORE", self._key, "-inf", now),
                ("ZREMRANGEBYRANK", self._key, 0, -limits.SIGN_INS - 1),
                ("EXPIRE", self._key, seconds),
            ]
        )

    def holds_any(self, digests: Sequence[str], now: int) -> bool:
        """Say whether one of these tokens is in the set and has not expired."""
        expiries = self._server.call("ZMSCORE", self._key, *digests)
        return any(expiry is not None and float(expiry) > now for expiry in expiries)

    def remove(self, digests: Sequence[str]) -> bool:
        """Remove these tokens. Of several callers who remove the same token, exactly one gets True."""
        return bool(self._server.call("ZREM", self._key, *digests))


def agree_on(server: Server, key: str, digest: str) -> bool:
    """Store the digest unless another process has stored one, and return whether the stored digest is this one."""
    if server.call("GET", key) is None:
        server.call("SETNX", key, digest)
    return bool(server.call("GET", key) == digest.encode())
