"""The engines that are one process for each run: rillway, and the bare copy loop."""

import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import confluent_kafka

from harness.kafka import Topic
from kafka.workload import CACHE, COLUMNS, PROJECTION, RESULT_COLUMNS, ROOT, Usage
from nexmark.dataset import LANES


def timed(*command: object) -> Usage:
    """The whole process, from its start to its exit."""
    start = perf_counter()
    process = subprocess.Popen([str(part) for part in command], stderr=subprocess.PIPE, text=True)
    assert process.stderr
    with process.stderr as errors:
        said = errors.read()
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"{command[0]} failed: {said}")
    return Usage(perf_counter() - start, used.ru_utime + used.ru_stime)


def statements(job: str, source: Topic, sink: Topic, *sink_options: str) -> list[str]:
    """Two tables, and the query `job` between them."""
    is_json = job == "json"
    read, written = (f"({COLUMNS})", f"({RESULT_COLUMNS})") if is_json else ("", "")
    selected = PROJECTION if is_json else "key, value"
    return [
        f"CREATE TABLE source {read} {source.options(json=is_json)}",
        f"CREATE TABLE sink {written} {sink.options(*sink_options, json=is_json)}",
        f"CREATE QUERY job AS INSERT INTO sink SELECT {selected} FROM source",
    ]


class Rillway:
    def __init__(self, scratch: Path, binary: Path) -> None:
        self.scratch = scratch
        self.binary = binary

    def run(self, job: str, source: Topic, sink: Topic, events: int) -> Usage:
        with TemporaryDirectory(dir=self.scratch) as folder:
            script = Path(folder, "job.sql")
            script.write_text(";\n".join(statements(job, source, sink)) + " TRIGGER AVAILABLE NOW;")
            return timed(
                self.binary, "run", script, "--data-dir", f"{folder}/data", "--workers", LANES
            )

    def close(self) -> None:
        """Each run's process has already ended."""


class CopyLoop:
    """copy_loop.c, on the librdkafka in the confluent-kafka package."""

    def __init__(self) -> None:
        libraries = Path(confluent_kafka.__file__).parents[1] / "confluent_kafka.libs"
        [library] = libraries.glob("librdkafka*")
        listing = subprocess.check_output(["cargo", "metadata", "--format-version=1"], cwd=ROOT)
        [crate] = [p for p in json.loads(listing)["packages"] if p["name"] == "rdkafka-sys"]
        headers = Path(crate["manifest_path"]).parent / "librdkafka" / "src"
        self.binary = CACHE / "copy_loop"
        source = Path(__file__).with_name("copy_loop.c")
        options = ["-O2", f"-I{headers}", f"-Wl,-rpath,{libraries}"]
        subprocess.run(["cc", *options, source, library, "-o", self.binary], check=True)

    def run(self, job: str, source: Topic, sink: Topic, events: int) -> Usage:
        address = source.broker.address
        return timed(self.binary, address, source.name, source.partitions, sink.name, events)

    def close(self) -> None:
        """Each run's process has already ended."""
