"""Nexmark's bids in each format, and the query that reads all of their columns."""

from dataclasses import dataclass
from pathlib import Path

import duckdb
from pyarrow import orc

from nexmark.dataset import TABLES

COLUMNS = TABLES["bid"]
TYPES = dict(column.split() for column in COLUMNS.split(", "))


@dataclass(frozen=True)
class Format:
    name: str
    format: str
    compression: str = "uncompressed"

    def file(self, folder: Path) -> Path:
        return folder / f"bids.{self.name}"

    def table(self, name: str, path: Path, writing: bool = False) -> str:
        columns = "" if self.format == "text" else f"({COLUMNS})"
        compression = f", compression = '{self.compression}'" if writing else ""
        options = f"connector = 'files', path = '{path}', format = '{self.format}'{compression}"
        return f"CREATE TABLE {name} {columns} WITH ({options})"

    def totals(self, byte_length: str, seconds: str) -> str:
        """No engine can answer this from a file's statistics."""
        if self.format == "text":
            return f"count(*), sum({byte_length}(value))"
        measure = {"BIGINT": "", "STRING": byte_length, "TIMESTAMP": seconds}
        return ", ".join(["count(*)", *(f"sum({measure[t]}({name}))" for name, t in TYPES.items())])

    def duckdb_scan(self, path: Path) -> str:
        """With the columns given, so that DuckDB spends no time on finding them."""
        plain = "header = false, auto_detect = false"
        return {
            "csv": f"read_csv('{path}', columns = {TYPES}, {plain})",
            "text": f"read_csv('{path}', columns = {{value: 'STRING'}}, {plain}, sep = '|')",
            "json": f"read_ndjson('{path}', columns = {TYPES})",
            "parquet": f"read_parquet('{path}')",
        }[self.format]

    def duckdb_copy(self, rows: str, path: Path) -> str:
        format = "csv" if self.format == "text" else self.format
        header = ", HEADER false" if format == "csv" else ""
        return (
            f"COPY ({rows}) TO '{path}' (FORMAT {format}, COMPRESSION {self.compression}{header})"
        )

    def generate(self, folder: Path, bids: Path) -> None:
        """Writes the file, unless it is there."""
        if self.file(folder).exists():
            return
        partial = folder / "partial"
        rows = f"FROM read_ndjson('{bids}/*.json', columns = {TYPES})"
        with duckdb.connect() as db:
            if self.format == "orc":
                orc.write_table(db.sql(rows).to_arrow_table(), partial, compression="snappy")
            else:
                db.execute(self.duckdb_copy(rows, partial))
        partial.rename(self.file(folder))


FORMATS = {
    format.name: format
    for format in (
        Format("csv", "csv"),
        Format("json", "json"),
        Format("txt", "text"),
        Format("csv.gz", "csv", "gzip"),
        Format("json.zst", "json", "zstd"),
        Format("parquet", "parquet", "snappy"),
        Format("orc", "orc"),
    )
}
