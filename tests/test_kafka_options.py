"""Spark's Kafka options, keyed output, and topics that change."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from harness.kafka import Broker, Topic, numbers
from harness.process import Server
from harness.waiting import wait_until_equal


def read(server: Server, table: str, options: str) -> list[int]:
    server.run(f"CREATE TABLE {table} (n INT) {options}")
    return [n for (n,) in server.rows(f"SELECT n FROM {table} ORDER BY n")]


def delete_before(topic: Topic, offset: int) -> None:
    admin = AdminClient(topic.broker.settings())
    for deleted in admin.delete_records([TopicPartition(topic.name, 0, offset)]).values():
        deleted.result()


def test_offsets_and_assignment_bound_a_read(server: Server, kafka: Broker) -> None:
    topic = kafka.topic(partitions=2)
    topic.send(numbers(0, 1, 2, 3))
    topic.send(numbers(10, 11), partition=1)
    start = json.dumps({topic.name: {0: 1, 1: -2}})
    end = f"endingOffsets = '{json.dumps({topic.name: {0: 3, 1: -1}})}'"
    assert read(server, "a", topic.options(end, start=start)) == [1, 2, 10, 11]
    assert "bounded" in server.refusal("SELECT * FROM a EMIT APPEND")
    assert read(server, "b", topic.options(f"assign = '{json.dumps({topic.name: [1]})}'")) == [
        10,
        11,
    ]
    server.run(f"CREATE TABLE c (n INT) {topic.options(start=json.dumps({topic.name: {0: 1}}))}")
    assert "partition 1" in server.refusal("SELECT * FROM c")


def test_a_timestamp_starts_a_read(server: Server, kafka: Broker) -> None:
    topic, producer = kafka.topic(partitions=2), kafka.producer()
    for partition, second in [(0, 1), (0, 2), (0, 3), (1, 1)]:
        value = json.dumps({"n": second})
        producer.produce(topic.name, value, partition=partition, timestamp=second * 1000)
    producer.flush()
    start = "startingTimestamp = '1970-01-01T00:00:02Z'"
    server.run(f"CREATE TABLE strict (n INT) {topic.options(start)}")
    assert "startingOffsetsByTimestampStrategy" in server.refusal("SELECT * FROM strict")
    lenient = "startingOffsetsByTimestampStrategy = 'latest'"
    assert read(server, "a", topic.options(start, lenient)) == [2, 3]
    assert read(server, "b", topic.options("endingTimestamp = 3000")) == [1, 1, 2]
    by_partition = json.dumps({topic.name: {0: 3000, 1: "1970-01-01T00:00:01Z"}})
    for option, expected in [("starting", [(1,), (3,)]), ("ending", [(1,), (2,)])]:
        override = f"{option}OffsetsByTimestamp = '{by_partition}'"
        table = "whole" + option
        server.run(f"CREATE TABLE {table} (n INT) {topic.options()}")
        assert server.rows(f"SELECT n FROM {table} WITH ({override}) ORDER BY n") == expected


def test_a_wrong_topic_is_named_with_the_nearest(server: Server, kafka: Broker) -> None:
    name = kafka.topic().name
    options = kafka.options(f"subscribe = '{name}x'")
    assert f"Did you mean '{name}'?" in server.refusal(f"CREATE TABLE t {options}")
    # A write may yet create this one.
    options = kafka.options(f"topic = '{name}x'")
    with server.stream(f"CREATE TABLE t {options}") as created:
        assert f"Did you mean '{name}'?" in created.notice("does not exist yet")
    assert f"Did you mean '{name}'?" in server.refusal(
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM t"
    )


def test_a_pattern_finds_new_topics(server: Server, kafka: Broker) -> None:
    first = kafka.topic()
    first.send(numbers(1))
    pattern = f"subscribePattern = '{first.name}.*', format = 'json'"
    server.run(
        f"CREATE TABLE t (n INT) {kafka.options(pattern)}",
        "CREATE MATERIALIZED VIEW v AS SELECT n FROM t",
    )
    kafka.topic(name=f"{first.name}-later").send(numbers(2))
    wait_until_equal(lambda: server.rows("SELECT n FROM v"), [(2,)])


def test_an_open_transaction_does_not_hold_up_a_bounded_read(server: Server, kafka: Broker) -> None:
    topic, producer = kafka.topic(), kafka.producer(transactional=True)
    topic.send(numbers(1))
    producer.begin_transaction()
    topic.send(numbers(2), producer=producer)
    assert read(server, "a", topic.options()) == [1]
    producer.commit_transaction()
    assert read(server, "b", topic.options()) == [1, 2]


def test_lost_offsets_fail_unless_allowed(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    for name, fails in [("strict", "true"), ("lenient", "false")]:
        server.run(
            f"CREATE TABLE {name}_in (n INT) {topic.options(f'failOnDataLoss = {fails}')}",
            f"CREATE TABLE {name}_out (n INT)",
            f"CREATE QUERY {name} AS INSERT INTO {name}_out SELECT n FROM {name}_in",
            f"ALTER QUERY {name} PAUSE",
        )
    topic.send(numbers(0, 1, 2))
    delete_before(topic, 2)
    server.run("ALTER QUERY strict RESUME", "ALTER QUERY lenient RESUME", "FLUSH lenient")
    assert "failOnDataLoss" in server.wait_for_status("strict", status="failed")["error"]
    assert server.rows("SELECT n FROM lenient_out") == [(2,)]
    [(position, reason)] = server.rows("SELECT position, reason FROM rillway.rejected_rows")
    assert position == f"topic {topic.name}, partition 0, offset 0"
    assert reason.startswith("2 offsets")
    server.wait_for_status("lenient", rows_out=1, rows_rejected=1)


@pytest.mark.parametrize("while_stopped", [True, False])
def test_a_topic_made_again_fails_the_query_unless_allowed(
    server: Server, kafka: Broker, while_stopped: bool
) -> None:
    topic = kafka.topic()
    topic.send(numbers(1))
    server.run(
        f"CREATE TABLE t (n INT) {topic.options()}",
        "CREATE MATERIALIZED VIEW strict AS SELECT n FROM t",
        "CREATE MATERIALIZED VIEW lenient AS SELECT n FROM t WITH (failOnDataLoss = 'false')",
        "FLUSH",
    )
    if while_stopped:
        server.stop()
    topic.delete()
    kafka.topic(name=topic.name).send(numbers(2, 3))
    if while_stopped:
        server.start()
    assert "failOnDataLoss" in server.wait_for_status("strict", status="failed")["error"]
    assert server.rows("SELECT n FROM strict") == [(1,)]
    wait_until_equal(lambda: server.rows("SELECT n FROM lenient ORDER BY n"), [(1,), (2,), (3,)])
    assert server.status("lenient")["rows_rejected"] == 1


def test_an_offset_past_the_end_does_not_repeat_the_partition(
    server: Server, kafka: Broker
) -> None:
    topic = kafka.topic()
    topic.send(numbers(1, 2))
    options = topic.options("failOnDataLoss = 'false'", start=json.dumps({topic.name: {0: 10}}))
    server.run(f"CREATE TABLE t (n INT) {options}", "CREATE MATERIALIZED VIEW v AS SELECT n FROM t")
    server.wait_for_status("v", rows_rejected=1)
    topic.send(numbers(3))
    server.run("FLUSH")
    assert server.rows("SELECT n FROM v") == [(3,)]


def test_a_seek_into_a_topic_made_again_keeps_none_of_the_old_offsets(
    server: Server, kafka: Broker
) -> None:
    topic = kafka.topic(partitions=2)
    topic.send(numbers(1), partition=1)
    server.run(
        f"CREATE TABLE t (n INT) {topic.options()}",
        "CREATE TABLE copied (n INT)",
        "CREATE QUERY q AS INSERT INTO copied SELECT n FROM t",
        "FLUSH",
        "ALTER QUERY q PAUSE",
    )
    topic.delete()
    kafka.topic(partitions=2, name=topic.name).send(numbers(2, 3), partition=1)
    only_first = json.dumps({topic.name: {0: 0}})
    server.run(f"ALTER QUERY q SEEK TO '{only_first}'", "ALTER QUERY q RESUME", "FLUSH")
    assert server.rows("SELECT n FROM copied ORDER BY n") == [(1,), (2,), (3,)]


def test_each_row_is_read_once_as_the_queues_shrink_for_new_partitions(
    tmp_path: Path, kafka: Broker
) -> None:
    topic, producer = kafka.topic(), kafka.producer()
    with Server(tmp_path, 2, "--memory", "128MiB") as server:
        server.run(
            f"CREATE TABLE t (n INT) {topic.options()}",
            "CREATE MATERIALIZED VIEW v AS SELECT n FROM t",
        )
        sent = 0
        for partitions in (4, 16):
            topic.send(numbers(*range(sent, sent + 5000)), producer=producer)
            topic.grow(partitions)
            topic.send(numbers(sent + 5000), partition=partitions - 1)
            sent += 5001
            server.run("FLUSH")
            assert server.rows("SELECT count(*), count(DISTINCT n) FROM v") == [(sent, sent)]


def test_a_timed_trigger_takes_no_more_than_its_offsets(server: Server, kafka: Broker) -> None:
    topic = kafka.topic(partitions=2)
    topic.send(numbers(0, 1, 2, 3, 4, 5))
    topic.send(numbers(6, 7, 8), partition=1)
    server.run(f"CREATE TABLE t (n INT) {topic.options('maxOffsetsPerTrigger = 3')}")
    with server.stream("SELECT n FROM t EMIT APPEND TRIGGER EVERY '100 milliseconds'") as stream:
        batches = [sorted(row[0] for row in stream.batch().rows) for _ in range(3)]
    assert batches == [[0, 1, 6], [2, 3, 7], [4, 5, 8]]


def test_headers_can_be_left_out(server: Server, kafka: Broker) -> None:
    options = kafka.topic().options("includeHeaders = 'false'", json=False)
    server.run(f"CREATE TABLE t {options}")
    assert server.table("SELECT * FROM t").column_names == [
        *("key", "value", "topic", "partition", "offset", "timestamp", "timestampType")
    ]


def test_raw_rows_are_routed_with_their_headers(server: Server, kafka: Broker) -> None:
    source, even, odd = kafka.topic(), kafka.topic(), kafka.topic()
    producer = kafka.producer()
    producer.produce(source.name, b"\xff\x00", key=b"k", headers=[("a", b"1"), ("a", None)])
    producer.produce(source.name, b"")
    producer.flush()
    anywhere = kafka.options("delivery = 'at_least_once'")
    server.run(
        f"CREATE TABLE source {source.options(json=False)}",
        f"CREATE TABLE routed {anywhere}",
        "CREATE QUERY q AS INSERT INTO routed SELECT key, value, headers, "
        f"IF(offset % 2 = 0, '{even.name}', '{odd.name}') AS topic FROM source",
        "FLUSH",
    )
    [first], [second] = even.messages(), odd.messages()
    assert (first.key(), first.value()) == (b"k", b"\xff\x00")
    assert first.headers() == [("a", b"1"), ("a", None)]
    assert (second.key(), second.value(), second.headers()) == (None, b"", None)


def test_a_keyed_table_gets_upserts_and_tombstones(server: Server, kafka: Broker) -> None:
    topic = kafka.topic(partitions=7)
    options = topic.options("keyFormat = 'text'")
    server.run(
        "CREATE TABLE stock (item STRING, n INT, PRIMARY KEY (item))",
        f"CREATE TABLE sink (item STRING, n INT, PRIMARY KEY (item)) {options}",
        "CREATE QUERY q AS INSERT INTO sink SELECT * FROM stock",
    )
    for change in [
        "INSERT INTO stock VALUES ('abc', 1)",
        "UPDATE stock SET n = 2",
        "DELETE FROM stock",
    ]:
        server.run(change, "FLUSH")
    messages = topic.messages()
    assert [m.value() for m in messages] == [b'{"item":"abc","n":1}', b'{"item":"abc","n":2}', None]
    java_hash_of_abc = 479470107
    assert {(m.key(), m.partition()) for m in messages} == {(b"abc", java_hash_of_abc % 7)}


def test_a_record_too_large_follows_on_error(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    server.run(
        "CREATE TABLE sizes (n INT)",
        "INSERT INTO sizes VALUES (1), (2000000), (999900)",
        f"CREATE TABLE sink {topic.options(json=False)}",
        "CREATE QUERY q WITH (on_error = 'dead_letter') AS "
        "INSERT INTO sink SELECT repeat('x', n) AS value FROM sizes",
        "FLUSH",
    )
    assert [len(message.value() or b"") for message in topic.messages()] == [1, 999900]
    assert "message.max.bytes" in server.value("SELECT reason FROM rillway.rejected_rows")


@pytest.mark.parametrize("delivery", ["exactly_once", "at_least_once"])
def test_what_a_topic_would_refuse_follows_on_error(
    server: Server, kafka: Broker, delivery: str
) -> None:
    small = kafka.topic(config={"max.message.bytes": "2000"})
    compacted = kafka.topic(config={"cleanup.policy": "compact"})
    sink = kafka.options(f"delivery = '{delivery}'")
    server.run(
        "CREATE TABLE wanted (topic STRING, key STRING, size INT, partition INT)",
        f"CREATE TABLE sink {sink}",
        "CREATE QUERY q WITH (on_error = 'dead_letter') AS INSERT INTO sink "
        "SELECT topic, key, partition, repeat('x', size) AS value FROM wanted",
    )
    server.insert("wanted", (compacted.name, "k", 5000, 0), (compacted.name, None, 1, 0))
    server.insert("wanted", (compacted.name, "k", 1, 1), (None, "k", 1, 0), ("a b", "k", 1, 0))
    server.run("FLUSH")
    # Together these are far more than one of the topic's batches may hold.
    server.insert("wanted", *[(small.name, None, size, None) for size in [900] * 50 + [2000]])
    server.run("FLUSH")
    assert (len(small.messages()), len(compacted.messages())) == (50, 1)
    reasons = [reason for (reason,) in server.rows("SELECT reason FROM rillway.rejected_rows")]
    causes = ["no key", "no partition 1", "no topic", "cannot be a topic", "max.message.bytes"]
    assert [sum(cause in reason for reason in reasons) for cause in causes] == [1] * 5


@pytest.mark.parametrize(
    ("option", "group_name"),
    [("'kafka.group.id' = 'chosen'", "chosen"), ("groupIdPrefix = 'team'", "team-v")],
)
def test_progress_is_published_to_the_group(
    server: Server, kafka: Broker, option: str, group_name: str
) -> None:
    topic = kafka.topic()
    topic.send(numbers(1, 2, 3))
    server.run(
        f"CREATE TABLE t (n INT) {topic.options(option)}",
        "CREATE MATERIALIZED VIEW v AS SELECT n FROM t",
    )
    with closing(Consumer(kafka.settings() | {"group.id": group_name})) as group:
        wait_until_equal(lambda: group.committed([TopicPartition(topic.name, 0)])[0].offset, 3)


def test_two_statements_lead_from_an_address_to_typed_rows(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    topic.send([{"id": 1, "user": {"name": "ada"}}])
    server.run(
        f"CREATE CONNECTION c {kafka.options()}",
        f"CREATE TABLE t WITH (connection = 'c', topic = '{topic.name}', format = 'json')",
    )
    assert topic.name in [row[0] for row in server.rows("SHOW TOPICS FROM c")]
    topic.send([{"id": 2, "later": True}])
    server.restart()
    assert server.table("SELECT * FROM t").column_names == ["id", "user"]
    assert server.rows("SELECT id + 1, t.user.name FROM t ORDER BY id") == [(2, "ada"), (3, None)]
