"""Flight SQL, through the ADBC driver."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi

from harness.process import Server


@pytest.fixture
def cursor(server: Server) -> Iterator[dbapi.Cursor]:
    with dbapi.connect(f"grpc://{server.address}", autocommit=True) as db, db.cursor() as cursor:
        yield cursor


def test_statement_runs_once_though_nothing_is_fetched(cursor: dbapi.Cursor) -> None:
    cursor.execute("CREATE TABLE t (n INT)")
    cursor.execute("INSERT INTO t VALUES (1), (2)")
    cursor.executescript("SET timezone = 'Asia/Tokyo'; INSERT INTO t VALUES (3)")
    cursor.execute("SELECT sum(n), hour(timestamp_seconds(0)) FROM t")
    assert cursor.fetchall() == [(6, 9)]


def test_mistake_raises_at_once(cursor: dbapi.Cursor) -> None:
    with pytest.raises(dbapi.ProgrammingError, match="nowhere"):
        cursor.execute("INSERT INTO nowhere VALUES (1)")


def test_parameters_come_back_as_they_went(cursor: dbapi.Cursor) -> None:
    moment = datetime(2024, 3, 5, 6, 7, 8, 123456, UTC)
    values = ("it's \\'; --?", -5, 1.5, True, b"\0\xff", Decimal("1.25"), moment, date(2024, 3, 5))
    cursor.execute("SELECT " + ", ".join(f"? AS c{n}" for n in range(len(values))), values)
    assert cursor.fetchall() == [values]


def test_prepared_statement_is_bound_again(cursor: dbapi.Cursor) -> None:
    cursor.execute("CREATE TABLE t (k STRING, n INT)")
    cursor.executemany("INSERT INTO t VALUES (?, ?)", [("a", 1), ("b", None), ("a", 3)])
    assert cursor.rowcount == 3
    for key, count in [("a", 2), ("b", 1)]:
        cursor.execute("SELECT count(*) FROM t WHERE k = $1", (key,))
        assert cursor.fetchall() == [(count,)]


def test_ingest_modes(cursor: dbapi.Cursor, server: Server) -> None:
    rows = pa.table({"k": pa.array(["a", "b"], pa.large_string()), "tags": [[1], None]})
    assert cursor.adbc_ingest("t", rows) == 2
    with pytest.raises(dbapi.Error, match="already exists"):
        cursor.adbc_ingest("t", rows)
    cursor.adbc_ingest("t", rows, mode="append")
    assert server.value("SELECT count(*) FROM t") == 4
    cursor.adbc_ingest("t", pa.table({"n": [7]}), mode="replace")
    assert server.rows("SELECT * FROM t") == [(7,)]


def test_catalog(cursor: dbapi.Cursor, server: Server) -> None:
    server.run("CREATE TABLE t (n INT)", "CREATE VIEW v AS SELECT n + 1 AS m FROM t")
    db = cursor.connection
    assert db.adbc_get_info()["vendor_name"] == "rillway"
    [catalog] = db.adbc_get_objects().read_all().to_pylist()
    [schema] = catalog["catalog_db_schemas"]
    tables = {table["table_name"]: table["table_type"] for table in schema["db_schema_tables"]}
    assert tables == {"t": "TABLE", "v": "VIEW"}
    assert db.adbc_get_table_schema("v").names == ["m"]


def test_stream(cursor: dbapi.Cursor, server: Server) -> None:
    server.run("CREATE TABLE t (n INT)")
    cursor.execute("SELECT n FROM t EMIT APPEND")
    with cursor.fetch_record_batch() as reader:
        for n in (1, 2):
            server.insert("t", (n,))
            assert next(batch for batch in reader if len(batch)).to_pylist() == [{"n": n}]


def test_cancel_ends_a_stream_and_keeps_the_connection(
    cursor: dbapi.Cursor, server: Server
) -> None:
    server.run("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1)")
    cursor.execute("SELECT n FROM t EMIT APPEND")
    assert cursor.fetchone() == (1,)
    cursor.adbc_cancel()
    with pytest.raises((dbapi.Error, OSError), match="(?i)cancel"):
        cursor.fetchall()
    cursor.execute("SELECT count(*) FROM t")
    assert cursor.fetchall() == [(1,)]


def test_rows_of_parameters_go_in_together(cursor: dbapi.Cursor, server: Server) -> None:
    cursor.execute("CREATE TABLE t (n TINYINT)")
    with pytest.raises(dbapi.Error, match="128"):
        cursor.executemany("INSERT INTO t VALUES (?)", [(n,) for n in range(129)])
    assert server.rows("SELECT * FROM t") == []


@pytest.mark.parametrize(
    ("sql", "types"),
    [
        ("INSERT INTO t (d, n) VALUES (?, ?)", [pa.date32(), pa.int16()]),
        ("UPDATE t SET d = $2 WHERE n IN ($1, 0)", [pa.int16(), pa.date32()]),
        ("DELETE FROM t WHERE d BETWEEN ? AND ?", [pa.date32(), pa.date32()]),
        ("SELECT ? FROM t WHERE n > ? EMIT CHANGES", [pa.string(), pa.int16()]),
    ],
)
def test_parameters_have_types(cursor: dbapi.Cursor, sql: str, types: list[pa.DataType]) -> None:
    cursor.execute("CREATE TABLE t (n SMALLINT PRIMARY KEY, d DATE)")
    assert cursor.adbc_prepare(sql).types == types
