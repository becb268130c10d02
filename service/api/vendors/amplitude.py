"""Amplitude's APIs: JSON for its server and newer clients, and a form for its Unity, Android and iOS clients."""

from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from schemas import limits
from schemas.answers import Error
from schemas.responses import ResponseModel
from schemas.vendors.amplitude import convert
from service.api.vendors.delivery import authorised_json, batch_of, deliver, header_key, json_body
from service.ingest.ingestor import Ingestor, IngestResult, load
from service.web.access import Keys
from service.web.errors import RequestError, errors

_FORM_FIELDS = 100
_BODY = json_body("user_id device_id event_type insert_id", "time", "event_properties user_properties", "events")
_FORM = {
    "type": "object",
    "required": ["e"],
    "properties": {
        "client": {"type": "string", "description": "The ingest key."},
        "e": {"type": "string", "description": "A JSON array of events."},
        "upload_time": {"type": "string", "description": "The device's clock, in milliseconds."},
    },
}


class AmplitudeReply(ResponseModel):
    code: int
    events_ingested: int
    payload_size_bytes: int
    server_upload_time: int


class AmplitudeError(Error):
    code: int
    """The HTTP status again: Amplitude's clients decide by this whether to send again, or to send less."""


def add_amplitude_routes(router: APIRouter, ingestor: Ingestor, keys: Keys) -> None:
    async def receive_json(request: Request) -> AmplitudeReply:
        size = kept = 0

        def read(raw: bytes, result: IngestResult) -> None:
            nonlocal size, kept
            sent = authorised_json(request, raw, keys)
            size = len(raw)
            kept = deliver(batch_of(sent.get("events"), "events"), convert, sent.get("client_upload_time"), result)

        result = await ingestor.take(request, read)
        return AmplitudeReply(
            code=200,
            events_ingested=kept,
            payload_size_bytes=size,
            server_upload_time=result.received // 1000,
        )

    async def receive_form(request: Request) -> PlainTextResponse:
        """These clients send a batch again until the answer is the word `success`."""

        def read(raw: bytes, result: IngestResult) -> None:
            form = _form(raw)
            keys.check(header_key(request) or form.get("client", ""), "ingest")
            deliver(batch_of(_events(form), "e"), convert, form.get("upload_time"), result)

        await ingestor.take(request, read)
        return PlainTextResponse("success")

    failures = {
        status: described | {"model": AmplitudeError}
        for status, described in errors(400, 401, 403, 413, 415, 503).items()
    }
    for path, name in {"/amplitude/2/httpapi": "amplitude httpapi", "/amplitude/batch": "amplitude batch"}.items():
        router.add_api_route(path, receive_json, methods=["POST"], name=name, responses=failures, openapi_extra=_BODY)
        router.add_api_route(path + "/", receive_json, methods=["POST"], include_in_schema=False)
    router.add_api_route(
        "/amplitude/",
        receive_form,
        methods=["POST"],
        name="amplitude form",
        responses=failures | {200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
        openapi_extra={
            "requestBody": {"required": True, "content": {"application/x-www-form-urlencoded": {"schema": _FORM}}}
        },
    )
    router.add_api_route("/amplitude", receive_form, methods=["POST"], include_in_schema=False)


def _form(raw: bytes) -> dict[str, str]:
    # Decoding makes an object of each escape, as parsing does of each value.
    if raw.count(b"%") > limits.VALUES_PER_REQUEST or raw.count(b"&") >= _FORM_FIELDS:
        raise RequestError(
            413,
            "too_large",
            f"A form may have {_FORM_FIELDS} fields and {limits.VALUES_PER_REQUEST:,} escapes. Send less at a time.",
        )
    return dict(parse_qsl(raw.decode(errors="surrogateescape"), errors="surrogateescape"))


def _events(form: dict[str, str]) -> Any:
    """Parse the events of a form. A byte that is not UTF-8 spoils only the event that holds it."""
    try:
        return load(form.get("e", "").encode(errors="surrogatepass"))
    except ValueError:
        raise RequestError(400, "invalid_json", "e: must be a JSON array of events, in a form.") from None
