"""Protobuf on Kafka topics, against Confluent's serializers and a real registry."""

from decimal import Decimal
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry.common.protobuf import decimal_to_protobuf, protobuf_to_decimal
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from google.protobuf.json_format import MessageToDict, ParseDict

from harness.kafka import Broker, Topic
from harness.process import Server
from harness.registry import BY_TOPIC, SITE_PACKAGES, Protos, Registry, context
from harness.values import type_name


def protobuf(topic: Topic, *more: str) -> str:
    return topic.options("format = 'protobuf'", *more, json=False)


# For each field: its declaration, a value in Protobuf's JSON, its SQL type, and the value in SQL.
TYPES: dict[str, tuple[str, Any, str, Any]] = {
    "ok": ("bool", True, "boolean", True),
    "i32": ("int32", -1, "int", -1),
    "i64": ("int64", -(2**63), "bigint", -(2**63)),
    "s32": ("sint32", -(2**31), "int", -(2**31)),
    "s64": ("sint64", -5, "bigint", -5),
    "u32": ("uint32", 2**32 - 1, "bigint", 2**32 - 1),
    "u64": ("uint64", 2**64 - 1, "decimal(20,0)", str(2**64 - 1)),
    "x32": ("fixed32", 2**32 - 1, "bigint", 2**32 - 1),
    "x64": ("fixed64", 7, "decimal(20,0)", "7"),
    "sx32": ("sfixed32", -7, "int", -7),
    "sx64": ("sfixed64", -8, "bigint", -8),
    "f": ("float", 0.5, "float", 0.5),
    "d": ("double", -1e300, "double", -1e300),
    "s": ("string", "é" * 10_000, "string", "é" * 10_000),
    "b": ("bytes", "/wA=", "binary", "ff00"),
    "zero": ("int32", 0, "int", 0),
    "set_zero": ("optional int32", 0, "int", 0),
    "unset": ("optional int32", None, "int", None),
    "size": ("common.Size", "L", "string", "L"),
    "packed": ("repeated sint32", [-1, 300], "array<int>", [-1, 300]),
    "lines": (
        "repeated common.Line", [{"n": 1, "tags": ["a", ""]}, {}],
        "array<struct<n:int,tags:array<string>>>",
        [{"n": 1, "tags": ["a", ""]}, {"n": 0, "tags": []}],
    ),
    "names": ("map<int64, string>", {"-3": "x"}, "map<string,string>", {"-3": "x"}),
    "at": (
        "google.protobuf.Timestamp", "1969-12-31T23:59:59.5Z",
        "timestamp", "1969-12-31 23:59:59.500000",
    ),
    "took": ("google.protobuf.Duration", "-1.5s", "duration[us]", "-1 day, 23:59:58.500000"),
    "wrapped": ("google.protobuf.Int32Value", 0, "int", 0),
    "json": ("google.protobuf.Struct", {"a": [1, None, "b"]}, "string", '{"a":[1,null,"b"]}'),
    "day": ("google.type.Date", {"year": 2024, "month": 2, "day": 29}, "date", "2024-02-29"),
}  # fmt: skip


def order_protos(folder: Path) -> Protos:
    imports = ["common", "google/type/date"]
    imports += [
        f"google/protobuf/{name}" for name in ["timestamp", "duration", "wrappers", "struct"]
    ]
    fields = [f"{kind} {name} = {n * n};" for n, (name, (kind, *_)) in enumerate(TYPES.items(), 1)]
    return Protos(
        folder,
        common="""package common; enum Size { S = 0; L = 1; }
            message Line { int32 n = 1; repeated string tags = 2; }""",
        order="".join(f'import "{name}.proto";\n' for name in imports)
        + f"package shop; message Other {{ int32 n = 1; message Order {{ {' '.join(fields)} }} }}",
    )


