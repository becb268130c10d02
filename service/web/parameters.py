"""Knows which query parameters a route takes, and refuses all others.

A filter that is silently ignored gives a confident answer to another question than the one that was asked.
"""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from fastapi.dependencies.models import Dependant
from fastapi.routing import iter_route_contexts
from starlette.datastructures import QueryParams
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from service.web.errors import RequestError

_FOR_BROWSERS = {"/static/{name}", "/sign-in"}
"""A file's address carries its version, and mail and chat programs add parameters to a link."""


def query_parameters(dependant: Dependant) -> dict[str, bool]:
    """Return a route's query parameters, with those of its models and dependencies, and whether each may repeat."""
    found: dict[str, bool] = {}
    for parameter in dependant.query_params:
        fields = getattr(parameter.field_info.annotation, "model_fields", {parameter.alias: parameter.field_info})
        found |= {field.alias or name: _is_sequence(field.annotation) for name, field in fields.items()}
    for each in dependant.dependencies:
        found |= query_parameters(each)
    return found


class KnownParametersOnly:
    """Answers 422 to a parameter that the route does not take, or to two values of one that takes a single value.

    `exempt` routes are left alone: pages name a wrong parameter themselves, and vendors' SDKs send what they like.
    """

    def __init__(self, app: ASGIApp, routes: Sequence[BaseRoute], exempt: Sequence[BaseRoute]) -> None:
        self._app = app
        left_alone = {route.path_format for route in iter_route_contexts(exempt)} | _FOR_BROWSERS
        self._routes: list[tuple[set[str], re.Pattern[str], dict[str, bool] | None]] = []
        for route in iter_route_contexts(routes):
            known = query_parameters(dependant) if (dependant := getattr(route, "dependant", None)) else {}
            described = (getattr(route, "openapi_extra", None) or {}).get("parameters", ())
            known |= {each["name"]: False for each in described if each["in"] == "query"}
            taken = None if route.path_format in left_alone else known
            self._routes.append((set(route.methods or ()), route.path_regex, taken))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["query_string"] and (mistake := self._mistake(scope)):
            return await RequestError(422, "invalid_request", mistake).response()(scope, receive, send)
        return await self._app(scope, receive, send)

    def _mistake(self, scope: Scope) -> str | None:
        method, path = scope["method"], scope["path"]
        matching = (known for methods, pattern, known in self._routes if method in methods and pattern.match(path))
        if (known := next(matching, None)) is None:
            return None
        given = QueryParams(scope["query_string"])
        for name in given:
            if name not in known:
                near = get_close_matches(name[:100].lower(), known, 1)
                advice = f"Did you mean `{near[0]}`?" if near else f"It takes {', '.join(known) or 'none'}."
                return f"{name[:100]}: this route has no such parameter. {advice}"
            if not known[name] and len(set(given.getlist(name))) > 1:
                return f"{name}: it takes one value, and several were given. Ask for each by itself."
        return None


def _is_sequence(annotation: Any) -> bool:
    return get_origin(annotation) in (list, tuple, set) or any(map(_is_sequence, get_args(annotation)))
