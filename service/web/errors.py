"""Every failure as `{"error": {"code": …, "message": …}}`."""

import json
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from schemas.answers import Error
from schemas.errors import BadInput, OnemoreError, TooCostly

_MEANINGS = {
    400: "The request cannot be read.",
    401: "The key is missing or unknown.",
    403: "The key does not open this route, or a web page on another origin asked.",
    404: "There is no such thing.",
    409: "It conflicts with the present state.",
    410: "The ranking of this cursor is no longer kept.",
    413: "The request is past a limit.",
    415: "The body is packed in an unknown way.",
    422: "A parameter or field is not valid.",
    429: "Too many of these are waiting already. See `Retry-After`.",
    503: "Redis or the log is out of reach, or the service is overloaded. See `Retry-After`.",
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "10"}, 503: {"Retry-After": "2"}}


class RequestError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message

    def response(self, path: str = "") -> Response:
        body: dict[str, Any] = {"error": {"code": self.code, "message": self.message}}
        if path.startswith("/amplitude"):  # Its clients read the status from the body.
            body["code"] = self.status
        return Response(json.dumps(body), self.status, _HEADERS.get(self.status), "application/json")


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI descriptions of these HTTP error statuses, for a route's `responses`."""
    return {status: {"model": Error, "description": _MEANINGS[status]} for status in statuses}


def unknown_player(player_id: str, excluded: bool) -> RequestError:
    if excluded:
        message = f"The player {player_id!r} met `exclude` in the game definition, so none of their play is kept."
        return RequestError(404, "unknown_player", message)
    return RequestError(404, "unknown_player", f"No event of the player {player_id[:300]!r} has been applied.")


def install_errors(app: FastAPI) -> None:
    for kind in (RequestError, OnemoreError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, error_response)


async def error_response(request: Request, error: Exception) -> Response:
    response = request_error(error).response(request.scope["path"])
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def request_error(error: Exception) -> RequestError:
    match error:
        case RequestError():
            return error
        case BadInput():
            return RequestError(422, "invalid_request", str(error))
        case TooCostly():
            return RequestError(422, "too_costly", str(error))
        case OnemoreError():
            return RequestError(503, "unavailable", str(error))
        case RequestValidationError():
            first = error.errors()[0]
            field = ".".join(str(part) for part in first["loc"][1:] if isinstance(part, str)) or "body"
            message = f"{field}: {first['msg'].removeprefix('Value error, ')}."
            if first["type"] == "too_long":
                return RequestError(413, "too_large", message)
            if isinstance(first.get("input"), bytes):
                message = "Send the body as JSON, with Content-Type: application/json."
            return RequestError(422, "invalid_request", message)
        case HTTPException() if isinstance(error.__cause__, RequestError):  # raised while FastAPI read the body
            return error.__cause__
        case HTTPException():
            return RequestError(error.status_code, HTTPStatus(error.status_code).name.lower(), f"{error.detail}.")
        case ClientDisconnect():
            return RequestError(400, "bad_request", "The connection closed before the whole body had come.")
    return RequestError(500, "internal_error", "This is a fault in Onemore. The service's log has the details.")
