"""The key that each route needs. A route that is not named here is refused, whoever asks."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from fastapi.routing import iter_route_contexts
from starlette.routing import BaseRoute

from service.web.paths import SEGMENT_ROOTS, is_ingest_path

Access = Literal["ingest", "read", "campaign", "admin"]
Requirement = Access | Literal["none", "checked by the route"]

_READ_PATHS = """
/ /risk /player /impact /network /record /static/{name}
/activity /cohorts /revenue /progress /comparisons /alarms
/campaigns /campaigns/{campaign_id}
/triggers /triggers/{trigger_id}

/metrics /openapi.json /v1/status /v1/overview /v1/model /v1/rejections
/v1/risk /v1/risk/{player_id} /v1/players/{player_id} /v1/export/players /v1/value
/funnels /v1/funnel /v1/players/{player_id}/events
/v1/activity /v1/cohorts /v1/progress /v1/comparisons /v1/alarms
/why /v1/explain /v1/activations/suggested /v1/definition
/v1/ltv /v1/forecast
/v1/snapshots /v1/snapshots/{snapshot_id} /v1/snapshots/{snapshot_id}/report /v1/snapshots/{before}/compare/{after}
/v1/campaigns /v1/campaigns/{campaign_id} /v1/campaigns/{campaign_id}/players /v1/entries
/v1/triggers /v1/triggers/{trigger_id} /v1/triggers/{trigger_id}/players /v1/destinations
"""
_SEGMENT_CALLS = ("batch", "import", "track", "identify", "page", "screen", "group", "alias")

ROUTES: dict[Requirement, list[str]] = {
    "none": ["GET /healthz", "GET /readyz", "GET /readyz/ingest"],
    "ingest": ["POST /v1/events", "GET /v1/events/schema"],
    # Nothing that changes players, campaigns, triggers or snapshots belongs here.
    "read": [
        *(f"GET {path}" for path in _READ_PATHS.split()),
        "HEAD /openapi.json",
        "POST /logout",
        "POST /v1/risk",
        "POST /v1/activations/trial",
        "POST /v1/campaigns/preview",
        "POST /v1/triggers/preview",
    ],
    "campaign": ["POST /v1/campaigns"],
    "admin": [
        "DELETE /v1/players/{player_id}",
        "POST /v1/snapshots",
        "DELETE /v1/campaigns/{campaign_id}",
        "POST /v1/triggers",
        "PATCH /v1/triggers/{trigger_id}",
        "DELETE /v1/triggers/{trigger_id}",
        "POST /v1/destinations/{name}/test",
        "POST /v1/destinations/{name}/enable",
        "POST /v1/feed/release",
    ],
    # Their secret may come in the body or the address: a key or a link to sign in, or a vendor's client's ingest key.
    "checked by the route": [
        "POST /login",
        "GET /sign-in",
        *(f"POST {root}/{call}{end}" for root in SEGMENT_ROOTS for call in _SEGMENT_CALLS for end in ("", "/")),
        *(f"POST {root}/{letter}" for root in SEGMENT_ROOTS for letter in "btipsga"),
        *(f"GET {root}/projects/{{key}}/settings" for root in SEGMENT_ROOTS),
        *(f"POST /amplitude{path}{end}" for path in ("", "/batch", "/2/httpapi") for end in ("", "/")),
    ],
}


class Requirements:
    """Finds the route that the router will choose, before a byte of the body is read."""

    def __init__(self, routes: Sequence[BaseRoute]) -> None:
        named = {route: requirement for requirement, listed in ROUTES.items() for route in listed}
        patterns = defaultdict(list)
        self._by_method: dict[str, list[Requirement | None]] = defaultdict(list)
        for route in iter_route_contexts(routes):
            for method in route.methods or ():
                patterns[method].append(re.sub(r"\(\?P<\w+>", "(?:", route.path_regex.pattern))
                self._by_method[method].append(named.get(f"{method} {route.path_format}"))
        self._matchers = {method: re.compile(f"({')|('.join(each)})").match for method, each in patterns.items()}

    def of(self, method: str, path: str) -> Requirement | None:
        """Return the key that a route needs, or None if it names none.

        To hear that a route does not exist takes its neighbours' key.
        """
        if (match := self._matchers.get(method)) and (found := match(path)) and found.lastindex:
            return self._by_method[method][found.lastindex - 1]
        return "ingest" if is_ingest_path(path) else "read"
