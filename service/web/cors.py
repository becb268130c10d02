"""Opens the ingest routes, and no others, to games that run in a browser."""

import re
from collections.abc import Collection

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from schemas.errors import BadInput
from service.web.paths import is_ingest_path

_ORIGIN = re.compile(r"[a-z][a-z\d+.-]*://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?", re.ASCII)
_DEFAULT_PORT = re.compile(r"(http://.*):80|(https://.*):443")


def parse_origin(text: str) -> str:
    """Return an origin as a browser writes it in `Origin`, or `*` for any. Raises BadInput."""
    origin = text.strip().lower().removesuffix("/")
    if origin != "*" and not _ORIGIN.fullmatch(origin):
        raise BadInput(
            f"--cors-origin: {text!r} is not an origin. Write a scheme and a host with no path, such as "
            "https://play.example.com, or * for any. Repeat the option for several."
        )
    usual = _DEFAULT_PORT.fullmatch(origin)
    return usual[1] or usual[2] if usual else origin


class IngestCors:
    def __init__(self, app: ASGIApp, origins: Collection[str]) -> None:
        self._app = app
        # A beacon is always sent with credentials. No cookie opens an ingest route, so they give a page nothing.
        self._open = CORSMiddleware(
            app,
            allow_origins=list(origins),
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_credentials=True,
            expose_headers=["Retry-After"],
            max_age=7200,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._open if is_ingest_path(scope.get("path", "")) else self._app)(scope, receive, send)
