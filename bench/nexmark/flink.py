"""Runs the queries on a Flink session cluster inside one JVM."""

import json
import os
import re
import tempfile
from collections import Counter
from pathlib import Path
from time import perf_counter

from pyflink.common import Configuration
from pyflink.java_gateway import get_gateway
from pyflink.table import EnvironmentSettings, TableDescriptor, TableEnvironment

from nexmark import usage
from nexmark.dataset import LANES, SIDE_COLUMNS, SIDE_TABLE, TABLES, WATERMARK_SECONDS, annotation
from nexmark.engine import QueryFailed, Sample

HEAP = "6g"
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
        self, scratch: Path, backend: str, overrides: dict[str, str] | None = None
    ) -> None:
        os.environ["JVM_ARGS"] = f"-Xmx{HEAP} -XX:+UseParallelGC -Djava.io.tmpdir={scratch}"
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

    def _execute(self, sql: str, data: Path, sink: TableDescriptor) -> bool:
        """Runs one job to the end of its input. False means that it may have lost rows."""
        log_start = self.log.stat().st_size
        job = self.environment(data).sql_query(sql).execute_insert(sink).get_job_client()
        # Ask the cluster itself: the REST client polls with a back-off, which adds up to 2 s.
        result = self.cluster.requestJobResult(job.get_job_id()._j_job_id).get()
        # Raises if the job failed.
        result.toJobExecutionResult(self.jvm.ClassLoader.getSystemClassLoader())
        # A subtask that reads a second lane reads it behind its own watermark.
        taken = Counter(ASSIGNMENT.findall(self.log.read_bytes()[log_start:].decode()))
        return set(taken.values()) == {1}

    def write_changes(self, sql: str, data: Path, output: Path) -> None:
        for _ in range(ATTEMPTS):
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
            sink = TableDescriptor.for_connector("filesystem").option("path", str(folder))
            if self._execute(sql, data, sink.format("debezium-json").build()):
                break
        else:
            raise QueryFailed(ONE_READER)
        with output.open("w") as changes:
            for part in folder.glob("part-*"):
                for event in map(json.loads, part.read_text().splitlines()):
                    for side, diff in (("before", -1), ("after", 1)):
                        if event[side]:
                            print(json.dumps(event[side] | {"_diff": diff}), file=changes)

    def time(self, sql: str, data: Path) -> Sample:
        for _ in range(ATTEMPTS):
            self.jvm.System.gc()
            usage.reset_peak_rss(self.pid)
            cpu, start = usage.cpu_seconds(self.pid), perf_counter()
            with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
                if self._execute(sql, data, timed_sink(sql, folder)):
                    seconds, cpu = perf_counter() - start, usage.cpu_seconds(self.pid) - cpu
                    return Sample(seconds, cpu, usage.peak_rss_mb(self.pid))
        raise QueryFailed(ONE_READER)

    def close(self) -> None:
        self.cluster.close()
