"""Liveness, readiness and Prometheus metrics. Every role serves them, but only the API has the probe for ingest."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from consumers.messaging.holds import unreleased
from consumers.runtime.loops import Loops
from consumers.runtime.wall_clock import now
from consumers.store.alarms import read_alarms
from consumers.store.models import read_trainer_state
from schemas.errors import OnemoreError
from schemas.responses import ResponseModel
from schemas.times import SECOND
from service.api.trigger_metrics import trigger_metrics
from service.queries.game_state import GameStateCache
from service.web.errors import RequestError


class Fine(ResponseModel):
    status: str = "ok"


def probe_routes(states: GameStateCache, loops: Loops) -> APIRouter:
    router = APIRouter(tags=["Service"])

    @router.get("/healthz", openapi_extra={"security": []})
    async def liveness() -> Fine:
        """Fails only where a restart would help: when one of this process's loops has stopped making progress."""
        if stuck := loops.stuck():
            raise RequestError(503, "stuck", f"There has been no progress for ten minutes in: {', '.join(stuck)}.")
        return Fine()

    @router.get("/readyz", openapi_extra={"security": []})
    def readiness() -> Fine:
        """Fails while Redis or the log is out of reach. It is open to all, so the details are in /v1/status."""
        try:
            states.refresh()
        except OnemoreError:
            raise RequestError(503, "unavailable", "Redis or the log is out of reach.") from None
        return Fine()

    @router.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """Gives Prometheus metrics: this process's own counters, and figures of the whole game."""
        return Response(
            generate_latest(REGISTRY) + generate_latest(_GameMetrics(states)), media_type=CONTENT_TYPE_LATEST
        )

    return router


def ingest_probe_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Service"])

    @router.get("/readyz/ingest", openapi_extra={"security": []})
    def ingest_readiness() -> Fine:
        """Fails while the log is out of reach. It passes while Redis is down, because events are still accepted."""
        try:
            states.system.log.offset_ranges()
        except OnemoreError:
            raise RequestError(503, "unavailable", "The log is out of reach.") from None
        return Fine()

    return router


class _GameMetrics:
    def __init__(self, states: GameStateCache) -> None:
        self._states = states

    def collect(self) -> Iterator[Metric]:
        up = "Whether Redis and the log can be reached."
        try:
            game_state = self._states.refresh()
            learned = read_trainer_state(game_state.store)
            ringing = {alarm.segment or "all" for alarm in read_alarms(game_state.store) if not alarm.ended}
            holding = unreleased(game_state.store, game_state.totals.timeline)
            of_triggers = trigger_metrics(game_state.store)
        except OnemoreError:
            yield GaugeMetricFamily("onemore_up", up, 0)
            return
        totals, model = game_state.totals, game_state.model
        gauges = [
            ("up", up, 1),
            ("lag_records", "Records in the log that have not been processed.", game_state.lag),
            ("players", "Players known.", totals.players),
            ("sessions", "Their sessions.", totals.sessions),
            ("stale", "Whether the clock has stopped, for want of play or in a gap.", game_state.scorer.stale),
            (
                "open_gaps",
                "Gaps in the feed that are open, of the game or of a segment.",
                len(totals.timeline.open_gaps()),
            ),
            (
                "shortfalls",
                "Shortfalls in the feed that hold all messages.",
                sum(each.end > totals.timeline.clock for each in holding),
            ),
            ("model_version", "0 until the first model.", learned.version),
        ]
        if totals.clock:
            gauges.append(("clock_age_seconds", "How far the clock is behind now.", (now() - totals.clock) // SECOND))
        if model:
            gauges.append(("model_age_seconds", "Since the model last changed.", (now() - model.time) // SECOND))
        yield from (GaugeMetricFamily(f"onemore_{name}", text, value) for name, text, value in gauges)
        alarms = GaugeMetricFamily("onemore_retention_alarm", "Whether one is open.", labels=["segment"])
        for segment in sorted(ringing | {"all"}):
            alarms.add_metric([segment], segment in ringing)
        yield alarms
        yield from of_triggers
        # If Redis has lost the archiver's counts, they are absent until it publishes them again, and never 0.
        if totals.archived.batch or not totals.players:
            for name in ("received", "applied", "duplicate"):
                yield CounterMetricFamily(f"onemore_events_{name}", f"Events {name}.", getattr(totals.counts, name))
        lessons = learned.lessons + game_state.store.identity.forgotten_lessons
        yield CounterMetricFamily("onemore_lessons", "Settled sessions learned.", lessons)
        for name, text, label, counts in (
            ("events_rejected", "Events rejected.", "reason", totals.rejected),
            ("missing_values", "Values that a feature could not use as a number.", "property", totals.unusable),
        ):
            family = CounterMetricFamily(f"onemore_{name}", text, labels=[label])
            for value, count in counts.items():
                family.add_metric([value], count)
            yield family
