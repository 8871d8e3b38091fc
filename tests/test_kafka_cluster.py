"""A cluster of two brokers that creates no topic unasked, one of which goes away."""

from collections.abc import Iterator

import pytest

from harness.kafka import Broker
from harness.process import Server
from harness.values import at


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
