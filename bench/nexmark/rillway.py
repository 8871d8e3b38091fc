"""Runs each query as a stream, in a `rillway run` process with a new data directory."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from time import perf_counter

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
        self._run(create_tables(data) + streamed(sql), output)

    def time(self, sql: str, data: Path) -> Sample:
        output = self.scratch / "counters.json"
        used = self._run(
            f"""{create_tables(data)}
            CREATE TABLE discarded WITH (connector = 'blackhole');
            CREATE QUERY timed AS INSERT INTO discarded\n{streamed(sql)}
            AWAIT timed;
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
