"""The REPL, through a terminal, and its backslash commands."""

import os
from collections.abc import Iterator

import pexpect
import pytest

from harness.process import BINARY, Server, json_output, rillway
from harness.waiting import PATIENCE_SECONDS


class Repl:
    def __init__(self, server: Server) -> None:
        self.history = server.home / "history"
        self.terminal = pexpect.spawn(
            str(BINARY),
            ["sql", "--connect", server.address],
            env=os.environ | {"TERM": "xterm", "RILLWAY_HISTORY": str(self.history)},
            encoding="utf-8",
            timeout=PATIENCE_SECONDS,
        )
        self.until_prompt()

    def until(self, text: str) -> str:
        self.terminal.expect_exact(text)
        return str(self.terminal.before)

    def until_prompt(self) -> str:
        """The editor turns bracketed paste on when it starts to read, and off when it is done."""
        return self.until("\x1b[?2004h")

    def start(self, keys: str) -> None:
        self.terminal.send(keys + "\r")
        self.until("\x1b[?2004l")

    def run(self, keys: str) -> str:
        self.start(keys)
        return self.until_prompt()


@pytest.fixture
def repl(server: Server) -> Iterator[Repl]:
    repl = Repl(server)
    yield repl
    repl.terminal.close(force=True)


def test_ctrl_c_stops_the_query_and_keeps_the_session(repl: Repl, server: Server) -> None:
    repl.run("SET timezone = 'Asia/Tokyo'; CREATE TABLE t (word STRING);")
    repl.start("SELECT upper(word)\rFROM t EMIT APPEND;")
    server.insert("t", ("hello",))
    repl.until("HELLO")
    repl.terminal.sendintr()
    repl.until_prompt()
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
