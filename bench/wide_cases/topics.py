"""Reading Kafka: formats, many partitions, and many views of one topic."""

import json

from harness.values import Row
from wide_cases.case import Case, Side, batch
from wide_cases.datasets import READINGS
from wide_cases.queries import READING_TOTALS, TOTALS, view_rows
from wide_cases.rig import Rig

AVRO_TYPES = {
    "id": "long",
    "device": "string",
    "site": "int",
    "reading": "double",
    "ts": {"type": "long", "logicalType": "timestamp-micros"},
    "note": "string",
}
AVRO_FIELDS = [{"name": name, "type": kind} for name, kind in AVRO_TYPES.items()]
SCHEMAS = {
    "avro": ("reading.avsc", json.dumps({"type": "record", "name": "R", "fields": AVRO_FIELDS})),
    "protobuf": (
        "reading.proto",
        """syntax = "proto3";
        import "google/protobuf/timestamp.proto";
        message Reading {
          int64 id = 1; string device = 2; int32 site = 3; double reading = 4;
          google.protobuf.Timestamp ts = 5; string note = 6;
        }""",
    ),
}
VIEWS = 50


def topic_table(rig: Rig, name: str, format: str, partitions: int = 2) -> None:
    """A table of readings on a new topic. Its keys spread the rows over the partitions."""
    topic = rig.services.kafka.topic(partitions)
    rig.callback(topic.delete)
    options = [f"format = '{format}'", "keyColumns = 'device'", "keyFormat = 'text'"]
    if format in SCHEMAS:
        file_name, schema = SCHEMAS[format]
        file = rig.scratch() / file_name
        file.write_text(schema)
        options.append(f"schemaFile = '{file}'")
    rig.table(name, READINGS.columns, topic.options(*options, json=False))


def fill(rig: Rig, format: str, partitions: int = 2, copies: int = 1) -> None:
    rig.source(READINGS)
    topic_table(rig, "topic", format, partitions)
    rig.server.run(f"INSERT INTO topic SELECT t.* FROM range({copies}) CROSS JOIN t")


def read(format: str, partitions: int = 2) -> Side:
    def side(rig: Rig) -> list[Row]:
        fill(rig, format, partitions)
        return view_rows(rig, READING_TOTALS.format("topic"))

    return side


def many_views(rig: Rig) -> list[Row]:
    fill(rig, "json")
    sql = READING_TOTALS.format("topic")
    with rig.timed():
        rig.server.run(*(f"CREATE MATERIALIZED VIEW v{n} AS {sql}" for n in range(VIEWS)), "FLUSH")
    return list({row for n in range(VIEWS) for row in rig.server.rows(f"SELECT * FROM v{n}")})


def one_long_view(rig: Rig) -> list[Row]:
    """Takes as many rows as the many views do together."""
    fill(rig, "json", copies=VIEWS)
    [totals] = view_rows(rig, READING_TOTALS.format("topic"))
    return [tuple(total / VIEWS if total % VIEWS else total // VIEWS for total in totals)]


TRUTH = batch(READINGS, TOTALS)
CASES = [
    Case("kafka/json", read("json"), batch(READINGS.stored_as("json"), TOTALS)),
    Case("kafka/csv", read("csv"), batch(READINGS.stored_as("csv"), TOTALS)),
    *(Case(f"kafka/{format}", read(format), read("json"), "JSON", TRUTH) for format in SCHEMAS),
    Case("kafka/100-partitions", read("json", 100), read("json"), "2 partitions", TRUTH),
    Case(f"kafka/{VIEWS}-views", many_views, one_long_view, "one view", TRUTH, scale=0.05),
]
