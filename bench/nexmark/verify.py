"""DuckDB's answers, and how an engine's rows differ from them."""

import json
from pathlib import Path
from zlib import crc32

from nexmark.copies import as_parquet
from nexmark.dataset import WATERMARK_SECONDS, annotation, load_queries
from nexmark.references import connect


class Oracle:
    def __init__(self, data: Path) -> None:
        self.queries = load_queries("duckdb")
        self.db = connect(as_parquet(data))
        self.counts = data / "counts"
        self.counts.mkdir(exist_ok=True)

    def _count(self, sql: str) -> int:
        return int(self.db.sql(f"SELECT COUNT(*) FROM ({sql})").fetchall()[0][0])

    def _answer(self, query: str, closes_all_windows: bool) -> str:
        """Flink closes every window when its input ends. The others leave the last ones open."""
        sql = self.queries[query]
        if closes_all_windows or "window_end" not in self.db.sql(sql).columns:
            return sql
        tables = (annotation(sql, "clock") or "bid").split()
        newest = ", ".join(f"(SELECT MAX(date_time) FROM {table})" for table in tables)
        watermark = f"least({newest}) - INTERVAL {WATERMARK_SECONDS} SECOND"
        return f"SELECT * FROM ({sql}) WHERE window_end <= {watermark}"

    def closed_rows(self, query: str) -> int:
        answer = self._answer(query, closes_all_windows=False)
        known = self.counts / f"{query}-{crc32(answer.encode())}"
        if not known.exists():
            known.write_text(str(self._count(answer)))
        return int(known.read_text())

    def _load(self, changes: Path) -> int:
        """Fills `actual`, typed like `expected`. Returns how many retractions had no row."""
        described = self.db.sql("DESCRIBE expected").fetchall()
        shape = json.dumps({name: kind for name, kind, *_ in described})
        added, removed = (
            f"SELECT unnest(from_json_strict(json, '{shape}')) "
            f"FROM read_ndjson_objects('{changes}') "
            f"WHERE coalesce((json ->> '_diff')::INT, 1) = {diff}"
            for diff in (1, -1)
        )
        self.db.execute(f"CREATE OR REPLACE TABLE actual AS {added} EXCEPT ALL {removed}")
        return self._count(f"{removed} EXCEPT ALL {added}")

    def difference(self, query: str, changes: Path, closes_all_windows: bool) -> str | None:
        """What is wrong with an engine's rows, if anything."""
        sql = self.queries[query]
        answer = self._answer(query, closes_all_windows)
        self.db.execute(f"CREATE OR REPLACE TABLE expected AS {answer}")
        wrong = self._load(changes)

        columns = annotation(sql, "compare")
        if columns:  # Ties may go either way, but every row must still be a whole, real bid.
            bid_columns = ", ".join(self.db.sql("FROM bid").columns)
            wrong += self._count(f"SELECT {bid_columns} FROM actual EXCEPT ALL FROM bid")
        expected, actual = (f"SELECT {columns or '*'} FROM {t}" for t in ("expected", "actual"))
        if fold := annotation(sql, "fold"):
            actual = f"SELECT {fold} FROM actual GROUP BY ALL"
        rows = self._count(expected)
        if rows == 0:
            return "the right answer is empty, which proves nothing: use more events"
        missing = self._count(f"{expected} EXCEPT ALL {actual}")
        wrong += self._count(f"{actual} EXCEPT ALL {expected}")
        return f"{missing} of {rows} rows missing, {wrong} wrong" if missing or wrong else None