def test_every_type_is_inferred_read_and_written(
    server: Server, kafka: Broker, registry: Registry
) -> None:
    source, sink = kafka.topic(), kafka.topic()
    order_class = order_protos(server.home / "protos")["shop.Other.Order"]
    _, values, sql_types, sql_values = zip(*TYPES.values(), strict=True)
    order = ParseDict(dict(zip(TYPES, values, strict=True)), order_class())
    source.send(registry.protobuf(source, order))
    named = "messageName = 'Order'"
    server.run(f"CREATE TABLE t {protobuf(source, registry.option, named)}")
    assert tuple(map(type_name, server.table("SELECT * FROM t").schema.types)) == sql_types
    assert server.rows("SELECT * FROM t") == [sql_values]
    assert server.rows("SELECT zero, i32 FROM t WITH ('emit.default.values' = 'false')") == [
        (None, -1)
    ]

    # The descriptor set is registered under the sink's subject, with its import as a reference.
    file = "schemaFile = 'protos/all.desc'"
    server.run(
        f"CREATE TABLE sink {protobuf(sink, registry.option, named, file)}",
        "INSERT INTO sink SELECT * FROM t",
    )
    deserialize = ProtobufDeserializer(order_class, BY_TOPIC, registry.client())
    assert deserialize(sink.messages()[0].value(), context(sink)) == order
    assert server.rows("SELECT * FROM sink") == [sql_values]


