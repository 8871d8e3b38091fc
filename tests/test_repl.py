"""The REPL, through a terminal, and its backslash commands."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pytest

from harness.fixed_port import FixedPortServer
from harness.process import Server, json_output, rillway
from harness.repl import Repl


@pytest.fixture
def repl(server: Server) -> Iterator[Repl]:
    with Repl(server) as repl:
        yield repl


def test_ctrl_c_stops_the_query_and_keeps_the_session(repl: Repl, server: Server) -> None:
    repl.run("SET timezone = 'Asia/Tokyo'; CREATE TABLE t (word STRING);")
    repl.start("SELECT upper(word)\rFROM t EMIT APPEND;")
    server.insert("t", ("hello",))
    repl.until("HELLO")
    repl.interrupt()
    assert "1970-01-01 09:00:00" in repl.run("SELECT timestamp_seconds(0);")
    repl.terminal.sendeof()
    assert repl.terminal.wait() == 0


def test_error_points_at_its_place(repl: Repl) -> None:
    shown = repl.run("SELECT 1 FORM t;")
    assert "did you mean FROM" in shown
    assert "  1 | SELECT 1 FORM t\r\n" + " " * 20 + "^" in shown


def test_complete_result_is_redrawn_in_place(repl: Repl, server: Server) -> None:
    server.run("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (111)")
    repl.start("SELECT sum(n) AS total FROM t EMIT COMPLETE;")
    repl.until("111")
    server.insert("t", (222,))
    assert "\x1b[A" * 3 in repl.until("333")


def test_tab_completes_tables_columns_and_functions(repl: Repl, server: Server) -> None:
    server.run("CREATE TABLE readings (priority INT)", "INSERT INTO readings VALUES (-41)")
    assert "(1 row)" in repl.run("sele\t * FROM rea\t WHERE prio\t < unix_secon\t(now());")


def test_escapes_in_data_show_as_text(repl: Repl) -> None:
    for choice in ("table", "csv", "expanded"):
        repl.run(f"\\format {choice}")
        assert "\\u001b[2J" in repl.run("SELECT '\\u001b[2J' AS text;")


def test_history_holds_no_secret(repl: Repl) -> None:
    repl.run("CREATE CONNECTION c WITH (connector = 'kafka', password = 'hunter2');")
    assert "password = '***'" in repl.history.read_text()


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_copy_out_and_in_loses_nothing(server: Server, name: str) -> None:
    script = f"""
        CREATE TABLE a (s STRING, ts TIMESTAMP);
        CREATE TABLE b (s STRING, ts TIMESTAMP, size AS length(s));
        INSERT INTO a VALUES ('x,"y"\\nz', '2024-03-05 06:07:08.123456'), ('', NULL), (NULL, NULL);
        \\copy a TO {name}
        \\copy b FROM '{name}'
        SELECT count(*) AS same FROM a JOIN b ON a.s <=> b.s AND a.ts <=> b.ts;
    """
    args = ("sql", "--connect", server.address, "--format", "json")
    assert json_output(rillway(*args, cwd=server.home, stdin=script)) == [{"same": 3}]


def test_updates_replace_their_rows_in_place(repl: Repl, server: Server) -> None:
    server.run("CREATE TABLE t (k STRING, n INT)", "INSERT INTO t VALUES ('東京', 111)")
    repl.start("SELECT k, sum(n) AS total FROM t GROUP BY k EMIT UPDATE;")
    repl.until_shown("111")
    server.insert("t", ("b", 5))
    repl.until_shown("b    |     5")
    server.insert("t", ("東京", 222))
    repl.until_shown("333")
    repl.interrupt()
    assert repl.lines()[-7:-3] == [
        " k    | total",
        "------+-------",
        " 東京 |   333",
        " b    |     5",
    ]
    assert "111" not in repl.text()


@pytest.mark.parametrize(
    ("mode", "last_line"),
    [("UPDATE", "… and rows that changed earlier"), ("COMPLETE", "… and 80 more rows")],
)
def test_live_table_fits_the_screen(repl: Repl, server: Server, mode: str, last_line: str) -> None:
    server.run("CREATE TABLE t (k BIGINT)", "INSERT INTO t SELECT * FROM range(100)")
    repl.start(f"SELECT k, count(*) AS copies FROM t GROUP BY k EMIT {mode};")
    repl.until_shown(last_line)
    server.run("INSERT INTO t SELECT * FROM range(100)")
    repl.until_shown(f"|      2\n{last_line}")
    assert repl.lines()[0].split() == ["k", "|", "copies"]
    assert "|      1" not in repl.text()


def test_silence_is_explained(repl: Repl, server: Server) -> None:
    server.run(
        "CREATE TABLE t (n INT)",
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM t WHERE n > 100",
        "INSERT INTO t VALUES (1)",
    )
    for statement in ("SUBSCRIBE v;", "SELECT * FROM t WHERE n > 200 EMIT APPEND;"):
        repl.start(statement)
        repl.until("notice: ")
        repl.until("n > ")
        repl.interrupt()


def test_windows_that_stay_open_after_the_first_rows_are_explained(repl: Repl) -> None:
    repl.run(
        "CREATE TABLE t (ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '1' SECOND);"
        "INSERT INTO t VALUES ('2026-01-01 10:00:00'), ('2026-01-01 10:05:00');"
    )
    repl.start("SELECT window.end FROM t GROUP BY window(ts, '1 minute') EMIT APPEND;")
    repl.until("2026-01-01 10:01:00")
    repl.until("notice: No more rows yet.")
    repl.until("10:04:59")


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT max({slow}) FROM t;",
        "CREATE MATERIALIZED VIEW v AS SELECT max({slow}) AS m FROM t; FLUSH v;",
        "SELECT max({slow}) FROM t EMIT COMPLETE;",
    ],
    ids=["bounded", "flush", "stream"],
)
def test_backfill_shows_its_rate_and_time_left(repl: Repl, server: Server, statement: str) -> None:
    """The table is so wide that a step takes few rows, and so long that the test ends first."""
    server.run("CREATE TABLE t (n BIGINT, s STRING)")
    rows = pa.table({"n": range(5000), "s": pa.repeat("x" * 2000, 5000)})
    for _ in range(20):
        server.put("t", rows)
    repl.start(statement.format(slow="crc32(sha2(repeat(s, 2), 256))"))
    repl.terminal.expect(r"\[#*-+\] +\d+%  [\d,]+ rows, [\d,]+/s, [1-9]\d* \w+ left")
    repl.interrupt()
    assert "left" not in repl.text()


def test_backslash_commands(repl: Repl, server: Server) -> None:
    script, result = server.home / "make.sql", server.home / "rows.txt"
    script.write_text(
        "CREATE TABLE readings (priority INT); INSERT INTO readings VALUES (41);\n"
        "CREATE VIEW doubled AS SELECT 2 * priority AS twice FROM readings;\n"
        "CREATE QUERY waiting AS SELECT * FROM doubled EMIT APPEND;"
    )
    assert "CREATE QUERY" in repl.run(f"\\i {script}")
    listings = {"dt": "readings", "dv": "doubled", "dq": "waiting", "d doubled": "twice"}
    for command, name in (listings | {"d": "doubled", "?": "\\copy"}).items():
        assert name in repl.run(f"\\{command}")
    repl.run("\\x")
    repl.run("\\timing")
    assert re.search(r"twice \| 82.*Time: [\d.]+ ms", repl.run("SELECT * FROM doubled;"), re.S)
    repl.run(f"\\o {result}")
    assert "priority" not in repl.run("SELECT * FROM readings;")
    assert "priority | 41" in result.read_text()
    assert "there is no command \\z" in repl.run("\\z")


def test_history_is_kept_between_sessions(repl: Repl, server: Server) -> None:
    repl.run("SELECT 40\r+ 2 AS answer;")
    with Repl(server) as later:
        assert " 42" in later.run("\x1b[A")


def test_keywords_and_strings_are_highlighted(repl: Repl) -> None:
    repl.terminal.send("SELECT 'a'")
    repl.until("\x1b[1mSELECT\x1b[0m \x1b[32m'a'\x1b[0m")


def test_escapes_in_names_errors_and_live_tables_show_as_text(repl: Repl, server: Server) -> None:
    title = "\x1b]0;title\x07"
    server.run(f"CREATE TABLE t (`{title}` STRING)", f"INSERT INTO t VALUES ('{title}')")
    shown = repl.run("\\d t") + repl.run("SELECT CAST('\\u001b]0;title' AS INT);")
    repl.start("SELECT *, count(*) FROM t GROUP BY 1 EMIT UPDATE;")
    shown += repl.until("\x1b[?7h")
    assert shown.count("\\u001b]0;title") == 4 and "\x1b]" not in shown


def test_session_outlives_the_server(tmp_path: Path) -> None:
    with FixedPortServer(tmp_path) as server, Repl(server) as repl:
        repl.run("SET timezone = 'Asia/Tokyo';")
        server.kill()
        assert "lost the connection" in repl.run("SELECT 1;")
        server.start()
        assert "1970-01-01 09:00:00" in repl.run("SELECT timestamp_seconds(0);")


def test_copy_of_a_bad_line_names_it_and_changes_nothing(server: Server) -> None:
    server.run("CREATE TABLE t (s STRING, n INT)")
    (server.home / "rows.csv").write_text('s,n\n"two\nlines",1\n\n5" nail,2\nlast,three\n')
    args = ("sql", "--connect", server.address, "-c", "\\copy t FROM rows.csv")
    result = rillway(*args, cwd=server.home)
    assert result.returncode == 1 and "rows.csv: line 6:" in result.stderr
    assert server.rows("SELECT * FROM t") == []


@pytest.mark.parametrize(("rows", "is_atomic"), [(6_000, True), (10_000, False)])
def test_copy_that_the_table_refuses_says_what_was_written(
    server: Server, rows: int, is_atomic: bool
) -> None:
    server.run("CREATE TABLE t (n INT NOT NULL, s STRING)")
    (server.home / "rows.csv").write_text("n,s\n" + f"1,{'x' * 1000}\n" * rows + ",last\n")
    args = ("sql", "--connect", server.address, "-c", "\\copy t FROM rows.csv")
    result = rillway(*args, cwd=server.home)
    assert result.returncode == 1 and "cannot be NULL" in result.stderr
    told = re.search(r"after the first (\d+) rows were written", result.stderr)
    assert (told is None) == is_atomic
    assert server.value("SELECT count(*) FROM t") == (int(told[1]) if told else 0)


def test_copy_out_tells_of_rows_that_were_left_out(server: Server) -> None:
    (server.home / "in.json").write_text('{"n": 1}\nnot JSON\n')
    options = "connector = 'files', path = 'in.json', format = 'json', on_error = 'dead_letter'"
    server.run(f"CREATE TABLE t (n INT) WITH ({options})")
    args = ("sql", "--connect", server.address, "-c", "\\copy t TO out.csv")
    result = rillway(*args, cwd=server.home)
    assert "1 rejected row left out" in result.stderr and "COPY 1" in result.stderr
