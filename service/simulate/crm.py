"""The demo's trigger, and a stand-in for a CRM: a receiver on loopback whose messages reach simulated players."""

import base64
import secrets
import threading
from collections.abc import Callable
from contextlib import closing
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

from consumers.jobs.system import System
from consumers.messaging.courier import Courier
from consumers.messaging.destinations.settings import DestinationSettings
from consumers.messaging.destinations.signing import SECRET_VARIABLE
from consumers.messaging.gate import Gate, LogEnd
from consumers.messaging.triggers import TriggerEntry, create_trigger
from schemas.errors import OnemoreError
from schemas.times import DAY, parse_time
from schemas.trigger import TriggerPlan
from service.simulate.showcase import ANSWER_RATES

PLAN = TriggerPlan(
    id="winback", destination="crm", min_risk=0.5, holdout=0.3, window="1d", variants=dict.fromkeys(ANSWER_RATES, 1.0)
)
HEAD_START = 2 * DAY
"""The trigger begins this long before the end of the history, so that its first windows have closed."""


class Crm(ThreadingHTTPServer):
    """Calls `deliver` once for each message, with its player, its time and its variant."""

    request_queue_size = 128

    def __init__(self, deliver: Callable[[str, int, str | None], None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        secret, name = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode(), PLAN.destination
        addresses = {name: f"http://127.0.0.1:{self.server_port}/"}
        self.destinations = DestinationSettings(addresses, {SECRET_VARIABLE: secret}, alarms_to=name)
        self._webhook, self._deliver, self._seen = Webhook(secret), deliver, set[str]()
        threading.Thread(target=self.serve_forever, args=(0.2,), name="crm", daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def receive(self, body: bytes, headers: dict[str, str]) -> HTTPStatus:
        try:
            message = self._webhook.verify(body, headers)
        except WebhookVerificationError:
            return HTTPStatus.UNAUTHORIZED
        if message["type"] == "player.at_risk" and message["id"] not in self._seen:
            self._seen.add(message["id"])
            self._deliver(message["data"]["player_id"], parse_time(message["timestamp"]), message["data"]["variant"])
        return HTTPStatus.NO_CONTENT

    def start_trigger(self, system: System, moment: int) -> None:
        """Create the trigger as of a moment in the history, and do what the dispatcher would have done then."""
        gate, name = Gate(system.namespace, lambda: system.archive, lambda: moment), PLAN.destination
        gate.note(LogEnd(moment, system.log.offset_ranges()))
        if hold := gate.look().hold:
            raise OnemoreError(f"The demo's trigger cannot start. {hold}")
        create_trigger(system.namespace.current(), system.archive, PLAN, moment)
        TriggerEntry(gate, [name], PLAN.state).step()
        with closing(Courier(gate, name, self.destinations.open(name), alarms=False)) as courier:
            while courier.step():
                pass


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Crm

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(self.server.receive(body, dict(self.headers)))
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass
