"""The sessions of browsers that have signed in, and the one-time links that start one.

A browser holds a random token. Redis holds the HMAC of that token under the key that signed in, so every API process
sees the same sessions, a copy of Redis opens none of them, and withdrawing a key ends the sessions that it started.
"""

import hmac
import secrets
from collections.abc import Callable, Sequence

from consumers.runtime.wall_clock import now
from consumers.store.access import TokenSet
from consumers.store.namespace import Namespace
from schemas import limits


class Sessions:
    """`keys` are the keys that may sign in. Every method raises Unavailable if Redis cannot be used."""

    def __init__(self, keys: Sequence[str], namespace: Callable[[], Namespace]) -> None:
        self._keys = keys
        self._namespace = namespace

    def start(self, key: str) -> str:
        """Start a session for a key that has been checked, and return the token for its cookie."""
        return _issue(self._sessions, key, limits.SIGN_IN_SECONDS)

    def is_open(self, token: str) -> bool:
        return bool(self._keys) and self._sessions.holds_any(self._digests(token), now())

    def end(self, token: str) -> None:
        if self._keys:
            self._sessions.remove(self._digests(token))

    def make_link(self) -> str:
        """Return the token of a link that signs in one browser."""
        return _issue(self._links, self._keys[0], limits.SIGN_IN_LINK_SECONDS)

    def follow_link(self, token: str) -> str | None:
        """Use up a link and return the token of a new session, or None if the link is used, expired or unknown."""
        digests = self._digests(token)
        if digests and self._links.holds_any(digests, now()) and self._links.remove(digests):
            return self.start(self._keys[0])
        return None

    @property
    def _sessions(self) -> TokenSet:
        namespace = self._namespace()
        return TokenSet(namespace.server, namespace.keys.sign_ins)

    @property
    def _links(self) -> TokenSet:
        namespace = self._namespace()
        return TokenSet(namespace.server, namespace.keys.sign_in_links)

    def _digests(self, token: str) -> list[str]:
        return [_digest(key, token) for key in self._keys]


def _issue(tokens: TokenSet, key: str, seconds: int) -> str:
    token = secrets.token_hex(24)
    tokens.add(_digest(key, token), now(), seconds)
    return token


def _digest(key: str, token: str) -> str:
    return hmac.digest(key.encode(), token.encode(errors="replace"), "sha256").hex()
