"""The Python package: statements, parameters, inserts and errors."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rillway
from harness.fixed_port import FixedPortServer
from harness.kafka import free_ports
from harness.process import Server
from harness.secured import FULL, READ_ONLY, SecuredServer

ROWS = [{"k": "a", "n": 1}, {"k": "b", "n": None}]


@pytest.fixture
def db(server: Server) -> Iterator[rillway.Connection]:
    with rillway.connect(server.address) as db:
        db.sql("CREATE TABLE t (k STRING, n INT)")
        yield db


def test_results_as_arrow_pandas_and_polars(db: rillway.Connection) -> None:
    assert db.sql("INSERT INTO t VALUES ('a', 1), ('b', NULL)").num_columns == 0
    query = "SELECT * FROM t ORDER BY k"
    assert db.sql(query).to_pylist() == ROWS
    assert db.sql(query, to="polars").to_dicts() == ROWS
    assert db.sql(query, to="pandas")["k"].tolist() == ["a", "b"]
    assert db.sql("SELECT * FROM t WHERE false").schema.types == [pa.string(), pa.int32()]
    assert db.sql("SELECT * FROM t EMIT APPEND TRIGGER AVAILABLE NOW").to_pylist() == ROWS


def test_parameters_come_back_as_they_went(db: rillway.Connection) -> None:
    values = [
        *("'; DROP TABLE t; --\\", "$1 ? \0 東京" * 100, "", b"\0\xff", None, True),
        *(-(2**63), 2**63 - 1, 0.1, float("-inf"), Decimal("-1.250"), date(1, 2, 3)),
        datetime(2024, 3, 5, 6, 7, 8, 123456),
        datetime(2024, 3, 5, 6, 7, 8, tzinfo=ZoneInfo("Asia/Kolkata")),
        *(timedelta(days=-2, microseconds=5), [], ["a", None, "'"], {"x": 1, "y`": [2.5]}),
    ]
    found = db.sql("SELECT " + ", ".join(f"? AS c{n}" for n in range(len(values))), values)
    assert [column[0].as_py() for column in found.columns] == values
    pairs = pa.scalar([("a", 1)], pa.map_(pa.string(), pa.int32()))
    assert db.sql("SELECT $2['a'] + $1 + $1 AS n", [10, pairs]).to_pylist() == [{"n": 21}]


def test_wrong_parameters_are_refused(db: rillway.Connection) -> None:
    with pytest.raises(rillway.InvalidRequest, match="2 parameters, and 1 values"):
        db.sql("INSERT INTO t VALUES (?, ?)", ["a"])
    with pytest.raises(TypeError, match="a list or a tuple"):
        db.sql("INSERT INTO t VALUES (?, ?)", "a1")
    assert db.sql("SELECT * FROM t").num_rows == 0


def test_insert_takes_each_kind_of_data(db: rillway.Connection) -> None:
    table = pa.Table.from_pylist(ROWS)
    kinds = [
        *(table, table.to_batches()[0], table.to_reader(), pl.DataFrame(ROWS)),
        *(pd.DataFrame(ROWS, index=[7, 3]), pd.DataFrame(ROWS).set_index("k")),
        *([{"k": "b"}, {"N": 1, "k": "a"}], {"n": [1, None], "k": ["a", "b"]}),
    ]
    assert [db.insert("t", data) for data in kinds] == [2] * len(kinds)
    assert db.insert("t", []) == 0
    found = db.sql("SELECT *, count(*) AS copies FROM t GROUP BY k, n ORDER BY k")
    assert found.to_pylist() == [row | {"copies": len(kinds)} for row in ROWS]


def test_insert_larger_than_a_message(db: rillway.Connection) -> None:
    rows = pl.DataFrame({"k": [f"{n:100000}" for n in range(400)], "n": range(400)})
    assert db.insert("t", rows) == 400
    assert db.sql("SELECT * FROM t ORDER BY n")["n"].to_pylist() == list(range(400))


def test_insert_of_nested_and_categorical_polars_columns(db: rillway.Connection) -> None:
    db.sql("CREATE TABLE u (kind STRING, items ARRAY<STRUCT<name: STRING, data: BINARY>>)")
    rows = [{"kind": "a", "items": [{"name": "b", "data": b"c"}]}]
    db.insert("u", pl.DataFrame(rows, schema_overrides={"kind": pl.Categorical}))
    assert db.sql("SELECT * FROM u").to_pylist() == rows


def test_insert_that_does_not_fit_changes_nothing(db: rillway.Connection) -> None:
    chunks = pa.table({"n": pa.chunked_array([[1]] * 50 + [[2**40]])})
    with pytest.raises(rillway.InvalidRequest, match=r'^table "t": column "n": .* does not fit'):
        db.insert("t", chunks)
    with pytest.raises(rillway.InvalidRequest, match='no column "size"'):
        db.insert("t", pa.table({"size": range(5_000_000)}))
    with pytest.raises(TypeError, match="cannot insert this list"):
        db.insert("t", [("a", 1)])
    assert db.sql("SELECT * FROM t").num_rows == 0


@pytest.mark.parametrize(
    ("sql", "kind", "message"),
    [
        ("SELECT * FROM u", rillway.NotFound, '"u" does not exist.'),
        ("SELEC 1", rillway.InvalidRequest, "did you mean SELECT?"),
        ("CREATE TABLE t (n INT)", rillway.AlreadyExists, "Use CREATE OR REPLACE."),
        ("SELECT * FROM t EMIT APPEND", rillway.InvalidRequest, "read it as a stream"),
    ],
)
def test_errors_have_the_servers_message_and_no_more(
    db: rillway.Connection, sql: str, kind: type[Exception], message: str
) -> None:
    with pytest.raises(kind) as caught:
        db.sql(sql)
    assert message in str(caught.value)
    assert "gRPC" not in str(caught.value) and "Flight" not in str(caught.value)


def test_notices_go_to_the_log(db: rillway.Connection, caplog: pytest.LogCaptureFixture) -> None:
    db.sql("CREATE TABLE b WITH (connector = 'blackhole', checkpointLocation = 'x')")
    [(name, level, text)] = caplog.record_tuples
    assert (name, level) == ("rillway", logging.WARNING) and "checkpointLocation" in text


def test_threads_share_a_connection(db: rillway.Connection) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: db.sql("INSERT INTO t VALUES ('a', ?)", [n]), range(40)))
    assert db.sql("SELECT sum(n) AS s FROM t").to_pylist() == [{"s": sum(range(40))}]


def test_missing_server_and_wrong_address() -> None:
    [port] = free_ports(1)
    with pytest.raises(rillway.Unavailable, match=f"127.0.0.1:{port}.*rillway serve"):
        rillway.connect(f"127.0.0.1:{port}")
    for address in ("127.0.0.1", "127.0.0.1:port", "ftp://127.0.0.1:1", "127.0.0.1:99999"):
        with pytest.raises(ValueError, match="HOST:PORT"):
            rillway.connect(address)


def test_time_zone_outlasts_a_restart(tmp_path: Path) -> None:
    with FixedPortServer(tmp_path) as server, rillway.connect(server.address) as db:
        db.sql("SET timezone = 'Asia/Tokyo'; CREATE TABLE t (ts TIMESTAMP)")
        server.restart()
        db.subscribe("t").close()  # Returns once the connection is back.
        db.insert("t", [{"ts": datetime(1970, 1, 1, 9)}])
        found = db.sql("SELECT ts, hour(ts) AS h FROM t").to_pylist()
        assert found == [{"ts": datetime(1970, 1, 1, tzinfo=UTC), "h": 9}]
        with pytest.raises(rillway.InvalidRequest, match="Europe/Paris"):
            rillway.connect(server.address, timezone="Europe/Pariss")


def test_tls_and_tokens(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    with SecuredServer(tmp_path) as server:
        with rillway.connect(server.address, token=FULL, tls_ca=server.certificate) as db:
            db.sql("CREATE TABLE t (n INT)")
            db.insert("t", {"n": [1]})
        with pytest.raises(rillway.Unavailable, match="TLS"):
            rillway.connect(server.address, token=FULL, tls=True)
        monkeypatch.setenv("RILLWAY_CONNECT", server.address)
        monkeypatch.setenv("RILLWAY_TLS_CA", str(server.certificate))
        monkeypatch.setenv("RILLWAY_TOKEN", READ_ONLY)
        with pytest.raises(rillway.AccessDenied):
            rillway.connect(token="not-the-token")
        with rillway.connect() as db:
            with pytest.raises(rillway.AccessDenied):
                db.insert("t", {"n": [2]})
            assert db.sql("SELECT * FROM t WHERE n > ?", [0]).to_pylist() == [{"n": 1}]
