"""The time from an event's intended write to a socket to the arrival of the result that it causes.

Events are numbered from 0, and each result row is the number of the event that completes it.
"""

import gc
import socket
import time
from array import array
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime
from multiprocessing import get_context
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from large_state.server import serving
from nexmark.engine import QueryFailed
from nexmark.results import BESIDE, DURABLE
from nexmark.rillway import Rillway

if TYPE_CHECKING:
    from nexmark.spark import Spark

KEYS, WINDOW_MS, KEPT_ONE_IN = 1000, 10, 10
PATIENCE_SECONDS = 60
SPARKS_WARM_UP_SECONDS = 15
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

Numbers = NDArray[np.int64]
# The rows so far, and the time at which each came, in nanoseconds since 1970.
Arrivals = tuple[Numbers, Numbers]


@dataclass(frozen=True)
class Load:
    rate: int = 100_000
    # Events in one write.
    burst: int = 10
    seconds: int = 15
    warm_up: int = 2

    @property
    def events(self) -> int:
        return self.rate * (self.warm_up + self.seconds)

    def due(self, event: Any) -> Any:
        """Nanoseconds from the start to the intended write of an event, or of each in an array."""
        return event // self.burst * self.burst * 10**9 // self.rate

    def causes(self, query: str) -> Numbers:
        window = self.rate * WINDOW_MS // 1000
        first, step = {"filter": (0, KEPT_ONE_IN), "count": (0, 1), "window": (window, window)}[
            query
        ]
        return np.arange(first, self.events, step)


