"""State that is overwritten and expires at a steady pace, so that its live size stays the same."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, sleep

from large_state.server import Server, serving

NOTE_BYTES = 512
NOTE = f"repeat(md5(CAST(value AS STRING)), {NOTE_BYTES // 32})"


@dataclass(frozen=True)
class Churn:
    rows_per_second: int
    # How long a row lives in each operator, and in the view.
    life_seconds: int
    retention_seconds: int

    @property
    def keys(self) -> int:
        return self.rows_per_second * self.life_seconds

    @property
    def live_bytes(self) -> int:
        """Notes alone: in three operators and a view, then in the retained logs."""
        retained = self.rows_per_second * self.retention_seconds
        return NOTE_BYTES * (4 * self.keys + 3 * retained)

    def start(self, server: Server) -> None:
        retention = f"retention = '{self.retention_seconds} seconds'"
        life = f"{self.life_seconds} seconds"
        server.run(
            f"CREATE TABLE ticks WITH (connector = 'rate', rowsPerSecond = {self.rows_per_second})",
            "CREATE TABLE events (ts TIMESTAMP, id BIGINT, note STRING, "
            f"WATERMARK FOR ts AS ts - INTERVAL '1' SECOND) WITH ({retention})",
            "CREATE TABLE discarded WITH (connector = 'blackhole')",
            f"CREATE MATERIALIZED VIEW latest WITH ({retention}) AS "
            f"SELECT id * 7919 % {self.keys} AS k, count(*) AS n, max_by(note, id) AS note "
            "FROM events GROUP BY 1",
            "CREATE QUERY sessions AS INSERT INTO discarded SELECT max(note) FROM events "
            f"GROUP BY session_window(ts, '{life}'), hash(id)",
            "CREATE QUERY pairs AS INSERT INTO discarded SELECT a.note FROM events a "
            f"JOIN events b ON a.id = b.id - 1 AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '{life}'",
            f"CREATE QUERY feed AS INSERT INTO events SELECT timestamp, value, {NOTE} FROM ticks "
            "TRIGGER EVERY '500 milliseconds'",
        )


@dataclass(frozen=True)
class Reading:
    seconds: float
    rss_mib: int
    disk_bytes: int
    cpu_seconds: float


def readings(
    binary: Path, folder: Path, churn: Churn, memory_mib: int, seconds: int
) -> Iterator[Reading]:
    """One a second. At the end, the view must have counted every row once."""
    with serving(binary, folder, memory_mib) as server:
        churn.start(server)
        start = monotonic()
        while (elapsed := monotonic() - start) < seconds:
            yield Reading(elapsed, server.rss_mib(), server.disk_bytes(), server.cpu_seconds())
            sleep(1)
        server.run("ALTER QUERY feed PAUSE", "FLUSH")
        (fed,) = server.row("SELECT rows_out FROM rillway.queries WHERE name = 'feed'")
        counted = server.row("SELECT count(*), sum(n) FROM latest")
        if counted != (min(fed, churn.keys), fed):
            raise RuntimeError(f"{fed} rows were fed, but the view has keys and rows {counted}")
