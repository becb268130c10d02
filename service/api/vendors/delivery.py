"""What the vendors' routes share: finding the key, and putting a batch's messages in the log."""

import base64
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fastapi import Request

from schemas.errors import Rejected
from schemas.events import Role, check_player_id, qualified_id
from schemas.vendors.messages import Call, SentAt
from service.ingest.ingestor import IngestResult, check_count, check_shared, dump, load
from service.web.access import Keys, bearer
from service.web.errors import RequestError

_PLAYER_FIELDS: dict[str, Role] = {
    "userId": "account",
    "user_id": "account",
    "anonymousId": "guest",
    "device_id": "guest",
}
_KEY_FIELDS = ("writeKey", "api_key")


def header_key(request: Request) -> str:
    """Return the bearer token, or the user of Basic authentication."""
    authorization = request.headers.get("authorization", "")
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() != "basic":
        return bearer(authorization)
    try:
        return base64.b64decode(credentials).decode().removesuffix(":")
    except ValueError:
        return ""


def authorised_json(request: Request, raw: bytes, keys: Keys) -> dict[str, Any]:
    """Return the body, once the key in a header, or else in the body, has passed."""
    if given := header_key(request):
        keys.check(given, "ingest")
    try:
        fields = load(raw)
    except ValueError:
        fields = None
    sent: dict[str, Any] = fields if isinstance(fields, dict) else {}
    if not given:
        keys.check(next((str(sent[name]) for name in _KEY_FIELDS if name in sent), ""), "ingest")
    if sent is not fields:
        raise RequestError(400, "invalid_json", "The body must be a JSON object.")
    return dict(sent)


def batch_of(messages: object, field: str) -> list[Any]:
    if not isinstance(messages, list):
        raise RequestError(400, "invalid_request", f"{field}: must be a list.")
    check_count(messages)
    return messages


def deliver(
    messages: list[Any], convert: Callable[[object, int, SentAt], list[Call]], sent_at: Any, result: IngestResult
) -> int:
    """Convert the messages into `result`, and return the number of which something was kept."""
    check_shared(sent_at, len(messages))
    kept = 0
    for index, message in enumerate(messages):
        before = result.receipt["accepted"]
        try:
            for kind, value in convert(message, result.received, sent_at):
                if kind == "event":
                    result.event(index, dump(value))
                else:
                    sender = qualified_id(value["player_id"].encode().decode(), value.get("role", "account"))
                    result.traits(index, sender, dump(value))
        except (Rejected, UnicodeError) as error:
            why = error if isinstance(error, Rejected) else Rejected("invalid_json", "The player's id is not text.")
            if isinstance(message, dict):  # Anyone with the read key can see a rejection's text.
                message = {name: value for name, value in message.items() if name not in _KEY_FIELDS}
            result.reject(index, why, dump(message), _player(message))
        kept += result.receipt["accepted"] > before
    return kept


def _player(message: Any) -> str | None:
    """Return the player whom a rejected message is about, so that erasing the player also finds it."""
    for name in _PLAYER_FIELDS if isinstance(message, dict) else ():
        with suppress(Rejected, UnicodeError):
            if type(message.get(name)) in (str, int):
                return qualified_id(check_player_id(message[name]).encode().decode(), _PLAYER_FIELDS[name])
    return None


def json_body(texts: str, times: str, objects: str, batch: str | None) -> dict[str, Any]:
    """Describe the main fields of a body in OpenAPI. A message that does not fit is rejected by itself."""
    kinds = {texts: "string", times: ["string", "number"], objects: "object"}
    schema = {"type": "object", "properties": {name: {"type": kinds[each]} for each in kinds for name in each.split()}}
    if batch:
        schema = {"type": "object", "required": [batch], "properties": {batch: {"type": "array", "items": schema}}}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
