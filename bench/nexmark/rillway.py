"""Runs each query as a stream, in a `rillway run` process with a new data directory."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from time import perf_counter

import duckdb

from nexmark.dataset import LANES, SIDE_COLUMNS, SIDE_TABLE, TABLES, WATERMARK_SECONDS, annotation
from nexmark.engine import QueryFailed, Sample


def create_tables(data: Path) -> str:
    watermark = f"WATERMARK FOR date_time AS date_time - INTERVAL '{WATERMARK_SECONDS}' SECOND"
    tables = {table: f"{columns}, {watermark}" for table, columns in TABLES.items()}
    return "".join(
        f"CREATE TABLE {table} ({columns}) "
        f"WITH (connector = 'files', format = 'json', path = '{data / table}');\n"
        for table, columns in (tables | {SIDE_TABLE: SIDE_COLUMNS}).items()
    )


def mode(sql: str) -> str:
    return annotation(sql, "mode") or "APPEND"


def streamed(sql: str) -> str:
    return f"{sql}\nEMIT {mode(sql)} TRIGGER AVAILABLE NOW;\n"


def create_query(sql: str, folder: Path) -> str:
    """Its rows are discarded, unless it writes files."""
    sink = "WITH (connector = 'blackhole')"
    if partitions := annotation(sql, "partitions"):
        typed = ", ".join(f"{name} STRING" for name in partitions.split(","))
        sink = (
            f"({annotation(sql, 'files')}) PARTITIONED BY ({typed}) "
            f"WITH (connector = 'files', format = 'csv', header = 'true', path = '{folder}')"
        )
    return f"""
        CREATE TABLE sink {sink};
        CREATE QUERY timed AS INSERT INTO sink\n{streamed(sql)}
        AWAIT timed;"""


class Rillway:
    def __init__(self, scratch: Path, binary: Path, workers: int = LANES) -> None:
        self.scratch = scratch
        self.binary = binary
        self.workers = workers

    def _run(self, script: str, output: Path) -> Sample:
        """Measures the whole process, from its start to its exit."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            file, errors = Path(folder, "script.sql"), Path(folder, "stderr")
            file.write_text(script)
            options = ["--data-dir", f"{folder}/data", "--workers", str(self.workers)]
            with output.open("w") as stdout, errors.open("w") as stderr:
                start = perf_counter()
                process = subprocess.Popen(
                    [self.binary, "run", file, "--format", "json", *options],
                    stdout=stdout,
                    stderr=stderr,
                )
                _, status, used = os.wait4(process.pid, 0)
                seconds = perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode != 0:
                raise QueryFailed(errors.read_text())
        return Sample(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss // 1024)

    def write_changes(self, sql: str, data: Path, output: Path) -> None:
        if not annotation(sql, "partitions"):
            self._run(create_tables(data) + streamed(sql), output)
            return
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            self._run(create_tables(data) + create_query(sql, Path(folder)), output)
            written = f"read_csv('{folder}/**/*.csv', all_varchar = 1, hive_types_autocast = 0)"
            duckdb.execute(f"COPY (FROM {written}) TO '{output}' (FORMAT json)")

    def time(self, sql: str, data: Path) -> Sample:
        output = self.scratch / "counters.json"
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            used = self._run(
                f"""{create_tables(data)}{create_query(sql, Path(folder))}
                SELECT commits, rows_out, rows_late, rows_rejected FROM rillway.queries;""",
                output,
            )
        counters = json.loads(output.read_text())
        if counters["rows_late"] or counters["rows_rejected"]:
            raise QueryFailed(f"rows were set aside: {counters}")
        # How many changes lead to a result depends on the steps, so only appends can be counted.
        rows_out = counters["rows_out"] if mode(sql) == "APPEND" else None
        return Sample(
            used.seconds, used.cpu_seconds, used.peak_rss_mb, counters["commits"], rows_out
        )

    def close(self) -> None:
        """Each run's process has already ended."""
