"""Segment's tracking API, which RudderStack's clients speak too."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request

from schemas.responses import ResponseModel
from schemas.vendors.segment import TYPES, convert
from service.api.vendors.delivery import authorised_json, batch_of, deliver, header_key, json_body
from service.ingest.ingestor import Ingestor, IngestResult, check_shared
from service.web.access import Keys
from service.web.errors import errors
from service.web.paths import SEGMENT_ROOTS

_FIELDS = "userId anonymousId previousId type event messageId", "timestamp sentAt", "properties traits context"


class SegmentReply(ResponseModel):
    success: bool


class SegmentSettings(ResponseModel):
    integrations: dict[str, dict[str, str]]
    plan: dict[str, Any]
    metrics: dict[str, int]


def add_segment_routes(router: APIRouter, ingestor: Ingestor, keys: Keys) -> None:
    def receiver(call: str) -> Callable[..., Any]:
        async def receive(request: Request) -> SegmentReply:
            def read(raw: bytes, result: IngestResult) -> None:
                sent = authorised_json(request, raw, keys)
                messages = [{"type": call} | sent] if call in TYPES else _messages(sent)
                deliver(messages, convert, sent.get("sentAt"), result)

            await ingestor.take(request, read)
            return SegmentReply(success=True)

        return receive

    async def settings(key: str, request: Request) -> SegmentSettings:
        """What Segment's mobile and browser clients fetch as they start. It keeps them here, and their metrics off."""
        keys.check(header_key(request) or key, "ingest")
        host = request.url.netloc + SEGMENT_ROOTS[0]
        return SegmentSettings(
            integrations={"Segment.io": {"apiKey": key, "apiHost": host}}, plan={}, metrics={"sampleRate": 0}
        )

    for root in SEGMENT_ROOTS:
        shown = root == SEGMENT_ROOTS[0]
        for call in ("batch", "import", *sorted(TYPES)):
            endpoint = receiver(call)
            router.add_api_route(
                f"{root}/{call}",
                endpoint,
                methods=["POST"],
                name=f"segment {call}",
                responses=errors(400, 413, 415),
                openapi_extra=json_body(*_FIELDS, batch=None if call in TYPES else "batch"),
                include_in_schema=shown,
            )
            # The Java client adds a slash, and follows no redirect. Mobile and browser clients use the first letter.
            for spelling in [f"{call}/"] if call == "import" else [f"{call}/", call[0]]:
                router.add_api_route(f"{root}/{spelling}", endpoint, methods=["POST"], include_in_schema=False)
        router.add_api_route(
            root + "/projects/{key:path}/settings", settings, name="segment settings", include_in_schema=shown
        )


def _messages(sent: dict[str, Any]) -> list[Any]:
    messages, context = batch_of(sent.get("batch"), "batch"), sent.get("context")
    if not context:
        return messages
    check_shared({"context": context}, len(messages))
    return [_merged({"context": context}, each, depth=3) for each in messages]


def _merged(shared: Any, own: Any, depth: int) -> Any:
    """Merge a batch's shared fields into a message's.

    The message's own values win. What is read of a context lies no deeper than `context.app.version`.
    """
    if depth and isinstance(shared, dict) and isinstance(own, dict):
        return own | {
            key: value if own.get(key) in (None, []) else _merged(value, own[key], depth - 1)
            for key, value in shared.items()
        }
    return own