def send(listener: socket.socket, load: Load) -> tuple[int, dict[str, float]]:
    """Writes on a fixed schedule, however slow the reader. Returns when that schedule began."""
    line, events = b'{"n":%d,"k":%d,"ms":%d}\n', range(load.events)
    writes = [
        (
            load.due(at),
            b"".join(
                [line % (n, n % KEYS, n * 1000 // load.rate) for n in events[at : at + load.burst]]
            ),
        )
        for at in events[:: load.burst]
    ]
    gc.disable()
    Path("/proc/self/timerslack_ns").write_text("1")  # A sleep may otherwise last 50 µs longer.
    listener.settimeout(PATIENCE_SECONDS)
    late = array("q")
    with listener, listener.accept()[0] as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        cpu, start = time.process_time(), time.time_ns()
        for due, payload in writes:
            if (early := start + due - time.time_ns()) > 0:
                time.sleep(early / 1e9)
            late.append(time.time_ns() - start - due)
            connection.sendall(payload)
        cpu = time.process_time() - cpu
    return start, {"sender_p99": float(np.percentile(late, 99)) / 1e6, "clients_cpu": cpu}


def first_arrivals(query: str, load: Load, arrivals: Arrivals) -> Numbers | None:
    """When each cause was first seen, or None if one is yet to come."""
    rows, times = arrivals
    causes, never = load.causes(query), np.iinfo(np.int64).max
    if not np.isin(rows, causes).all() or len(np.unique(rows)) < len(rows):
        raise QueryFailed("a row is wrong, or came twice")
    seen = np.full(load.events, never)
    seen[rows] = times
    if query == "count":  # A key's count answers for all of its earlier events.
        seen = np.minimum.accumulate(seen.reshape(-1, KEYS)[::-1])[::-1].ravel()
    return None if (seen[causes] == never).any() else seen[causes]


def observe(
    listener: socket.socket, query: str, load: Load, arrivals: Callable[[], Arrivals]
) -> dict[str, float]:
    """Sends the load, and returns latencies in milliseconds and CPU time in cores."""
    cpu = time.process_time()
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        start, figures = process.submit(send, listener, load).result()
    cpu = figures["clients_cpu"] + time.process_time() - cpu
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (seen := first_arrivals(query, load, arrivals())) is None:
        if time.monotonic() > deadline:
            raise QueryFailed(f"rows are missing {PATIENCE_SECONDS} s after the last write")
        time.sleep(0.5)
    due = load.due(load.causes(query))
    waited, second = (seen - start - due) / 1e6, due // 10**9 - load.warm_up
    return figures | {
        "p50": float(np.median(waited[second >= 0])),
        "p99": float(np.percentile(waited[second >= 0], 99)),
        "worst_second": max(
            float(np.percentile(waited[second == s], 99)) for s in range(load.seconds)
        ),
        "greatest": float(waited[second >= 0].max()),
        "clients_cpu": cpu / (load.warm_up + load.seconds),
    }


def on_rillway(engine: Rillway, variant: str, query: str, load: Load) -> dict[str, float]:
    select = "{} EMIT {}".format(*QUERIES[query])
    received: list[tuple[Any, int]] = []

    def receive() -> None:
        """Does as little as it can: it shares the cores with the server."""
        while True:
            received.append((stream.read_chunk(), time.time_ns()))

    def arrivals() -> Arrivals:
        if receiver.done():
            raise QueryFailed(f"the stream ended: {receiver.exception()!r}")
        chunks = [(chunk.data, at) for chunk, at in received[:] if chunk.data]
        rows = [batch.column("cause").to_numpy() for batch, _ in chunks]
        times = np.repeat(np.array([at for _, at in chunks], np.int64), list(map(len, rows)))
        return np.concatenate([np.empty(0, np.int64), *rows]), times

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        ThreadPoolExecutor(1) as thread,
        serving(engine.binary, engine.scratch) as server,
    ):
        server.run(f"""
            CREATE TABLE events (
              {COLUMNS}, ts AS timestamp_millis(ms), WATERMARK FOR ts AS ts - INTERVAL '0' SECOND
            ) WITH (
              connector = 'socket', format = 'json',
              host = '127.0.0.1', port = {listener.getsockname()[1]}
            )""")
        if variant == BESIDE:
            server.run(*COMMITTING)
        if variant == DURABLE:
            server.run(f"CREATE QUERY q AS {select}")
        stream = server.open("SUBSCRIBE q" if variant == DURABLE else select)
        receiver = thread.submit(receive)
        gc.disable()
        try:
            figures = observe(listener, query, load, arrivals)
            [commits] = server.row("SELECT sum(commits) FROM rillway.queries WHERE name = 'q'")
        finally:
            gc.enable()
            stream.cancel()
            receiver.exception()
    return figures | {"commits": commits or 0}


def on_spark(spark: "Spark", query: str, load: Load) -> dict[str, float]:
    """A row counts as arrived when Spark's sink has it, with no client to reach."""
    from pyspark.sql.functions import expr  # type: ignore[import-not-found]

    from nexmark.spark import batches

    load = replace(load, warm_up=max(load.warm_up, SPARKS_WARM_UP_SECONDS))
    causes, (sql, mode) = load.causes(query), QUERIES[query]

    def arrivals() -> Arrivals:
        if error := running.exception():
            raise QueryFailed(str(error))
        times: list[int] = []
        for batch in batches(running):
            if not (seen := batch.get("observedMetrics", {}).get("seen")) or not seen["size"]:
                continue
            new = int(np.searchsorted(causes, seen["newest"], "right")) - len(times)
            if seen["size"] != (min(new, KEYS) if query == "count" else new):
                raise QueryFailed(f"a micro-batch has {seen['size']} rows for {new} causes")
            spent = batch["durationMs"]["triggerExecution"] - batch["durationMs"]["commitOffsets"]
            began = datetime.fromisoformat(batch["timestamp"]).timestamp()
            times += [round(began * 1000 + spent) * 10**6] * new
        return causes[: len(times)], np.array(times, np.int64)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = listener.getsockname()
        lines = spark.session.readStream.load(format="socket", host=host, port=port)
        events = lines.selectExpr(f"from_json(value, '{COLUMNS}') AS event")
        events = events.selectExpr("event.*", "timestamp_millis(event.ms) AS ts")
        if query == "window":
            events = events.withWatermark("ts", "0 seconds")
        events.createOrReplaceTempView("events")
        summary = expr("count(*) AS size"), expr("max(cause) AS newest")
        writer = spark.session.sql(sql).observe("seen", *summary).writeStream.outputMode(mode)
        running = writer.start(format="noop", checkpointLocation=mkdtemp(dir=spark.scratch))
        try:
            return observe(listener, query, load, arrivals) | {"commits": len(batches(running))}
        finally:
            running.stop()
