"""Runs the queries on Spark Structured Streaming, in local mode inside one JVM."""

import json
import os
import tempfile
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession  # type: ignore[import-not-found]

from nexmark import usage
from nexmark.copies import as_slices
from nexmark.dataset import (
    LANES,
    SIDE_COLUMNS,
    SIDE_TABLE,
    TABLES,
    WATERMARK_SECONDS,
    annotation,
    file_format,
)
from nexmark.engine import QueryFailed, Sample, TooSlow, jvm_options

CLASSES = "org.apache.spark.sql.execution.streaming"
TUNING = {
    "master": f"local[{LANES}]",
    "driver.host": "127.0.0.1",
    "ui.enabled": "false",
    "ui.showConsoleProgress": "false",
    "log.level": "ERROR",
    "serializer": "org.apache.spark.serializer.KryoSerializer",
    "sql.session.timeZone": "UTC",
    "sql.shuffle.partitions": str(LANES),
    "sql.files.maxPartitionBytes": "2g",
    # Aggregates of sets and lists otherwise sort their input once they have seen 128 keys.
    "sql.objectHashAggregate.sortBased.fallbackThreshold": "1000000",
    "sql.streaming.sessionWindow.merge.sessions.in.local.partition": "true",
    "sql.streaming.numRecentProgressUpdates": "100000",
    # These two spare each checkpoint file a second file, and some forked commands.
    "sql.streaming.checkpoint.fileChecksum.enabled": "false",
    "sql.streaming.checkpointFileManagerClass": (
        f"{CLASSES}.checkpointing.FileSystemBasedCheckpointFileManager"
    ),
}
BACKENDS = {
    "heap": {"providerClass": f"{CLASSES}.state.HDFSBackedStateStoreProvider"},
    "rocksdb": {
        "providerClass": f"{CLASSES}.state.RocksDBStateStoreProvider",
        "rocksdb.changelogCheckpointing.enabled": "true",
        "rocksdb.trackTotalNumberOfRows": "false",
    },
}
AS_JSON = "to_json(struct(*), map('timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSS'))"


def batches(query: Any) -> list[dict[str, Any]]:
    """Spark's report of each micro-batch that it ran, and so checkpointed."""
    reports = (json.loads(report.json()) for report in query._jsq.recentProgress())
    return [report for report in reports if "addBatch" in report["durationMs"]]


class Spark:
    def __init__(self, scratch: Path, backend: str, heap_mb: int) -> None:
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        settings = TUNING | {
            "driver.memory": f"{heap_mb}m",
            "driver.extraJavaOptions": jvm_options(scratch),
            "sql.warehouse.dir": str(scratch / "warehouse"),
            **{f"sql.streaming.stateStore.{k}": value for k, value in BACKENDS[backend].items()},
        }
        builder = SparkSession.builder.config(map={f"spark.{k}": v for k, v in settings.items()})
        self.session = builder.getOrCreate()
        self.jvm = self.session._jvm
        self.pid: int = self.jvm.java.lang.ProcessHandle.current().pid()
        self.scratch = scratch

    def _writer(self, sql: str, data: Path) -> Any:
        slices, encoding = as_slices(data), file_format(data)
        for table, columns in TABLES.items():
            reader = self.session.readStream.schema(columns).option("maxFilesPerTrigger", LANES)
            rows = reader.load(str(slices / table), encoding)
            rows = rows.withWatermark("date_time", f"{WATERMARK_SECONDS} seconds")
            rows.createOrReplaceTempView(table)
        side = self.session.read.load(str(slices / SIDE_TABLE), encoding, SIDE_COLUMNS)
        side.createOrReplaceTempView(SIDE_TABLE)
        writer = self.session.sql(sql).writeStream.trigger(availableNow=True)
        return writer.outputMode("update" if annotation(sql, "key") else "append")

    def _unload_state(self) -> None:
        """A finished query's state otherwise stays on the heap, in the next one's way."""
        self.jvm.org.apache.spark.sql.execution.streaming.state.StateStore.stop()
        self.jvm.System.gc()

    def write_changes(self, sql: str, data: Path, output: Path) -> None:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            writer = self._writer(sql, data).format("memory").queryName("checked")
            writer.start(checkpointLocation=folder).awaitTermination()
            self._unload_state()
        lines = [row[0] for row in self.session.table("checked").selectExpr(AS_JSON).collect()]
        self.session.catalog.dropTempView("checked")
        if key := annotation(sql, "key"):
            rows = zip(map(json.loads, lines), lines, strict=True)
            latest = {tuple(row[name] for name in key.split(", ")): line for row, line in rows}
            lines = list(latest.values())
        output.write_text("".join(f"{line}\n" for line in lines))

    def time(self, sql: str, data: Path, limit: float = inf) -> Sample:
        partitions = annotation(sql, "partitions")
        query: Any = None

        def run() -> None:
            nonlocal query
            writer = self._writer(sql, data).format("noop")
            if partitions:
                writer = writer.format("csv").option("path", f"{folder}/rows")
                writer = writer.partitionBy(*partitions.split(", "))
            query = writer.start(checkpointLocation=f"{folder}/checkpoints")
            if query.awaitTermination(None if limit == inf else limit) is False:
                query.stop()
                raise TooSlow

        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            try:
                used = usage.of_work(self.pid, run)
            finally:
                self._unload_state()
        reports = batches(query)
        if any(op["numRowsDroppedByWatermark"] for r in reports for op in r["stateOperators"]):
            raise QueryFailed("rows were dropped as late")
        rows_out = sum(report["sink"]["numOutputRows"] for report in reports)
        countable = not partitions and not annotation(sql, "key")
        return replace(used, commits=len(reports), rows_out=rows_out if countable else None)
