"""Parquet and ORC files, as pyarrow writes them."""

from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from harness.files import files, write
from harness.process import Server
from harness.values import rows_of
from harness.waiting import wait_until_equal

pytestmark = pytest.mark.parametrize("format", ["parquet", "orc"])


def encode(table: pa.Table, format: str, **options: Any) -> bytes:
    buffer = pa.BufferOutputStream()
    (pq if format == "parquet" else orc).write_table(table, buffer, **options)
    return bytes(buffer.getvalue())


def store(path: Path, format: str, **columns: Any) -> Path:
    return write(path, encode(pa.table(columns), format, compression="zstd"))


def test_every_type_is_inferred_and_read(server: Server, format: str) -> None:
    instant = pa.timestamp("us", "UTC")
    table = pa.table(
        {
            "tiny": pa.array([1, None], pa.int8()),
            "real": pa.array([1.5, None], pa.float32()),
            "text": ["é", None],
            "bytes": [b"\xff", None],
            "flag": [True, None],
            "day": [date(2026, 1, 31), None],
            "at": pa.array([datetime(2026, 1, 31, 1, 2, 3, 456789, UTC), None], instant),
            "money": [Decimal("12.50"), None],
            "list": [[1, None], None],
            "pairs": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int32())),
            "nested": [{"a": 1, "b": ["x"]}, None],
        }
    )
    write(server.home / "in/k=7/a", encode(table, format))
    server.run(f"CREATE TABLE t {files('in', format)}")
    assert server.rows("SELECT * FROM t") == [(*row, 7) for row in rows_of(table)]
    assert server.rows("SELECT nested.b[0], tiny FROM t EMIT APPEND TRIGGER ONCE") == [
        ("x", 1),
        (None, None),
    ]


def test_timestamps_as_spark_stores_them(server: Server, format: str) -> None:
    year = 9999 if format == "parquet" else 2200
    times = pa.array([datetime(year, 12, 31), datetime(1960, 1, 1)], pa.timestamp("us"))
    int96 = {"use_deprecated_int96_timestamps": True} if format == "parquet" else {}
    write(server.home / "a", encode(pa.table({"at": times}), format, **int96))
    server.run(f"CREATE TABLE t {files('a', format)}")
    assert server.table("SELECT * FROM t").schema.types == [pa.timestamp("us", "UTC")]
    assert server.rows("SELECT year(at) FROM t") == [(year,), (1960,)]


def test_columns_are_matched_by_name(server: Server, format: str) -> None:
    store(server.home / "in/a", format, S=[{"b": 1, "A": 2}], N=pa.array([1], pa.int16()))
    store(server.home / "in/b", format, n=[2], other=["x"])
    columns = "n BIGINT, s STRUCT<a: INT, c: INT>, file STRING METADATA FROM 'file_name'"
    server.run(f"CREATE TABLE t ({columns}) {files('in', format)}")
    assert server.rows("SELECT * FROM t ORDER BY n") == [
        (1, {"a": 2, "c": None}, "a"),
        (2, None, "b"),
    ]


def test_a_large_group_is_read_in_slices(server: Server, format: str) -> None:
    count = 600_000 if format == "parquet" else 4_300_000
    numbers = pa.array(range(count))
    options = {"row_group_size": count} if format == "parquet" else {"stripe_size": 1 << 30}
    write(server.home / "a", encode(pa.table({"n": numbers}), format, **options))
    server.run(f"CREATE TABLE t {files('a', format)}")
    assert server.rows("SELECT count(*), sum(n) FROM t") == [(count, sum(range(count)))]
    assert server.value("SELECT count(*) FROM t") == count


def test_a_bad_row_is_named_and_can_be_set_aside(server: Server, format: str) -> None:
    store(server.home / "a", format, n=[1, 1 << 40, None, 0, 2], s=list("abcde"))
    options = files("a", format, "on_error = 'dead_letter'")
    server.run(
        f"CREATE TABLE t (n INT NOT NULL, s STRING) {options}",
        "CREATE MATERIALIZED VIEW v AS SELECT 2 DIV n FROM t",
        "FLUSH",
    )
    assert sorted(server.rows("SELECT * FROM v")) == [(1,), (2,)]
    rejected = server.rows("SELECT position, reason, row FROM rillway.rejected_rows ORDER BY 1")
    assert [position for position, *_ in rejected] == ["a, row 2", "a, row 3", "a, row 4"]
    assert "1099511627776" in rejected[0][1] and "NOT NULL" in rejected[1][1]
    assert rejected[2][2] == '{"n":0,"s":"d"}'


def test_bad_rows_deep_in_a_group_are_named(server: Server, format: str) -> None:
    numbers = [1] * 20_000
    numbers[5000], numbers[9000], numbers[19_999] = 1 << 40, 0, 0
    store(server.home / "a", format, n=numbers)
    options = files("a", format, "on_error = 'dead_letter'")
    server.run(
        f"CREATE TABLE t (n INT) {options}",
        "CREATE MATERIALIZED VIEW v AS SELECT sum(1 DIV n) FROM t",
        "FLUSH",
    )
    assert server.rows("SELECT * FROM v") == [(19_997,)]
    rejected = server.rows("SELECT position FROM rillway.rejected_rows")
    assert sorted(rejected) == [("a, row 20000",), ("a, row 5001",), ("a, row 9001",)]


def test_a_bad_file_is_named(server: Server, format: str) -> None:
    server.run(f"CREATE TABLE t (n INT) {files('a', format)}")
    for content, cause in [
        (b"n\n1\n", "damaged or cut short"),
        (encode(pa.table({"n": [1]}), format)[:-5], "damaged"),
        (encode(pa.table({"n": ["1"]}), format), 'column "n": the file stores a STRING'),
        (encode(pa.table({"m": [1]}), format), "none of the table's columns"),
    ]:
        write(server.home / "a", content)
        message = str(server.error("SELECT * FROM t"))
        assert "cannot read a: " in message and cause in message, message


def test_a_stream_waits_for_the_footer_and_reads_each_file_once(
    server: Server, format: str
) -> None:
    whole = encode(pa.table({"n": [100]}), format)
    growing = write(server.home / "in/growing", whole[:20])
    for n in range(12):
        store(server.home / f"in/{n}", format, n=[1])
    server.run(
        f"CREATE TABLE t (n BIGINT) {files('in', format)}",
        "CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t",
    )
    wait_until_equal(lambda: server.rows("SELECT * FROM v"), [(12,)])
    write(growing, whole)
    server.crash()
    server.run("FLUSH")
    assert server.rows("SELECT * FROM v") == [(112,)]
