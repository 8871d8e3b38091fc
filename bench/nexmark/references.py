"""What no stream should be expected to beat: DuckDB's batch answer, and tokenizing alone."""

import os
import tempfile
from dataclasses import replace
from math import inf
from pathlib import Path

import duckdb

from nexmark import usage
from nexmark.dataset import ALL_TABLES, LANES, annotation, file_format, lane_paths
from nexmark.engine import QueryFailed, Sample


def read_json(table: str, files: Path) -> str:
    columns = dict(column.split() for column in ALL_TABLES[table].split(", "))
    return f"read_ndjson('{files}', columns = {columns})"


def connect(data: Path) -> duckdb.DuckDBPyConnection:
    """A database whose views read the data set's files."""
    db = duckdb.connect(config={"threads": LANES})
    db.execute("SET enable_progress_bar = false")
    for table in ALL_TABLES:
        files = data / table / "*"
        is_json = file_format(data) == "json"
        rows = read_json(table, files) if is_json else f"read_parquet('{files}')"
        db.execute(f"CREATE VIEW {table} AS FROM {rows}")
    return db


class DuckDB:
    pid: int | None = None

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch

    def time(self, sql: str, data: Path, limit: float = inf) -> Sample:
        with connect(data) as db, tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            statement = f"EXPLAIN ANALYZE {sql}"  # Computes every row, and discards it.
            if partitions := annotation(sql, "partitions"):
                statement = f"COPY ({sql}) TO '{folder}' (FORMAT csv, PARTITION_BY ({partitions}))"
            return usage.of_work(os.getpid(), lambda: db.execute(statement).fetchall())


class Tokenizer:
    """Walks the bids' JSON, whatever the query."""

    pid: int | None = None

    def __init__(self, scratch: Path, rillway: Path) -> None:
        self.output = scratch / "records"
        self.binary = rillway.parent / "examples" / "tokenize"

    def time(self, sql: str, data: Path, limit: float = inf) -> Sample:
        if not self.binary.exists():
            raise QueryFailed(f"no {self.binary}: run `cargo build --release --example tokenize`")
        used = usage.of_command([self.binary, *lane_paths(data, "bid")], self.output)
        return replace(used, rows_out=int(self.output.read_text()))
