"""Trades a key or a one-time link for a session, so that a browser neither keeps a key nor puts one in an address."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel, ConfigDict

from schemas import limits
from schemas.errors import OnemoreError
from service.dashboard.render import render
from service.dashboard.route import problem_page
from service.rendering.assets import headers, policy
from service.web.access import COOKIE, Keys
from service.web.errors import RequestError, errors
from service.web.sessions import Sessions


class Login(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key: str


def refusal_page(failure: RequestError, path: str) -> Response:
    """Return the page for a refused request.

    The sign-in form stands in for any page, at that page's address. Assets need a key too, so the form holds its own.
    """
    if failure.status != 401:
        return problem_page(failure, path)
    guarded = headers(policy("style.css", "sign-in.js")) | {"WWW-Authenticate": "Bearer"}
    return HTMLResponse(render("sign-in"), 401, guarded)


def describe_sign_in(openapi: dict[str, Any]) -> None:
    """Add the sign-in page to OpenAPI. Any guarded GET answers with that page, if it is asked for HTML."""
    for operations in openapi["paths"].values():
        if (get := operations.get("get")) and get.get("security") != []:
            get["responses"]["401"]["content"]["text/html"] = {"schema": {"type": "string"}}


def sign_in_routes(keys: Keys, sessions: Sessions) -> APIRouter:
    router = APIRouter(tags=["Dashboard"], default_response_class=Response)

    @router.post("/login", status_code=204, responses=errors(400, 413, 422), openapi_extra={"security": []})
    def sign_in(login: Login, request: Request, response: Response) -> None:
        """Takes any key that may read. The session that it starts opens what the read key does, on this origin."""
        key = login.key.strip()
        keys.check(key, "read")
        if keys:
            _set_cookie(request, response, sessions.start(key))

    @router.get("/sign-in", include_in_schema=False)
    def follow_sign_in_link(request: Request, token: str = "") -> Response:
        """The link that `onemore serve` prints on a terminal. The sign-in form explains a link that no longer works."""
        try:
            session = sessions.follow_link(token)
        except OnemoreError:
            return problem_page(RequestError(503, "unavailable", "Redis cannot be used, so nobody can sign in."), "/")
        response = RedirectResponse("/" if session else "/#link-expired", 303, {"Cache-Control": "no-store"})
        if session:
            _set_cookie(request, response, session)
        return response

    @router.post("/logout", status_code=204, responses=errors(413))
    def sign_out(request: Request, response: Response) -> None:
        """Ends the session in every API process, so that a copy of its cookie opens nothing."""
        if token := request.cookies.get(COOKIE):
            sessions.end(token)
        response.delete_cookie(COOKIE, secure=_secure(request), httponly=True)

    return router


def _set_cookie(request: Request, response: Response, token: str) -> None:
    # SameSite is Lax, so that a link from a chat opens signed in. AccessControl refuses all else from other sites.
    response.set_cookie(COOKIE, token, limits.SIGN_IN_SECONDS, secure=_secure(request), httponly=True)


def _secure(request: Request) -> bool:
    """Say whether the browser uses HTTPS. Behind a proxy that ends TLS, only its `Origin` header tells."""
    return request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https://")
