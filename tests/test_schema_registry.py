"""Reaching a schema registry, doing without it for a while, and schemas that are wrong."""

import base64
import json
import ssl
from pathlib import Path

import pytest

from harness.kafka import Broker, Topic, numbers
from harness.process import Server
from harness.registry import API, Front, Registry, record
from harness.secured import make_certificate

FIRST = record("R", n="int")
SECOND = record("R", n="long")


def avro(topic: Topic, *more: str) -> str:
    return topic.options("format = 'avro'", *more, json=False)


@pytest.mark.parametrize("fault", [0, 503, 404], ids=["hangs-up", "unavailable", "foreign-404"])
def test_an_outage_loses_nothing(
    server: Server, kafka: Broker, registry: Registry, fault: int
) -> None:
    source, sink = kafka.topic(), kafka.topic()
    source.send(registry.avro(source, FIRST, numbers(1)))
    with Front(registry) as front:
        server.run(
            f"CREATE TABLE t {avro(source, front.option, 'on_error = dead_letter')}",
            f"CREATE TABLE sink (n INT) {avro(sink, front.option)}",
            "CREATE QUERY q AS INSERT INTO sink SELECT * FROM t",
            "FLUSH",
        )
        with server.stream("SELECT * FROM t EMIT APPEND") as stream:
            assert stream.take(1) == [(1,)]
            front.fault = fault
            source.send(registry.avro(source, FIRST, numbers(2)))
            assert stream.take(1) == [(2,)]
            source.send(registry.avro(source, SECOND, numbers(3, 4)))
            assert front.url in server.wait_for_status("q", status="retrying")["error"]
            front.fault = None
            assert stream.take(2) == [(3,), (4,)]
        server.run("FLUSH")

        front.fault = fault
        server.crash()
        source.send(registry.avro(source, FIRST, numbers(5)))
        server.wait_for_status("q", status="retrying")
        front.fault = None
        server.wait_for_status("q", status="running", rows_out=5, rows_rejected=0)
        server.run("FLUSH")
    assert registry.read_avro(sink) == numbers(1, 2, 3, 4, 5)


def test_a_second_address_takes_over(server: Server, kafka: Broker, registry: Registry) -> None:
    topic = kafka.topic()
    topic.send(registry.avro(topic, FIRST, numbers(1)))
    with Front(registry) as broken:
        broken.fault = 500
        urls = f"'schema.registry.url' = '{broken.url}, {registry.url}/'"
        server.run(f"CREATE TABLE t {avro(topic, urls)}")
        assert server.rows("SELECT * FROM t") == [(1,)]


def test_a_password_and_certificates(server: Server, kafka: Broker, registry: Registry) -> None:
    topic = kafka.topic()
    topic.send(registry.avro(topic, FIRST, numbers(1)))
    authority, authority_key = make_certificate(server.home, "authority")
    signed = ("-CA", authority, "-CAkey", authority_key, "-addext", "basicConstraints=CA:FALSE")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority)
    tls.load_cert_chain(*make_certificate(server.home, "front", *signed))
    tls.verify_mode = ssl.CERT_REQUIRED
    make_certificate(server.home, "client", *signed)
    trust = "'schema.registry.ssl.ca.location' = 'authority.pem'"
    identity = """'schema.registry.ssl.certificate.location' = 'client.pem',
        'schema.registry.ssl.key.location' = 'client.key'"""
    login = "'schema.registry.basic.auth.user.info' = 'me:{}'"
    with Front(registry, f"Basic {base64.b64encode(b'me:open:sesame').decode()}", tls) as front:

        def create(*more: str) -> str:
            return f"CREATE TABLE t {avro(topic, front.option, identity, *more)}"

        assert "ssl.ca.location" in str(server.error(create(login.format("open:sesame"))))
        error = str(server.error(create(trust, login.format("barley"))))
        assert "401" in error and "barley" not in error
        server.run(create(trust, login.format("open:sesame")))
        assert server.rows("SELECT * FROM t") == [(1,)]
        assert "sesame" not in str(server.rows("SHOW CREATE TABLE t"))
        front.authorization = "Bearer abc"
        token = "'schema.registry.bearer.auth.token' = 'abc'"
        server.run("DROP TABLE t", create(trust, token))


