"""Connecting to real PostgreSQL and MariaDB servers, bounded reads, and lookups in joins."""

import shutil
from collections import Counter

import pyarrow as pa
import pytest

from harness.database import ACCOUNT, Database, table_name
from harness.kafka import free_ports
from harness.mariadb import MariaDb
from harness.postgres import Postgres
from harness.process import Server
from harness.waiting import wait_for


def test_mistakes_are_named_when_the_table_is_created(server: Server, database: Database) -> None:
    table = table_name()
    database.run(f"CREATE TABLE {table} (id INT)")

    def error(columns: str = "id INT", **given: str) -> str:
        options = database.options(**{"dbtable": table} | given)
        message = str(server.error(f"CREATE TABLE t ({columns}) {options}"))
        assert "hunter2" not in message
        return message

    wrong_password = error(password="hunter2")
    assert f'127.0.0.1:{database.port}/{ACCOUNT}: cannot connect as "{ACCOUNT}"' in wrong_password
    assert "password" in wrong_password
    [closed] = free_ports(1)
    assert f"127.0.0.1:{closed}" in error(url=f"{database.scheme}://127.0.0.1:{closed}/db")
    assert "nowhere" in error(url=f"{database.url}_nowhere")
    assert "must be like" in error(url="jdbc:oracle://me:hunter2@127.0.0.1/db")
    assert "Did you mean 'sslmode'" in error(url=f"{database.url}?password=hunter2&ssl_mod=require")
    assert 'no column "idd"' in error("idd INT")
    assert "cast it to STRING" in error("id VOID")
    assert "only one of" in error(query="SELECT 1")

    options = database.options(dbtable_expr="concat('t', dya)")
    assert "dbtable_expr" in server.refusal(f"CREATE TABLE t (day INT) {options}")
    options = database.options(dbtable_expr="rand()")
    assert "dbtable_expr" in server.refusal(f"CREATE TABLE t (id INT, PRIMARY KEY (id)) {options}")
    server.run(f"CREATE TABLE t (id INT) {database.options(dbtable=f'{table}_missing')}")
    assert f"{table}_missing" in server.refusal("SELECT * FROM t")
    assert "not a stream" in server.refusal("SELECT * FROM t EMIT APPEND")


def test_the_url_can_hold_the_account(server: Server, database: Database) -> None:
    place = f"127.0.0.1:{database.port}/{ACCOUNT}"
    for url in (
        f"{database.connector}://rillway:ri%6Clway@{place}",
        f"{database.scheme}://{place}?user=rillway&password=rillway&useSSL=false&useUnicode=true",
    ):
        options = f"connector = '{database.connector}', url = '{url}', query = 'SELECT 7 AS n'"
        server.run(f"CREATE OR REPLACE TABLE t WITH ({options}, driver = 'any.Driver')")
        assert server.rows("SELECT n FROM t") == [(7,)]


def test_tls(server: Server, database: Database) -> None:
    shutil.copy(database.authority, server.home / "ca.pem")
    query = (
        "SELECT count(*) AS n FROM pg_stat_ssl WHERE pid = pg_backend_pid() AND ssl"
        if isinstance(database, Postgres)
        else "SELECT count(*) AS n FROM information_schema.session_status"
        " WHERE variable_name = 'ssl_cipher' AND variable_value <> ''"
    )

    def is_encrypted(**given: str) -> bool:
        options = database.options(query=query, **given)
        server.run("DROP TABLE IF EXISTS t", f"CREATE TABLE t {options}")
        return bool(server.value("SELECT n FROM t"))

    assert is_encrypted()
    assert is_encrypted(sslmode="require")
    assert is_encrypted(sslmode="verify-full", sslrootcert="ca.pem")
    assert not is_encrypted(sslmode="disable")

    # The server's own certificate serves as a client's.
    for name in ("server.pem", "server.key"):
        shutil.copy(database.directory / name, server.home)
    identity = {"sslcert": "server.pem", "sslkey": "server.key"}
    if isinstance(database, Postgres):
        subject = "SELECT client_dn FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        server.run(f"CREATE TABLE me {database.options(query=subject, **identity)}")
        assert server.value("SELECT * FROM me") == "/CN=localhost"
    else:
        user = table_name()
        database.run(f"GRANT ALL ON *.* TO {user}@'127.0.0.1' IDENTIFIED BY 'x' REQUIRE X509")
        assert is_encrypted(user=user, password="x", **identity)

    # The certificate names 127.0.0.1 alone.
    other_name = database.url.replace("127.0.0.1", "localhost")
    if isinstance(database, Postgres):
        assert is_encrypted(url=other_name, sslmode="verify-ca", sslrootcert="ca.pem")
    for given, cause in (
        ({"sslmode": "verify-full"}, "sslrootcert"),
        ({"url": other_name, "sslrootcert": "ca.pem"}, "not valid for name"),
        ({"sslrootcert": str(database.authority)}, "--allow-path"),
    ):
        with pytest.raises(pa.ArrowInvalid, match=cause):
            is_encrypted(**given)


