"""Writing to real PostgreSQL and MariaDB servers, checked through their own clients."""

from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from faults.crashes import survives_each_stage, survives_kills
from faults.sinks import DatabaseSink
from harness.database import Database, table_name
from harness.mariadb import MariaDb
from harness.postgres import Postgres
from harness.process import Server
from harness.values import Row
from harness.waiting import wait_for

# One row is sent as a statement, and many as a bulk load.
BOTH_PATHS = pytest.mark.parametrize("count", [1, 600], ids=["statement", "bulk"])


class TablePerDevice(DatabaseSink):
    def __init__(self, database: Database) -> None:
        super().__init__(database, "APPEND")
        self.name = f"to_{database.name}_tables"

    def options(self) -> str:
        return self.database.options(dbtable_expr=f"concat('{self.table}_', device % 3)")

    def rows(self, server: Server) -> list[Row]:
        tables = self.database.tables(self.table)
        return [row for table in tables for row in self.database.rows(f"SELECT * FROM {table}")]


class AtLeastOnce(DatabaseSink):
    exactly_once = False

    def __init__(self, database: Database) -> None:
        super().__init__(database, "APPEND")
        self.name = f"to_{database.name}_at_least_once"

    def options(self) -> str:
        return self.database.options(dbtable=self.table, delivery="at_least_once")


def test_kills(tmp_path: Path, database: Database) -> None:
    sinks = [DatabaseSink(database, mode) for mode in ("APPEND", "CHANGES", "COMPLETE")]
    survives_kills(tmp_path, *sinks, TablePerDevice(database), AtLeastOnce(database), kills=4)


def test_crash_at_each_stage(tmp_path: Path, database: Database) -> None:
    survives_each_stage(tmp_path, DatabaseSink(database, "APPEND"))


def stream_into(server: Server, columns: str, options: str, key: str = "", on: str = "") -> None:
    """The query `q` copies the inner table `src` to the table `dst`."""
    server.run(
        f"CREATE TABLE src ({columns}{key})",
        f"CREATE TABLE dst ({columns}{key}) {options}",
        f"CREATE QUERY q {on} AS INSERT INTO dst SELECT * FROM src",
    )


DEAD_LETTER = "WITH (on_error = 'dead_letter')"

EVERY_TYPE = {
    "BOOLEAN": "true",
    "TINYINT": "-128",
    "SMALLINT": "32767",
    "INT": "-2147483648",
    "BIGINT": "9223372036854775807",
    "FLOAT": "1.2345678e-20",
    "DOUBLE": "1.7976931348623157e308",
    "DECIMAL(38,10)": "-1234567890123456789012345678.0123456789",
    "STRING": r"'tab\t line\n return\r quote\' \" back\\slash \\N \\. é 🌊 '",
    "BINARY": "unhex('005c0aff27')",
    "DATE": "'0001-01-01'",
    "TIMESTAMP": "'9999-12-31 23:59:59.999999'",
    "TIMESTAMP_NTZ": "'1969-12-31 23:59:59.000001'",
    "ARRAY<STRING>": r"array('a,b', NULL, 'NULL', '{\"\\\t}', '')",
    "ARRAY<TIMESTAMP>": "array(timestamp_micros(1), NULL)",
    "MAP<STRING, INT>": r"map('k\\\t', 1)",
    "STRUCT<a: DOUBLE, b: ARRAY<INT>>": "named_struct('a', 0.5, 'b', array(1, 2))",
}


@BOTH_PATHS
def test_every_type_comes_back_as_it_went(server: Server, database: Database, count: int) -> None:
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(EVERY_TYPE))
    values = ", ".join(f"CAST({value} AS {kind})" for kind, value in EVERY_TYPE.items())
    nulls = ", ".join(["NULL"] * len(EVERY_TYPE))
    server.run(
        "SET timezone = 'America/St_Johns'",
        f"CREATE TABLE kept ({columns})",
        f"CREATE TABLE dst ({columns}) {database.options(dbtable=table_name())}",
        "SET timezone = 'UTC'",
        f"INSERT INTO kept SELECT {values} FROM range({count})",
        f"INSERT INTO kept VALUES ({nulls})",
        "INSERT INTO dst SELECT * FROM kept",
    )
    went, came = (server.table(f"SELECT * FROM {name} ORDER BY c0") for name in ("kept", "dst"))
    assert came.equals(went), f"{came.slice(1, 1)}\nis not\n{went.slice(1, 1)}"


