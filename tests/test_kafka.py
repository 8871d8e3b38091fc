"""Kafka as a source and a sink, on a real broker."""

from pathlib import Path

from harness.kafka import Broker, Topic, numbers
from harness.process import Server
from harness.waiting import wait_until_equal


def numbers_in(topic: Topic) -> list[int]:
    return [record["n"] for record in topic.records()]


def start_copy(server: Server, source: Topic, sink: Topic, *options: str) -> None:
    server.run(
        f"CREATE TABLE source (n INT) {source.options(*options)}",
        f"CREATE TABLE sink (n INT) {sink.options()}",
        "CREATE QUERY copy AS INSERT INTO sink SELECT n FROM source",
    )


def test_raw_row_is_sparks(server: Server, kafka: Broker) -> None:
    topic = kafka.topic(partitions=2)
    topic.send([b"first", None], partition=1, key=b"k")
    server.run(f"CREATE TABLE raw {topic.options(start=None, json=False)}")
    columns = ["key", "value", "topic", "partition", "offset", "timestamp", "timestampType"]
    assert server.table("SELECT * FROM raw").column_names == [*columns, "headers"]
    assert server.rows(
        "SELECT CAST(key AS STRING), CAST(value AS STRING), topic, partition, offset "
        "FROM raw ORDER BY offset"
    ) == [("k", "first", topic.name, 1, 0), ("k", None, topic.name, 1, 1)]


def test_insert_into_raw_table_matches_by_name(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    server.run(
        f"CREATE TABLE raw {topic.options(json=False)}",
        "INSERT INTO raw SELECT 'v' AS value, CAST('k' AS BINARY) AS key",
    )
    assert [(message.key(), message.value()) for message in topic.messages()] == [(b"k", b"v")]


def test_json_matches_names_and_fills_metadata(server: Server, kafka: Broker) -> None:
    topic = kafka.topic(partitions=2)
    topic.send([{"N": 1, "unknown": [1]}, None, {"s": "x"}], partition=1)
    server.run(
        "CREATE TABLE t (n INT, s STRING, part INT METADATA FROM 'partition', "
        f"place BIGINT METADATA FROM 'offset', twice AS n * 2) {topic.options()}",
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM t",
        "FLUSH",
    )
    for relation in ("t", "v"):
        rows = server.rows(f"SELECT * FROM {relation} ORDER BY place")
        assert rows == [(1, None, 1, 0, 2), (None, "x", 1, 2, None)]


def test_latest_is_resolved_when_create_returns(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    topic.send(numbers(1))
    server.run(
        f"CREATE TABLE t (n INT) {topic.options(start=None)}",
        "CREATE MATERIALIZED VIEW v AS SELECT n FROM t",
    )
    server.kill()
    topic.send(numbers(2))
    server.start()
    server.run("FLUSH")
    assert server.rows("SELECT n FROM v") == [(2,)]
    assert server.rows("SELECT n FROM t ORDER BY n") == [(1,), (2,)]


def test_stateless_query_keeps_each_partitions_order(each_server: Server, kafka: Broker) -> None:
    source, sink = kafka.topic(partitions=2), kafka.topic()
    for partition in (0, 1):
        source.send(numbers(*range(partition, 60_000, 2)), partition)
    start_copy(each_server, source, sink)
    each_server.run("FLUSH")
    copied = numbers_in(sink)
    for partition in (0, 1):
        assert [n for n in copied if n % 2 == partition] == list(range(partition, 60_000, 2))


def test_aborted_transactions_are_not_read(server: Server, kafka: Broker) -> None:
    source, sink = kafka.topic(), kafka.topic()
    producer = kafka.producer(transactional=True)
    for value, end in ((1, producer.commit_transaction), (2, producer.abort_transaction)):
        producer.begin_transaction()
        source.send(numbers(value), producer=producer)
        end()
    start_copy(server, source, sink)
    server.run("FLUSH")
    assert numbers_in(sink) == [1]
    assert server.rows("SELECT n FROM source") == [(1,)]


def test_bad_record_stops_one_query_and_loses_nothing(server: Server, kafka: Broker) -> None:
    source, sink = kafka.topic(partitions=2), kafka.topic()
    source.send([*numbers(1, 2), b"{broken", *numbers(3)], partition=1)
    server.run(
        f"CREATE TABLE raw {source.options(json=False)}",
        "CREATE MATERIALIZED VIEW bystander AS SELECT count(*) AS n FROM raw",
    )
    start_copy(server, source, sink)
    error = server.wait_for_status("copy", status="failed")["error"]
    for fragment in (source.name, "partition 1", "offset 2", "SKIP"):
        assert fragment in error
    server.run("FLUSH bystander")
    assert server.value("SELECT n FROM bystander") == 4

    server.run("ALTER QUERY copy RESUME SKIP", "FLUSH")
    assert numbers_in(sink) == [1, 2, 3]
    assert server.rows("SELECT query, CAST(raw AS STRING) FROM rillway.rejected_rows") == [
        ("copy", "{broken")
    ]
    server.wait_for_status("copy", status="running", rows_in=4, rows_out=3, rows_rejected=1)


def test_dead_letter_sets_bad_records_aside(server: Server, kafka: Broker) -> None:
    source, sink = kafka.topic(), kafka.topic()
    source.send([b"\xff", *numbers(1), b'{"n": "one"}', *numbers(2)])
    start_copy(server, source, sink, "on_error = 'dead_letter'")
    server.run("FLUSH")
    assert numbers_in(sink) == [1, 2]
    positions = server.rows("SELECT position FROM rillway.rejected_rows ORDER BY position")
    assert [("offset 0" in p, "offset 2" in p) for (p,) in positions] == [
        (True, False),
        (False, True),
    ]


def test_seek_moves_a_paused_query(server: Server, kafka: Broker) -> None:
    source, sink = kafka.topic(), kafka.topic()
    source.send(numbers(1))
    start_copy(server, source, sink)
    server.run("FLUSH")
    server.refusal("ALTER QUERY copy SEEK TO 'earliest'")
    server.run("ALTER QUERY copy PAUSE")
    source.send(numbers(2))
    server.run("ALTER QUERY copy SEEK TO 'latest'", "ALTER QUERY copy RESUME")
    source.send(numbers(3))
    server.run("FLUSH", "ALTER QUERY copy PAUSE", "ALTER QUERY copy SEEK TO 'earliest'")
    server.run("ALTER QUERY copy RESUME", "FLUSH")
    assert numbers_in(sink) == [1, 3, 1, 2, 3]


def test_new_partition_is_found_and_read_from_its_start(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    server.run(
        f"CREATE TABLE t (n INT) {topic.options(start='latest')}",
        "CREATE MATERIALIZED VIEW v AS SELECT n FROM t",
        "FLUSH",
    )
    topic.grow(2)
    topic.send(numbers(7), partition=1)
    wait_until_equal(lambda: server.rows("SELECT n FROM v"), [(7,)])


def test_broker_outage_is_retried(server: Server, tmp_path: Path) -> None:
    broker = Broker(tmp_path / "kafka")
    try:
        broker.start()
        source, sink = broker.topic(), broker.topic()
        source.send(numbers(1))
        start_copy(server, source, sink)
        server.run("FLUSH")

        broker.stop()
        assert server.wait_for_status("copy", status="retrying")["error"]
        server.crash()
        server.wait_for_status("copy", status="retrying")

        broker.start()
        source.send(numbers(2))
        server.wait_for_status("copy", status="running", rows_out=2)
        server.run("FLUSH")
        assert numbers_in(sink) == [1, 2]
    finally:
        broker.stop()
