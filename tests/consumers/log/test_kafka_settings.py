import pytest

from consumers.log.kafka.log import KafkaLog
from consumers.log.kafka.settings import KafkaSettings
from schemas.errors import BadInput
from tests.support.needs import ROOT


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"retention": "30"}, "ONEMORE_KAFKA_RETENTION: '30' is not a span"),
        ({"retention": "0s"}, '"forever"'),
        ({"request_timeout": "10m"}, "ONEMORE_KAFKA_REQUEST_TIMEOUT: write a span from 1s to 100s"),
        ({"replication": "0"}, "ONEMORE_KAFKA_REPLICATION"),
        ({"security_protocol": "tls"}, "'SASL_SSL'"),
        ({"username": "studio", "password": "hunter2"}, "Set it to SASL_SSL"),
        ({"security_protocol": "sasl_ssl", "password": "hunter2"}, "set ONEMORE_KAFKA_USERNAME"),
        ({"ca_file": __file__}, "uses no certificates"),
        ({"security_protocol": "SSL", "ca_file": ROOT / "missing.pem"}, "ONEMORE_KAFKA_CA_FILE"),
        ({"security_protocol": "SSL", "ca_file": __file__}, "PEM certificates"),
        ({"security_protocol": "SSL", "key_password": "hunter2"}, "set ONEMORE_KAFKA_CERT_FILE"),
        ({"security_protocol": "SSL", "cert_file": __file__, "key_password": "hunter2"}, "certificate and its key"),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_is(kafka_settings, settings, message):
    kafka_settings(**settings)
    with pytest.raises(BadInput, match=message) as raised:
        KafkaSettings.from_environment().client_options()
    assert "hunter2" not in str(raised.value)


def test_an_empty_variable_is_an_unset_one(kafka_settings):
    kafka_settings(replication="", password="", retention="Forever")
    settings = KafkaSettings.from_environment()
    assert (settings.replication, settings.password, settings.retention) == (None, None, None)


@pytest.mark.parametrize("servers", ["", "kafka://studio:hunter2@127.0.0.1:1", "127.0.0.1:port"])
def test_servers_must_be_hosts_and_ports(kafka_settings, servers):
    with pytest.raises(BadInput, match="HOST:PORT") as raised:
        KafkaLog(servers, "game", 1)
    assert "hunter2" not in str(raised.value)
