"""Nexmark's queries on a running cluster."""

import os
import time
from dataclasses import dataclass
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.cluster import Cluster
from harness.metrics import query_metrics
from harness.stores import Store
from nexmark import usage
from nexmark.dataset import ALL_TABLES
from nexmark.engine import Sample
from nexmark.rillway import Rillway, mode

# Time for the workers' last figures to reach the coordinator.
REPORT_SECONDS = 1.5


class OnCluster(Rillway):
    """Only a sample's time and counts are the cluster's. Its CPU and memory are the client's."""

    def __init__(self, scratch: Path, cluster: Cluster) -> None:
        super().__init__(scratch, cluster.binary)
        self.cluster = cluster

    def _run(self, script: str, output: Path) -> Sample:
        self.cluster.run(
            *(f"DROP TABLE IF EXISTS {name} CASCADE" for name in [*ALL_TABLES, "sink"])
        )
        file = self.scratch / "script.sql"
        file.write_text(script)
        options = ["--connect", self.cluster.address, "--format", "json"]
        return usage.of_command([self.binary, "sql", "-f", file, *options], output)

    def _printing(self, sql: str) -> str:
        """Through a view, since a `SELECT … EMIT` would stay on the coordinator."""
        emit = "EMIT APPEND" if mode(sql) == "APPEND" else ""
        return f"CREATE MATERIALIZED VIEW answer AS\n{sql}\n{emit};\nFLUSH;\nSELECT * FROM answer;"

    def time(self, sql: str, data: Path, limit: float = inf) -> Sample:
        """One run, which commits at its own pace."""
        return self._time(sql, data, "")


@dataclass(frozen=True)
class Run:
    seconds: float
    rows_in: int
    rows_out: int | None
    exchanged_bytes: int
    commits: int
    commit_seconds: float


def timed(
    binary: Path, folder: Path, sql: str, data: Path, processes: int, store: Store | None = None
) -> Run:
    """Runs a query on a new cluster, whose one or two processes divide two cores."""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    cores = {1: [f"{first},{second}"], 2: [str(first), str(second)]}[processes]
    with (
        TemporaryDirectory(dir=folder, prefix="scratch-") as home,
        Cluster(
            Path(home),
            [2 // processes] * processes,
            store=store,
            arguments=["--allow-path", home, "--allow-path", data],
            launchers=[("taskset", "--cpu-list", own) for own in cores],
            binary=binary,
        ) as cluster,
    ):
        sample = OnCluster(Path(home), cluster).time(sql, data)
        if processes > 1:
            time.sleep(REPORT_SECONDS)
        metrics = query_metrics(cluster, "timed")
        return Run(
            sample.seconds,
            int(metrics["rows_in_total"]),
            sample.rows_out,
            sum(cluster.exchanged_bytes()),
            int(metrics["commits_total"]),
            metrics["commit_seconds_total"],
        )
