"""Decides who may call a route, before any route runs."""

import hmac
import ipaddress
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

from anyio import to_thread
from starlette.requests import cookie_parser
from starlette.responses import Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from schemas.errors import BadInput, OnemoreError
from service.web.bounds import Bounded
from service.web.errors import RequestError
from service.web.paths import is_ingest_path
from service.web.routes import Access, Requirements
from service.web.sessions import Sessions

COOKIE = "onemore_read"

_SAFE = frozenset({"GET", "HEAD"})
_OPENS: dict[str, set[Access]] = {
    "ingest": {"ingest"},
    "read": {"read"},
    "campaign": {"read", "campaign"},
    "admin": {"ingest", "read", "campaign", "admin"},
}
_FORWARDING = (
    b"forwarded",
    b"x-forwarded",
    b"x-original-",
    b"via",
    b"x-real-ip",
    b"x-client-ip",
    b"true-client-ip",
    b"cf-connecting-ip",
)
"""How the names of the headers begin that proxies and tunnels add."""


@dataclass(frozen=True, repr=False)
class Keys:
    """The keys of each kind. With no key at all, every route is open, to this machine only."""

    ingest: Sequence[str] = ()
    read: Sequence[str] = ()
    campaign: Sequence[str] = ()
    admin: Sequence[str] = ()

    def __post_init__(self) -> None:
        for kind, keys in vars(self).items():
            if isinstance(keys, str):
                raise TypeError(f"The {kind} keys must be a list, or each character would be a key.")
            if not all(key and key.isascii() and key.isprintable() and " " not in key for key in keys):
                raise BadInput(f"The {kind} key must be printable ASCII without spaces, since it travels in a header.")

    def __bool__(self) -> bool:
        return bool(self.ingest or self.read or self.campaign or self.admin)

    @property
    def readers(self) -> list[str]:
        """Return the keys that may read, and so may sign in."""
        return [*self.read, *self.campaign, *self.admin]

    def check(self, given: str, access: Access) -> None:
        """Raise RequestError unless the given key opens the routes that need this access."""
        kinds = [kind for kind, keys in vars(self).items() for key in keys if _same(given, key)]
        if not self or any(access in _OPENS[kind] for kind in kinds):
            return
        needed = "campaign or admin" if access == "campaign" else access
        if kinds:
            raise RequestError(403, "forbidden", f"This route needs the {needed} key.")
        raise RequestError(
            401,
            "unauthorized",
            f"Send the {needed} key, as `Authorization: Bearer KEY`. `onemore keys` prints the keys that were made "
            "when the service first started.",
        )


@lru_cache(64)  # asked at every request
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def bearer(authorization: str) -> str:
    scheme, _, key = authorization.partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


class AccessControl:
    """Plain ASGI, because it runs for every request.

    `refusal_page` makes the page for a browser that has not signed in, or whose session cannot be checked.
    """

    def __init__(
        self,
        app: ASGIApp,
        keys: Keys,
        sessions: Sessions,
        routes: Sequence[BaseRoute],
        refusal_page: Callable[[RequestError, str], Response],
        cors_origins: Collection[str] = (),
    ) -> None:
        self._app = Bounded(app)
        self._keys = keys
        self._sessions = sessions
        self._refusal_page = refusal_page
        self._requirements = Requirements(routes)
        self._origins = {origin.encode() for origin in cors_origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
            try:
                await self._admit(method, path, headers)
            except RequestError as failure:
                browser = method == "GET" and b"text/html" in headers.get(b"accept", b"")
                wants_page = browser and failure.status in (401, 503)
                answer = self._refusal_page(failure, path) if wants_page else failure.response(path)
                return await answer(scope, receive, send)
        return await self._app(scope, receive, send)

    async def _admit(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        needed = self._requirements.of(method, path)
        if needed is None:
            raise RequestError(403, "forbidden", "This route names no key. List it in service/web/routes.py.")
        if not self._keys:
            if needed != "none":
                _refuse_other_machines(headers)
            if not (self._origins & {b"*", headers.get(b"origin")} and is_ingest_path(path)):
                _refuse_other_origins(method, headers)
        elif needed in ("ingest", "read", "campaign", "admin"):
            if needed == "read" and b"authorization" not in headers and await self._is_signed_in(headers):
                _refuse_other_origins(method, headers)
            else:
                self._keys.check(bearer(headers.get(b"authorization", b"").decode("latin-1")), needed)

    async def _is_signed_in(self, headers: dict[bytes, bytes]) -> bool:
        token = cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(COOKIE)
        if not token:
            return False
        try:
            return await to_thread.run_sync(self._sessions.is_open, token)
        except OnemoreError:
            # The caller is still unknown, so the message does not say where Redis is.
            raise RequestError(
                503, "unavailable", "Redis is out of reach, so your session cannot be checked."
            ) from None


def _refuse_other_machines(headers: dict[bytes, bytes]) -> None:
    """Refuse a request that reached loopback through a proxy, or through a name that was pointed at 127.0.0.1."""
    if any(name.startswith(_FORWARDING) for name in headers):
        raise RequestError(
            403,
            "forbidden",
            "This request came through a proxy, and Onemore is running without keys. Serve it with keys to let other "
            "machines in.",
        )
    host = headers.get(b"host", b"localhost").decode("latin-1").lower()
    if not is_loopback(host[1:].partition("]")[0] if "[" in host else host.partition(":")[0]):
        raise RequestError(
            403, "forbidden", "Without keys, Onemore answers only as localhost. Serve it with keys to let others in."
        )


def _refuse_other_origins(method: str, headers: dict[bytes, bytes]) -> None:
    """Refuse a request that a browser makes for another site.

    Such a site may link to a page here, and do nothing else.
    """
    site, origin = headers.get(b"sec-fetch-site"), headers.get(b"origin")
    if site is None:
        foreign = origin is not None and origin.partition(b"://")[2] != headers.get(b"host")
    else:
        followed_link = method in _SAFE and headers.get(b"sec-fetch-dest") == b"document"
        foreign = site not in (b"same-origin", b"none") and not followed_link
    if foreign:
        raise RequestError(403, "forbidden", "A web page on another origin may not use this service.")


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
