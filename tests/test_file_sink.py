"""The files connector as a sink, read back by DuckDB and pyarrow."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from faults.crashes import survives_each_stage, survives_kills
from faults.sinks import Files
from harness.files import duckdb_rows, files, visible, write
from harness.process import Server
from harness.values import Row, bag, rows_of
from harness.waiting import wait_for, wait_until_equal


class Drained(Files):
    """Its reader takes each file away, so a file that is published twice is read twice."""

    def __init__(self) -> None:
        super().__init__("json", partitioned=True)
        self.taken: list[Row] = []

    def drain(self, server: Server) -> None:
        self.taken += super().rows(server)
        for path in visible(server.home / self.name):
            path.unlink()

    def rows(self, server: Server) -> list[Row]:
        self.drain(server)
        return self.taken


def copy_into(server: Server, clause: str, columns: str = "n INT") -> None:
    server.run(
        f"CREATE TABLE source ({columns})",
        f"CREATE TABLE sink ({columns}) {clause}",
        "CREATE QUERY copy AS INSERT INTO sink SELECT * FROM source",
    )


def test_kill_9_leaves_every_row_once(tmp_path: Path) -> None:
    survives_kills(
        tmp_path,
        Files("parquet", "rollInterval = '100 ms'", partitioned=True),
        Files("csv", "header = 'true'", "compression = 'gzip'", "rollSize = '300B'"),
        Files("json"),
    )


def test_a_crash_at_each_stage_leaves_every_row_once(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    sink, start = Drained(), Server.start

    def drain_and_start(server: Server) -> None:
        sink.drain(server)
        start(server)

    monkeypatch.setattr(Server, "start", drain_and_start)
    survives_each_stage(tmp_path, sink)


@pytest.mark.parametrize(
    ("format", "compression", "extension"),
    [
        ("csv", "none", ".csv"),
        ("csv", "zstd", ".csv.zst"),
        ("json", "gzip", ".json.gz"),
        ("parquet", "snappy", ".parquet"),
    ],
)
def test_values_come_back(server: Server, format: str, compression: str, extension: str) -> None:
    columns = "n BIGINT, s STRING, x DOUBLE, day DATE, ts TIMESTAMP, d DECIMAL(9,2), b BOOLEAN"
    header = ["header = 'true'"] if format == "csv" else []
    copy_into(server, files("out", format, f"compression = '{compression}'", *header), columns)
    texts = ['a,"b"\nc', " é ", "\\", "=1+1"]
    rest = (-1.5, "2026-01-31", "2026-01-31 10:00:00.123456", 12.25, True)
    server.insert("source", *((n, text, *rest) for n, text in enumerate(texts)), (None,) * 7)
    server.run("FLUSH")

    [file] = visible(server.home / "out")
    assert file.name.endswith(extension)
    assert bag(server.rows("SELECT * FROM sink")) == bag(server.rows("SELECT * FROM source"))
    assert duckdb_rows(server.home / "out", format, "n, s") == [*enumerate(texts), (None, None)]


def test_parquet_holds_nested_values(server: Server) -> None:
    columns = "a ARRAY<INT>, m MAP<INT, STRING>, s STRUCT<x: INT, t: TIMESTAMP_NTZ>, b BINARY"
    copy_into(server, files("out", "parquet"), columns)
    server.run(
        "INSERT INTO source SELECT array(1, NULL), map(1, 'a'),"
        " named_struct('x', 1, 't', CAST('2026-01-01' AS TIMESTAMP_NTZ)), CAST('ab' AS BINARY)",
        "FLUSH",
    )
    written = server.rows("SELECT * FROM source")
    assert rows_of(pq.read_table(server.home / "out")) == written
    assert server.rows("SELECT * FROM sink") == written


def test_folders_hold_any_value_and_stay_inside(server: Server) -> None:
    clause = f"PARTITIONED BY (k, day) {files('out', 'csv')}"
    copy_into(server, clause, "k STRING, n INT, day DATE")
    keys = ["a", "../../x", "a=b%20 c", "é", None]
    server.insert("source", *((key, n, "2026-01-31") for n, key in enumerate(keys)))
    server.run("FLUSH")
    assert {path.parent.parent.name for path in visible(server.home / "out")} == {
        *("k=a", "k=..%2F..%2Fx", "k=a%3Db%2520 c", "k=é", "k=__HIVE_DEFAULT_PARTITION__")
    }
    assert next((server.home / "out/k=a/day=2026-01-31").iterdir()).read_text() == "0\n"
    assert bag(server.rows("SELECT * FROM sink")) == bag(server.rows("SELECT * FROM source"))

    server.insert("source", ("x" * 300, 9, None))
    assert "folder name" in server.wait_for_status("copy", status="failed")["error"]
    server.run("ALTER QUERY copy RESUME SKIP", "FLUSH")


def test_short_epochs_make_one_file(server: Server) -> None:
    copy_into(server, files("out", "json", "rollInterval = '1 hour'"))
    for n in range(5):
        server.insert("source", (n,))
        server.wait_for_status("copy", rows_out=n + 1)
    assert visible(server.home / "out") == []
    server.restart()
    assert len(visible(server.home / "out")) == 1

    server.insert("source", (5,))
    server.wait_for_status("copy", rows_out=6)
    server.run("DROP QUERY copy")
    assert duckdb_rows(server.home / "out", "json") == [(n,) for n in range(6)]


@pytest.mark.parametrize("limit", ["rollInterval = '200 ms'", "rollSize = '1B'"])
def test_a_roll_needs_no_flush(server: Server, limit: str) -> None:
    copy_into(server, files("out", "json", limit))
    server.insert("source", (1,))
    wait_until_equal(lambda: duckdb_rows(server.home / "out", "json"), [(1,)])


def test_a_bounded_insert_is_visible_when_it_returns(server: Server) -> None:
    server.run(f"CREATE TABLE sink (value STRING) PARTITIONED BY (k INT) {files('out', 'text')}")
    for _ in range(2):
        server.run("INSERT INTO sink VALUES ('one', 1), ('two', 2)")
    assert Counter(path.read_text() for path in visible(server.home / "out")) == {
        "one\n": 2,
        "two\n": 2,
    }
    assert server.value("SELECT sum(k) FROM sink") == 6


def test_the_folder_may_be_on_another_file_system(tmp_path: Path) -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as home, Server(Path(home), 2) as server:
        server.data_dir = tmp_path / "data"
        server.restart()
        copy_into(server, files("out", "json"))
        server.run("INSERT INTO source VALUES (1)", "FLUSH")
        assert duckdb_rows(server.home / "out", "json") == [(1,)]
        assert len(list((server.home / "out/_rillway").iterdir())) == 1


def test_stale_copy_of_a_data_directory_cannot_write_again(server: Server) -> None:
    copy_into(server, files("out", "json"))
    server.insert("source", (1,))
    server.wait_for_status("copy", rows_out=1)
    server.kill()
    stale = shutil.copytree(server.data_dir, server.home / "stale")
    server.start()
    server.run("INSERT INTO source VALUES (2)", "FLUSH")
    server.stop()

    server.data_dir = stale
    server.start()
    assert "another writer" in server.wait_for_status("copy", status="failed")["error"]
    assert duckdb_rows(server.home / "out", "json") == [(1,), (2,)]


def test_rows_that_wait_outlast_the_removal_of_the_folder(server: Server) -> None:
    copy_into(server, files("out", "json"))
    server.run("INSERT INTO source VALUES (1)", "FLUSH", "INSERT INTO source VALUES (2)")
    server.wait_for_status("copy", rows_out=2)
    shutil.rmtree(server.home / "out")
    assert "lost its record" in str(server.error("FLUSH"))
    server.run("ALTER QUERY copy RESUME FORCE", "FLUSH")
    assert duckdb_rows(server.home / "out", "json") == [(2,)]


@pytest.mark.parametrize("restarts", [False, True])
def test_damaged_rows_that_wait_are_not_published(server: Server, restarts: bool) -> None:
    copy_into(server, files("out", "json"), "word STRING")
    for count, word in enumerate(["world", "again"], 1):
        server.insert("source", (word,))
        server.wait_for_status("copy", rows_out=count)
    [journal] = server.data_dir.glob("spool/*/journal")
    journal.write_bytes(journal.read_bytes().replace(b"world", b"vorld"))
    if restarts:
        server.crash()
    assert "spool/ is damaged" in str(server.error("FLUSH"))
    assert visible(server.home / "out") == []


def write_in_bulk_and_singly(server: Server) -> list[str]:
    """Leaves two large commits and a small one in the spool, and returns their lines."""
    copy_into(server, files("out", "csv", "header = 'true'"), "word STRING")
    words = ["a" * 3_000_000, "b" * 3_000_000, "c"]
    for count, word in enumerate(words, 1):
        server.run(f"INSERT INTO source SELECT repeat('{word[0]}', {len(word)})")
        server.wait_for_status("copy", rows_out=count)
    return ["word", *words]


@pytest.mark.parametrize("restarts", [False, True])
def test_large_commits_are_written_once_and_keep_their_order(
    server: Server, restarts: bool
) -> None:
    lines = write_in_bulk_and_singly(server)
    [bulk] = server.data_dir.glob("spool/*/bulk-*")
    written = bulk.stat().st_ino
    if restarts:
        server.kill()
        with bulk.open("a") as file:
            file.write("the start of a commit that the crash cut short")
        server.start()
    server.run("FLUSH")
    [published] = visible(server.home / "out")
    assert published.read_text().splitlines() == lines and published.stat().st_ino == written


@pytest.mark.parametrize("damage", ["changed", "cut", "removed"])
def test_damaged_large_commits_are_not_published(server: Server, damage: str) -> None:
    write_in_bulk_and_singly(server)
    [bulk] = server.data_dir.glob("spool/*/bulk-*")
    whole = bulk.read_bytes()
    bulk.unlink()
    if damage != "removed":
        bulk.write_bytes(whole[:-9] if damage == "cut" else whole.replace(b"b", b"d", 1))
    assert "spool/ is damaged" in str(server.error("FLUSH"))
    assert visible(server.home / "out") == []


def test_a_file_in_the_way_fails_the_query_and_loses_nothing(server: Server) -> None:
    obstacle = write(server.home / "out", "not a folder")
    copy_into(server, files("out", "json"))
    server.insert("source", (1,))
    assert "cannot write to out" in server.wait_for_status("copy", status="failed")["error"]
    obstacle.unlink()
    server.run("ALTER QUERY copy RESUME")
    wait_for(lambda: server.status("copy")["rows_out"])
    server.run("FLUSH")
    assert duckdb_rows(server.home / "out", "json") == [(1,)]


def test_refusals(server: Server) -> None:
    for definition, cause in [
        (f"(n INT) {files('out', 'orc')}", "write Parquet"),
        (f"(n INT) {files('*.json', 'json')}", "pattern"),
        (f"(n INT) PARTITIONED BY (n) {files('out', 'json')}", "no column to put inside"),
        (f"(n INT NOT NULL) {files('out', 'parquet')}", "NOT NULL"),
    ]:
        server.run(f"CREATE TABLE t {definition}")
        assert cause in server.refusal("INSERT INTO t VALUES (NULL)")
        server.run("DROP TABLE t")
    assert "not a stored column" in server.refusal(
        f"CREATE TABLE t (n INT, m AS n + 1) PARTITIONED BY (m) {files('out', 'json')}"
    )
    server.run(f"CREATE TABLE t (n BIGINT) {files('out', 'json')}", "CREATE TABLE s (n INT)")
    assert "overwritten" in server.refusal(
        "CREATE QUERY q AS INSERT INTO t SELECT count(*) FROM s EMIT COMPLETE"
    )
