"""The time from an event's intended write to a socket to the arrival of the result that it causes.

The sender, the client and the checks are in `crates/server/examples/latency.rs`. Events are
numbered from 0, and each result row is the number of the event that completes it.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from select import select
from subprocess import PIPE, Popen
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from large_state.server import serving
from nexmark import usage
from nexmark.engine import QueryFailed
from nexmark.results import BESIDE, DURABLE
from nexmark.rillway import Rillway

if TYPE_CHECKING:
    from nexmark.spark import Spark

KEYS, WINDOW_MS, KEPT_ONE_IN = 1000, 10, 10
PATIENCE_SECONDS = 60
SPARKS_WARM_UP_SECONDS = 15
# At the default rate, its socket source does not finish a second micro-batch within the patience.
SPARKS_MOST_RATE = 5000
COLUMNS = "n BIGINT, k BIGINT, ms BIGINT"
# The same text runs on both engines.
QUERIES = {
    "filter": (f"SELECT n AS cause FROM events WHERE k % {KEPT_ONE_IN} = 0", "APPEND"),
    "count": (f"SELECT (count(*) - 1) * {KEYS} + k AS cause FROM events GROUP BY k", "UPDATE"),
    "window": (
        "SELECT min(n) + count(*) AS cause FROM events "
        f"GROUP BY window(ts, '{WINDOW_MS} milliseconds')",
        "APPEND",
    ),
}
COMMITTING = [
    "CREATE TABLE ticks WITH (connector = 'rate', rowsPerSecond = 1000)",
    "CREATE MATERIALIZED VIEW q AS SELECT value % 10000 AS k, count(*) AS n FROM ticks GROUP BY 1",
]

# A micro-batch's `size`, its `newest` row, and the nanoseconds since 1970 `at` which it came.
Summary = dict[str, int]


@dataclass(frozen=True)
class Load:
    rate: int = 100_000
    # Events in one write.
    burst: int = 10
    seconds: int = 15
    warm_up: int = 2


class Probe:
    """A run of the program that sends the events and times their results."""

    def __init__(self, process: Popen[bytes], load: Load) -> None:
        self.process, self.load = process, load
        self.port = int(self._read())

    def _read(self) -> bytes:
        assert self.process.stdout
        assert self.process.stderr
        if line := self.process.stdout.readline():
            return line
        raise QueryFailed(self.process.stderr.read().decode().strip())

    def _write(self, message: object) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # The next read says why it has ended.
            self.process.stdin.write(json.dumps(message).encode() + b"\n")

    def _send(self, server: dict[str, str] | None) -> dict[str, float]:
        """Returns after the last write, with the program's CPU time in cores."""
        self._write(server)
        self._read()
        seconds = self.load.warm_up + self.load.seconds
        return {"clients_cpu": usage.cpu_seconds(self.process.pid) / seconds}

    def _latencies(self) -> dict[str, float]:
        return dict(json.loads(self._read()))

    def as_client(self, address: str, sql: str) -> dict[str, float]:
        return self._send({"address": address, "sql": sql}) | self._latencies()

    def from_summaries(self, so_far: Callable[[], list[Summary]]) -> dict[str, float]:
        """Asks only once everything is sent, since an answer costs the engine time."""
        assert self.process.stdout
        figures, told = self._send(None), 0
        while not select([self.process.stdout], [], [], 0.5)[0]:
            for summary in so_far()[told:]:
                self._write(summary)
                told += 1
        return figures | self._latencies()


@contextmanager
def probing(rillway: Path, query: str, load: Load) -> Iterator[Probe]:
    program = rillway.parent / "examples" / "latency"
    if not program.exists():
        raise QueryFailed(f"no {program}: run `cargo build --release --example latency`")
    window = load.rate * WINDOW_MS // 1000
    first, step = {"filter": (0, KEPT_ONE_IN), "count": (0, 1), "window": (window, window)}[query]
    causes = {"first": first, "step": step, "folds": query == "count"}
    argument = json.dumps(asdict(load) | causes | {"keys": KEYS, "patience": PATIENCE_SECONDS})
    with Popen([program, argument], bufsize=0, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        try:
            yield Probe(process, load)
        finally:
            process.kill()


def on_rillway(engine: Rillway, variant: str, query: str, load: Load) -> dict[str, float]:
    sql = "{} EMIT {}".format(*QUERIES[query])
    with (
        probing(engine.binary, query, load) as probe,
        serving(engine.binary, engine.scratch) as server,
    ):
        server.run(f"""
            CREATE TABLE events (
              {COLUMNS}, ts AS timestamp_millis(ms), WATERMARK FOR ts AS ts - INTERVAL '0' SECOND
            ) WITH (
              connector = 'socket', format = 'json', host = '127.0.0.1', port = {probe.port}
            )""")
        if variant == BESIDE:
            server.run(*COMMITTING)
        if variant == DURABLE:
            server.run(f"CREATE QUERY q AS {sql}")
        figures = probe.as_client(server.address, "SUBSCRIBE q" if variant == DURABLE else sql)
        [commits] = server.row("SELECT sum(commits) FROM rillway.queries WHERE name = 'q'")
    return figures | {"commits": commits or 0}


def on_spark(spark: "Spark", rillway: Path, query: str, load: Load) -> dict[str, float]:
    """A row counts as arrived when Spark's sink has it, with no client to reach."""
    from pyspark.sql.functions import expr  # type: ignore[import-not-found]

    from nexmark.spark import batches

    rate, warm_up = min(load.rate, SPARKS_MOST_RATE), max(load.warm_up, SPARKS_WARM_UP_SECONDS)
    load = replace(load, rate=rate, warm_up=warm_up)
    sql, mode = QUERIES[query]

    def so_far() -> list[Summary]:
        if error := running.exception():
            raise QueryFailed(str(error))
        summaries = []
        for batch in batches(running):
            if not (seen := batch.get("observedMetrics", {}).get("seen")) or not seen["size"]:
                continue
            spent = batch["durationMs"]["triggerExecution"] - batch["durationMs"]["commitOffsets"]
            began = datetime.fromisoformat(batch["timestamp"]).timestamp()
            summaries.append(seen | {"at": round(began * 1000 + spent) * 10**6})
        return summaries

    with probing(rillway, query, load) as probe:
        lines = spark.session.readStream.load(format="socket", host="127.0.0.1", port=probe.port)
        events = lines.selectExpr(f"from_json(value, '{COLUMNS}') AS event")
        events = events.selectExpr("event.*", "timestamp_millis(event.ms) AS ts")
        if query == "window":
            events = events.withWatermark("ts", "0 seconds")
        events.createOrReplaceTempView("events")
        summary = expr("count(*) AS size"), expr("max(cause) AS newest")
        writer = spark.session.sql(sql).observe("seen", *summary).writeStream.outputMode(mode)
        running = writer.start(format="noop", checkpointLocation=mkdtemp(dir=spark.scratch))
        try:
            return probe.from_summaries(so_far) | {"commits": len(batches(running))}
        finally:
            running.stop()
