"""TLS and SASL listeners, and what CREATE says about a wrong address or password."""

import shutil
import socket
from collections.abc import Iterator

import pytest

from harness.kafka import numbers
from harness.kafka_security import MODULES, PASSWORD, USER, SecureBroker
from harness.process import Server


@pytest.fixture(scope="module")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SecureBroker]:
    with SecureBroker(tmp_path_factory.mktemp("secure-kafka")) as broker:
        yield broker


def client_options(kafka: SecureBroker, listener: str, settings: dict[str, str]) -> str:
    given = {"bootstrap.servers": kafka.addresses[listener], "security.protocol": listener}
    pairs = [f"'kafka.{key}' = '{value}'" for key, value in (given | settings).items()]
    return ", ".join(["connector = 'kafka'", *pairs])


def login(mechanism: str, password: str = PASSWORD) -> dict[str, str]:
    return {"sasl.mechanism": mechanism, "sasl.username": USER, "sasl.password": password}


def trust(kafka: SecureBroker) -> dict[str, str]:
    return {"ssl.truststore.certificates": kafka.certificate.read_text()}


def assert_copies(server: Server, kafka: SecureBroker, options: str) -> None:
    """Reads, and writes in a transaction, through a connection with these options."""
    source, sink = kafka.topic(), kafka.topic()
    source.send(numbers(1, 2))
    server.run(
        f"CREATE CONNECTION c WITH ({options})",
        f"CREATE TABLE source WITH (connection = 'c', subscribe = '{source.name}', "
        "format = 'json', startingOffsets = 'earliest')",
        f"CREATE TABLE sink (n INT) WITH (connection = 'c', topic = '{sink.name}', "
        "format = 'json')",
        "CREATE QUERY copy AS INSERT INTO sink SELECT n FROM source",
        "FLUSH",
    )
    assert sink.records() == numbers(1, 2)
    assert (source.name, "1") in server.rows("SHOW TOPICS FROM c")


def test_tls_with_a_client_certificate(server: Server, kafka: SecureBroker) -> None:
    files = {
        "ssl.truststore.location": kafka.certificate,
        "ssl.certificate.location": kafka.client_certificate,
        "ssl.key.location": kafka.client_key,
    }
    settings = {key: str(shutil.copy(path, server.home)) for key, path in files.items()}
    assert_copies(server, kafka, client_options(kafka, "SSL", settings))


@pytest.mark.parametrize(
    ("listener", "mechanism"), [("SASL_PLAINTEXT", "PLAIN"), ("SASL_SSL", "SCRAM-SHA-256")]
)
def test_sasl(server: Server, kafka: SecureBroker, listener: str, mechanism: str) -> None:
    assert_copies(server, kafka, client_options(kafka, listener, login(mechanism) | trust(kafka)))


def test_the_java_clients_spelling_of_a_login(server: Server, kafka: SecureBroker) -> None:
    module = f"{MODULES}.scram.ScramLoginModule"
    settings = {
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.jaas.config": f'{module} required username="{USER}" password="{PASSWORD}";',
    }
    assert_copies(server, kafka, client_options(kafka, "SASL_SSL", settings | trust(kafka)))
    assert PASSWORD not in server.value("SHOW CREATE c") + server.serve.stderr()
    serializer = "'kafka.value.deserializer' = 'org.example.Deserializer'"
    with server.stream(f"CREATE TABLE raw WITH (connection = 'c', {serializer})") as created:
        assert "not needed" in created.notice("kafka.value.deserializer")


@pytest.mark.parametrize("kind", ["TABLE", "CONNECTION"])
def test_a_wrong_password_is_refused_at_create(
    server: Server, kafka: SecureBroker, kind: str
) -> None:
    for mechanism in ("PLAIN", "SCRAM-SHA-256"):
        options = client_options(kafka, "SASL_PLAINTEXT", login(mechanism, "hunter2"))
        refusal = server.refusal(f"CREATE {kind} t WITH ({options})")
        assert f"user '{USER}' cannot log in" in refusal
        assert "hunter2" not in refusal + server.serve.stderr()
    assert server.rows("SHOW TABLES") == []


def test_an_untrusted_certificate_is_refused_at_create(server: Server, kafka: SecureBroker) -> None:
    options = client_options(kafka, "SASL_SSL", login("PLAIN"))
    assert "certificate verify failed" in server.refusal(f"CREATE TABLE t WITH ({options})")


def test_a_wrong_address_is_refused_at_create(server: Server) -> None:
    # Bound but not listening, so that nothing else can take the port.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        options = f"connector = 'kafka', 'kafka.bootstrap.servers' = '{address}'"
        for more in ("topic = 't'", "subscribe = 't', format = 'json'"):
            refusal = server.refusal(f"CREATE TABLE t WITH ({options}, {more})")
            assert f"Kafka at {address}" in refusal
            assert "Connection refused" in refusal
