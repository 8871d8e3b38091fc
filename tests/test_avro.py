"""Avro on Kafka topics, against Confluent's serializers and a real registry."""

import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaReference

from harness.kafka import Broker, Topic
from harness.process import Server
from harness.registry import Registry, record
from harness.values import type_name

NOON = datetime(2024, 3, 5, 12, 0, 1, 234000, UTC)


def avro(topic: Topic, *more: str) -> str:
    return topic.options("format = 'avro'", *more, json=False)


def logical(base: str, name: str, **more: Any) -> dict[str, Any]:
    return {"type": base, "logicalType": name} | more


def bare(schema: Any, value: Any) -> bytes:
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, value)
    return out.getvalue()


# For each field: its Avro type, a value, its SQL type, and the value in SQL.
TYPES: dict[str, tuple[Any, Any, str, Any]] = {
    "ok": ("boolean", True, "boolean", True),
    "i": ("int", -(2**31), "int", -(2**31)),
    "l": ("long", 2**63 - 1, "bigint", 2**63 - 1),
    "f": ("float", 0.5, "float", 0.5),
    "d": ("double", -1e300, "double", -1e300),
    "s": (["null", "string"], "é" * 100, "string", "é" * 100),
    "none": (["long", "null"], None, "bigint", None),
    "b": ("bytes", b"\xff\x00", "binary", "ff00"),
    "fixed": ({"type": "fixed", "name": "Two", "size": 2}, b"ab", "binary", "6162"),
    "e": ({"type": "enum", "name": "Size", "symbols": ["S", "L"]}, "L", "string", "L"),
    "price": (
        logical("bytes", "decimal", precision=30, scale=2),
        Decimal("-1.29"), "decimal(30,2)", "-1.29",
    ),
    "padded": (
        logical("fixed", "decimal", precision=9, scale=1, size=20) | {"name": "Wide"},
        Decimal("-0.5"), "decimal(9,1)", "-0.5",
    ),
    "id": (logical("string", "uuid"), UUID(int=7), "string", str(UUID(int=7))),
    "day": (logical("int", "date"), date(1969, 12, 31), "date", "1969-12-31"),
    "ms": (logical("long", "timestamp-millis"), NOON, "timestamp", "2024-03-05 12:00:01.234000"),
    "us": (logical("long", "timestamp-micros"), NOON, "timestamp", "2024-03-05 12:00:01.234000"),
    "ns": (logical("long", "timestamp-nanos"), 1000, "timestamp", "1970-01-01 00:00:00.000001"),
    "wall": (
        logical("long", "local-timestamp-micros"), NOON.replace(tzinfo=None),
        "timestamp_ntz", "2024-03-05 12:00:01.234000",
    ),
    "either": (
        ["null", "string", "int"], 3,
        "struct<member0:string,member1:int>", {"member0": None, "member1": 3},
    ),
    "lines": (
        {"type": "array", "items": record("Line", n="int", tags={"type": "map", "values": "long"})},
        [{"n": 1, "tags": {"a": 2}}, {"n": 3, "tags": {}}],
        "array<struct<n:int,tags:map<string,bigint>>>",
        [{"n": 1, "tags": {"a": 2}}, {"n": 3, "tags": {}}],
    ),
}  # fmt: skip


def test_every_type_is_inferred_read_and_written(
    server: Server, kafka: Broker, registry: Registry
) -> None:
    source, same, derived = kafka.topic(), kafka.topic(), kafka.topic()
    kinds, values, sql_types, sql_values = zip(*TYPES.values(), strict=True)
    schema = record("shop.Order", **dict(zip(TYPES, kinds, strict=True)))
    source.send(registry.avro(source, schema, [dict(zip(TYPES, values, strict=True))]))
    server.run(
        f"CREATE CONNECTION c {kafka.options(registry.option)}",
        f"CREATE TABLE t WITH (connection = 'c', subscribe = '{source.name}', format = 'avro')",
    )
    assert tuple(map(type_name, server.table("SELECT * FROM t").schema.types)) == sql_types
    assert server.rows("SELECT * FROM t") == [sql_values]
    assert server.rows("SELECT lines[1].n, day FROM t") == [(3, "1969-12-31")]

    columns = ", ".join(f"`{name}` {kind}" for name, kind in zip(TYPES, sql_types, strict=True))
    subject = f"subject = '{source.name}-value'"
    server.run(
        f"CREATE TABLE same {avro(same, registry.option, subject)}",
        f"CREATE TABLE derived ({columns}) {avro(derived, registry.option)}",
        "INSERT INTO same SELECT * FROM t",
        "INSERT INTO derived SELECT * FROM t",
    )
    assert same.messages()[0].value() == source.messages()[0].value()
    [written] = registry.read_avro(derived)
    for name in ["l", "s", "none", "price", "day", "ms", "wall", "lines"]:
        assert written[name] == TYPES[name][1]
    assert server.rows("SELECT * FROM derived") == [sql_values]


