"""Windows over a backlog whose partitions cannot be read evenly. No row may be late."""

import time
from collections.abc import Iterator
from pathlib import Path

from harness.kafka import Broker, Topic
from harness.waiting import wait_for
from kafka.workload import fill
from large_state.server import Server, serving

MEMORY_MIB = 256
HOUR = 3600
START = 1_700_000_000
COUNTS = (
    "CREATE QUERY counts AS INSERT INTO nowhere SELECT window.end, id, count(*) FROM events "
    "GROUP BY window(ts, '10 seconds'), id EMIT APPEND"
)


def events(count: int, first_second: int) -> Iterator[tuple[bytes, bytes]]:
    """Three hours of events. Each has its own id, so open windows hold a group for every one."""
    for n in range(count):
        second = first_second + n * 3 * HOUR // count
        yield b"", b'{"id":%d,"at":%d,"padding":"%s"}' % (n, second, b"x" * 100)


def declare(topic: Topic, on_view: bool) -> list[str]:
    if not on_view:
        columns = "id BIGINT, at BIGINT, ts AS timestamp_seconds(at), WATERMARK FOR ts AS ts"
        return [f"CREATE TABLE events ({columns}) {topic.options()}"]
    return [
        f"CREATE TABLE raw {topic.options(json=False)}",
        "CREATE VIEW parsed AS SELECT e.id, timestamp_seconds(e.at) AS ts FROM "
        "(SELECT from_json(CAST(value AS STRING), 'id BIGINT, at BIGINT') AS e FROM raw)",
        "CREATE VIEW events AS SELECT * FROM parsed WATERMARK ts DELAY OF INTERVAL '0' SECOND",
    ]


def counter(server: Server, name: str) -> int:
    return int(server.row(f"SELECT {name} FROM rillway.queries")[0])


def report(broker: Broker, count: int, away_seconds: int, scratch: Path, binary: Path) -> None:
    with broker.second_node(scratch / "second") as second:
        topic = broker.topic(4, leaders=[2, 1, 1, 1])
        for partition in range(4):
            fill(topic, events(count // 4, START + (3 * HOUR if partition else 0)), partition)
        print(
            "| partition 0 | watermark on | late rows | peak MiB | seconds |\n|---|---|---|---|---|"
        )
        for is_away in (False, True):
            for on_view in (False, True):
                with serving(binary, scratch, MEMORY_MIB) as server:
                    server.run(*declare(topic, on_view))
                    server.run("CREATE TABLE nowhere WITH (connector = 'blackhole')", COUNTS)
                    start = time.monotonic()
                    if is_away:
                        wait_for(lambda: counter(server, "rows_in"))
                        with second.frozen():
                            time.sleep(away_seconds)
                    wait_for(lambda: counter(server, "rows_in") == count // 4 * 4)
                    case = f"its leader away for {away_seconds} s" if is_away else "3 hours behind"
                    print(
                        f"| {case} | {'a view' if on_view else 'the table'} "
                        f"| {counter(server, 'rows_late')} | {server.peak_rss_mib()} "
                        f"| {time.monotonic() - start:.1f} |",
                        flush=True,
                    )