def test_columns_come_from_the_database(server: Server, database: Database) -> None:
    table = table_name()
    own = (
        "flag BOOLEAN, big NUMERIC(20), tags TEXT[], raw BYTEA, at TIMESTAMPTZ"
        if isinstance(database, Postgres)
        else "flag BIT(1), big BIGINT UNSIGNED, tags SET('a', 'b'), raw BLOB, at DATETIME"
    )
    database.run(
        f"CREATE TABLE {table} (id INT, price DECIMAL(6, 2), opens TIME, day DATE, {own})",
        f"INSERT INTO {table} VALUES (1, -9.5, '08:30', '2026-02-01', true, {2**64 - 1}, NULL,"
        " 'ab', '2026-02-01 10:00:00')",
    )
    server.run(f"CREATE TABLE t {database.options(dbtable=table)}")
    tags = "ARRAY<STRING>" if isinstance(database, Postgres) else "STRING"
    assert [row[1] for row in server.rows("DESCRIBE t")] == [
        *("INT", "DECIMAL(6,2)", "STRING", "DATE", "BOOLEAN", "DECIMAL(20,0)", tags, "BINARY"),
        "TIMESTAMP",
    ]
    found = server.rows("SELECT price, opens, month(day), flag, big, raw, hour(at) FROM t")
    assert found == [("-9.50", "08:30:00", 2, True, str(2**64 - 1), b"ab".hex(), 10)]


def test_a_large_read_is_whole_and_can_be_cut_short(server: Server, database: Database) -> None:
    def declare(name: str, rows: int) -> str:
        numbers = f"generate_series(1, {rows}) AS seq"
        query = f"SELECT seq, repeat('x', 100) AS pad FROM {numbers}"
        if isinstance(database, MariaDb):
            query = query.replace(numbers, f"seq_1_to_{rows}")
        return f"CREATE TABLE {name} {database.options(query=query)}"

    server.run(declare("large", 30_000), declare("huge", 2_000_000))
    found = server.rows("SELECT count(DISTINCT seq), sum(length(pad)) FROM large")
    assert found == [(30_000, 3_000_000)]
    assert server.value("SELECT count(*) FROM large") == 30_000
    assert len(server.rows("SELECT * FROM huge LIMIT 3")) == 3


def test_a_value_that_does_not_fit_follows_on_error(server: Server, database: Database) -> None:
    table = table_name()
    database.run(
        f"CREATE TABLE {table} (n TEXT)", f"INSERT INTO {table} VALUES ('1'), ('1.5'), ('300')"
    )
    server.run(f"CREATE TABLE t (n TINYINT) {database.options(dbtable=table)}")
    assert "row 2: column \"n\": '1.5'" in server.refusal("SELECT * FROM t")
    assert server.rows("SELECT * FROM t WITH (on_error = 'dead_letter')") == [(1,)]


JOINS = (
    "SELECT s.n, d.name FROM s JOIN d ON d.id = s.id",
    "SELECT s.n, d.name FROM d JOIN s ON d.id = s.id AND d.name = s.name",
    "SELECT s.n, d.* FROM s LEFT JOIN d FOR SYSTEM_TIME AS OF now() ON d.name = s.name",
    "SELECT s.n, d.loud FROM s LEFT JOIN d ON d.id = s.id AND d.low < s.n % 7 AND d.name <> 'b'",
    "SELECT s.n, d.id FROM d RIGHT JOIN s ON d.id = s.id + 1",
    "SELECT s.n, d.id FROM s JOIN d ON s.n BETWEEN d.low AND d.low + 1",
    "SELECT s.n, d.id FROM s JOIN d ON d.loud = s.name",
    "SELECT s.n, d.id FROM s JOIN d ON d.id = CAST(s.id AS DECIMAL(20, 2)) / 2",
    "SELECT s.n, d.id FROM s JOIN d ON d.name <=> s.name",
    "SELECT n FROM s WHERE id IN (SELECT id FROM d)",
    "SELECT n FROM s WHERE NOT EXISTS (SELECT 1 FROM d WHERE d.name = s.name)",
    "SELECT n FROM s WHERE n = 5 OR EXISTS (SELECT 1 FROM d WHERE d.id = s.id)",
    "SELECT e.name, count(*) FROM s JOIN d ON d.id = s.id JOIN d e ON e.id = d.low GROUP BY 1",
)


