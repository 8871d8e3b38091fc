"""Runs the queries on a Flink session cluster inside one JVM."""

import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import repeat
from math import inf
from pathlib import Path
from time import perf_counter, sleep
from typing import Any

from pyflink.common import Configuration
from pyflink.java_gateway import get_gateway
from pyflink.table import EnvironmentSettings, TableDescriptor, TableEnvironment

from nexmark import usage
from nexmark.dataset import (
    CHECKPOINTS,
    HEAP_MB,
    LANES,
    SIDE_COLUMNS,
    SIDE_TABLE,
    TABLES,
    WATERMARK_SECONDS,
    annotation,
    lane_paths,
)
from nexmark.engine import QueryFailed, Sample, TooSlow, jvm_options

POLL_SECONDS = 0.02
ATTEMPTS = 8
ONE_READER = f"one subtask took both lanes of a table in each of {ATTEMPTS} attempts"
LOOPBACK = "127.0.0.1"
TUNING = {
    "parallelism.default": str(LANES),
    "pipeline.object-reuse": "true",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2 s",
    "table.exec.mini-batch.size": "50000",
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
    "table.optimizer.distinct-agg.split.enabled": "true",
    "table.local-time-zone": "UTC",
    "execution.checkpointing.interval": "10 s",
    "execution.checkpointing.mode": "EXACTLY_ONCE",
    "restart-strategy.type": "none",
    "taskmanager.memory.network.min": "128 mb",
    "taskmanager.memory.network.max": "128 mb",
}
BACKENDS = {
    "heap": {"state.backend.type": "hashmap", "taskmanager.memory.managed.size": "512 mb"},
    "rocksdb": {
        "state.backend.type": "rocksdb",
        "state.backend.rocksdb.use-bloom-filter": "true",
        "execution.checkpointing.incremental": "true",
        "taskmanager.memory.managed.size": "2 gb",
    },
}
BINDINGS = {
    "jobmanager.bind-host": LOOPBACK,
    "taskmanager.bind-host": LOOPBACK,
    "taskmanager.host": LOOPBACK,
    "rest.address": LOOPBACK,
    "rest.bind-address": LOOPBACK,
    "rest.bind-port": "0",
}
ASSIGNMENT = re.compile(r"Assigned split to subtask (\d+) .*/(\w+)/[^/]+\.json")


def configuration(settings: dict[str, str]) -> Configuration:
    config = Configuration()
    for key, value in settings.items():
        config.set_string(key, value)
    return config


def timed_sink(sql: str, folder: str) -> TableDescriptor:
    """Rows are discarded, unless the query writes files."""
    if not (partitions := annotation(sql, "partitions")):
        return TableDescriptor.for_connector("blackhole").build()
    files = TableDescriptor.for_connector("filesystem").option("path", folder).format("csv")
    return files.partitioned_by(*partitions.split(", ")).build()