@BOTH_PATHS
def test_existing_columns_convert_and_keep_defaults(
    server: Server, database: Database, count: int
) -> None:
    table, flag = table_name(), "BIT(1)" if isinstance(database, MariaDb) else "BOOLEAN"
    database.run(
        f"CREATE TABLE {table} (note VARCHAR(9) DEFAULT 'none', \"Price\" DECIMAL(4, 1),"
        f" id UUID, is_new {flag})"
    )
    uuid = "123e4567-e89b-12d3-a456-426614174000"
    options = database.options(dbtable=table)
    server.run(
        f"CREATE TABLE dst (id STRING, price DOUBLE, is_new BOOLEAN) {options}",
        f"INSERT INTO dst SELECT '{uuid}', 2.26, true FROM range({count})",
    )
    found = database.rows(f'SELECT note, "Price", id FROM {table} WHERE is_new')
    assert [tuple(map(str, row)) for row in found] == [("none", "2.3", uuid)] * count
    assert server.rows("SELECT DISTINCT * FROM dst") == [(uuid, 2.3, True)]


@BOTH_PATHS
def test_a_number_fills_bits_and_labels(server: Server, mariadb: MariaDb, count: int) -> None:
    table = table_name()
    mariadb.run(f"CREATE TABLE {table} (five BIT(8), digit BIT(8), label ENUM('3', '2', '1'))")
    server.run(
        f"CREATE TABLE dst (five INT, digit INT, label INT) {mariadb.options(dbtable=table)}",
        f"INSERT INTO dst SELECT 5, ascii('1'), 1 FROM range({count})",
    )
    assert mariadb.rows(f"SELECT * FROM {table}") == [(b"\x05", b"1", "1")] * count
    assert server.rows("SELECT DISTINCT * FROM dst") == [(5, 49, 1)]


@BOTH_PATHS
def test_an_identity_column_takes_its_value(server: Server, postgres: Postgres, count: int) -> None:
    table = table_name()
    postgres.run(f"CREATE TABLE {table} (id INT GENERATED ALWAYS AS IDENTITY)")
    server.run(
        f"CREATE TABLE dst (id INT) {postgres.options(dbtable=table)}",
        f"INSERT INTO dst SELECT 7 FROM range({count})",
    )
    assert postgres.rows(f"SELECT * FROM {table}") == [(7,)] * count


def test_an_array_is_not_written_as_json(server: Server, postgres: Postgres) -> None:
    table = table_name()
    postgres.run(f"CREATE TABLE {table} (tags JSONB)")
    server.run(
        f"CREATE TABLE arrays (tags ARRAY<INT>) {postgres.options(dbtable=table)}",
        f"CREATE TABLE texts (tags STRING) {postgres.options(dbtable=table)}",
        "INSERT INTO texts SELECT to_json(array(1, 2))",
    )
    assert "to_json" in server.refusal("INSERT INTO arrays SELECT CAST(array() AS ARRAY<INT>)")
    assert server.rows("SELECT * FROM arrays") == server.rows("SELECT array(1, 2)")


@pytest.mark.parametrize(
    ("declared", "held", "key", "other"),
    [("FLOAT", "FLOAT4", "1.1", "2"), ("INT", "VARCHAR(9)", "5", "'05'")],
)
def test_a_delete_takes_its_own_row_and_no_other(
    server: Server, database: Database, declared: str, held: str, key: str, other: str
) -> None:
    table = table_name()
    database.run(
        f"CREATE TABLE {table} (k {held} PRIMARY KEY)", f"INSERT INTO {table} VALUES ({other})"
    )
    before = database.rows(f"SELECT * FROM {table}")
    stream_into(server, f"k {declared}", database.options(dbtable=table), ", PRIMARY KEY (k)")
    server.run(f"INSERT INTO src VALUES ({key})", "FLUSH")
    assert len(database.rows(f"SELECT * FROM {table}")) == 2
    server.run("DELETE FROM src WHERE true", "FLUSH")
    assert database.rows(f"SELECT * FROM {table}") == before


def test_a_table_with_no_columns_takes_the_querys(server: Server, database: Database) -> None:
    table = table_name()
    server.run(
        f"CREATE TABLE dst {database.options(dbtable=table)}",
        "INSERT INTO dst SELECT 1 AS id, 'one' AS \"the name\"",
    )
    assert database.rows(f'SELECT id, "the name" FROM {table}') == [(1, "one")]


