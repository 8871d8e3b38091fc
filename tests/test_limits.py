"""Input past a limit, under a cap on memory: a refusal that names it, and the server lives."""

import json
import threading
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pytest

import rillway
from faults.server import FaultyServer
from harness.secured import fetch

MEMORY_MIB = 256
# A debug build's code alone takes much of the difference.
CAP_MIB = 3 * MEMORY_MIB


@pytest.fixture
def capped(tmp_path: Path) -> Iterator[FaultyServer]:
    """Killed as soon as it passes the cap, as in a container."""
    with FaultyServer(tmp_path, memory=f"{MEMORY_MIB}MiB") as server:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(0.02):
                if server.memory_mib() > CAP_MIB:
                    return server.serve.process.kill()
            return None

        watcher = threading.Thread(target=watch)
        watcher.start()
        server.run("CREATE TABLE t (ts TIMESTAMP, k INT, n BIGINT, s STRING)")
        yield server
        done.set()
        watcher.join()
        assert server.value("SELECT 1") == 1
        assert server.memory_mib("VmHWM") < CAP_MIB


def fill(server: FaultyServer, rows: int) -> None:
    times = pa.array(range(rows), pa.timestamp("s", "UTC"))
    server.put("t", pa.table({"ts": times, "k": [1] * rows, "n": range(rows), "s": ["x"] * rows}))


DEEP = 30_000
STATEMENTS = {
    "brackets": ("SELECT " + "(" * DEEP + "1" + ")" * DEEP, "nests more than 64"),
    "subqueries": ("SELECT * FROM " + "(SELECT * FROM " * DEEP + "t" + ")" * DEEP, "nests more"),
    "cases": ("SELECT " + "CASE WHEN true THEN " * DEEP + "1" + " END" * DEEP, "nests more"),
    "signs": ("SELECT " + "- " * DEEP + "1", "more than 256"),
    "unions": ("SELECT 1" + " UNION ALL SELECT 1" * DEEP, "more than 256"),
    "fields": ("SELECT s" + ".a" * DEEP + " FROM t", "more than 256"),
    "doubling": (f"SELECT {'nullif(' * 40}n{', 1)' * 40} FROM t", "limit of 20000 added terms"),
    "columns": ("SELECT " + "n + 1, " * 5000 + "n FROM t", "the limit is 2000"),
    "cube": (f"SELECT count(*) FROM t GROUP BY CUBE({'n, ' * 30} k)", "4096 grouping sets"),
    "width": ("SELECT format_string('%2000000000d', 1)", "limit of 10000"),
    "computed width": ("SELECT format_string('%' || 2000000000 || 'd', 1)", "limit of 10000"),
    "type": (f"CREATE TABLE u (a {'ARRAY<' * DEEP}INT{'>' * DEEP})", "more than"),
    "type in a string": (f"SELECT from_json('1', '{'ARRAY<' * DEEP}INT{'>' * DEEP}')", ""),
    "datetime pattern": (f"SELECT date_format(now(), '{'[' * DEEP}')", "pattern"),
    "regular expression": (f"SELECT 'a' RLIKE '{'(' * DEEP}a{')' * DEEP}'", ""),
    "size": ("SELECT '" + "x" * (17 << 20) + "'", "the limit is 16 MiB"),
    "tokens": ("SELECT 1 IN (" + "1," * (1 << 20) + "1)", "limit"),
    "windows": (
        "SELECT count(*) FROM t GROUP BY window(ts, '365 days', '1 millisecond')",
        "the limit is 100000 windows per row",
    ),
    "windows of a year": (
        "SELECT count(*) FROM t GROUP BY window(ts, '1 year', '1 millisecond') EMIT UPDATE",
        "year",
    ),
    "one value": ("SELECT repeat('ab', 2000000000)", "over the limit"),
}


def test_statements(capped: FaultyServer) -> None:
    for name, (sql, message) in STATEMENTS.items():
        print(name)
        assert message in capped.refusal(sql), name


