"""What every page does with a wrong address or a failure: it answers with a page that explains."""

from collections.abc import Callable, Coroutine, Iterator
from contextvars import ContextVar
from difflib import get_close_matches
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute

from schemas.errors import BadInput, OnemoreError
from service.dashboard.render import render
from service.rendering.assets import headers, policy
from service.web.errors import RequestError, error_response, request_error
from service.web.parameters import query_parameters

_TRACKERS = ("utm_", "fbclid", "gclid")
"""Mail and chat programs add these to a link."""
_ADVICE = {
    "cursor": "It is no place in a list.",
    "segment": "Write NAME:VALUE, such as platform:ios.",
    "window": "Write a second or more, as a number and a unit, such as 7d.",
}
_NUMBERS = {"int_parsing": "Write a whole number.", "float_parsing": "Write a number."}


class Mistakes(NamedTuple):
    """The parts of an address that could not be applied."""

    advice: dict[str, str]
    """By the part, such as `min_percent=much`."""
    without: str
    """The address without them."""


address_mistakes: ContextVar[Mistakes | None] = ContextVar("address_mistakes", default=None)


class PageRoute(APIRoute):
    """A wrong parameter is set aside and named, so that the page keeps its form and its other settings."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known = list(query_parameters(self.dependant))

        async def explained(request: Request) -> Response:
            path, given = request.scope["path"], request.query_params.multi_items()
            given = [(name, value) for name, value in given if value and not name.startswith(_TRACKERS)]
            wrong = {name: _no_such_setting(name, known) for name, _ in given if name not in known}
            while True:
                query = urlencode([(name, value) for name, value in given if name not in wrong])
                advice = {f"{name}={value}": wrong[name] for name, value in given if name in wrong}
                address_mistakes.set(Mistakes(advice, f"{path}?{query}".removesuffix("?")) if wrong else None)
                try:
                    return await handle(Request({**request.scope, "query_string": query.encode()}, request.receive))
                except (RequestError, OnemoreError, RequestValidationError) as error:
                    blamed = {name: why for name, why in _blamed(error) if name in dict(given) and name not in wrong}
                    if not blamed:
                        return problem_page(request_error(error), path)
                    wrong |= blamed

        return explained


def explain_unknown_addresses(app: FastAPI, pages: APIRouter) -> None:
    """Answer a browser's unknown addresses outside the API with a page.

    An address that differs from a page's by a slash or by case leads to that page.
    """
    routes = [route for route in pages.routes if isinstance(route, PageRoute)]

    async def answer(request: Request, error: Exception) -> Response:
        path = request.scope["path"]
        if request.method != "GET" or path.startswith("/v1/") or "text/html" not in request.headers.get("accept", ""):
            return await error_response(request, error)
        bare = path.rstrip("/")
        for meant in ("/" if bare in ("", "/login") else bare, bare.lower()):
            if any(route.path_regex.fullmatch(meant) for route in routes):
                return RedirectResponse(f"{quote(meant)}?{request.url.query}".removesuffix("?"))
        near = get_close_matches(path, [route.path for route in routes if not route.param_convertors], 1)
        return problem_page(RequestError(404, "not_found", f"There is no page at {path[:200]}."), path, *near)

    for status in (404, 405):
        app.add_exception_handler(status, answer)


def problem_page(failure: RequestError, path: str, near: str | None = None) -> Response:
    html = render("problem", failure=failure, near=near, status=None, guarded=False, mistakes=None, here=path)
    return HTMLResponse(
        html, failure.status, headers(policy()) | ({"Retry-After": "2"} if failure.status == 503 else {})
    )


def _no_such_setting(name: str, known: list[str]) -> str:
    if near := get_close_matches(name.lower().replace("_risk", "_percent"), known, 1):
        return f"This page has no such setting. Did you mean `{near[0]}`?"
    return f"This page has no such setting. It takes {', '.join(known) or 'none'}."


def _blamed(error: Exception) -> Iterator[tuple[str, str]]:
    """Yield each parameter that the error names, with what to do."""
    if isinstance(error, RequestValidationError):
        for each in (each for each in error.errors() if each["loc"][1:]):
            name = each["loc"][1]
            said = each["msg"].removeprefix("Value error, ").replace("Input should", "It should")
            yield name, _ADVICE.get(name) or _NUMBERS.get(each["type"]) or _sentence(said)
    elif isinstance(error, BadInput):
        name, _, said = str(error).partition(": ")
        yield name, _sentence(said)


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."