def test_the_registry_judges_a_new_version(
    server: Server, kafka: Broker, registry: Registry
) -> None:
    topic = kafka.topic()
    manual = avro(topic, registry.option, "autoRegisterSchemas = 'false'")
    server.run(f"CREATE TABLE manual (n INT) {manual}")
    assert "autoRegisterSchemas" in server.refusal("INSERT INTO manual VALUES (1)")
    server.run(f"CREATE TABLE t (n INT) {avro(topic, registry.option)}", "INSERT INTO t VALUES (1)")
    rule = json.dumps({"compatibility": "BACKWARD"}).encode()
    assert registry.request("PUT", f"{API}/config/{topic.name}-value", rule)[0] == 200
    server.run(
        "INSERT INTO manual VALUES (2)",
        f"CREATE OR REPLACE TABLE t (n BIGINT, s STRING) {avro(topic, registry.option)}",
        "INSERT INTO t VALUES (3, 'a')",
        f"CREATE OR REPLACE TABLE t (n STRING) {avro(topic, registry.option)}",
    )
    assert "refuses the schema" in server.refusal("INSERT INTO t VALUES ('x')")
    assert registry.read_avro(topic) == [{"n": 1}, {"n": 2}, {"n": 3, "s": "a"}]


def test_wrong_definitions_are_refused(
    server: Server, kafka: Broker, registry: Registry, tmp_path_factory: pytest.TempPathFactory
) -> None:
    topic, outside = kafka.topic(), tmp_path_factory.mktemp("outside") / "r.proto"
    outside.write_text('syntax = "proto3"; message R { int32 n = 1; }')
    (server.home / "link.proto").symlink_to(outside)
    for name, text in {
        "two.proto": 'syntax = "proto3"; message A { int32 n = 1; } message B { int32 n = 1; }',
        "broken.proto": 'syntax = "proto3";\nmessage A { int32 n = ; }',
        "imports.proto": 'syntax = "proto3"; import "link.proto"; message A { R r = 1; }',
        "unknown.avsc": json.dumps(record("R", n="integer")),
    }.items():
        Path(server.home, name).write_text(text)
    for options, expected in {
        "format = 'avro'": "needs a schema",
        f"format = 'avro', {registry.option}": f"no subject {topic.name}-value",
        "format = 'avro', 'schema.registry.url' = 'registry:8081'": "https://registry:8081",
        "format = 'avro', 'schema.registry.uri' = 'http://r'": "Did you mean 'schema.registry.url'",
        "format = 'avro', schemaFile = 'unknown.avsc'": "field n: the type integer is not defined",
        "format = 'avro', schemaFile = 'none.avsc'": "No such file",
        f"format = 'protobuf', schemaFile = '{outside}'": "--allow-path",
        "format = 'protobuf', schemaFile = 'imports.proto'": "link.proto",
        "format = 'protobuf', schemaFile = 'broken.proto'": "broken.proto:2:",
        "format = 'protobuf', schemaFile = 'two.proto'": "set the option messageName",
        "format = 'protobuf', schemaFile = 'two.proto', messageName = 'C'": "which has: A, B",
        "format = 'protobuf', schemaFile = 'unknown.avsc'": "neither a .proto file nor",
    }.items():
        assert expected in server.refusal(f"CREATE TABLE t {topic.options(options, json=False)}")
    wrong_path = registry.option.replace(API, "/elsewhere")
    error = server.error(f"CREATE TABLE t (n INT) {avro(topic, wrong_path)}")
    assert "not as a schema registry" in str(error)


def test_a_json_table_shares_the_connection(
    server: Server, kafka: Broker, registry: Registry
) -> None:
    topic = kafka.topic()
    topic.send([*numbers(1), *registry.avro(topic, FIRST, numbers(2))])
    server.run(
        f"CREATE CONNECTION c {kafka.options(registry.option)}",
        f"CREATE TABLE t (n INT) WITH (connection = 'c', topic = '{topic.name}', format = 'json')",
    )
    assert "its format may be 'avro' or 'protobuf'" in server.refusal("SELECT * FROM t")
