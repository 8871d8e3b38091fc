"""The layout of a generated data set, and the query files that run over it."""

import re
from pathlib import Path

LANES = 2
HEAP_MB = 6144
# The fewest that a timed run should take.
CHECKPOINTS = 3
WATERMARK_SECONDS = 4
MANIFEST = "manifest.json"

# Type names that rillway, Flink and DuckDB all accept.
TABLES: dict[str, str] = {
    "person": "id BIGINT, name STRING, email_address STRING, credit_card STRING, city STRING, "
    "state STRING, date_time TIMESTAMP, extra STRING",
    "auction": "id BIGINT, item_name STRING, description STRING, initial_bid BIGINT, "
    "reserve BIGINT, date_time TIMESTAMP, expires TIMESTAMP, seller BIGINT, category BIGINT, "
    "extra STRING",
    "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, "
    "date_time TIMESTAMP, extra STRING",
}

# A small fixed table with no event time, for q13 to look keys up in.
SIDE_TABLE, SIDE_COLUMNS, SIDE_ROWS = "side_input", "side_key BIGINT, side_value STRING", 10_000
ALL_TABLES = TABLES | {SIDE_TABLE: SIDE_COLUMNS}


def file_format(data: Path) -> str:
    return "parquet" if data.suffix == ".parquet" else "json"


def lane_paths(data: Path, table: str) -> list[Path]:
    return [data / table / f"lane-{lane}.{file_format(data)}" for lane in range(LANES)]


def load_queries(dialect: str) -> dict[str, str]:
    """Splits queries/DIALECT.sql at its `-- query: NAME` lines."""
    text = (Path(__file__).parent / "queries" / f"{dialect}.sql").read_text()
    parts = re.split(r"^-- query: (\w+)\n", text, flags=re.MULTILINE)[1:]
    return {
        name: sql.strip().rstrip(";") for name, sql in zip(parts[::2], parts[1::2], strict=True)
    }


def annotation(sql: str, key: str) -> str | None:
    """Reads a query's `-- KEY: value` line."""
    found = re.search(rf"^-- {key}: (.+)$", sql, flags=re.MULTILINE)
    return found[1] if found else None
