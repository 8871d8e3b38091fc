"""What queries cost while nothing arrives."""

from dataclasses import dataclass
from pathlib import Path
from time import sleep

from large_state.server import serving

COLUMNS = "ts TIMESTAMP, k BIGINT, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND"
QUERIES = [
    "SELECT k, count(*) AS n FROM t GROUP BY k",
    "SELECT window.end, k, count(*) AS n FROM t GROUP BY window(ts, '1 minute'), k",
    "SELECT k, count(*) AS n FROM t GROUP BY session_window(ts, '1 minute'), k EMIT APPEND",
    "SELECT ts, k FROM t WHERE k > 5",
]
ROWS = 100
# Long enough for partitions to go idle and for freed memory to go back.
SETTLE_SECONDS = 3


@dataclass(frozen=True)
class Idle:
    percent_of_core: float
    rss_mib: int
    threads: int
    commits: int


def idle(binary: Path, folder: Path, queries: int, seconds: float, kafka: str | None) -> Idle:
    """Each query has read some rows and holds state. `kafka` is a broker for the topic `idle`."""
    source = (
        f"WITH (connector = 'kafka', 'kafka.bootstrap.servers' = '{kafka}', topic = 'idle', "
        "format = 'json', startingOffsets = 'earliest')"
    )
    commits = "SELECT sum(commits) FROM rillway.queries"
    with serving(binary, folder) as server:
        server.run(
            f"CREATE TABLE t ({COLUMNS}) {source if kafka else ''}",
            f"INSERT INTO t SELECT timestamp_seconds(id), id FROM range({ROWS})",
        )
        for number in range(queries):
            server.run(f"CREATE MATERIALIZED VIEW v{number} AS {QUERIES[number % len(QUERIES)]}")
        server.run("FLUSH")
        sleep(SETTLE_SECONDS)
        (committed,), cpu = server.row(commits), server.cpu_seconds()
        sleep(seconds)
        percent = 100 * (server.cpu_seconds() - cpu) / seconds
        rss, threads = server.rss_mib(), server.status("Threads")
        return Idle(percent, rss, threads, server.row(commits)[0] - committed)
