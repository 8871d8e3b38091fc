"""Flink and Spark, each in one JVM that stays up between runs. Their imports are slow."""

import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

from harness.kafka import Topic
from kafka.workload import CACHE, COLUMNS, PROJECTION, RESULT_COLUMNS, Usage
from nexmark import usage
from nexmark.dataset import LANES

# Larger batches than the Java producer's defaults cost both engines less for each event.
PRODUCER_TUNING = {"batch.size": "524288", "linger.ms": "20"}
CONSUMER_TUNING = {"max.poll.records": "5000", "receive.buffer.bytes": "-1"}


def connector_jars(engine: str) -> list[str]:
    folder = CACHE / engine
    if not folder.exists():
        pom = Path(__file__).with_name("connectors.pom.xml")
        options = [f"-P{engine}", f"-DoutputDirectory={folder}", "dependency:copy-dependencies"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", f"--file={pom}", *options], check=True)
    return sorted(map(str, folder.glob("*.jar")))


def used_by(pid: int, work: Callable[[], object]) -> Usage:
    cpu, start = usage.cpu_seconds(pid), perf_counter()
    work()
    return Usage(perf_counter() - start, usage.cpu_seconds(pid) - cpu)


class Flink:
    def __init__(self, scratch: Path) -> None:
        from nexmark import flink

        # The one way to add to the class path of the JVM that PyFlink starts.
        os.environ["HADOOP_CLASSPATH"] = os.pathsep.join(connector_jars("flink"))
        self.flink = flink.Flink(scratch, "heap", {"execution.checkpointing.interval": "1 s"})

    def run(self, job: str, source: Topic, sink: Topic, events: int) -> Usage:
        from pyflink.table import EnvironmentSettings, TableEnvironment

        from nexmark.flink import configuration

        settings = EnvironmentSettings.new_instance().in_streaming_mode()
        env = TableEnvironment.create(
            settings.with_configuration(configuration(self.flink.settings)).build()
        )
        raw = {
            "key.format": "raw",
            "key.fields": "k",
            "value.format": "raw",
            "value.fields-include": "EXCEPT_KEY",
        }

        def create(name: str, columns: str, topic: Topic, own: dict[str, str]) -> None:
            options = {
                "connector": "kafka",
                "topic": topic.name,
                "properties.bootstrap.servers": topic.broker.address,
                **({"format": "json"} if job == "json" else raw),
                **own,
            }
            listed = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
            columns = columns if job == "json" else "k BYTES, v BYTES"
            env.execute_sql(f"CREATE TABLE {name} ({columns}) WITH ({listed})")

        reading = {"scan.startup.mode": "earliest-offset", "scan.bounded.mode": "latest-offset"}
        writing = {
            "sink.delivery-guarantee": "exactly-once",
            "sink.transactional-id-prefix": sink.name,
            "properties.transaction.timeout.ms": "600000",
        }
        reading |= {f"properties.{key}": value for key, value in CONSUMER_TUNING.items()}
        writing |= {f"properties.{key}": value for key, value in PRODUCER_TUNING.items()}
        create("source", COLUMNS, source, reading)
        create("sink", RESULT_COLUMNS, sink, writing)
        insert = f"INSERT INTO sink SELECT {PROJECTION if job == 'json' else '*'} FROM source"

        def work() -> None:
            submitted = env.execute_sql(insert).get_job_client().get_job_id()._j_job_id
            result = self.flink.cluster.requestJobResult(submitted).get()
            result.toJobExecutionResult(self.flink.jvm.ClassLoader.getSystemClassLoader())

        return used_by(self.flink.pid, work)

    def close(self) -> None:
        self.flink.close()


class Spark:
    """Its Kafka sink has no transactions, so it writes at least once."""

    def __init__(self, scratch: Path) -> None:
        from pyspark.sql import SparkSession  # type: ignore[import-not-found]

        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        self.scratch = scratch
        # Spark has its own of the connector's other dependencies.
        jars = [jar for jar in connector_jars("spark") if re.search("kafka|pool", Path(jar).name)]
        settings = {
            "spark.master": f"local[{LANES}]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.memory": "4g",
            "spark.driver.extraClassPath": os.pathsep.join(jars),
            "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
            "spark.sql.warehouse.dir": str(scratch / "warehouse"),
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "ERROR",
        }
        self.session = SparkSession.builder.config(map=settings).getOrCreate()
        runtime = self.session._jvm.java.lang.management.ManagementFactory.getRuntimeMXBean()
        self.pid: int = runtime.getPid()

    def run(self, job: str, source: Topic, sink: Topic, events: int) -> Usage:
        def client(tuning: dict[str, str]) -> dict[str, str]:
            settings = tuning | {"bootstrap.servers": source.broker.address}
            return {f"kafka.{key}": value for key, value in settings.items()}

        reader = self.session.readStream.format("kafka").options(**client(CONSUMER_TUNING))
        rows = reader.option("subscribe", source.name).option("startingOffsets", "earliest").load()
        if job == "json":
            rows = rows.selectExpr(f"from_json(CAST(value AS STRING), '{COLUMNS}') AS bid")
            rows = rows.select("bid.*").selectExpr(f"to_json(struct({PROJECTION})) AS value")
        else:
            rows = rows.select("key", "value")
        writer = rows.writeStream.format("kafka").options(**client(PRODUCER_TUNING))
        writer = writer.option("topic", sink.name).trigger(availableNow=True)
        writer = writer.option("checkpointLocation", str(self.scratch / sink.name))
        return used_by(self.pid, lambda: writer.start().awaitTermination())

    def close(self) -> None:
        self.session.stop()