def test_the_schema_changes_in_mid_stream(
    server: Server, kafka: Broker, registry: Registry
) -> None:
    topic = kafka.topic()
    first = record("User", id="int", name="string", age="int")
    second = record("User", email=(["null", "string"], {"default": None}), name="string", id="long")
    third = record("User", id="long", full_name=("string", {"aliases": ["name"]}))
    topic.send(registry.avro(topic, first, [{"id": 1, "name": "a", "age": 30}]))
    columns = "ID BIGINT, name STRING, age INT, email STRING"
    server.run(
        f"CREATE TABLE t ({columns}) {avro(topic, registry.option)}",
        f"CREATE TABLE early {avro(topic, registry.option)}",
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM t",
        "FLUSH",
    )
    topic.send(registry.avro(topic, second, [{"id": 2, "name": "b", "email": "b@x"}]))
    topic.send(registry.avro(topic, third, [{"id": 3, "full_name": "c"}]))
    topic.send(registry.avro(topic, first, [{"id": 4, "name": "d", "age": 40}]))
    server.run("FLUSH", f"CREATE TABLE late {avro(topic, registry.option)}")
    assert server.rows("SELECT * FROM v ORDER BY id") == [
        (1, "a", 30, None), (2, "b", None, "b@x"), (3, "c", None, None), (4, "d", 40, None),
    ]  # fmt: skip
    assert server.rows("SELECT * FROM late") == [(1, "a"), (2, "b"), (3, "c"), (4, "d")]
    server.restart()
    assert server.table("SELECT * FROM early").column_names == ["id", "name", "age"]


def test_a_declared_schema_gives_defaults(
    server: Server, kafka: Broker, registry: Registry
) -> None:
    topic = kafka.topic()
    topic.send(registry.avro(topic, record("Price", n="int"), [{"n": 1}]))
    reader = record(
        "Price",
        amount=("long", {"aliases": ["n"]}),
        currency=("string", {"default": "EUR"}),
        rates=({"type": "array", "items": record("Rate", x="double")}, {"default": [{"x": 2}]}),
    )
    declared = f"avroSchema = '{json.dumps(reader)}'"
    server.run(
        f"CREATE TABLE t {avro(topic, registry.option, declared)}",
        f"CREATE TABLE amounts (amount INT) {avro(topic, registry.option, declared)}",
        "INSERT INTO amounts VALUES (2)",
    )
    assert server.rows("SELECT * FROM t") == [(n, "EUR", [{"x": 2.0}]) for n in (1, 2)]
    assert registry.read_avro(topic)[1] == {"amount": 2, "currency": "EUR", "rates": [{"x": 2.0}]}


def test_references_are_followed(server: Server, kafka: Broker, registry: Registry) -> None:
    topic, client = kafka.topic(), registry.client()
    references: list[SchemaReference] = []
    for part in [record("geo.City", name="string"), record("geo.Address", city="City")]:
        subject = f"{topic.name}/{part['name']}"
        client.register_schema(subject, Schema(json.dumps(part), "AVRO", references))
        references = [SchemaReference(part["name"], subject, 1)]
    schema = Schema(json.dumps(record("User", home="geo.Address")), "AVRO", references)
    topic.send(registry.avro(topic, schema, [{"home": {"city": {"name": "Oslo"}}}]))
    server.run(f"CREATE TABLE t (at BIGINT METADATA FROM 'offset') {avro(topic, registry.option)}")
    assert server.rows("SELECT home.city.name, at FROM t") == [("Oslo", 0)]


def test_a_schema_file_needs_no_registry(server: Server, kafka: Broker, registry: Registry) -> None:
    topic, schema = kafka.topic(), record("Click", n="int", at="long", next=["null", "Click"])
    (server.home / "click.avsc").write_text(json.dumps(schema))
    nested = {"n": 1, "at": 1500, "next": {"n": 2, "at": 0, "next": None}}
    topic.send([bare(schema, nested)])
    options = avro(topic, "schemaFile = 'click.avsc'", "timestampUnit = 'milliseconds'")
    server.run(
        f"CREATE TABLE inferred {options}",
        f"CREATE TABLE t (at TIMESTAMP, next STRUCT<n: INT>) {options}",
        "INSERT INTO inferred SELECT * FROM inferred",
    )
    assert server.rows("SELECT * FROM t") == [("1970-01-01 00:00:01.500000", {"n": 2})] * 2
    assert topic.messages()[1].value() == bare(schema, nested)
    assert 'column "n": the schema requires this field' in server.refusal(
        "INSERT INTO t SELECT * FROM t"
    )
    topic.send(registry.avro(topic, schema, [nested]))
    assert "schema.registry.url" in server.refusal("SELECT * FROM t")


