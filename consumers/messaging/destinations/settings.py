"""The destinations that a process was started with."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from yarl import URL

from consumers.messaging.destinations import Destination
from consumers.messaging.destinations.signing import MAKE_A_SECRET, SECRET_VARIABLE, Signer
from schemas.campaign import ID_PATTERN
from schemas.errors import BadInput

_KAFKA = "kafka:"
_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_EVENTS_TOPIC = re.compile(r"onemore\..+\.events")


@dataclass(frozen=True, repr=False)
class DestinationSettings:
    addresses: dict[str, str] = field(default_factory=dict)
    """The address of each destination, by its name."""
    secrets: dict[str, str] = field(default_factory=dict)
    """The signing secrets, by the name of their environment variable."""
    kafka: str | None = None
    alarms_to: str | None = None

    @classmethod
    def parse(
        cls, options: Sequence[str], environment: Mapping[str, str], kafka: str | None, alarms_to: str | None
    ) -> Self:
        """Parse options of the form NAME=ADDRESS. Raises BadInput, in words that repeat no address and no secret."""
        addresses: dict[str, str] = {}
        for option in options:
            name, _, address = (part.strip() for part in option.partition("="))
            if not address or not re.fullmatch(ID_PATTERN, name):
                raise BadInput(
                    "--destination: write NAME=https://… or NAME=kafka:TOPIC, with a name of letters, digits, dots, "
                    "dashes and underscores."
                )
            if name in addresses:
                raise BadInput(f"--destination {name} is given twice. Give each its own name.")
            if fault := _topic_fault(address, kafka) if address.startswith(_KAFKA) else _url_fault(address):
                raise BadInput(f"--destination {name}: {fault}")
            addresses[name] = address
        secrets = {
            variable: value
            for variable, value in environment.items()
            if (variable == SECRET_VARIABLE or variable.startswith(f"{SECRET_VARIABLE}_")) and value.strip()
        }
        settings = cls(addresses, secrets, kafka, alarms_to)
        if addresses:
            settings._check_secrets()
        if alarms_to and alarms_to not in addresses:
            raise BadInput(f"--alarms-to takes the name of a --destination. {settings.choices()}")
        return settings

    def choices(self) -> str:
        if self.addresses:
            return f"This process has: {', '.join(self.addresses)}."
        return "This process has none: start it with --destination NAME=https://… or NAME=kafka:TOPIC."

    def kind(self, name: str) -> Literal["webhook", "kafka"]:
        return "kafka" if self.addresses[name].startswith(_KAFKA) else "webhook"

    def open(self, name: str) -> Destination:
        """Return the destination, which connects at its first message."""
        address, signer = self.addresses[name], self._signer(name)
        if self.kafka and self.kind(name) == "kafka":
            from consumers.messaging.destinations.topic import TopicDestination

            return TopicDestination(self.kafka, address.removeprefix(_KAFKA), signer)
        from consumers.messaging.destinations.webhook import WebhookDestination

        return WebhookDestination(address, signer)

    def _signer(self, name: str) -> Signer:
        """Return a signer with the destination's own secret if it has one, and otherwise with the shared one."""
        variable = _own_variable(name) if _own_variable(name) in self.secrets else SECRET_VARIABLE
        return Signer(self.secrets.get(variable, ""), variable)

    def _check_secrets(self) -> None:
        # A misspelt variable would otherwise leave its destination on the shared secret, unnoticed.
        for variable in sorted(self.secrets.keys() - {SECRET_VARIABLE}):
            owners = [name for name in self.addresses if _own_variable(name) == variable]
            if not owners:
                expected = ", ".join(map(_own_variable, self.addresses))
                raise BadInput(
                    f"{variable} belongs to no --destination. Remove it, or rename it to one of: {expected}."
                )
            if len(owners) > 1:
                raise BadInput(f"{variable} would be the secret of {' and '.join(owners)}. Rename one destination.")
        for name in self.addresses:
            if self._signer(name).variable not in self.secrets and self.kind(name) == "webhook":
                raise BadInput(
                    f"--destination {name}: webhooks are signed, so set {_own_variable(name)}. {MAKE_A_SECRET}"
                )


NO_DESTINATIONS = DestinationSettings()


def _own_variable(name: str) -> str:
    return f"{SECRET_VARIABLE}_{re.sub(r'[.-]', '_', name).upper()}"


def _topic_fault(address: str, kafka: str | None) -> str | None:
    topic = address.removeprefix(_KAFKA)
    if not _TOPIC.fullmatch(topic):
        return "write kafka:TOPIC, with a topic of letters, digits, dots, dashes and underscores."
    if _EVENTS_TOPIC.fullmatch(topic):
        return "that topic is for a game's events. Choose another."
    return None if kafka else "a topic is written on the brokers of --kafka, which is not set."


def _url_fault(address: str) -> str | None:
    try:
        url = URL(address)
        usable = url.scheme in ("http", "https") and url.raw_host and url.raw_host.encode("idna") and url.port
    except ValueError:
        usable = False
    return None if usable else "the address is neither a URL that starts with https:// or http://, nor kafka:TOPIC."
