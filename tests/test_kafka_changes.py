"""Upsert and Debezium topics, read and written as changing tables."""

import json
import random
from typing import Any

import pytest

from harness.kafka import Broker, Topic, Value
from harness.process import Server
from harness.values import Row
from harness.waiting import wait_for

KEYED = "(id INT, name STRING, PRIMARY KEY (id))"
UNKEYED = "(id INT, name STRING)"
Image = dict[str, Any] | None


def row(number: int, name: str) -> dict[str, Any]:
    return {"id": number, "name": name}


def event(op: str, before: Image = None, after: Image = None) -> dict[str, Any]:
    return {"before": before, "after": after, "source": {"table": "t"}, "op": op, "ts_ms": 0}


def debezium(topic: Topic, *more: str) -> str:
    return topic.options("format = 'debezium_json'", *more, start=None, json=False)


def contents(server: Server, table: str) -> list[Row]:
    """The rows of `table`, which a stream and a bounded read must agree on."""
    server.run(f"CREATE MATERIALIZED VIEW {table}_view AS SELECT * FROM {table}", "FLUSH")
    streamed, bounded = (
        server.rows(f"SELECT * FROM {name} ORDER BY 1, 2") for name in (f"{table}_view", table)
    )
    assert streamed == bounded
    return bounded


def reasons(server: Server) -> list[str]:
    return [r for (r,) in server.rows("SELECT reason FROM rillway.rejected_rows ORDER BY position")]