def test_upserts_and_deletes_follow_a_keyed_table(each_server: Server, database: Database) -> None:
    server, table = each_server, table_name()
    key = ", PRIMARY KEY (name, id)"
    stream_into(server, "id BIGINT, n INT, name STRING", database.options(dbtable=table), key)
    big = 2**53
    for change in (
        f"INSERT INTO src VALUES (1, 1, 'a'), (1, 2, 'A'), (1, 3, 'a '), ({big}, 0, '')",
        f"INSERT INTO src SELECT id, 0, 'it''s' FROM range({big}, {big + 1500})",
        f"INSERT INTO src SELECT id, 1, 'it''s' FROM range({big + 1000}, {big + 2000})",
        "UPDATE src SET n = n + 10 WHERE name = 'A' OR id % 3 = 0",
        "DELETE FROM src WHERE name = 'a' OR (id % 2 = 0 AND id > 1)",
    ):
        server.run(change, "FLUSH")
        expected = sorted(server.rows("SELECT * FROM src"))
        assert sorted(database.rows(f"SELECT * FROM {table}")) == expected


def test_complete_mode_overwrites_even_with_nothing(server: Server, database: Database) -> None:
    table = table_name()
    database.run(f"CREATE TABLE {table} (word TEXT, n INT)", f"INSERT INTO {table} VALUES ('x', 9)")
    server.run(
        "CREATE TABLE src (word STRING)",
        f"CREATE TABLE dst (word STRING, n BIGINT) {database.options(dbtable=table)}",
        "CREATE QUERY q AS INSERT INTO dst"
        " SELECT word, count(*) FROM src GROUP BY word HAVING count(*) < 2 EMIT COMPLETE",
    )
    for expected in ([("a", 1)], []):
        server.run("INSERT INTO src VALUES ('a')", "FLUSH")
        assert database.rows(f"SELECT * FROM {table}") == expected


def test_names_from_rows_stay_names(server: Server, database: Database) -> None:
    prefix = table_name()
    options = database.options(dbtable_expr=f"concat('{prefix}', name, 6 DIV n)")
    stream_into(server, "name STRING, n INT", options, on=DEAD_LETTER)
    odd = ["A", "a", "\"`'; DROP TABLE x; -- \\", "a.b", "é"]
    server.insert("src", *((name, 1) for name in odd), (None, 1), ("x" * 70, 1), ("zero", 0))
    server.run("FLUSH")
    assert database.tables(prefix) == sorted(f"{prefix}{name}6" for name in odd)
    for name in odd:
        quoted = f"{prefix}{name}6".replace('"', '""')
        assert database.rows(f'SELECT * FROM "{quoted}"') == [(name, 1)]
    reasons = [reason for (reason,) in server.rows("SELECT reason FROM rillway.rejected_rows")]
    assert len(reasons) == 3
    for cause in ("dbtable_expr is NULL", "cannot be a name", "by zero"):
        assert [reason for reason in reasons if cause in str(reason)], reasons


def test_a_row_that_changes_its_table_leaves_the_old_one(
    server: Server, database: Database
) -> None:
    prefix = table_name()
    options = database.options(dbtable_expr=f"'{prefix}_' || state")
    stream_into(server, "id INT, state STRING", options, ", PRIMARY KEY (id)")
    server.run("INSERT INTO src VALUES (1, 'open')", "FLUSH")
    server.run("INSERT INTO src VALUES (1, 'done')", "FLUSH")
    assert database.rows(f"SELECT * FROM {prefix}_open") == []
    assert database.rows(f"SELECT * FROM {prefix}_done") == [(1, "done")]


@pytest.mark.parametrize("count", [10, 2000], ids=["statement", "bulk"])
def test_rejected_rows_are_set_aside(server: Server, database: Database, count: int) -> None:
    table = table_name()
    database.run(
        f"CREATE TABLE {table}"
        " (id INT PRIMARY KEY, n SMALLINT CHECK (n > 0), s VARCHAR(3) NOT NULL)"
    )
    stream_into(server, "id INT, n INT, s STRING", database.options(dbtable=table), on=DEAD_LETTER)
    bad = "(3, 1, 'dup'), (-1, 0, 'chk'), (-2, 70000, 'big'), (-3, 1, 'long'), (-4, 1, NULL)"
    server.run(
        "ALTER QUERY q PAUSE",
        f"INSERT INTO src SELECT id, 1, 'ok' FROM range({count})",
        f"INSERT INTO src VALUES {bad}",
        "ALTER QUERY q RESUME",
        "FLUSH",
    )
    assert database.rows(f"SELECT s, count(*) FROM {table} GROUP BY s") == [("ok", count)]
    ids = server.rows("SELECT get_json_object(row, '$.id') FROM rillway.rejected_rows")
    assert sorted(ids) == [("-1",), ("-2",), ("-3",), ("-4",), ("3",)]
    server.wait_for_status("q", rows_out=count, rows_rejected=5)


