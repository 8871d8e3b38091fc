"""The inputs, which DuckDB generates. The same size always gives the same rows."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

import duckdb

from harness.values import type_name


@dataclass(frozen=True)
class Dataset:
    name: str
    select: str
    """A select list over `id`, which counts from 0, and `total`, the number of rows."""
    format: str = "parquet"
    rows_per_file: int | None = None

    def stored_as(self, format: str) -> "Dataset":
        return replace(self, format=format)

    def _query(self, rows: int) -> str:
        return f"SELECT {self.select} FROM (SELECT range AS id, {rows} AS total FROM range({rows}))"

    @cached_property
    def _empty(self) -> duckdb.DuckDBPyRelation:
        return duckdb.default_connection().sql(self._query(0))

    @cached_property
    def columns(self) -> str:
        schema = self._empty.to_arrow_table().schema
        # DuckDB's plain TIMESTAMP has no zone, and both engines run in UTC.
        columns = ", ".join(f"{field.name} {type_name(field.type)}" for field in schema)
        return columns.replace("timestamp_ntz", "timestamp")

    def options(self, folder: Path, *more: str) -> str:
        options = ["connector = 'files'", f"path = '{folder}'", f"format = '{self.format}'", *more]
        return f"WITH ({', '.join(options)})"

    def scan(self, folder: Path) -> str:
        """For DuckDB, with the columns given, so that it spends no time on finding them."""
        types = dict(zip(self._empty.columns, map(str, self._empty.types), strict=True))
        files = f"'{folder}/**/*.{self.format}'"
        return {
            "parquet": f"read_parquet({files})",
            "json": f"read_ndjson({files}, columns = {types})",
            "csv": f"read_csv({files}, columns = {types}, header = false, auto_detect = false)",
        }[self.format]

    def copy(self, rows: str, path: Path, *more: str) -> str:
        header = ["HEADER false"] if self.format == "csv" else []
        options = ", ".join([f"FORMAT {self.format}", *header, *more])
        return f"COPY ({rows}) TO '{path}' ({options})"

    def generate(self, cache: Path, rows: int) -> Path:
        """The folder of the files, which are written unless they are there."""
        version = zlib.crc32(repr(self).encode())
        folder = cache / f"{self.name}-{self.format}-{rows}-{version:08x}"
        if folder.exists():
            return folder
        partial = Path(mkdtemp(prefix="partial-", dir=cache))
        whole = partial / f"rows.{self.format}"
        with duckdb.connect() as db:
            db.execute("SET enable_progress_bar = false")
            db.execute(self.copy(self._query(rows), whole))
        if self.rows_per_file:
            split(whole, self.rows_per_file)
        return partial.rename(folder)


def split(file: Path, size: int) -> None:
    lines = file.read_bytes().splitlines(keepends=True)
    for start in range(0, len(lines), size):
        file.with_stem(f"{start:09}").write_bytes(b"".join(lines[start : start + size]))
    file.unlink()


def number(below: int, seed: int) -> str:
    return f"(hash(id * 1009 + {seed}) % {below})::BIGINT"


def word(seed: int, words: str = "pump valve boiler Turbine fan Chiller meter relay") -> str:
    return f"{words.split()}[1 + {number(len(words.split()), seed)}]"


def phrase(*parts: str) -> str:
    return f"concat_ws(' ', {', '.join(parts)})"


START = "TIMESTAMP '2026-01-01'"
FOREIGN = "Zürich 東京都 Москва naïve ελλάδα 🙂🙂 São القاهرة"
ESCAPED = r"""['say "so"', 'C:\dir\file', 'a' || chr(10) || 'b', 'c' || chr(9) || chr(1)]"""

READINGS = Dataset(
    "readings",
    f"""id, 'device-' || {number(10_000, 1)} AS device, {number(100, 2)}::INT AS site,
    {number(1_000_000, 3)} / 100 AS reading, {START} + to_milliseconds(id * 10) AS ts,
    {phrase(word(4), word(5), number(100_000, 6), word(7))} AS note""",
)
# The last row's time moves the watermark past every other row.
CLOSED = Dataset(
    "closed",
    f"""id, {number(10_000, 1)} AS k, {number(1_000_000, 2)} AS v,
    {START} + to_milliseconds(id * 10) + to_days(if(id = total - 1, 9, 0)) AS ts""",
)
DISORDERED = Dataset(
    "disordered",
    f"""id, {number(10_000, 1)} AS k, {number(1_000_000, 2)} AS v,
    {START} + to_milliseconds(id * 10 + {number(3_600_000, 3)}) AS ts""",
)
KEYS = Dataset("keys", f"id * 2654435761 % 4294967311 AS k, {number(1000, 1)} AS v, 7 AS one")
LONG_KEYS = Dataset(
    "long-keys",
    "repeat('/a/shared/prefix', 14) || md5((hash(id) % (total // 4))::STRING) AS k, id AS v",
)
WIDE = Dataset(
    "wide",
    ", ".join(
        f"{number(10**6, n)} AS count_{n}, {number(10**6, n)} / 8 AS level_{n}, "
        f"{word(n)} AS label_{n}, {number(2, n)} = 0 AS flag_{n}"
        for n in range(50)
    ),
    "json",
)
NESTED = Dataset(
    "nested",
    f"""id,
    {{name: {word(1)}, address: {{city: {word(2)}, geo: {{x: {number(360, 3)}}}}}}} AS buyer,
    [{{sku: {word(4)}, units: n, tags: [{word(5)}, 'new']}} FOR n IN range(1, 2 + id % 5)] AS lines,
    MAP {{'source': {word(6)}, 'tier': {word(7)}}} AS labels""",
    "json",
)
ESCAPES = Dataset(
    "escapes", f"id, {phrase(*(f'{ESCAPED}[1 + {number(4, n)}]' for n in range(8)))} AS note"
)
NON_ASCII = Dataset("non-ascii", f"id, {phrase(*(word(n, FOREIGN) for n in range(8)))} AS note")
ARGUMENTS = Dataset(
    "arguments",
    f"""id, {number(10**9, 1)} AS n, {number(10**7, 2)} / 1000 + 1 AS x,
    ({number(10**8, 3)} / 100 + 1)::DECIMAL(12, 2) AS price,
    ({number(10**4, 4)} / 10000 + 1)::DECIMAL(6, 4) AS rate,
    {START} + to_seconds({number(10**8, 5)}) AS ts, ts::DATE AS d,
    {phrase(word(6), word(7), number(100_000, 8), word(9))} AS s,
    {phrase(word(6, FOREIGN), word(7), word(9, FOREIGN))} AS u,
    'https://' || {word(10)} || '.example.com/items/' || id || '?page=' || n % 50 AS url,
    n::STRING AS n_text, x::STRING AS x_text, ts::STRING AS ts_text,
    [(hash(id * 31 + i) % 20)::BIGINT FOR i IN range(8)] AS xs,
    MAP {{'a': n, 'b': id, 'c': 3::BIGINT}} AS m,
    to_json({{id: id, tags: [s, 'b'], owner: {{name: s, age: n % 90}}}})::STRING AS doc""",
)
