"""The commands `serve`, `sql` and `run`."""

import signal
import subprocess
from pathlib import Path

import pytest

from harness.kafka import Broker
from harness.process import Background, Server, json_output, rillway

TWO_ROWS = "SELECT * FROM (VALUES (1, 'a,b'), (2, NULL)) AS t(n, s) ORDER BY n"
TOTAL_OF_FILES = """
    CREATE TABLE numbers (n INT) WITH (connector = 'files', path = 'in', format = 'json');
    CREATE TABLE copied (n INT);
    CREATE QUERY copy AS INSERT INTO copied SELECT n FROM numbers TRIGGER AVAILABLE NOW;
    AWAIT copy;
    SELECT sum(n) AS total FROM copied;
"""


def sql(server: Server, *args: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return rillway("sql", "--connect", server.address, *args, cwd=server.home, stdin=stdin)


def run(folder: Path, script: str, *args: str) -> subprocess.CompletedProcess[str]:
    (folder / "script.sql").write_text(script)
    return rillway("run", "script.sql", "--format", "json", *args, cwd=folder)


def write_input(folder: Path, name: str, text: str) -> None:
    (folder / "in").mkdir(exist_ok=True)
    (folder / "in" / name).write_text(text)


def test_formats(server: Server) -> None:
    assert sql(server, "-c", TWO_ROWS, "--format", "csv").stdout == 'n,s\n1,"a,b"\n2,\n'
    rows = json_output(sql(server, "-c", TWO_ROWS, "--format", "json"))
    assert [(row["n"], row.get("s")) for row in rows] == [(1, "a,b"), (2, None)]
    table = sql(server, "-c", TWO_ROWS, "--format", "table").stdout
    assert "a,b" in table
    assert "NULL" in table


def test_rows_go_to_stdout_and_tags_to_stderr(server: Server) -> None:
    script = (
        "CREATE TABLE t (s STRING); -- a comment;\nINSERT INTO t VALUES ('a;b');\nSELECT * FROM t"
    )
    (server.home / "script.sql").write_text(script)
    result = sql(server, "-f", "script.sql", "--format", "json")
    assert json_output(result) == [{"s": "a;b"}]
    assert "CREATE TABLE" in result.stderr
    assert "INSERT" in result.stderr


def test_script_from_stdin_keeps_its_settings(server: Server) -> None:
    script = "SET timezone = 'Asia/Tokyo';\nSELECT hour(timestamp_seconds(0)) AS h;\n"
    assert json_output(sql(server, "--format", "json", stdin=script)) == [{"h": 9}]
    assert server.value("SELECT hour(timestamp_seconds(0))") == 0


def test_first_failed_statement_ends_a_script(server: Server) -> None:
    result = sql(server, "-c", "CREATE TABLE a (n INT); SELECT m FROM a; CREATE TABLE b (n INT)")
    assert result.returncode == 1
    assert result.stdout == ""
    assert server.rows("SELECT * FROM a") == []
    server.refusal("SELECT * FROM b")


def test_sql_streams_until_ctrl_c(server: Server) -> None:
    server.run("CREATE TABLE t (s STRING)", "INSERT INTO t VALUES ('before')")
    command = ["sql", "--connect", server.address, "-c", "SELECT * FROM t EMIT APPEND"]
    with Background(*command, cwd=server.home) as watching:
        watching.wait_for_output("before")
        server.insert("t", ("after",))
        watching.wait_for_output("after")
        assert watching.stop(signal.SIGINT) in (0, 130)


def test_sql_without_a_server_names_the_address(server: Server) -> None:
    server.stop()
    result = sql(server, "-c", "SELECT 1")
    assert result.returncode == 1
    assert server.address in result.stderr


def test_second_server_on_one_directory_is_refused(server: Server) -> None:
    options = ["--data-dir", server.data_dir, "--listen", "127.0.0.1:0"]
    second = rillway("serve", *options, cwd=server.home)
    assert second.returncode == 1
    assert str(server.data_dir) in second.stderr
    assert "listening" not in second.stdout
    assert server.value("SELECT 1") == 1


def test_port_in_use_is_refused(server: Server) -> None:
    second = rillway("serve", "--data-dir", "other", "--listen", server.address, cwd=server.home)
    assert second.returncode == 1
    assert server.address in second.stderr


@pytest.mark.parametrize(
    "option", [("--workers", "0"), ("--memory", "plenty"), ("--format", "xml")]
)
def test_bad_option_is_named(tmp_path: Path, option: tuple[str, str]) -> None:
    (tmp_path / "script.sql").write_text("SELECT 1")
    result = rillway("run", "script.sql", *option, cwd=tmp_path)
    assert result.returncode in (1, 2)
    assert option[0] in result.stderr


def test_missing_script_is_named(tmp_path: Path) -> None:
    result = rillway("run", "absent.sql", cwd=tmp_path)
    assert result.returncode == 1
    assert "absent.sql" in result.stderr


def test_error_gives_the_line_in_the_file(tmp_path: Path) -> None:
    result = run(tmp_path, "CREATE TABLE t (price INT);\n\n\nSELECT\n  prise FROM t;")
    assert result.returncode == 1
    assert "line 5" in result.stderr or "script.sql:5" in result.stderr
    assert "price" in result.stderr


def test_run_carries_on_from_its_data_directory(tmp_path: Path) -> None:
    write_input(tmp_path, "1.json", '{"n": 1}\n{"n": 2}\n')
    assert json_output(run(tmp_path, TOTAL_OF_FILES, "--data-dir", "data")) == [{"total": 3}]
    assert json_output(run(tmp_path, TOTAL_OF_FILES, "--data-dir", "data")) == [{"total": 3}]
    (tmp_path / "in" / "1.json").unlink()
    write_input(tmp_path, "2.json", '{"n": 10}\n')
    assert json_output(run(tmp_path, TOTAL_OF_FILES, "--data-dir", "data")) == [{"total": 13}]
    assert json_output(run(tmp_path, TOTAL_OF_FILES)) == [{"total": 10}]


def test_run_waits_for_its_queries_and_prints_the_console(tmp_path: Path) -> None:
    script = """
        CREATE TABLE t (n INT);
        INSERT INTO t VALUES (1), (2);
        CREATE TABLE screen WITH (connector = 'console');
        CREATE QUERY q AS INSERT INTO screen SELECT n * 10 AS n FROM t TRIGGER AVAILABLE NOW;
    """
    assert sorted(row["n"] for row in json_output(run(tmp_path, script))) == [10, 20]


def test_failed_query_ends_run_with_status_1(tmp_path: Path) -> None:
    write_input(tmp_path, "bad.json", '{"n": 1}\nnot json\n')
    script = """
        CREATE TABLE numbers (n INT) WITH (connector = 'files', path = 'in', format = 'json');
        CREATE TABLE nowhere WITH (connector = 'blackhole');
        CREATE QUERY drain AS INSERT INTO nowhere SELECT n FROM numbers;
    """
    result = run(tmp_path, script)
    assert result.returncode == 1
    assert "drain" in result.stderr
    assert "bad.json" in result.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_signal_commits_what_run_has_read(tmp_path: Path, stop: signal.Signals) -> None:
    tables = """
        CREATE TABLE ticks WITH (connector = 'rate', rowsPerSecond = 200);
        CREATE MATERIALIZED VIEW seen AS SELECT count(*) AS n, max(value) AS last FROM ticks;
    """
    (tmp_path / "endless.sql").write_text(f"{tables} SUBSCRIBE seen;")
    options = ["--data-dir", "data", "--format", "json"]
    with Background("run", "endless.sql", *options, cwd=tmp_path) as running:
        printed = int(running.wait_for_output(r'"last": ?(\d\d+)')[1])
        assert running.stop(stop) == 0
    script = "SELECT * FROM seen; DROP MATERIALIZED VIEW seen;"
    [seen] = json_output(run(tmp_path, script, "--data-dir", "data"))
    assert seen["last"] >= printed
    assert seen["n"] == seen["last"] + 1


def test_secrets_are_never_shown(
    tmp_path: Path, kafka: Broker, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("RILLWAY_SECRET_NAMED", "hunter2")
    script = "".join(
        f"CREATE TABLE {name} WITH (connector = 'kafka', topic = 't', "
        f"'kafka.bootstrap.servers' = '{kafka.address}', 'kafka.sasl.password' = {password});"
        f"SHOW CREATE {name}; DESCRIBE {name};"
        for name, password in (("named", "SECRET named"), ("written", "'hunter2'"))
    )
    result = run(tmp_path, f"{script} SHOW TABLES;")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("kafka.sasl.password") == 2
    assert "hunter2" not in result.stdout + result.stderr
