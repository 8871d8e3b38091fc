"""Timestamps in JSON records on a topic."""

import pytest

from harness.kafka import Broker
from harness.process import Server


def test_text_without_an_offset_is_in_the_zone(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    texts = ["2024-07-05T10:00:00Z", "2024-07-05T15:30:00+05:30", "2024-07-05 12:00:00"]
    topic.send({"event": {"times": [text]}} for text in texts)
    server.run(
        f"""SET timezone = 'Europe/Berlin';
        CREATE TABLE t (event STRUCT<times: ARRAY<TIMESTAMP>>) {topic.options()}""",
        "INSERT INTO t SELECT * FROM t LIMIT 1",
    )
    assert server.rows("SELECT event.times[0] FROM t") == [("2024-07-05 10:00:00",)] * 4
    assert topic.records()[-1] == {"event": {"times": ["2024-07-05T12:00:00.000+02:00"]}}


@pytest.mark.parametrize(
    ("unit", "per_second"),
    [("seconds", 1), ("milliseconds", 10**3), ("microseconds", 10**6), ("nanoseconds", 10**9)],
)
def test_a_number_needs_its_unit(server: Server, kafka: Broker, unit: str, per_second: int) -> None:
    topic = kafka.topic()
    events = [{"at": 1_720_173_600 * per_second}, {"at": -per_second}]
    topic.send(events)
    server.run(
        f"CREATE TABLE unknown (at TIMESTAMP) {topic.options()}",
        f"CREATE TABLE t (at TIMESTAMP) {topic.options(f'timestampUnit = {unit!r}')}",
    )
    assert "timestampUnit" in server.refusal("SELECT * FROM unknown")
    assert server.rows("SELECT * FROM t") == [("2024-07-05 10:00:00",), ("1969-12-31 23:59:59",)]
    server.run("INSERT INTO t SELECT * FROM t")
    assert topic.records() == events * 2
