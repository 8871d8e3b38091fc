"""The latency of a lookup by key, as a Flight client sees it, in a view that is being updated."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import quantiles
from time import perf_counter

from large_state.server import serving

INSERT_ROWS = 1_000_000


@dataclass(frozen=True)
class Latency:
    p50_ms: float
    p99_ms: float


def latency(times: int, call: Callable[[], object]) -> Latency:
    samples = []
    for _ in range(times):
        start = perf_counter()
        call()
        samples.append(1000 * (perf_counter() - start))
    percentiles = quantiles(samples, n=100)
    return Latency(percentiles[49], percentiles[98])


def lookups(
    binary: Path, folder: Path, rows: int, updates_per_second: int, times: int
) -> dict[str, Latency]:
    """Each answer is checked. The key is not the view's first column."""
    pick = random.Random(1).randrange
    with serving(binary, folder) as server:
        server.run(
            "CREATE TABLE t (k BIGINT)",
            "CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n, k, sum(k) AS total "
            "FROM t GROUP BY k",
        )
        for first in range(0, rows, INSERT_ROWS):
            last = min(rows, first + INSERT_ROWS)
            server.run(f"INSERT INTO t SELECT id FROM range({first}, {last})", "FLUSH")
        server.run(
            f"CREATE TABLE ticks WITH (connector = 'rate', rowsPerSecond = {updates_per_second})",
            f"CREATE QUERY feed AS INSERT INTO t SELECT value * 2654435761 % {rows} FROM ticks",
        )

        def look_up() -> None:
            key = pick(rows)
            n, total = server.row(f"SELECT n, total FROM v WHERE k = {key}")
            if total != n * key:
                raise RuntimeError(f"key {key} has the count {n} and the total {total}")

        measured = {
            "lookup by key": latency(times, look_up),
            "SHOW timezone, for the round trip": latency(
                times, lambda: server.row("SHOW timezone")
            ),
        }
        server.run("FLUSH")
        if server.row("SELECT sum(n) FROM v")[0] <= rows:
            raise RuntimeError("the view was not being updated")
        return measured
