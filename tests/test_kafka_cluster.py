"""A cluster of two brokers that creates no topic unasked, one of which goes away."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.kafka import Broker
from harness.process import BINARY, Server
from harness.values import at
from kafka.backlog import Backlog, declare, lay_down, measure

MEMORY_MIB = 128
# Longer than a query waits before it reports the outage.
AWAY_SECONDS = 15


@pytest.fixture(scope="module")
def brokers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[Broker, Broker]]:
    folder = tmp_path_factory.mktemp("cluster")
    with (
        Broker(folder / "first", {"auto.create.topics.enable": "false"}) as first,
        first.second_node(folder / "second") as second,
    ):
        yield first, second


def test_a_topic_that_no_write_can_create_is_refused(
    server: Server, brokers: tuple[Broker, Broker]
) -> None:
    brokers[0].topic(name="alerts")
    options = brokers[0].options("topic = 'alert'")
    assert "Did you mean 'alerts'?" in server.refusal(f"CREATE TABLE t {options}")


def test_a_partition_whose_leader_is_away_holds_the_watermark(
    server: Server, brokers: tuple[Broker, Broker]
) -> None:
    first, second = brokers
    topic = first.topic(partitions=2, leaders=[1, 2])
    topic.send([{"ts": at(1)}], partition=0)
    topic.send([{"ts": at(2)}], partition=1)
    # So long that only FLUSH makes a partition idle here.
    patient = "idle_timeout = '1 hour'"
    server.run(
        f"CREATE TABLE typed (ts TIMESTAMP, WATERMARK FOR ts AS ts) {topic.options(patient)}",
        f"CREATE TABLE raw {topic.options(patient, json=False)}",
        "CREATE VIEW parsed AS "
        "SELECT from_json(CAST(value AS STRING), 'ts TIMESTAMP').ts AS ts FROM raw",
    )
    views = {
        "on_table": "typed",
        "on_view": "parsed WATERMARK ts DELAY OF INTERVAL '0' SECOND",
    }
    for view, relation in views.items():
        server.run(
            f"CREATE MATERIALIZED VIEW {view} AS SELECT window.end, count(*) FROM {relation} "
            "GROUP BY window(ts, '10 seconds') EMIT APPEND"
        )
    server.run("FLUSH")

    with second.frozen():
        for view in views:
            assert "Kafka at" in server.wait_for_status(view, status="retrying")["error"]
        topic.send([{"ts": at(3 * 3600)}], partition=0)
    for view in views:
        server.wait_for_status(view, status="running", rows_in=3)
    topic.send([{"ts": at(3)}], partition=1)
    server.run("FLUSH")
    for view in views:
        assert server.rows(f"SELECT * FROM {view}") == [(at(10), 3)]
        assert server.status(view)["rows_late"] == 0


def first_of_each(column: str, relation: str) -> str:
    """A query whose state waits for the watermark, and whose rows come in the order read."""
    first = f"row_number() OVER (PARTITION BY {column}, ts ORDER BY now()) = 1"
    return f"SELECT {column} FROM {relation} QUALIFY {first} EMIT APPEND"


@pytest.fixture(scope="module")
def backlog(brokers: tuple[Broker, Broker]) -> Backlog:
    return lay_down(*brokers, count=200_000)


@pytest.mark.parametrize("on_view", [False, True], ids=["table", "view"])
@pytest.mark.parametrize("away_seconds", [0, AWAY_SECONDS], ids=["behind", "away"])
def test_an_uneven_backlog_has_no_late_row(
    tmp_path: Path, backlog: Backlog, away_seconds: int, on_view: bool
) -> None:
    outcome = measure(BINARY, tmp_path, backlog, on_view, away_seconds, MEMORY_MIB)
    assert (outcome.counted, outcome.late) == (backlog.events, 0)
    if outcome.unread_after_outage is not None:
        # The other partitions, which hold three quarters of the rows, waited for the leader.
        assert outcome.unread_after_outage > backlog.events // 2


@pytest.mark.parametrize("on_view", [False, True], ids=["table", "view"])
def test_partitions_hours_ahead_wait_for_the_one_behind(
    tmp_path: Path, backlog: Backlog, on_view: bool
) -> None:
    behind = backlog.events // backlog.topic.partitions
    with Server(tmp_path, 2, "--memory", f"{MEMORY_MIB}MiB") as server:
        server.run(*declare(backlog.topic, on_view))
        with server.stream(first_of_each("id", "events")) as stream:
            first_half = stream.take(2 * behind)[: 2 * behind]
    # An even read would have taken three rows of the others for each of its own.
    assert (behind - 1,) in first_half


def test_a_partition_ahead_is_read_once_the_one_behind_is_at_its_end(
    server: Server, brokers: tuple[Broker, Broker]
) -> None:
    topic = brokers[0].topic(partitions=2, leaders=[1, 2])
    topic.send([{"n": 1, "ts": at(1)}], partition=0)
    topic.send([{"n": 3600, "ts": at(3600)}], partition=1)
    # No fetch comes back empty, as with producers that never pause.
    options = topic.options(
        "'kafka.fetch.wait.max.ms' = 200000", "'kafka.socket.timeout.ms' = 300000"
    )
    columns = "n INT, ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL 1 DAY"
    server.run(f"CREATE TABLE t ({columns}) {options}")
    with server.stream(first_of_each("n", "t")) as stream:
        stream.take(2)
        for partition, second in [(0, 2), (1, 3601)]:
            topic.send([{"n": second, "ts": at(second)}], partition)
            assert stream.take(1) == [(second,)]