def test_keys_have_their_own_subject(server: Server, kafka: Broker, registry: Registry) -> None:
    derived, plain = kafka.topic(), kafka.topic()
    registry.avro(plain, "string", ["k"], key=True)
    server.run("CREATE TABLE source (k STRING, n INT, PRIMARY KEY (k))")
    for name, topic in [("derived", derived), ("plain", plain)]:
        options = avro(topic, registry.option)
        server.run(
            f"CREATE TABLE {name} (k STRING, n INT, PRIMARY KEY (k)) {options}",
            f"CREATE QUERY to_{name} AS INSERT INTO {name} SELECT * FROM source",
        )
    server.run("INSERT INTO source VALUES ('a', 1)", "FLUSH", "DELETE FROM source", "FLUSH")
    assert registry.read_avro(derived) == [{"k": "a", "n": 1}, None]
    assert registry.read_avro(derived, key=True) == [{"k": "a"}] * 2
    assert registry.read_avro(plain, key=True) == ["a"] * 2


def test_a_tombstone_deletes_by_its_key(server: Server, kafka: Broker, registry: Registry) -> None:
    for key_schema, key in [("long", 1), (record("Key", id="long"), {"id": 1})]:
        topic = kafka.topic()
        [first] = registry.avro(topic, key_schema, [key], key=True)
        [second] = registry.avro(topic, record("Key", id="int"), [{"id": 2}], key=True)
        users = [{"id": 1, "n": 1}, {"id": 2, "n": 2}, {"id": 2, "n": 3}]
        one, *two = registry.avro(topic, record("User", id="long", n="int"), users)
        topic.send([one, None], key=first)
        topic.send(two, key=second)
        server.run(f"CREATE OR REPLACE TABLE t (PRIMARY KEY (id)) {avro(topic, registry.option)}")
        assert server.rows("SELECT * FROM t") == [(2, 3)]


def test_bad_records_follow_on_error(server: Server, kafka: Broker, registry: Registry) -> None:
    topic = kafka.topic()
    [good] = registry.avro(topic, record("R", n="long", s="string"), [{"n": 1, "s": "a"}])
    [wide] = registry.avro(topic, record("R", n="long", s="string"), [{"n": 2**40, "s": "b"}])
    [text] = registry.avro(topic, record("R", n="string", s="string"), [{"n": "one", "s": "c"}])
    bad = {
        b"\0\0\x0f\x42\x40\x02": "no schema with id 1000000",
        b"\0\xff\xff\xff\xff\x02": "no schema with id 4294967295",
        b"\0\0\0\0\0\x02": "no schema with id 0",
        wide: 'column "n": expected an INT, found 1099511627776',
        text: 'column "n": expected an INT, found "one"',
        good[:-1]: "ends in the middle of a value",
        good + b"x": "1 bytes follow",
        b'{"n": 1}': "does not start with a zero byte",
        b"": "does not start with a zero byte",
    }
    topic.send([good, *bad, None, good])
    permissive = avro(topic, registry.option, "mode = 'PERMISSIVE'")
    server.run(
        f"CREATE TABLE t (n INT, s STRING) {avro(topic, registry.option)}",
        f"CREATE TABLE lenient (n INT, s STRING) {permissive}",
        "CREATE MATERIALIZED VIEW stops AS SELECT * FROM t",
        "CREATE MATERIALIZED VIEW goes_on AS SELECT * FROM t WITH (on_error = 'dead_letter')",
        "FLUSH goes_on",
    )
    error = server.wait_for_status("stops", status="failed")["error"]
    assert "offset 1" in error and "no schema with id 1000000" in error
    assert server.rows("SELECT * FROM goes_on") == [(1, "a")] * 2
    reasons: dict[str, str] = dict(server.rows("SELECT raw, reason FROM rillway.rejected_rows"))
    assert len(reasons) == len(bad)
    for raw, reason in bad.items():
        assert reason in reasons[raw.hex()]
    assert server.rows("SELECT * FROM lenient WHERE s > 'a'") == [(None, "b"), (None, "c")]


def test_a_row_that_the_schema_cannot_hold_follows_on_error(
    server: Server, kafka: Broker, registry: Registry
) -> None:
    topic = kafka.topic()
    registry.avro(topic, record("R", n="int", note=("string", {"default": "-"})), [{"n": 0}])
    server.run(
        "CREATE TABLE source (n BIGINT)",
        "INSERT INTO source VALUES (1), (NULL), (3000000000), (2)",
        f"CREATE TABLE t (n BIGINT) {avro(topic, registry.option)}",
        f"CREATE TABLE wider (n BIGINT, extra INT) {avro(topic, registry.option)}",
        "CREATE QUERY q WITH (on_error = 'dead_letter') AS INSERT INTO t SELECT n FROM source",
        "FLUSH",
    )
    assert registry.read_avro(topic) == [{"n": 1, "note": "-"}, {"n": 2, "note": "-"}]
    reasons = " ".join(
        reason for (reason,) in server.rows("SELECT reason FROM rillway.rejected_rows")
    )
    assert "it is NULL" in reasons and "3000000000 does not fit" in reasons
    assert 'column "extra": R has no such field' in server.refusal(
        "INSERT INTO wider VALUES (1, 2)"
    )
    assert registry.client().get_versions(f"{topic.name}-value") == [1]
