"""Sources of quiet topics share one client, and miss nothing that happens meanwhile."""

import time
from functools import partial
from pathlib import Path

import pytest

from harness.kafka import Broker, Topic, numbers
from harness.process import Server
from harness.values import at
from harness.waiting import wait_for, wait_until_equal

VIEWS = [f"v{number}" for number in range(4)]


def threads(server: Server, name: str) -> int:
    tasks = Path(f"/proc/{server.serve.process.pid}/task")
    try:
        return [(task / "comm").read_text().strip() for task in tasks.iterdir()].count(name)
    except (FileNotFoundError, ProcessLookupError):
        return threads(server, name)


def wait_for_rest(server: Server) -> None:
    wait_for(lambda: threads(server, "kafka-vigil") == 1 and not threads(server, "kafka-monitor"))


def sum_up(server: Server, topic: Topic, table: str = "t", views: list[str] = VIEWS) -> None:
    server.run(f"CREATE TABLE {table} (n BIGINT) {topic.options()}")
    for view in views:
        server.run(f"CREATE MATERIALIZED VIEW {view} AS SELECT count(*), sum(n) FROM {table}")


def wait_for_sums(server: Server, values: list[int], views: list[str] = VIEWS) -> None:
    """Without FLUSH, which would ask the broker itself."""
    for view in views:
        read = partial(server.rows, f"SELECT * FROM {view}")
        wait_until_equal(read, [(len(values), sum(values))])


def test_resting_views_get_a_trickle_a_burst_and_a_new_partition(
    server: Server, kafka: Broker
) -> None:
    topic, other = kafka.topic(partitions=2), kafka.topic()
    sum_up(server, topic)
    sum_up(server, other, "u", ["apart"])
    wait_for_rest(server)
    wait_for(lambda: threads(server, "rdk:main") == 2)

    sent = [1, 2, 3]
    topic.send(numbers(*sent), partition=1)
    other.send(numbers(9))
    producer = kafka.producer(transactional=True)
    for value, end in [(100, producer.abort_transaction), (4, producer.commit_transaction)]:
        producer.begin_transaction()
        topic.send(numbers(value), producer=producer)
        end()
    sent.append(4)
    wait_for_sums(server, sent)
    wait_for_sums(server, [9], ["apart"])
    assert not threads(server, "kafka-monitor")

    topic.send(numbers(*range(20_000)))
    sent += range(20_000)
    wait_for_sums(server, sent)
    wait_for_rest(server)

    topic.grow(3)
    topic.send(numbers(5), partition=2)
    wait_for_sums(server, [*sent, 5])
    server.crash()
    server.run("FLUSH")
    wait_for_sums(server, [*sent, 5])


def test_a_query_that_does_not_read_holds_up_no_other(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    sum_up(server, topic)
    server.run("CREATE QUERY seldom AS SELECT n FROM t EMIT APPEND TRIGGER EVERY '3 seconds'")
    wait_for_rest(server)
    server.run("ALTER QUERY v0 PAUSE")
    sent = []
    for _ in range(4):
        topic.send(numbers(*range(400)))
        sent += range(400)
        wait_for_sums(server, sent, VIEWS[1:])
    server.run("ALTER QUERY v0 RESUME")
    wait_for_sums(server, sent)
    server.wait_for_status("seldom", rows_in=len(sent))


def test_resting_views_notice_an_outage_and_a_topic_made_again(
    server: Server, kafka: Broker
) -> None:
    topic = kafka.topic()
    topic.send(numbers(1))
    sum_up(server, topic)
    wait_for_rest(server)
    with kafka.frozen():
        server.wait_for_status("v0", status="retrying")
    topic.send(numbers(2))
    wait_for_sums(server, [1, 2])
    wait_for_rest(server)

    topic.delete()
    kafka.topic(name=topic.name)
    for view in VIEWS:
        assert "failOnDataLoss" in server.wait_for_status(view, status="failed")["error"]


@pytest.mark.parametrize("where", ["server", "cluster"])
def test_a_burst_that_ends_a_rest_waits_for_the_other_partitions(
    request: pytest.FixtureRequest, where: str, kafka: Broker
) -> None:
    server = request.getfixturevalue(where)
    topic, producer = kafka.topic(partitions=2), kafka.producer()
    # Sent before the view starts, so that both partitions become idle together.
    topic.send([{"ts": at(1)}, {"ts": at(12)}], producer=producer)
    options = topic.options("idle_timeout = '4 seconds'")
    server.run(
        f"CREATE TABLE t (ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '1' SECOND) {options}",
        "CREATE MATERIALIZED VIEW closed AS"
        " SELECT count(*) FROM t GROUP BY window(ts, '10 seconds') EMIT APPEND",
    )
    # Only once the second partition is idle can this window close.
    wait_until_equal(lambda: server.rows("SELECT * FROM closed"), [(1,)])
    wait_for_rest(server)
    # Each process probes at its own times, and nothing shows when the first partition is idle too.
    time.sleep(1.5)
    topic.send([{"ts": at(60)}] * 5000, producer=producer)
    server.wait_for_status("closed", rows_in=5002)
    topic.send([{"ts": at(13)}], partition=1, producer=producer)
    assert server.wait_for_status("closed", rows_in=5003)["rows_late"] == 0
