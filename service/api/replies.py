"""Kinds of reply and parameter that several routes share."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic import Field
from starlette.convertors import PathConvertor, register_url_convertor

from schemas.responses import Missing, ResponseModel
from service.reports.tables import as_csv
from service.web.errors import RequestError

Format = Annotated[Literal["json", "csv"], Field(description="Answer in this format.")]
CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}
PlayersFormat = Annotated[
    Literal["json", "csv", "jsonl"],
    Field(description="Answer in this format. CSV escapes an id that looks like a formula, and `jsonl` does not."),
]
PLAYERS: dict[int | str, dict[str, Any]] = {
    200: {"content": {each: {"schema": {"type": "string"}} for each in ("text/csv", "application/jsonl")}}
}
REPLAYED = {"Idempotent-Replayed": "true"}
"""Marks the answer to a request that made nothing, since the same one had come before."""

Answer = TypeVar("Answer")

_encode = msgspec.json.Encoder().encode


class _Anything(PathConvertor):
    regex = r"(?s:.+)"  # Starlette's own stops at a line break, which an id may hold.


register_url_convertor("anything", _Anything())


def json_reply(answer: object) -> Response:
    """Encode an answer that we have built ourselves, which needs no second validation."""
    return Response(_encode(answer), media_type="application/json")


def model_reply(answer: ResponseModel) -> Response:
    """Answer with a model as JSON. It was validated when it was made, so FastAPI need not do that again."""
    return Response(answer.model_dump_json(), media_type="application/json")


def available(found: Answer | Missing) -> Answer:
    """Return a table that is to be downloaded. CSV cannot say why one is missing, so that is a 404."""
    if isinstance(found, Missing):
        raise RequestError(404, "unavailable", found.unavailable)
    return found


def csv_reply(rows: Iterable[Sequence[object]], name: str) -> Response:
    return _download(as_csv(rows), "text/csv", f"{name}.csv")


def lines_reply(records: Iterable[object], name: str) -> Response:
    remaining = iter(records)
    chunks = iter(lambda: list(islice(remaining, 1000)), [])
    return _download(map(msgspec.json.Encoder().encode_lines, chunks), "application/jsonl", f"{name}.jsonl")


def refuse_lookalike(kind: str, name: str, taken: Iterable[str]) -> None:
    """Refuse a name that differs from an existing one only in letter case.

    People, and the file systems that they download to, take such names for one.
    """
    if twin := next((each for each in taken if each != name and each.lower() == name.lower()), None):
        message = f"The {kind} {twin} exists, and {name} differs from it only in letter case. Choose another name."
        raise RequestError(409, f"{kind}_exists", message)


def _download(chunks: Iterable[str | bytes], media_type: str, name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "X-Content-Type-Options": "nosniff"}
    return StreamingResponse(chunks, media_type=media_type, headers=headers)
