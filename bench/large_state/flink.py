"""The same backfills on Flink, with RocksDB held to the same memory."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from pyflink.table import TableEnvironment

from large_state.backfill import Backfill
from large_state.events import COLUMNS, TABLE, Digest, Events, checksum
from large_state.workloads import WATERMARK, Workload
from nexmark.engine import TooSlow
from nexmark.flink import Flink
from nexmark.measure import fill_page_cache


class FlinkOnEvents(Flink):
    def create_tables(self, env: TableEnvironment, data: Path) -> None:
        env.execute_sql(f"""
            CREATE TABLE {TABLE} ({COLUMNS}(3), {WATERMARK})
            WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = '{data / TABLE}')""")


def final_results(changes: Path) -> Digest:
    net: Counter[int] = Counter()
    for row in map(json.loads, changes.read_text().splitlines()):
        if row["total"] % 2 == 0:
            net[checksum(row["k"], row["n"], row["total"], row["sample"])] += row["_diff"]
    return Digest.of(net.elements())


def backfills(
    workloads: list[Workload], events: Events, checked: Events, memory_mib: int, limit: float
) -> Iterator[Backfill]:
    """The timed rows are discarded. A run on `checked` compares them, and warms the JVM."""
    managed = {"taskmanager.memory.managed.size": f"{memory_mib} mb"}
    with (
        TemporaryDirectory(dir=events.folder.parent, prefix="flink-") as scratch,
        closing(FlinkOnEvents(Path(scratch), "rocksdb", managed)) as flink,
    ):
        for workload in workloads:
            changes = Path(scratch, "changes.json")
            flink.write_changes(workload.flink_sql, checked.folder, changes)
            right = final_results(changes) == workload.expected(checked)
            fill_page_cache(events.folder)
            try:
                yield Backfill(flink.time(workload.flink_sql, events.folder, limit), right)
            except TooSlow:
                yield Backfill(None, right)
