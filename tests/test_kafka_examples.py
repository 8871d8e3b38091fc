"""The Kafka files in sql-examples/ do what their comments promise."""

import json
import signal
from pathlib import Path
from typing import Any

from harness.kafka import Broker, Topic, encoded
from harness.process import ROOT, Background, json_output, rillway
from harness.waiting import wait_until_equal

# The examples' starting timestamp, 2026-01-01T10:00:00Z.
START_MILLIS = 1_767_261_600_000


def command(name: str, kafka: Broker, folder: Path) -> list[str]:
    text = (ROOT / "sql-examples" / name).read_text()
    (folder / name).write_text(text.replace("127.0.0.1:9092", kafka.address))
    return ["run", name, "--data-dir", "data", "--format", "json"]


def run(name: str, kafka: Broker, folder: Path) -> list[dict[str, Any]]:
    return json_output(rillway(*command(name, kafka, folder), cwd=folder))


def send_at(topic: Topic, records: list[tuple[int, int, bytes | None]], **fields: Any) -> None:
    """Each record has a partition, its seconds after the starting timestamp, and a value."""
    producer = topic.broker.producer()
    for partition, seconds, value in records:
        time = START_MILLIS + seconds * 1000
        producer.produce(topic.name, value, partition=partition, timestamp=time, **fields)
    assert producer.flush() == 0


def test_start_at_a_timestamp_and_resume(tmp_path: Path, kafka: Broker) -> None:
    payments, large = kafka.topic(2, "payments"), kafka.topic(name="large_payments")

    def pay(*records: tuple[int, int, int]) -> None:
        send_at(payments, [(p, at, encoded({"id": n, "amount": 100})) for p, at, n in records])

    def screened() -> list[int]:
        return sorted(record["id"] for record in large.records())

    pay((0, -5, 1), (0, 0, 2), (0, 5, 3), (1, -9, 4))
    assert run("start_at_timestamp.sql", kafka, tmp_path) == [
        {"status": "finished", "rows_in": 2, "rows_out": 2}
    ]
    assert screened() == [2, 3]
    # The stored offset counts now, even for a record that is stamped before the start.
    pay((1, -1, 5), (1, 9, 6), (0, 9, 7))
    resume = command("start_at_timestamp_resume.sql", kafka, tmp_path)
    with Background(*resume, cwd=tmp_path) as running:
        wait_until_equal(screened, [2, 3, 5, 6, 7])
        pay((1, 20, 8))
        wait_until_equal(screened, [2, 3, 5, 6, 7, 8])
        assert running.stop(signal.SIGINT) == 0


def test_republish(tmp_path: Path, kafka: Broker) -> None:
    orders, retries = kafka.topic(2, "orders"), kafka.topic(name="order_retries")
    wanted = '{ "customer":{"id":7},\n"status" : "failed", "n": 1.50, "s": "\\u00e9é"}'.encode()
    other = json.dumps({"status": "failed", "customer": {"id": 8}}).encode()
    records = [(0, -1, wanted), (0, 1, other), (0, 2, b"\xff{"), (0, 3, None), (0, 4, wanted)]
    send_at(orders, [*records, (1, -1, wanted)], key=b"\0k", headers=[("trace", b"1")])
    assert run("republish.sql", kafka, tmp_path) == []
    assert [(m.key(), m.value(), m.headers()) for m in retries.messages()] == [
        (b"\0k", wanted, [("trace", b"1")])
    ]


def test_route_by_row(tmp_path: Path, kafka: Broker) -> None:
    logs = kafka.topic(name="logs")
    for levels in (["ERROR", "INFO", None], ["no such", "ERROR"]):
        logs.send({"level": level, "message": f"{n}"} for n, level in enumerate(levels))
        assert run("route_by_row.sql", kafka, tmp_path) == []
    for level, messages in [("error", "01"), ("info", "1"), ("unknown", "2")]:
        assert Topic(kafka, f"logs.{level}", 1).records() == [{"message": m} for m in messages]


def test_debezium_join(tmp_path: Path, kafka: Broker) -> None:
    customers, purchases = kafka.topic(name="shop.public.customers"), kafka.topic(name="purchases")

    def change(op: str, number: int, **values: object) -> None:
        after = {"id": number, **values} if values else None
        customers.send_keyed([({"id": number}, {"op": op, "before": None, "after": after})])

    def revenue() -> dict[str, int]:
        return {row["country"]: row["total"] for row in run("debezium_join.sql", kafka, tmp_path)}

    change("r", 1, country="NO")
    change("r", 2, country="NO")
    change("c", 3, country="PE", is_test=True)
    purchases.send({"customer_id": n, "amount": 10**n} for n in (1, 2, 3))
    assert revenue() == {"NO": 110}
    change("u", 1, country="PE")
    change("d", 2)
    change("u", 3, country="PE", is_test=False)
    purchases.send([{"customer_id": 1, "amount": 1}])
    assert revenue() == {"PE": 1011}
