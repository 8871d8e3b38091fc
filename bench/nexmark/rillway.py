"""Runs each query as a stream, in a `rillway run` process with a new data directory."""

import json
import tempfile
from dataclasses import replace
from math import ceil, inf
from pathlib import Path

import duckdb

from nexmark import usage
from nexmark.dataset import (
    CHECKPOINTS,
    LANES,
    SIDE_COLUMNS,
    SIDE_TABLE,
    TABLES,
    WATERMARK_SECONDS,
    annotation,
    file_format,
)
from nexmark.engine import QueryFailed, Sample

COMMIT_INTERVAL = "commit_interval"


def create_tables(data: Path) -> str:
    watermark = f"WATERMARK FOR date_time AS date_time - INTERVAL '{WATERMARK_SECONDS}' SECOND"
    tables = {table: f"{columns}, {watermark}" for table, columns in TABLES.items()}
    return "".join(
        f"CREATE TABLE {table} ({columns}) "
        f"WITH (connector = 'files', format = '{file_format(data)}', path = '{data / table}');\n"
        for table, columns in (tables | {SIDE_TABLE: SIDE_COLUMNS}).items()
    )


def mode(sql: str) -> str:
    return annotation(sql, "mode") or "APPEND"


def streamed(sql: str) -> str:
    return f"{sql}\nEMIT {mode(sql)} TRIGGER AVAILABLE NOW;\n"


def create_query(sql: str, folder: Path, options: str = "") -> str:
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
        CREATE QUERY timed {options} AS INSERT INTO sink\n{streamed(sql)}
        AWAIT timed;"""


class Rillway:
    pid: int | None = None

    def __init__(self, scratch: Path, binary: Path, workers: int = LANES) -> None:
        self.scratch = scratch
        self.binary = binary
        self.workers = workers

    def _run(self, script: str, output: Path) -> Sample:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            file = Path(folder, "script.sql")
            file.write_text(script)
            options = ["--data-dir", f"{folder}/data", "--workers", str(self.workers)]
            return usage.of_command(
                [self.binary, "run", file, "--format", "json", *options], output
            )

    def _printing(self, sql: str) -> str:
        """Statements that print a query's rows."""
        return streamed(sql)

    def write_changes(self, sql: str, data: Path, output: Path) -> None:
        if not annotation(sql, "partitions"):
            self._run(create_tables(data) + self._printing(sql), output)
            return
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            self._run(create_tables(data) + create_query(sql, Path(folder)), output)
            written = f"read_csv('{folder}/**/*.csv', all_varchar = 1, hive_types_autocast = 0)"
            duckdb.execute(f"COPY (FROM {written}) TO '{output}' (FORMAT json)")

    def _time(self, sql: str, data: Path, options: str) -> Sample:
        output = self.scratch / "counters.json"
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            used = self._run(
                f"""{create_tables(data)}{create_query(sql, Path(folder), options)}
                SELECT commits, rows_out, rows_late, rows_rejected FROM rillway.queries;""",
                output,
            )
        counters = json.loads(output.read_text())
        if counters["rows_late"] or counters["rows_rejected"]:
            raise QueryFailed(f"rows were set aside: {counters}")
        # How many changes lead to a result depends on the steps, so only appends can be counted.
        rows_out = counters["rows_out"] if mode(sql) == "APPEND" else None
        return replace(used, commits=counters["commits"], rows_out=rows_out)

    def time(self, sql: str, data: Path, limit: float = inf) -> Sample:
        """A run that took too few checkpoints is repeated with an interval to suit its length."""
        sample = self._time(sql, data, "")
        if (sample.commits or 0) >= CHECKPOINTS:
            return sample
        interval = ceil(1000 * sample.seconds / (CHECKPOINTS + 1))
        try:
            return self._time(sql, data, f"WITH ({COMMIT_INTERVAL} = '{interval} milliseconds')")
        except QueryFailed as error:
            if COMMIT_INTERVAL not in str(error):
                raise
            return sample  # This build cannot be told. The table names runs with too few.
