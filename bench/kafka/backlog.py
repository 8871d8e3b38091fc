"""Windows over a backlog whose partitions cannot be read evenly. No row may be late."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.kafka import Broker, Topic
from harness.waiting import wait_for
from kafka.workload import PARTITIONS, fill
from large_state.server import Server, serving

MEMORY_MIB = 256
START = 1_700_000_000
# In seconds: the event time that each partition covers, and how far partition 0 is behind.
SPAN = 3 * 3600
COUNTS = (
    "CREATE QUERY counts AS INSERT INTO nowhere SELECT window.end, id, count(*) FROM events "
    "GROUP BY window(ts, '10 seconds'), id EMIT APPEND"
)


@dataclass(frozen=True)
class Backlog:
    topic: Topic
    events: int
    # It leads partition 0 alone.
    leader: Broker


@dataclass(frozen=True)
class Progress:
    read: int
    counted: int
    late: int


@dataclass(frozen=True)
class Outcome:
    counted: int
    late: int
    # The most rows that a commit left in open windows.
    most_held: int
    # What the query had yet to read when the leader came back.
    unread_after_outage: int | None
    peak_mib: int
    seconds: float


def event(number: int, second: int) -> tuple[bytes, bytes]:
    return b"", b'{"id":%d,"at":%d,"padding":"%s"}' % (number, second, b"x" * 100)


def events(count: int, partition: int) -> Iterator[tuple[bytes, bytes]]:
    """Each has its own id, so open windows hold a group for every one."""
    first_second = START + (SPAN if partition else 0)
    return (event(partition * count + n, first_second + n * SPAN // count) for n in range(count))


def lay_down(broker: Broker, second: Broker, count: int) -> Backlog:
    """About `count` events, and one more that closes all their windows."""
    each = count // PARTITIONS
    topic = broker.topic(PARTITIONS, leaders=[2] + [1] * (PARTITIONS - 1))
    for partition in range(PARTITIONS):
        fill(topic, events(each, partition), partition)
    fill(topic, [event(-1, START + 3 * SPAN)], partition=1)
    return Backlog(topic, each * PARTITIONS, second)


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


def progress(server: Server) -> Progress:
    *counts, status, error = server.row(
        "SELECT rows_in, rows_out, rows_late, status, error FROM rillway.queries"
    )
    if status == "failed":
        raise RuntimeError(error)
    return Progress(*counts)


def commits(server: Server, count: int) -> Iterator[Progress]:
    """Until `count` rows are counted or late. Gives up on a query that stalls, not a slow one."""
    last = Progress(0, 0, 0)
    while last.counted + last.late < count:
        last = wait_for(lambda: progress(server), last.__ne__)
        yield last


def sit_out(server: Server, leader: Broker, seconds: int) -> int:
    """Takes `leader` away as soon as the query has found its partitions. Returns what is unread."""
    wait_for(lambda: server.row("SELECT lag IS NOT NULL FROM rillway.queries")[0])
    with leader.frozen():
        time.sleep(seconds)
        return int(server.row("SELECT lag FROM rillway.queries")[0])


def measure(
    binary: Path, scratch: Path, backlog: Backlog, on_view: bool, away_seconds: int, memory_mib: int
) -> Outcome:
    with serving(binary, scratch, memory_mib) as server:
        server.run(*declare(backlog.topic, on_view))
        server.run("CREATE TABLE nowhere WITH (connector = 'blackhole')", COUNTS)
        start = time.monotonic()
        unread = sit_out(server, backlog.leader, away_seconds) if away_seconds else None
        seen = list(commits(server, backlog.events))
        return Outcome(
            counted=seen[-1].counted,
            late=seen[-1].late,
            most_held=max(each.read - each.counted - each.late for each in seen),
            unread_after_outage=unread,
            peak_mib=server.peak_rss_mib(),
            seconds=time.monotonic() - start,
        )


def report(broker: Broker, count: int, away_seconds: int, scratch: Path, binary: Path) -> None:
    with broker.second_node(scratch / "second") as second:
        backlog = lay_down(broker, second, count)
        print(
            "| partition 0 | watermark on | late rows | most rows held | peak MiB | seconds |\n"
            "|---|---|--:|--:|--:|--:|"
        )
        for away in (0, away_seconds):
            for on_view in (False, True):
                outcome = measure(binary, scratch, backlog, on_view, away, MEMORY_MIB)
                case = f"its leader away for {away} s" if away else "3 hours behind"
                print(
                    f"| {case} | {'a view' if on_view else 'the table'} | {outcome.late} "
                    f"| {outcome.most_held} | {outcome.peak_mib} | {outcome.seconds:.1f} |",
                    flush=True,
                )