class Flink:
    def __init__(
        self,
        scratch: Path,
        backend: str,
        overrides: dict[str, str] | None = None,
        heap_mb: int = HEAP_MB,
    ) -> None:
        os.environ["JVM_ARGS"] = f"-Xmx{heap_mb}m -XX:MaxDirectMemorySize=1g {jvm_options(scratch)}"
        os.environ["LOG4J_PROPERTIES"] = str(Path(__file__).with_name("flink-log4j2.properties"))
        self.jvm = get_gateway().jvm
        self.pid: int = self.jvm.java.lang.management.ManagementFactory.getRuntimeMXBean().getPid()
        self.log = scratch / "flink.log"
        self.scratch = scratch

        settings = TUNING | BACKENDS[backend] | BINDINGS | (overrides or {})
        settings["execution.checkpointing.dir"] = (scratch / "checkpoints").as_uri()
        minicluster = self.jvm.org.apache.flink.runtime.minicluster
        self.cluster = minicluster.MiniCluster(
            minicluster.MiniClusterConfiguration.Builder()
            .setConfiguration(configuration(settings)._j_configuration)
            .setNumSlotsPerTaskManager(LANES)
            .build()
        )
        self.cluster.start()
        port = self.cluster.getRestAddress().get().getPort()
        self.settings = settings | {"execution.target": "remote", "rest.port": str(port)}

    def environment(self, data: Path) -> TableEnvironment:
        builder = EnvironmentSettings.new_instance().in_streaming_mode()
        env = TableEnvironment.create(
            builder.with_configuration(configuration(self.settings)).build()
        )
        self.create_tables(env, data)
        return env

    def create_tables(self, env: TableEnvironment, data: Path) -> None:
        for table, columns in TABLES.items():
            env.execute_sql(f"""
                CREATE TABLE {table} (
                  {columns.replace("TIMESTAMP", "TIMESTAMP(3)")},
                  WATERMARK FOR date_time AS date_time - INTERVAL '{WATERMARK_SECONDS}' SECOND
                ) WITH (
                  'connector' = 'filesystem', 'format' = 'json', 'path' = '{data / table}'
                )""")
        env.execute_sql(f"""
            CREATE TABLE {SIDE_TABLE} ({SIDE_COLUMNS}) WITH (
              'connector' = 'filesystem', 'format' = 'json', 'path' = '{data / SIDE_TABLE}'
            )""")

    def _execute(self, sql: str, data: Path, sink: TableDescriptor, limit: float = inf) -> None:
        """Runs one job to the end of its input."""
        deadline = perf_counter() + limit
        self.log_start = self.log.stat().st_size
        job = self.environment(data).sql_query(sql).execute_insert(sink).get_job_client()
        # Ask the cluster itself: the REST client polls with a back-off, which adds up to 2 s.
        job_id = job.get_job_id()._j_job_id
        result = self.cluster.requestJobResult(job_id)
        for _ in self.watch(job_id, sql, data):
            if result.isDone():
                break
            if perf_counter() > deadline:
                self.cluster.cancelJob(job_id)
                result.get()
                raise TooSlow
            sleep(POLL_SECONDS)
        # Raises if the job failed.
        result.get().toJobExecutionResult(self.jvm.ClassLoader.getSystemClassLoader())

    def watch(self, job_id: Any, sql: str, data: Path) -> Iterator[None]:
        """Is resumed again and again while the job runs."""
        return repeat(None)

    def _job_log(self) -> str:
        return self.log.read_bytes()[self.log_start :].decode()

    def _read_lanes_apart(self) -> bool:
        """A subtask that reads a second lane reads it behind its own watermark, and loses rows."""
        return set(Counter(ASSIGNMENT.findall(self._job_log())).values()) == {1}

    def write_changes(self, sql: str, data: Path, output: Path) -> None:
        for _ in range(ATTEMPTS):
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
            sink = TableDescriptor.for_connector("filesystem").option("path", str(folder))
            self._execute(sql, data, sink.format("debezium-json").build())
            if self._read_lanes_apart():
                break
        else:
            raise QueryFailed(ONE_READER)
        with output.open("w") as changes:
            for part in folder.glob("part-*"):
                for event in map(json.loads, part.read_text().splitlines()):
                    for side, diff in (("before", -1), ("after", 1)):
                        if event[side]:
                            print(json.dumps(event[side] | {"_diff": diff}), file=changes)

    def time(self, sql: str, data: Path, limit: float = inf) -> Sample:
        for _ in range(ATTEMPTS):
            self.jvm.System.gc()
            with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
                job = partial(self._execute, sql, data, timed_sink(sql, folder), limit)
                used = usage.of_work(self.pid, job)
            if self._read_lanes_apart():
                return replace(used, commits=self._job_log().count("Completed checkpoint"))
        raise QueryFailed(ONE_READER)

    def close(self) -> None:
        self.cluster.close()


class PacedFlink(Flink):
    """Takes a checkpoint after each equal share of the input, and not at an interval."""

    def __init__(self, scratch: Path, backend: str, heap_mb: int) -> None:
        overrides = {"execution.checkpointing.interval": "365 d"}
        if heap_mb < HEAP_MB:
            managed_mb = min(heap_mb, 512 if backend == "heap" else 2048)
            overrides["taskmanager.memory.managed.size"] = f"{managed_mb} mb"
        super().__init__(scratch, backend, overrides, heap_mb)

    def _descriptor(self, file: Path) -> str | None:
        for link in Path(f"/proc/{self.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                if os.readlink(link) == str(file):
                    return link.name
        return None

    def watch(self, job_id: Any, sql: str, data: Path) -> Iterator[None]:
        """A job's last tasks wait for a checkpoint, so one that fails is taken again."""
        yield from self._pace(job_id, sql, data)
        retried = 0
        while True:
            if (failed := self._job_log().count("Failed to trigger or complete")) > retried:
                retried = failed
                self.cluster.triggerCheckpoint(job_id)
            yield

    def _pace(self, job_id: Any, sql: str, data: Path) -> Iterator[None]:
        lane = lane_paths(data, "bid" if re.search(r"\bbid\b", sql) else "auction")[0]
        while not (descriptor := self._descriptor(lane)):
            yield
        position = Path(f"/proc/{self.pid}/fdinfo/{descriptor}")
        with suppress(FileNotFoundError):  # The lane has been read to its end.
            for share in range(1, CHECKPOINTS):  # Flink takes the last one itself.
                mark = lane.stat().st_size * share // CHECKPOINTS
                while int(position.read_text().split()[1]) < mark:
                    yield
                taken = self.cluster.triggerCheckpoint(job_id)
                while not taken.isDone():
                    yield