def test_lookups_give_what_the_bounded_join_gives(server: Server, database: Database) -> None:
    table = table_name()
    database.run(
        f"CREATE TABLE {table} (id INT, name VARCHAR(9), low INT)",
        f"INSERT INTO {table} VALUES (1, 'a', 2), (1, 'A', 5), (2, 'b', 1), (NULL, NULL, 3),"
        " (950, 'it''s', NULL)",
    )
    options = database.options(dbtable=table)
    server.run(
        f"CREATE TABLE d (id INT, name STRING, low INT, loud AS upper(name)) {options}",
        "CREATE TABLE s (n INT, id BIGINT, name STRING)",
        *(f"CREATE MATERIALIZED VIEW v{n} AS {join}" for n, join in enumerate(JOINS)),
    )
    names = "element_at(array('a', 'A', 'a ', 'b', 'it''s', NULL, 'c'), CAST(id % 7 + 1 AS INT))"
    for _ in ("asked for", "cached"):
        server.run(
            f"INSERT INTO s SELECT id, id % 1000, {names} FROM range(1100)",
            "INSERT INTO s VALUES (0, NULL, NULL), (1, 5000000000, '\\\\')",
            "FLUSH",
        )
    for n, join in enumerate(JOINS):
        expected = Counter(server.rows(join))
        assert expected and Counter(server.rows(f"SELECT * FROM v{n}")) == expected, join
    assert "Lookup join (Inner) in d: keys" in str(server.rows(f"EXPLAIN {JOINS[0]} EMIT APPEND"))
    refusal = server.refusal("SELECT * FROM s FULL JOIN d ON d.id = s.id EMIT CHANGES")
    assert "is looked up" in refusal


def test_the_cache_lasts_as_long_as_it_is_told(server: Server, database: Database) -> None:
    table = table_name()
    database.run(f"CREATE TABLE {table} (id INT, n INT)", f"INSERT INTO {table} VALUES (1, 10)")
    server.run(
        f"CREATE TABLE d {database.options(dbtable=table)}", "CREATE TABLE s (id INT, at INT)"
    )
    for view, ttl in (("kept", "1 hour"), ("brief", "100 ms"), ("never", "0 seconds")):
        server.run(
            f"CREATE MATERIALIZED VIEW {view} WITH (parallelism = 1) AS SELECT s.at, d.n"
            f" FROM s JOIN d WITH (lookupCacheTtl = '{ttl}') ON d.id = s.id"
        )

    def greatest(view: str) -> int:
        server.run("INSERT INTO s VALUES (1, 0)", "FLUSH")
        return int(server.value(f"SELECT max(n) FROM {view}"))

    assert greatest("kept") == 10
    database.run(f"UPDATE {table} SET n = 20")
    assert greatest("never") == 20
    wait_for(lambda: greatest("brief") == 20)
    assert greatest("kept") == 10


def test_a_key_that_its_column_cannot_hold_has_no_match(server: Server, database: Database) -> None:
    table, uuid = table_name(), "123e4567-e89b-12d3-a456-426614174000"
    database.run(
        f"CREATE TABLE {table} (id UUID PRIMARY KEY, n INT)",
        f"INSERT INTO {table} VALUES ('{uuid}', 1)",
    )
    server.run(
        f"CREATE TABLE d {database.options(dbtable=table)}",
        "CREATE TABLE s (id STRING)",
        "CREATE MATERIALIZED VIEW v AS SELECT d.n FROM s LEFT JOIN d ON d.id = s.id",
        f"INSERT INTO s VALUES ('no uuid'), ('{uuid}'), (char(0)), ('🌊')",
        "FLUSH",
    )
    assert Counter(server.rows("SELECT * FROM v")) == {(1,): 1, (None,): 3}


@pytest.mark.parametrize(
    ("declared", "held", "stored", "key"),
    [
        ("DATE", "TIMESTAMP", "'2026-01-31 10:00:00'", "'2026-01-31'"),
        ("INT", "VARCHAR(9)", "'05'", "5"),
        ("DECIMAL(5, 2)", "VARCHAR(9)", "'5'", "5"),
        ("BOOLEAN", "INT", "2", "true"),
    ],
)
def test_a_key_is_looked_up_as_its_declared_type(
    server: Server, database: Database, declared: str, held: str, stored: str, key: str
) -> None:
    table = table_name()
    database.run(
        f"CREATE TABLE {table} (k {held}, n INT)", f"INSERT INTO {table} VALUES ({stored}, 1)"
    )
    server.run(
        f"CREATE TABLE d (k {declared}, n INT) {database.options(dbtable=table)}",
        f"CREATE TABLE s (k {declared})",
        "CREATE MATERIALIZED VIEW v AS SELECT d.n FROM s JOIN d ON d.k = s.k",
        f"INSERT INTO s SELECT CAST({key} AS {declared})",
        "FLUSH",
    )
    assert server.rows("SELECT * FROM v") == [(1,)]