def test_a_rejected_row_stops_the_query_until_it_is_skipped(
    server: Server, database: Database
) -> None:
    table = table_name()
    database.run(f"CREATE TABLE {table} (id INT PRIMARY KEY, email VARCHAR(9) UNIQUE)")
    options = database.options(dbtable=table)
    stream_into(server, "id INT, email STRING", options, ", PRIMARY KEY (id)")
    server.run(
        "INSERT INTO src VALUES (1, 'a')", "FLUSH", "INSERT INTO src VALUES (2, 'a'), (3, 'c')"
    )
    error = server.wait_for_status("q", status="failed")["error"]
    assert table in error and "unique" in error and "RESUME SKIP" in error
    assert database.rows(f"SELECT * FROM {table}") == [(1, "a")]
    server.run("ALTER QUERY q RESUME SKIP", "FLUSH")
    assert sorted(database.rows(f"SELECT * FROM {table}")) == [(1, "a"), (3, "c")]


def test_a_deferred_constraint_rejects_its_row(server: Server, postgres: Postgres) -> None:
    table = table_name()
    postgres.run(f"CREATE TABLE {table} (id INT UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    stream_into(server, "id INT", postgres.options(dbtable=table), on=DEAD_LETTER)
    server.run("INSERT INTO src VALUES (1), (1), (2)", "FLUSH")
    assert sorted(postgres.rows(f"SELECT * FROM {table}")) == [(1,), (2,)]


def test_a_failed_insert_writes_nothing(server: Server, database: Database) -> None:
    table = table_name()
    database.run(f"CREATE TABLE {table} (id INT CHECK (id < 900), x FLOAT, d DATE)")
    server.run(
        f"CREATE TABLE dst (id INT NOT NULL, x DOUBLE, d DATE) {database.options(dbtable=table)}"
    )
    assert "900" in server.refusal("INSERT INTO dst (id) SELECT id FROM range(1000)")
    assert "cannot be NULL" in server.refusal("INSERT INTO dst (x) VALUES (1)")
    assert "9999" in server.refusal("INSERT INTO dst (id, d) VALUES (1, make_date(10000, 1, 1))")
    if isinstance(database, MariaDb):
        assert "NaN" in server.refusal("INSERT INTO dst (id, x) VALUES (1, double('NaN'))")
    assert database.rows(f"SELECT * FROM {table}") == []


def test_an_insert_larger_than_memory_is_atomic(tmp_path: Path, database: Database) -> None:
    prefix = table_name()
    options = database.options(dbtable_expr=f"concat('{prefix}_', id DIV 10000)")
    database.run(f"CREATE TABLE {prefix}_2 (id INT CHECK (id < 29999), pad TEXT)")
    insert = "INSERT INTO dst SELECT id, repeat('x', 200) FROM range({})"

    def counts() -> list[int]:
        return [database.rows(f"SELECT count(*) FROM {prefix}_{n}")[0][0] for n in range(3)]

    with Server(tmp_path, 1, "--memory", "128MiB") as server:
        server.run(f"CREATE TABLE dst (id INT, pad STRING) {options}")
        assert "29999" in server.refusal(insert.format(30_000))
        assert counts() == [0, 0, 0]
        server.run(insert.format(29_999))
        assert counts() == [10_000, 10_000, 9_999]


def test_a_server_that_takes_no_bulk_load_gets_statements(server: Server, mariadb: MariaDb) -> None:
    table = table_name()
    mariadb.run("SET GLOBAL local_infile = 0")
    try:
        server.run(
            f"CREATE TABLE dst (id BIGINT) {mariadb.options(dbtable=table)}",
            "INSERT INTO dst SELECT id FROM range(3000)",
        )
    finally:
        mariadb.run("SET GLOBAL local_infile = 1")
    assert mariadb.rows(f"SELECT count(DISTINCT id), count(*) FROM {table}") == [(3000, 3000)]


def test_times_without_a_zone_follow_server_timezone(server: Server, database: Database) -> None:
    table, kind = table_name(), "DATETIME" if isinstance(database, MariaDb) else "TIMESTAMP"
    instant = "TIMESTAMP" if isinstance(database, MariaDb) else "TIMESTAMPTZ"
    database.run(f"CREATE TABLE {table} (wall {kind}, instant {instant} NULL)")
    options = database.options(dbtable=table, serverTimezone="+08:00")
    server.run(
        f"CREATE TABLE dst (wall TIMESTAMP, instant TIMESTAMP) {options}",
        "INSERT INTO dst VALUES ('2026-01-01 10:00:00', '2026-01-01 10:00:00')",
    )
    found = database.rows(f"SELECT wall FROM {table} WHERE instant = '2026-01-01 10:00:00'")
    assert found == [(datetime(2026, 1, 1, 18),)]
    assert server.rows("SELECT hour(wall), hour(instant) FROM dst") == [(10, 10)]


def test_a_table_that_could_go_wrong_is_refused(server: Server, database: Database) -> None:
    unsafe, unkeyed = table_name(), table_name()
    database.run(
        f"CREATE TABLE {unsafe} (id INT) ENGINE = MyISAM"
        if isinstance(database, MariaDb)
        else f"CREATE UNLOGGED TABLE {unsafe} (id INT)",
        f"CREATE TABLE {unkeyed} (id INT, n INT, UNIQUE (id, n))",
    )
    stream_into(server, "id INT", database.options(dbtable=unsafe))
    error = server.wait_for_status("q", status="failed")["error"]
    assert unsafe in error and ("InnoDB" in error or "unlogged" in error)
    server.run(f"CREATE TABLE k (id INT, PRIMARY KEY (id)) {database.options(dbtable=unkeyed)}")
    assert "no primary key or unique index" in server.refusal("INSERT INTO k VALUES (1)")


def test_lost_progress_fails_the_query(server: Server, database: Database) -> None:
    table, progress = table_name(), table_name()
    stream_into(server, "id INT", database.options(dbtable=table, progressTable=progress))
    server.run("INSERT INTO src VALUES (1)", "FLUSH")
    database.run(f"UPDATE {progress} SET token = 7")
    server.run("INSERT INTO src VALUES (2)")
    assert "another writer" in server.wait_for_status("q", status="failed")["error"]
    database.run(f"DROP TABLE {progress}")
    server.run("ALTER QUERY q RESUME")
    wait_for(lambda: "has lost" in (server.status("q")["error"] or ""))
    assert database.rows(f"SELECT * FROM {table}") == [(1,)]


def test_at_least_once_needs_no_progress_table(server: Server, database: Database) -> None:
    table = table_name()
    options = database.options(dbtable=table, delivery="at_least_once", progressTable=f"{table}_p")
    stream_into(server, "id INT", options)
    server.run("INSERT INTO src VALUES (1)", "FLUSH")
    assert database.tables(table) == [table]
    assert database.rows(f"SELECT * FROM {table}") == [(1,)]


def test_an_outage_loses_nothing(server: Server, database: Database) -> None:
    table, names = table_name(), table_name()
    database.run(f"CREATE TABLE {names} (id INT)", f"INSERT INTO {names} VALUES (1), (2), (3)")
    stream_into(server, "id INT", database.options(dbtable=table))
    server.run(
        f"CREATE TABLE names {database.options(dbtable=names)}",
        "CREATE MATERIALIZED VIEW known AS SELECT src.id FROM src JOIN names USING (id)",
        "INSERT INTO src VALUES (1)",
        "FLUSH",
    )
    database.kill()
    try:
        server.run("INSERT INTO src VALUES (2)")
        for query in ("q", "known"):
            assert f":{database.port}" in server.wait_for_status(query, status="retrying")["error"]
        server.restart()
        server.run("INSERT INTO src VALUES (3)")
    finally:
        database.start()
    server.run("FLUSH")
    assert sorted(database.rows(f"SELECT * FROM {table}")) == [(1,), (2,), (3,)]
    assert sorted(server.rows("SELECT * FROM known")) == [(1,), (2,), (3,)]


def test_a_statement_with_no_answer_is_an_outage(server: Server, database: Database) -> None:
    table = table_name()
    database.run(f"CREATE TABLE {table} (id INT PRIMARY KEY)")
    stream_into(server, "id INT", database.options(dbtable=table, queryTimeout="1"))
    with closing(database.connect()) as other, other.cursor() as cursor:
        cursor.execute("BEGIN")
        cursor.execute(f"INSERT INTO {table} VALUES (1)")
        server.run("INSERT INTO src VALUES (1)")
        assert "no answer" in server.wait_for_status("q", status="retrying")["error"]
    server.run("FLUSH")
    assert database.rows(f"SELECT * FROM {table}") == [(1,)]
