import asyncio
import base64
import hmac
import json
import socket
import threading
import time
from contextlib import closing
from email.utils import formatdate

import pytest
from kafka import KafkaConsumer
from standardwebhooks import Webhook

from consumers.messaging.destinations import Attempt, OutgoingMessage
from consumers.messaging.destinations.settings import DestinationSettings
from consumers.messaging.destinations.signing import Signer
from consumers.messaging.destinations.webhook import WebhookDestination
from schemas.errors import BadInput
from tests.support.pipeline import at
from tests.support.receiver import OTHER_SECRET, SECRET, SIGNED, Receiver

MESSAGE = OutgoingMessage.of("msg_1", "player.at_risk", at(0), {"player_id": 'Zoë\r\n"x": 1'})


def send(destination, messages=(MESSAGE,)):
    async def once():
        try:
            return await destination.send(messages)
        finally:
            await destination.close()

    return asyncio.run(once())


def post(url, secret=SECRET, **options):
    return send(WebhookDestination(url, Signer(secret), **options))


def test_a_webhook_is_signed_with_each_secret_as_the_standard_says():
    with Receiver() as receiver:
        assert post(receiver.url, f"{OTHER_SECRET} {SECRET}") == Attempt(status=204)
    [request] = receiver.requests
    assert request.message == {
        "id": "msg_1",
        "type": "player.at_risk",
        "timestamp": "2024-01-01T00:00:00Z",
        "data": {"player_id": 'Zoë\r\n"x": 1'},
    }
    signed = f"msg_1.{request.headers['webhook-timestamp']}.".encode() + request.body
    by_hand = base64.b64encode(hmac.digest(b"n" * 24, signed, "sha256")).decode()
    assert request.headers["webhook-signature"].split()[0] == f"v1,{by_hand}"
    assert request.headers["Content-Type"] == "application/json"


def test_a_redirect_is_a_failure_and_is_not_followed():
    with Receiver() as other, Receiver(lambda _: (307, {"Location": other.url})) as receiver:
        attempt = post(receiver.url)
    assert attempt.status == 307
    assert "Redirects are not followed" in attempt.error
    assert not other.requests


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("120", 120), ("date", 600), ("soon", 0), ("-5", 0), ("nan", 0), ("86400", 900), ("9" * 400, 900)],
    ids=lambda value: str(value)[:5],
)
def test_retry_after_is_read_as_seconds_or_as_a_date(header, seconds):
    header = formatdate(time.time() + 600, usegmt=True) if header == "date" else header
    with Receiver(lambda _: (429, {"Retry-After": header})) as receiver:
        attempt = post(receiver.url)
    assert attempt.error == "The receiver answered 429 Too Many Requests."
    assert attempt.retry_after == pytest.approx(seconds, rel=0.05)


def test_failures_name_their_cause_and_never_the_address():
    released = threading.Event()
    with Receiver(lambda _: released.wait() and 204) as slow, Receiver() as plain, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        errors = {
            "did not answer within 0.1 seconds": post(slow.url, timeout=0.1).error,
            "Connection refused": post(f"http://user:hidden@127.0.0.1:{deaf.getsockname()[1]}/hidden").error,
            "TLS handshake failed": post(plain.url.replace("http:", "https:")).error,
            "closed without an answer": post(plain.url, OTHER_SECRET).error,
        }
        released.set()
    for cause, error in errors.items():
        assert cause in error
        assert "hidden" not in error
        assert "127.0.0.1" not in error


