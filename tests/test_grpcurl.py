"""grpcurl, with no .proto file, runs a job from Kafka to Kafka."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from harness.kafka import Broker
from harness.process import ROOT, Server
from harness.tools import tool
from harness.waiting import PATIENCE_SECONDS


def command(server: Server, method: str, **request: object) -> list[Any]:
    options = ["-plaintext", "-max-time", str(PATIENCE_SECONDS), "-d", json.dumps(request)]
    return [tool("grpcurl"), *options, server.address, f"rillway.v1.Rillway/{method}"]


def call(server: Server, method: str, **request: object) -> Any:
    return json.loads(subprocess.check_output(command(server, method, **request)))


def events(server: Server, method: str, **request: object) -> Iterator[Any]:
    with subprocess.Popen(command(server, method, **request), stdout=subprocess.PIPE) as process:
        try:
            text = b""
            for line in process.stdout or ():
                text += line
                if line == b"}\n":
                    yield json.loads(text)
                    text = b""
        finally:
            process.kill()


def first_batch(stream: Iterator[Any]) -> tuple[str, list[list[str]]]:
    rows: list[list[str]] = []
    with closing(stream):
        for event in stream:
            for row in event.get("rows", {}).get("rows", []):
                rows.append([next(iter(value.values())) for value in row["values"]])
            if rows and "endOfBatch" in event:
                return event["endOfBatch"], sorted(rows)
    raise AssertionError("the stream ended")


def test_job_from_kafka_to_kafka(server: Server, kafka: Broker) -> None:
    readings, alerts = kafka.topic(), kafka.topic()
    for name in ("readings_feed.sql", "readings.sql"):
        script = (ROOT / "sql-examples" / name).read_text().replace("127.0.0.1:9092", kafka.address)
        script = script.replace("'readings'", f"'{readings.name}'")
        call(server, "Execute", sql=script.replace("'alerts'", f"'{alerts.name}'"))
    assert sorted(record["priority"] for record in alerts.records()) == [3, 5, 7]

    [query] = call(server, "QueryStatus", name="publish")["queries"]
    assert (query["status"], query["rowsIn"], query["rowsOut"]) == ("running", "6", "3")
    assert query["watermarkMicros"] and query["why"]

    select = "SELECT device_id, priority FROM peaks WHERE device_id = 'valve' EMIT APPEND"
    assert first_batch(events(server, "Stream", sql=select))[1] == [["valve", "5"]]

    call(server, "Execute", sql=f"CREATE QUERY valves AS {select}")
    number, rows = first_batch(events(server, "Subscribe", name="valves"))
    assert rows == [["valve", "5", number, "1"]]
    call(server, "Acknowledge", name="valves", batch=number)
    readings.send([{"device_id": "valve", "priority": 1, "rdate": "20260101100100000"}])
    assert first_batch(events(server, "Subscribe", name="valves"))[1][0][:2] == ["valve", "4"]