def test_an_upsert_topic_gives_each_change_once(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    one, two = {"id": 1}, {"id": 2}
    topic.send_keyed([(one, row(1, "a")), (one, row(1, "a")), (two, None), (one, row(1, "b"))])
    server.run(f"CREATE TABLE t {KEYED} {topic.options(start=None)}")
    assert "EMIT CHANGES" in server.refusal("SELECT * FROM t EMIT APPEND")
    with server.stream("SELECT name FROM t EMIT CHANGES") as changes:
        assert changes.take(3) == [("a", 1), ("a", -1), ("b", 1)]
        topic.send_keyed([(one, None)])
        assert changes.take(1) == [("b", -1)]


def test_keys_in_their_usual_spellings(server: Server, kafka: Broker) -> None:
    numbered, named = kafka.topic(), kafka.topic()
    wrapped = {"schema": {"type": "struct"}, "payload": {"id": 3}}
    numbered.send(row(number, "gone") for number in (1, 2, 3))
    numbered.send_keyed(
        [(b"1", None), ({"ID": 2}, None), (wrapped, None), (b"4", {"name": "kept"})]
    )
    named.send_keyed((name.encode(), row(0, name)) for name in ("a b", "c", "7", "kept"))
    named.send_keyed([(b"a b", None), (b'"c"', None), (b"7", None)])
    server.run(
        f"CREATE TABLE numbered {KEYED} {numbered.options()}",
        f"CREATE TABLE named (id INT, name STRING, PRIMARY KEY (name)) {named.options()}",
    )
    assert contents(server, "numbered") == [(4, "kept")]
    assert contents(server, "named") == [(0, "kept")]


def test_a_record_that_names_no_row_follows_on_error(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    topic.send_keyed(
        [(b"1", row(1, "a")), (None, None), (b"\0\1", None), (b"2", row(1, "b")), (None, {})]
    )
    options = topic.options("on_error = 'dead_letter'")
    server.run(f"CREATE TABLE t {KEYED} {options}")
    assert contents(server, "t") == [(1, "a")]
    causes = ["it has none", "it is not text", "differs from the PRIMARY KEY", 'column "id"']
    assert [cause in r for cause, r in zip(causes, reasons(server), strict=True)] == [True] * 4


def random_events(chance: random.Random, table: dict[int, str]) -> list[tuple[Value, Value]]:
    """Changes `table`. Some events lack their old row, and the last few come twice."""
    records: list[tuple[Value, Value]] = []
    for _ in range(60):
        number, name = chance.randrange(20), chance.choice("abc")
        key = {"id": number}
        old = row(number, table[number]) if number in table else None
        before = chance.choice([old, None, key])
        if old and chance.random() < 0.3:
            del table[number]
            records += chance.choice([[], [(key, event("d", before))]]) + [(key, None)]
        else:
            table[number] = name
            change = (
                event("u", before, row(number, name))
                if old
                else event("c", None, row(number, name))
            )
            records.append((key, change))
    return records + records[-10:]


@pytest.mark.parametrize("columns", [KEYED, UNKEYED])
def test_debezium_with_repeats_missing_images_and_crashes(
    each_server: Server, kafka: Broker, columns: str
) -> None:
    server, topic, chance = each_server, kafka.topic(partitions=3), random.Random(5)
    server.run(
        f"CREATE TABLE t {columns} {debezium(topic)}",
        "CREATE MATERIALIZED VIEW tally AS SELECT name, sum(id) AS ids FROM t "
        "WHERE name <> 'c' GROUP BY name",
    )
    table: dict[int, str] = {}
    for _ in range(2):
        topic.send_keyed(random_events(chance, table), partition=-1)
        server.run("FLUSH")
        server.crash()
    topic.send_keyed(random_events(chance, table), partition=-1)
    assert contents(server, "t") == sorted(table.items())
    assert server.value("SELECT count(*) FROM t") == len(table)
    assert server.rows("SELECT * FROM tally ORDER BY name") == [
        (name, sum(number for number in table if table[number] == name)) for name in "ab"
    ]


def test_debezium_events_with_no_record_key(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    a, b = row(1, "a"), row(2, "b")
    topic.send([event("r", None, a), event("c", None, a), event("u", a, b), None, event("m")])
    server.run(
        f"CREATE TABLE keyed {KEYED} {debezium(topic)}",
        f"CREATE TABLE bag {UNKEYED} {debezium(topic)}",
        f"CREATE TABLE inferred {debezium(topic)}",
    )
    assert contents(server, "keyed") == [(2, "b")]
    assert contents(server, "bag") == contents(server, "inferred") == [(1, "a"), (2, "b")]


def test_debezium_events_that_cannot_be_applied(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    a = row(1, "a")
    topic.send([event("c", None, a), event("t"), a, event("u", None, a), event("d", row(9, "z"))])
    options = debezium(topic, "on_error = 'dead_letter'")
    server.run(f"CREATE TABLE t {UNKEYED} {options}")
    assert contents(server, "t") == [(1, "a")]
    causes = ["truncated", "format = 'json'", "neither a key nor", "does not hold"]
    assert [cause in r for cause, r in zip(causes, reasons(server), strict=True)] == [True] * 4


def test_debezium_types_follow_the_events_schema(server: Server, kafka: Broker) -> None:
    fields = [
        {"field": "day", "name": "io.debezium.time.Date"},
        {"field": "at", "name": "io.debezium.time.MicroTimestamp"},
        {
            "field": "price",
            "name": "org.apache.kafka.connect.data.Decimal",
            "parameters": {"scale": "2"},
        },
    ]
    schema = {"fields": [{"field": "after", "type": "struct", "fields": fields}]}
    after = {"day": 20454, "at": 1767225600000001, "price": "z8c="}
    topic = kafka.topic()
    topic.send([{"schema": schema, "payload": event("c", None, after)}] * 2, key=b"k")
    server.run(f"CREATE TABLE t (day DATE, at TIMESTAMP, price DECIMAL(9, 3)) {debezium(topic)}")
    assert server.rows("SELECT concat_ws(' | ', day, at, price) FROM t") == [
        ("2026-01-01 | 2026-01-01 00:00:00.000001 | -123.450",)
    ]


@pytest.mark.parametrize("columns", [KEYED, UNKEYED])
def test_changes_are_written_as_debezium_events(
    server: Server, kafka: Broker, columns: str
) -> None:
    topic = kafka.topic(partitions=3)
    server.run(
        f"CREATE TABLE origin {KEYED}",
        f"CREATE TABLE sink {columns} {debezium(topic)}",
        "CREATE QUERY q AS INSERT INTO sink SELECT * FROM origin EMIT CHANGES",
    )
    for change in ("INSERT INTO origin VALUES (1, 'a')", "UPDATE origin SET name = 'b'"):
        server.run(change, "FLUSH")
    assert contents(server, "sink") == [(1, "b")]
    server.run("DELETE FROM origin", "FLUSH")
    assert contents(server, "sink") == []
    a, b = row(1, "a"), row(1, "b")
    events = [json.loads(message.value() or b"{}") for message in topic.messages()]
    assert [tuple(e.values()) for e in events] == (
        [(None, a, "c"), (a, b, "u"), (b, None, "d"), ()]
        if columns == KEYED
        else [(None, a, "c"), (a, None, "d"), (None, b, "c"), (b, None, "d")]
    )


def test_a_row_that_moves_between_workers_is_not_deleted(
    each_server: Server, kafka: Broker
) -> None:
    topic = kafka.topic()
    each_server.run(
        "CREATE TABLE people (id INT, team INT, PRIMARY KEY (id))",
        "CREATE TABLE teams (team INT, name STRING, PRIMARY KEY (team))",
        "INSERT INTO teams SELECT id, concat('team', id) FROM range(40)",
        "INSERT INTO people SELECT id, id FROM range(20)",
        f"CREATE TABLE sink {KEYED} {topic.options()}",
        "CREATE QUERY q AS INSERT INTO sink SELECT id, name FROM people JOIN teams USING (team)",
        "FLUSH",
        "UPDATE people SET team = team + 20",
        "FLUSH",
    )
    assert contents(each_server, "sink") == [(n, f"team{n + 20}") for n in range(20)]
    assert len(topic.messages()) == 40


def test_a_join_loads_the_table_before_the_stream(server: Server, kafka: Broker) -> None:
    names, clicks = kafka.topic(partitions=2), kafka.topic()
    clicks.send([{"id": 2999}, {"id": 0}])
    names.send_keyed((({"id": n}, row(n, "old")) for n in range(3000)), partition=-1)
    names.send_keyed([({"id": 2999}, row(2999, "new")), ({"id": 0}, None)], partition=-1)
    server.run(
        f"CREATE TABLE names {KEYED} {names.options('maxOffsetsPerTrigger = 200', start=None)}",
        f"CREATE TABLE clicks (id INT) {clicks.options()}",
        "CREATE MATERIALIZED VIEW v AS SELECT c.id, name FROM clicks c "
        "LEFT JOIN names FOR SYSTEM_TIME AS OF now() n ON c.id = n.id EMIT APPEND",
        "FLUSH",
    )
    assert server.rows("SELECT * FROM v ORDER BY id") == [(0, None), (2999, "new")]


def test_a_changing_topic_gives_versions_by_event_time(each_server: Server, kafka: Broker) -> None:
    rates, orders = kafka.topic(), kafka.topic()
    rates.send(({"id": 1, "rate": rate, "at": at} for at, rate in [(0, 5), (20, 6)]), key=b"1")
    orders.send({"id": 1, "at": at} for at in (10, 30, 99))
    time = "at BIGINT, ts AS timestamp_seconds(at), WATERMARK FOR ts AS ts"
    each_server.run(
        f"CREATE TABLE rates (id INT, rate INT, {time}, PRIMARY KEY (id)) {rates.options()}",
        f"CREATE TABLE orders (id INT, {time}) {orders.options()}",
        "CREATE MATERIALIZED VIEW v AS SELECT o.at, rate FROM orders o "
        "JOIN rates FOR SYSTEM_TIME AS OF o.ts r ON o.id = r.id EMIT APPEND",
        "FLUSH",
    )
    assert each_server.rows("SELECT * FROM v ORDER BY at") == [(10, 5), (30, 6)]


def test_a_compacted_topic_is_read_to_its_end(server: Server, kafka: Broker) -> None:
    eager = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    topic, producer = kafka.topic(config=eager), kafka.producer(transactional=True)
    topic.send_keyed(({"id": n % 3}, row(n % 3, f"v{n}")) for n in range(300))
    topic.send_keyed([({"id": 0}, None)])

    def offsets_left() -> int:
        # Only closed segments are compacted, and the topic is to end in an aborted record.
        producer.begin_transaction()
        topic.send_keyed([({"id": 1}, row(1, "aborted"))], producer=producer)
        producer.abort_transaction()
        return len(topic.messages())

    wait_for(offsets_left, lambda count: count <= 3)
    server.run(
        f"CREATE TABLE t {KEYED} {topic.options()}", f"CREATE TABLE raw {topic.options(json=False)}"
    )
    assert contents(server, "t") == [(1, "v298"), (2, "v299")]
    assert server.rows("SELECT offset FROM raw WHERE value IS NOT NULL") == [(298,), (299,)]
    into_the_gap = json.dumps({topic.name: {0: 100}})
    assert server.value(f"SELECT count(*) FROM raw WITH (endingOffsets = '{into_the_gap}')") == 0