def test_a_schema_file_needs_no_registry(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    order_class = order_protos(server.home / "protos")["shop.Other.Order"]
    order = ParseDict({name: value for name, (_, value, *_) in TYPES.items()}, order_class())
    topic.send([order.SerializeToString(), b""])
    for name, file in [("source", "order.proto"), ("compiled", "all.desc")]:
        options = protobuf(
            topic, f"schemaFile = 'protos/{file}'", "messageName = 'shop.Other.Order'"
        )
        server.run(f"CREATE TABLE {name} {options}")
        assert server.rows(f"SELECT i32, size, packed, at FROM {name}") == [
            (-1, "L", [-1, 300], "1969-12-31 23:59:59.500000"),
            (0, "S", [], None),
        ]
    server.run("INSERT INTO source SELECT * FROM compiled")
    assert [message.value() for message in topic.messages()[2:]] == [order.SerializeToString(), b""]


def test_the_built_in_files_match_googles(server: Server, kafka: Broker) -> None:
    names = [file.name for file in (SITE_PACKAGES / "google" / "type").glob("*.proto")]
    imports = "".join(f'import "google/type/{name}";' for name in names)
    pool = Protos(server.home / "probe", probe=imports).pool
    files = [pool.FindFileByName(f"google/type/{name}") for name in names]
    kinds = [kind for f in files for kind in [*f.message_types_by_name, *f.enum_types_by_name]]
    fields = "".join(f"google.type.{kind} f{n} = {n};" for n, kind in enumerate(kinds, 1))
    Protos(server.home, all=f"{imports} message All {{ {fields} }}")
    topic = kafka.topic()
    for table, file in [("built_in", "all.proto"), ("googles", "all.desc")]:
        server.run(f"CREATE TABLE {table} {protobuf(topic, f'schemaFile = {file!r}')}")
    assert len(server.rows("DESCRIBE googles")) == len(kinds) > 10
    assert server.rows("DESCRIBE built_in") == server.rows("DESCRIBE googles")


def test_confluents_decimal(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    (server.home / "price.proto").write_text(
        """syntax = "proto3"; import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        message Price { confluent.type.Decimal n = 1 [(confluent.field_meta).doc = "In euros"]; }"""
    )
    field = decimal_to_protobuf(Decimal("-1.295"), 3).SerializeToString()
    topic.send([b"\x0a" + bytes([len(field)]) + field])
    options = protobuf(topic, "schemaFile = 'price.proto'")
    server.run(f"CREATE TABLE t (n DECIMAL(5, 2)) {options}", "INSERT INTO t SELECT n * 2 FROM t")
    assert server.rows("SELECT n FROM t") == [("-1.30",), ("-2.60",)]
    written = decimal_pb2.Decimal.FromString((topic.messages()[1].value() or b"")[2:])
    assert protobuf_to_decimal(written) == Decimal("-2.60")


def test_proto2_has_groups_and_required_fields(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    old = Protos(
        server.home,
        old="""syntax = "proto2"; message Old {
            required int32 n = 1; optional int32 m = 2; repeated int32 loose = 3;
            optional group Part = 4 { optional string s = 5; } }""",
    )["Old"](n=1, loose=[2, 3], part={"s": "a"})
    topic.send([old.SerializeToString()])
    options = protobuf(topic, "schemaFile = 'old.proto'")
    server.run(f"CREATE TABLE t {options}", "INSERT INTO t SELECT * FROM t")
    assert server.rows("SELECT * FROM t") == [(1, None, [2, 3], {"s": "a"})] * 2
    assert topic.messages()[1].value() == old.SerializeToString()
    assert "required" in server.refusal("INSERT INTO t (m) VALUES (1)")


def test_the_schema_changes_in_mid_stream(
    server: Server, kafka: Broker, registry: Registry
) -> None:
    topic = kafka.topic()
    first = Protos(server.home / "1", user="message User { int32 id = 1; string name = 2; }")[
        "User"
    ]
    second = Protos(
        server.home / "2",
        user="""message Address { string city = 1; }
            message User { int64 id = 1; string full_name = 2; Address home = 3; }""",
    )["User"]
    topic.send(registry.protobuf(topic, first(id=1, name="a")))
    columns = "id BIGINT, name STRING, home STRUCT<city: STRING>"
    server.run(
        f"CREATE TABLE t ({columns}) {protobuf(topic, registry.option)}",
        "CREATE MATERIALIZED VIEW v AS SELECT id, name, home.city FROM t",
        "FLUSH",
    )
    topic.send(registry.protobuf(topic, second(id=2**40, full_name="b", home={"city": "Oslo"})))
    server.run("FLUSH", f"CREATE TABLE late {protobuf(topic, registry.option)}")
    assert server.rows("SELECT * FROM v ORDER BY id") == [(1, "a", None), (2**40, "b", "Oslo")]
    assert server.rows("SELECT full_name FROM late") == [("a",), ("b",)]


def test_a_derived_schema_keeps_its_field_numbers(
    server: Server, kafka: Broker, registry: Registry
) -> None:
    topic = kafka.topic()
    options = protobuf(topic, registry.option, "keyColumns = 'k'")
    server.run(
        f"CREATE TABLE t (k STRING, price DECIMAL(5, 2), at TIMESTAMP) {options}",
        "INSERT INTO t VALUES ('a', 1.5, '2024-01-01 00:00:00')",
        f"CREATE OR REPLACE TABLE t (part STRUCT<n: INT>, k STRING, price DECIMAL(5, 2)) {options}",
        "INSERT INTO t VALUES (named_struct('n', 0), 'b', NULL)",
    )
    assert server.rows("SELECT * FROM t") == [(None, "a", "1.50"), ({"n": 0}, "b", None)]

    def latest(part: str, data: bytes | None) -> Any:
        source = registry.client().get_latest_version(f"{topic.name}-{part}").schema.schema_str
        assert source and data
        row_class = Protos(server.home / part, row=source)["rillway.Row"]
        return MessageToDict(row_class.FromString(data[6:]))

    assert [(latest("key", m.key()), latest("value", m.value())) for m in topic.messages()] == [
        ({"k": "a"}, {"k": "a", "price": "1.50"}),
        ({"k": "b"}, {"k": "b", "part": {"n": 0}}),
    ]


def test_bad_records_follow_on_error(server: Server, kafka: Broker, registry: Registry) -> None:
    topic = kafka.topic()
    number = Protos(server.home, number="message Number { int64 n = 1; }")["Number"]
    good, wide = registry.protobuf(topic, number(n=1), number(n=2**40))
    bad = {
        wide: 'column "n": expected an INT, found 1099511627776',
        good[:5] + b"\x02\x08": "names a message that the schema lacks",
        good[:6] + b"\x0a\x00": "that of another type",
        good + b"\x12\xff\xff\xff\xff\x0f": "ends in the middle of a value",
        registry.avro(kafka.topic(), "long", [1])[0]: "it is for avro",
    }
    topic.send([*bad, good])
    options = protobuf(topic, registry.option, "on_error = 'dead_letter'")
    server.run(
        f"CREATE TABLE t (n INT) {options}",
        "CREATE MATERIALIZED VIEW v AS SELECT n FROM t",
        "FLUSH",
    )
    assert server.rows("SELECT * FROM v") == [(1,)]
    reasons: dict[str, str] = dict(server.rows("SELECT raw, reason FROM rillway.rejected_rows"))
    for raw, reason in bad.items():
        assert reason in reasons[raw.hex()]