def test_a_request_is_measured_before_it_is_split_or_parsed(capped: FaultyServer) -> None:
    many_tokens = "SELECT 1 IN (" + "1," * (7 << 20) + "1)"
    for sql in (f"{many_tokens}; SELECT 1", "1;" * (7 << 20)):
        assert "words and symbols, which is the limit" in capped.refusal(sql)
    with (
        rillway.connect(capped.address) as db,
        pytest.raises(rillway.InvalidRequest, match="limit"),
    ):
        db.sql(many_tokens)
    body = json.dumps({"sql": "SELECT 1".ljust(16 << 20)}).encode()
    answer = fetch(capped, "/api/sql", {"content-type": "application/json"}, body)
    assert answer.status == 413 and "the limit is 16 MiB" in answer.text


def test_parameters_are_measured_before_they_are_copied(capped: FaultyServer) -> None:
    with rillway.connect(capped.address) as db:
        with pytest.raises(rillway.InvalidRequest, match="the limit is 16 MiB"):
            db.sql(f"SELECT 'a' IN ({'$1, ' * 2000} 'b')", ["x" * (1 << 20)])
        with pytest.raises(rillway.InvalidRequest, match="more than 65535 places"):
            db.sql(f"SELECT 1 IN ({'$1, ' * 70_000} 2)", [1])


def test_deep_json_in_a_function_is_malformed(capped: FaultyServer) -> None:
    deep = f"'{{\"a\":' || repeat('[', {DEEP}) || repeat(']', {DEEP}) || '}}'"
    calls = f"from_json({deep}, 'a STRING').a, get_json_object({deep}, '$.a')"
    assert capped.rows(f"SELECT {calls}") == [(None, None)]


def test_deep_and_huge_records_follow_on_error(capped: FaultyServer) -> None:
    deep, huge = "[" * DEEP + "]" * DEEP, '"' + "x" * (65 << 20) + '"'
    lines = [f'{{"n": {n}, "s": {value}}}\n' for n, value in enumerate([deep, huge, '"fine"'])]
    (capped.home / "in.json").write_text("".join(lines))
    capped.run(
        "CREATE TABLE lines (n INT, s STRING)"
        " WITH (connector = 'files', path = 'in.json', format = 'json', on_error = 'dead_letter')",
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM lines",
        "FLUSH",
    )
    assert capped.rows("SELECT * FROM v") == [(2, "fine")]
    reasons = str(capped.rows("SELECT reason FROM rillway.rejected_rows"))
    assert "200" in reasons and "64 MiB" in reasons


PADDING = "repeat('x', 200) AS padding"
EXPLOSIONS = {
    "join": "SELECT a.n AS a, b.n AS b FROM t a JOIN t b ON a.k = b.k",
    "explode": "SELECT a, b FROM t LATERAL VIEW explode(sequence(n, n + 100)) x AS a"
    " LATERAL VIEW explode(sequence(1, 100)) y AS b",
    "windows": "SELECT n, window_start"
    " FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '1' DAY))",
}


@pytest.mark.parametrize("select", EXPLOSIONS.values(), ids=EXPLOSIONS)
def test_exploding_query_fails_alone(capped: FaultyServer, select: str) -> None:
    capped.run(
        f"CREATE QUERY exploding AS SELECT *, {PADDING} FROM ({select}) EMIT APPEND",
        "CREATE MATERIALIZED VIEW calm AS SELECT count(*) FROM t",
    )
    fill(capped, 20_000)
    assert "--memory" in capped.wait_for_status("exploding", status="failed")["error"]
    capped.run("FLUSH calm")
    assert capped.value("SELECT * FROM calm") == 20_000


def test_backlog_that_multiplies_is_taken_in_small_steps(capped: FaultyServer) -> None:
    for _ in range(20):
        fill(capped, 2500)
    copies = f"SELECT {PADDING} FROM t LATERAL VIEW explode(sequence(1, 10)) x AS a"
    capped.run(f"CREATE QUERY copies AS {copies} EMIT APPEND", "FLUSH")
    assert capped.status("copies")["rows_out"] == 500_000


@pytest.mark.parametrize(
    "value", ["repeat(s || repeat('x', 10000), 100)", "sequence(n, n + 1000000)"]
)
def test_large_values_in_many_rows(capped: FaultyServer, value: str) -> None:
    fill(capped, 8000)
    capped.run(f"CREATE QUERY large AS SELECT {value} AS v FROM t EMIT APPEND")
    assert "limit" in capped.wait_for_status("large", status="failed")["error"]