@pytest.mark.parametrize(
    ("options", "secret", "cause"),
    [
        (["http://127.0.0.1/hidden?key=hidden"], SECRET, "write NAME=https://"),
        (["crm=127.0.0.1/hidden"], SECRET, "neither a URL"),
        (["crm=http://127.0.0.1:hidden/"], SECRET, "neither a URL"),
        (["crm=http://a..localhost/hidden"], SECRET, "neither a URL"),
        (["crm=http://127.0.0.1/hidden"] * 2, SECRET, "given twice"),
        (["crm=http://127.0.0.1/hidden"], "", "set ONEMORE_WEBHOOK_SECRET_CRM"),
        (["crm=http://127.0.0.1/hidden"], "hidden", "whsec_ followed by base64"),
        (["crm=http://127.0.0.1/"], f"{SECRET} whsec_hidden{'A' * 25}=", "23 bytes.*at least 24"),
        (["crm=kafka:hidden"], "", "--kafka, which is not set"),
        (["crm=kafka://hidden"], "", "write kafka:TOPIC"),
        (["crm=kafka:onemore.hidden.events"], "", "for a game's events"),
        (
            ["chat=http://127.0.0.1/hidden"],
            SECRET,
            "--alarms-to takes the name of a --destination. This process has: chat",
        ),
    ],
)
def test_a_mistaken_destination_is_refused_without_being_repeated(options, secret, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        DestinationSettings.parse(options, {"ONEMORE_WEBHOOK_SECRET": secret}, None, "crm")
    assert "hidden" not in str(refusal.value)


def test_a_destination_is_signed_for_with_its_own_secret_alone_and_others_with_the_shared_one():
    with Receiver(secret=OTHER_SECRET) as own, Receiver() as shared:
        options = [f"eu-push.v2={own.url}", f"crm={shared.url}"]
        secrets = SIGNED | {"ONEMORE_WEBHOOK_SECRET_EU_PUSH_V2": OTHER_SECRET, "ONEMORE_WEBHOOK_SECRET_CRM": ""}
        settings = DestinationSettings.parse(options, secrets, None, None)
        assert [send(settings.open(name)).status for name in ("eu-push.v2", "crm")] == [204, 204]
        own.answer = lambda _: 401
        assert "ONEMORE_WEBHOOK_SECRET_EU_PUSH_V2" in send(settings.open("eu-push.v2")).error
    assert len(own.requests[0].headers["webhook-signature"].split()) == 1


@pytest.mark.parametrize(
    ("names", "variable", "secret", "cause"),
    [
        (["crm"], "CMR", SECRET, "belongs to no --destination.*ONEMORE_WEBHOOK_SECRET_CRM"),
        (["a-b", "a.b"], "A_B", SECRET, "secret of a-b and a.b"),
        (["crm"], "CRM", "whsec_c2hvcnQ=", "ONEMORE_WEBHOOK_SECRET_CRM holds a secret of 5 bytes"),
    ],
)
def test_a_mistaken_secret_of_a_destination_is_refused(names, variable, secret, cause):
    options = [f"{name}=http://127.0.0.1/" for name in names]
    with pytest.raises(BadInput, match=cause) as refusal:
        DestinationSettings.parse(options, SIGNED | {f"ONEMORE_WEBHOOK_SECRET_{variable}": secret}, None, None)
    assert secret not in str(refusal.value)


@pytest.mark.slow
def test_a_receiver_that_takes_twelve_seconds_is_heard():
    with Receiver(lambda _: time.sleep(12) or 204) as receiver:
        assert post(receiver.url) == Attempt(status=204)


@pytest.mark.slow
@pytest.mark.xdist_group("kafka")
def test_a_topic_is_created_and_takes_signed_records_keyed_by_player(broker, game_name):
    settings = DestinationSettings.parse([f"crm=kafka:{game_name}"], SIGNED, broker.servers, None)
    messages = [MESSAGE, OutgoingMessage.of("msg_2", "feed.gap", at(1), {})]
    assert send(settings.open("crm"), messages) == Attempt()
    options = {"bootstrap_servers": broker.servers, "auto_offset_reset": "earliest", "consumer_timeout_ms": 30_000}
    with closing(KafkaConsumer(game_name, **options)) as consumer:
        records = {record.key: record for record in (next(consumer), next(consumer))}
    for message in messages:
        record = records[message.key and message.key.encode()]
        headers = {name: value.decode() for name, value in record.headers}
        assert headers["webhook-id"] == message.id
        assert Webhook(SECRET).verify(record.value, headers) == json.loads(message.body)
