"""The limits on time, shortened so that a test can wait for them."""

import asyncio
from types import SimpleNamespace

import pytest
from fastapi import Request

from schemas import limits
from service.ingest.ingestor import Ingestor
from service.web.bounds import Body, ByteBudget
from service.web.errors import RequestError


def test_a_body_that_trickles_in_is_given_up(monkeypatch):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)

    async def trickle():
        await asyncio.sleep(0.01)
        return {"type": "http.request", "body": b" ", "more_body": True}

    async def read():
        body = Body(trickle, 1000, ByteBudget())
        while True:
            await body.receive()

    with pytest.raises(RequestError, match="seconds to arrive"):
        asyncio.run(read())


def test_a_request_that_has_queued_too_long_is_turned_away_unread(monkeypatch):
    monkeypatch.setattr(limits, "QUEUE_SECONDS", -1)

    async def receive():
        return {"type": "http.request", "body": b"{}"}

    async def take():
        request = Request({"type": "http", "headers": [], "body": Body(receive, 1000, ByteBudget())}, receive)
        await Ingestor(SimpleNamespace(latest=SimpleNamespace(lag=0))).take(request, pytest.fail)

    with pytest.raises(RequestError, match="for its turn") as refused:
        asyncio.run(take())
    assert refused.value.status == 503
