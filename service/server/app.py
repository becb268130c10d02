"""Puts the routes together."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from starlette.routing import BaseRoute

from consumers.messaging.destinations.settings import NO_DESTINATIONS, DestinationSettings
from consumers.runtime.loops import Loops
from service.api.activations import activation_routes
from service.api.analytics import analytics_routes
from service.api.campaigns import campaign_routes
from service.api.comparisons import comparison_routes
from service.api.explanations import explanation_routes
from service.api.export import export_routes
from service.api.feed import feed_routes
from service.api.ingest import event_schemas, ingest_routes
from service.api.lists import list_routes
from service.api.player_events import player_event_routes
from service.api.player_value import player_value_routes
from service.api.players import player_routes
from service.api.probes import ingest_probe_routes, probe_routes
from service.api.revenue import revenue_routes
from service.api.risk import risk_routes
from service.api.snapshots import snapshot_routes
from service.api.status import status_routes
from service.api.triggers import trigger_routes
from service.api.vendors import vendor_routes
from service.dashboard.files import file_routes
from service.dashboard.pages import page_routes
from service.dashboard.route import explain_unknown_addresses
from service.dashboard.sign_in import describe_sign_in, refusal_page, sign_in_routes
from service.ingest.ingestor import Ingestor
from service.queries.game_state import GameStateCache
from service.web.access import AccessControl, Keys
from service.web.cors import IngestCors
from service.web.errors import errors, install_errors
from service.web.parameters import KnownParametersOnly
from service.web.sessions import Sessions


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        components = document["components"]
        components["schemas"] |= event_schemas()
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
        describe_sign_in(document)
        return document


def make_app(
    states: GameStateCache,
    loops: Loops,
    keys: Keys,
    *,
    whole: bool,
    cors_origins: Collection[str] = (),
    destinations: DestinationSettings = NO_DESTINATIONS,
) -> FastAPI:
    """Make the web application. Unless it is `whole`, it has only the probes and metrics."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        states.analytics.close()
        await states.system.namespace.server.close_async()

    app = _App(
        title="Onemore",
        version=version("onemore"),
        summary="Live churn risk with reasons, and impact snapshots, from a game's events.",
        # The interactive pages load their scripts from another host.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        responses=errors(401, 403, 503),
        generate_unique_id_function=lambda route: route.name.replace(" ", "_"),
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    install_errors(app)
    sessions = Sessions(keys.readers, lambda: states.system.namespace)
    lenient: list[BaseRoute] = []
    if whole:
        ingestor, pages = Ingestor(states), page_routes(states, keys, destinations)
        vendors = vendor_routes(ingestor, keys)
        lenient = [*pages.routes, *vendors.routes]
        explain_unknown_addresses(app, pages)
        # Routes are tried in order, so the busiest come first.
        for router in (
            risk_routes(states),
            ingest_routes(ingestor),
            list_routes(states),
            player_event_routes(states),
            player_routes(states),
            player_value_routes(states),
            export_routes(states),
            status_routes(states),
            analytics_routes(states),
            comparison_routes(states),
            explanation_routes(states),
            activation_routes(states),
            revenue_routes(states),
            snapshot_routes(states),
            campaign_routes(states),
            trigger_routes(states, destinations),
            feed_routes(states),
            vendors,
            pages,
            file_routes(states),
            sign_in_routes(keys, sessions),
            ingest_probe_routes(states),
        ):
            app.include_router(router)
    app.include_router(probe_routes(states, loops))
    app.add_middleware(KnownParametersOnly, app.routes, lenient)
    app.add_middleware(AccessControl, keys, sessions, app.routes, refusal_page, cors_origins)
    if cors_origins:
        app.add_middleware(IngestCors, origins=cors_origins)
    return app
