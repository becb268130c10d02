"""A destination that takes each message as a signed POST."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from http import HTTPStatus
from http.client import responses
from importlib.metadata import version

import aiohttp

from consumers.messaging.destinations import Attempt, OutgoingMessage, hash_address
from consumers.messaging.destinations.signing import Signer
from schemas import limits

_READ_BYTES = 2**16


class WebhookDestination:
    batch = 1
    concurrency = 32

    def __init__(self, url: str, signer: Signer, timeout: float = limits.WEBHOOK_SECONDS) -> None:
        self._url, self._signer, self._timeout = url, signer, timeout
        self.endpoint = hash_address(url)

    async def send(self, messages: Sequence[OutgoingMessage]) -> Attempt:
        [message] = messages
        headers = self._signer.headers(message)
        try:
            async with self._session.post(
                self._url, data=message.body, headers=headers, allow_redirects=False
            ) as reply:
                # The status is the answer. The body is read only so that the connection can be used again.
                with suppress(aiohttp.ClientError, TimeoutError):
                    await reply.content.read(_READ_BYTES)
                return _answered(reply.status, reply.headers.get("Retry-After", ""), self._signer.variable)
        except TimeoutError:
            return Attempt(f"The receiver did not answer within {self._timeout:g} seconds.")
        except aiohttp.ClientError as error:
            return Attempt(_explain(error))

    async def close(self) -> None:
        if session := vars(self).pop("_session", None):
            await session.close()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            headers={"Content-Type": "application/json", "User-Agent": f"Onemore/{version('onemore')}"},
            timeout=aiohttp.ClientTimeout(total=self._timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )


def _answered(status: int, retry_after: str, secret_variable: str) -> Attempt:
    if 200 <= status < 300:
        return Attempt(status=status)
    error = f"The receiver answered {status} {responses.get(status, '')}".rstrip() + "."
    if 300 <= status < 400:
        error += " Redirects are not followed: give --destination the final address."
    elif status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        error += f" Check that it has the same secret as {secret_variable}."
    return Attempt(error, status, _seconds(retry_after), gone=status == HTTPStatus.GONE)


def _seconds(retry_after: str) -> float:
    """Return the delay that a Retry-After header asks for, as seconds or as a date.

    A header that is neither asks for none.
    """
    seconds = 0.0
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else float(retry_after)
    return min(seconds, limits.RETRY_AFTER_SECONDS) if seconds > 0 else 0


def _explain(error: aiohttp.ClientError) -> str:
    """Explain the error in our own words, since aiohttp's messages quote the address."""
    match error:
        case aiohttp.ClientConnectorDNSError():
            return "The receiver's host name was not found."
        case aiohttp.ClientConnectorCertificateError():
            return "The receiver's certificate is not trusted. For a private authority, set SSL_CERT_FILE."
        case aiohttp.ClientSSLError():
            return "The TLS handshake failed. Check that the receiver speaks HTTPS."
        case aiohttp.ClientOSError(errno=int(number)):
            return f"The receiver cannot be reached ({os.strerror(number)})."
        case aiohttp.ClientConnectionError():
            return "The connection closed without an answer."
    return f"The receiver's answer is not HTTP ({type(error).__name__})."
