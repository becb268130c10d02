"""The `ONEMORE_KAFKA_…` environment variables. Their docstrings become part of docs/reference/commands.md."""

import ssl
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from schemas.errors import BadInput
from schemas.times import DAY, MINUTE, SECOND, Span, parse_span

_PREFIX = "ONEMORE_KAFKA_"
_ANY_CASE = BeforeValidator(lambda text: text.strip().upper())

_REPLICAS, _IN_SYNC = 3, 2
_SEGMENTS = 30
"""Kafka deletes a segment only once its newest record has expired, so a segment spans this part of the retention."""


def _retention(text: str) -> int | None:
    if text.strip().lower() == "forever":
        return None
    if (span := parse_span(text)) < SECOND:
        raise ValueError('it would delete events before they are read; write a span such as "30d", or "forever"')
    return span


_Retention = Annotated[int | None, BeforeValidator(_retention), WithJsonSchema({"type": "string"})]


class KafkaSettings(BaseSettings):
    """How to reach the brokers, and how to set up a topic that Onemore creates."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, hide_input_in_errors=True)

    replication: Annotated[int, Field(ge=1, le=1000)] | None = None
    """A topic that Onemore creates gets this many replicas. By default it gets three, or one on each broker."""
    retention: _Retention = Field("30d", validate_default=True)
    """A topic that Onemore creates keeps its records this long. Write a span, or `forever`."""
    session_timeout: Span = Field("20s", validate_default=True)
    """A dead worker keeps its partitions this long. Brokers allow `6s` to `30m` by default."""
    request_timeout: Span = Field("5s", validate_default=True)
    """A broker has this long to answer, from `1s` to `100s`, and a write gets three seconds more. Azure Event Hubs
    needs over `20s`.
    """
    security_protocol: Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], _ANY_CASE] = "PLAINTEXT"
    """Connections to the brokers use this protocol."""
    sasl_mechanism: Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], _ANY_CASE] = "PLAIN"
    """SASL authenticates with this mechanism."""
    username: str | None = None
    """SASL authenticates as this user."""
    password: SecretStr | None = None
    """SASL authenticates with this password."""
    ca_file: FilePath | None = None
    """These PEM certificates vouch for the brokers, in place of the system's. Host names are always checked."""
    cert_file: FilePath | None = None
    """Onemore presents this PEM client certificate to the brokers."""
    key_file: FilePath | None = None
    """This file holds the client certificate's key, if the certificate's own file does not."""
    key_password: SecretStr | None = None
    """This password opens an encrypted key."""

    @classmethod
    def from_environment(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            first = error.errors()[0]
            name = f"{_PREFIX}{str(first['loc'][0]).upper()}: " if first["loc"] else ""
            raise BadInput(f"{name}{first['msg'].removeprefix('Value error, ')}.") from None

    @field_validator("request_timeout")
    @classmethod
    def _is_a_usable_timeout(cls, span: int) -> int:
        # kafka-python needs it above the wait of a fetch, and below the two minutes that it allows for a delivery.
        if not SECOND <= span <= 100 * SECOND:
            raise ValueError("write a span from 1s to 100s")
        return span

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        """Refuse security settings that would have no effect.

        Whoever sets a password or a certificate believes that it protects the connection.
        """
        protocol = f"{_PREFIX}SECURITY_PROTOCOL is {self.security_protocol}"
        if "SASL" in self.security_protocol:
            if not (self.username and self.password):
                raise ValueError(f"{protocol}, so set {_PREFIX}USERNAME and {_PREFIX}PASSWORD")
        elif self.username or self.password:
            raise ValueError(f"{protocol}, which uses no user name or password. Set it to SASL_SSL")
        if "SSL" not in self.security_protocol and (self.ca_file or self.cert_file):
            raise ValueError(f"{protocol}, which uses no certificates. Set it to SSL or SASL_SSL")
        if (self.key_file or self.key_password) and not self.cert_file:
            raise ValueError(f"A client key needs its certificate: set {_PREFIX}CERT_FILE")
        return self

    @property
    def request_seconds(self) -> float:
        return self.request_timeout / SECOND

    @property
    def write_seconds(self) -> float:
        """Return how long a write may take: one request, and time to find a new leader and try again."""
        return self.request_seconds + 3

    def new_topic(self, partitions: int, brokers: int, configs: dict[str, str]) -> dict[str, Any]:
        """Return the settings of a new topic on a cluster of so many brokers, with these `configs` beside our own."""
        replicas = self.replication or max(min(brokers, _REPLICAS), 1)
        own = {"min.insync.replicas": min(replicas, _IN_SYNC), "retention.ms": -1}
        if self.retention is not None:
            own["retention.ms"] = self.retention // 1000
            own["segment.ms"] = min(max(self.retention // _SEGMENTS, MINUTE), DAY) // 1000
        configs = configs | {name: str(value) for name, value in own.items()}
        return {"num_partitions": partitions, "replication_factor": replicas, "configs": configs}

    def client_options(self) -> dict[str, Any]:
        """Return the options for any kafka-python client. They hold the password in the clear."""
        options: dict[str, Any] = {
            "security_protocol": self.security_protocol,
            "request_timeout_ms": self.request_timeout // 1000,
        }
        if self.password:
            options["sasl_mechanism"] = self.sasl_mechanism
            options["sasl_plain_username"] = self.username
            options["sasl_plain_password"] = self.password.get_secret_value()
        if "SSL" in self.security_protocol:
            options["ssl_context"] = self._tls()
        return options

    def _tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise BadInput(f"{_PREFIX}CA_FILE cannot be used ({error}). It must hold PEM certificates.") from None
        if self.cert_file:
            # With no password at all, OpenSSL would ask for one on the terminal.
            password = self.key_password.get_secret_value() if self.key_password else ""
            try:
                context.load_cert_chain(self.cert_file, self.key_file, password)
            except OSError as error:
                raise BadInput(
                    f"{_PREFIX}CERT_FILE and {_PREFIX}KEY_FILE cannot be used ({error}). They must hold a PEM "
                    f"certificate and its key, and an encrypted key needs {_PREFIX}KEY_PASSWORD."
                ) from None
        return context
