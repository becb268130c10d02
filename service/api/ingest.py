"""Onemore's own ingest route, and the schema of what it takes."""

import codecs
import re
from itertools import islice
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from schemas import limits
from schemas.answers import Receipt
from schemas.events import SENT_EVENT
from service.ingest.ingestor import Ingestor, IngestResult, check_count, dump, load
from service.web.errors import RequestError, errors

_LINE = re.compile(rb"[^\s][^\n]*")
_EVENT = {"$ref": "#/components/schemas/SentEvent"}
_BODY = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {"anyOf": [_EVENT, {"type": "array", "items": _EVENT, "maxItems": limits.EVENTS_PER_REQUEST}]}
        },
        "application/x-ndjson": {"schema": {"type": "string", "description": "One event on each line."}},
    },
}


def event_schemas() -> dict[str, Any]:
    """Return the schemas of events, for the components of the OpenAPI document."""
    schema = SENT_EVENT.json_schema(ref_template="#/components/schemas/{model}")
    return {**schema.pop("$defs"), "SentEvent": schema}


def ingest_routes(ingestor: Ingestor) -> APIRouter:
    router = APIRouter(tags=["Events"])
    responses = errors(400, 413, 415) | {422: {"model": Receipt, "description": "No event was accepted."}}

    @router.post("/v1/events", response_model=Receipt, responses=responses, openapi_extra={"requestBody": _BODY})
    async def publish_events(request: Request) -> JSONResponse:
        """Takes one event, an array or JSON Lines, gzipped or not. Each event is accepted or rejected by itself.

        An event needs a `name`, and a `player_id` or a `guest_id`. The status counts any other field in
        `unknown_fields`.
        """
        receipt = (await ingestor.take(request, _read)).receipt
        return JSONResponse(receipt, 200 if receipt["accepted"] else 422)

    @router.get("/v1/events/schema")
    async def event_schema() -> dict[str, Any]:
        """Gives the JSON Schema of an event."""
        return SENT_EVENT.json_schema()

    return router


def _read(body: bytes, result: IngestResult) -> None:
    for index, value in enumerate(_values(body.removeprefix(codecs.BOM_UTF8).strip())):
        result.event(index, value)


def _values(body: bytes) -> list[bytes]:
    if body.startswith(b"{") and b"\n" not in body:
        return [body]
    try:
        loaded = load(body)
    except ValueError as error:
        if not body:
            raise RequestError(
                400, "bad_request", "The body is empty. Send an event, an array or JSON Lines."
            ) from None
        if body.startswith(b"[") or body.partition(b"\n")[0].strip() == b"{":
            raise RequestError(400, "invalid_json", f"The body is not valid JSON: {error}.") from None
        check_count(lines := [line[0] for line in islice(_LINE.finditer(body), limits.EVENTS_PER_REQUEST + 1)])
        return lines
    check_count(events := loaded if isinstance(loaded, list) else [loaded])
    return list(map(dump, events))
