"""Watermarks over partitions, files and the clock. sql/late_rows.slt covers lateness itself."""

import json
import os
from collections.abc import Callable, Iterable
from typing import Any

import pytest

from harness.kafka import Broker, Topic
from harness.process import Server
from harness.values import Row, at
from harness.waiting import wait_until_equal

COLUMNS = "(ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)"
COUNTS = "SELECT window.end AS until, count(*) AS n FROM events GROUP BY window(ts, '10 seconds')"
CLOSED = f"CREATE MATERIALIZED VIEW closed AS {COUNTS} EMIT APPEND"


def events(times: Iterable[float]) -> list[dict[str, Any]]:
    return [{"ts": at(time)} for time in times]


def closed(server: Server) -> list[Row]:
    return server.rows("SELECT * FROM closed ORDER BY until")


def declare_on_table(topic: Topic) -> list[str]:
    return [f"CREATE TABLE events {COLUMNS} {topic.options('maxOffsetsPerTrigger = 500')}"]


def declare_on_view(topic: Topic) -> list[str]:
    return [
        f"CREATE TABLE raw {topic.options('maxOffsetsPerTrigger = 500', json=False)}",
        "CREATE VIEW parsed AS SELECT from_json(CAST(value AS STRING), 'ts TIMESTAMP').ts AS ts "
        "FROM raw WHERE value IS NOT NULL",
        "CREATE VIEW events AS SELECT * FROM parsed WATERMARK ts DELAY OF INTERVAL '1' SECOND",
    ]


@pytest.mark.parametrize("declare", [declare_on_table, declare_on_view])
def test_uneven_backlog_loses_nothing(
    each_server: Server, kafka: Broker, declare: Callable[[Topic], list[str]]
) -> None:
    topic = kafka.topic(partitions=3)
    topic.send(events(n / 100 for n in range(10_000)), partition=0)
    topic.send(events([*range(0, 100, 10), 200]), partition=1)
    each_server.run(*declare(topic), CLOSED, "FLUSH")
    assert closed(each_server) == [(at(until), 1001) for until in range(10, 101, 10)]
    assert each_server.status("closed")["rows_late"] == 0


def test_idle_partition_follows_the_others(server: Server, kafka: Broker) -> None:
    topic = kafka.topic(partitions=3)
    server.run(f"CREATE TABLE events {COLUMNS} {topic.options()}", CLOSED)
    topic.send(events([1]), partition=1)
    topic.send(events([2, 30]), partition=0)
    wait_until_equal(lambda: closed(server), [(at(10), 2)])
    assert server.status("closed")["watermark"] == at(29)


def test_partition_behind_an_open_transaction_is_not_idle(server: Server, kafka: Broker) -> None:
    topic = kafka.topic(partitions=2)
    producer = kafka.producer(transactional=True)
    producer.begin_transaction()
    topic.send(events([1]), partition=1, producer=producer)
    options = topic.options("idle_timeout = '1 millisecond'")
    server.run(f"CREATE TABLE events {COLUMNS} {options}", CLOSED)
    for read, time in enumerate([2, 30, 31, 32, 33], 1):
        topic.send(events([time]), partition=0)
        server.wait_for_status("closed", rows_in=read)
    assert closed(server) == []
    producer.commit_transaction()
    wait_until_equal(lambda: closed(server), [(at(10), 2)])


def test_quiet_source_keeps_its_last_window_open(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    topic.send(events([1, 15]))
    server.run(f"CREATE TABLE events {COLUMNS} {topic.options()}", CLOSED, "FLUSH")
    server.crash()
    server.run("FLUSH")
    assert closed(server) == [(at(10), 1)]


def test_advance_when_idle_closes_the_last_window(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    topic.send(events([9.5]))
    options = topic.options("advance_when_idle = '1 second'")
    server.run(f"CREATE TABLE events {COLUMNS} {options}", CLOSED)
    wait_until_equal(lambda: closed(server), [(at(10), 1)])


def write_files(server: Server, times_by_age: list[list[int]]) -> None:
    (server.home / "in").mkdir()
    for number, times in enumerate(times_by_age):
        path = server.home / "in" / f"{number:03}.json"
        path.write_text("".join(f"{json.dumps(event)}\n" for event in events(times)))
        os.utime(path, (1_700_000_000 + number,) * 2)


def files_table(*options: str) -> str:
    listed = ", ".join(["connector = 'files'", "path = 'in'", "format = 'json'", *options])
    return f"CREATE TABLE events {COLUMNS} WITH ({listed})"


def test_files_of_one_listing_never_make_each_other_late(each_server: Server) -> None:
    write_files(each_server, [[start, start + 5] for start in range(1000, -1, -10)])
    each_server.run(files_table(), CLOSED, "FLUSH")
    assert closed(each_server) == [(at(until), 2) for until in range(10, 1001, 10)]
    assert each_server.status("closed")["rows_late"] == 0


def test_each_trigger_is_a_listing_with_max_files(server: Server) -> None:
    write_files(server, [[30], [1], [2]])
    server.run(files_table("maxFilesPerTrigger = 2"), CLOSED, "FLUSH")
    assert closed(server) == [(at(10), 1)]
    assert server.status("closed")["rows_late"] == 1


def test_row_from_the_future_moves_no_watermark(server: Server) -> None:
    server.run(f"CREATE TABLE events {COLUMNS}", CLOSED)
    server.run(f"CREATE MATERIALIZED VIEW everything AS {COUNTS}")
    server.insert("events", (at(1),), ("2999-01-01 00:00:00",))
    server.run("FLUSH")
    server.insert("events", (at(2),), (at(11),))
    server.run("FLUSH")
    assert closed(server) == [(at(10), 2)]
    assert server.value("SELECT sum(n) FROM everything") == 4
    server.wait_for_status("closed", rows_future=1, rows_late=0, watermark=at(10))
    with server.stream(f"{COUNTS} EMIT UPDATE") as stream:
        assert stream.notice("SET timezone")


def test_processing_time_window_closes_by_the_clock(server: Server) -> None:
    server.run(
        "CREATE TABLE t (n INT)",
        "CREATE MATERIALIZED VIEW v AS "
        "SELECT count(*) AS n FROM t GROUP BY window(now(), '200 milliseconds') EMIT APPEND",
        "INSERT INTO t VALUES (1), (2)",
    )
    wait_until_equal(lambda: server.rows("SELECT n FROM v"), [(2,)])


def test_filter_on_now_retracts_rows_as_they_age(server: Server) -> None:
    recent = "SELECT n FROM t WHERE ts > now() - INTERVAL '1' HOUR"
    server.run("CREATE TABLE t (n INT, ts TIMESTAMP)")
    with server.stream(f"{recent} EMIT CHANGES") as stream:
        server.run(
            "INSERT INTO t SELECT 1, now() - INTERVAL '3595' SECOND UNION ALL "
            "SELECT 2, now() UNION ALL SELECT 3, now() - INTERVAL '2' HOUR"
        )
        assert sorted(stream.take(3)) == [(1, -1), (1, 1), (2, 1)]
