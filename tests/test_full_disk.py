"""A file system that really is full."""

from collections.abc import Iterator
from pathlib import Path
from random import Random

import pyarrow as pa
import pytest

from faults.crashes import assert_sound, create, verify
from faults.load import TableLoad
from faults.sinks import InnerTable, View
from faults.small_disk import SmallDisk, small_disk
from harness.files import duckdb_rows, files
from harness.process import Server, rillway
from harness.waiting import wait_for

DISK_MIB = 64


@pytest.fixture
def disk(tmp_path: Path) -> Iterator[SmallDisk]:
    with small_disk(tmp_path / "disk", DISK_MIB) as disk:
        yield disk


@pytest.fixture
def server(tmp_path: Path, disk: SmallDisk) -> Iterator[Server]:
    """Only its data directory is on the small disk."""
    (disk.path / "data").mkdir()
    (tmp_path / "data").symlink_to(disk.path / "data")
    with Server(tmp_path, 2, "--memory", "256MiB") as server:
        yield server


def mebibyte(number: int) -> pa.Table:
    keys = range(number * 1024, (number + 1) * 1024)
    return pa.table({"k": keys, "note": [Random(key).randbytes(512).hex() for key in keys]})


def put_until_full(server: Server, table: str) -> int:
    """Returns the rows that were taken."""
    with pytest.raises(pa.ArrowException, match="is full"):
        for number in range(DISK_MIB):
            server.put(table, mebibyte(number))
    return number * 1024


def test_queries_go_on_once_another_program_gives_the_space_back(
    server: Server, disk: SmallDisk
) -> None:
    load, sinks = TableLoad(), [InnerTable(), View()]
    create(server, load, sinks)
    server.run(
        "CREATE TABLE ticks WITH (connector = 'rate', rowsPerSecond = 100)",
        f"CREATE TABLE copied (value BIGINT) {files('copied', 'json')}",
        "CREATE QUERY copy AS INSERT INTO copied SELECT value FROM ticks",
        "CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n, max(value) AS last FROM ticks",
        "FLUSH",
    )
    with disk.filled():
        for query in ("copy", "total"):
            # A write that was under way has the system's words for it.
            error = server.wait_for_status(query, status="retrying")["error"]
            assert "is full" in error or "No space left" in error
        with pytest.raises(pa.ArrowException, match="is full|No space left"):
            load.feed(server)
        assert server.value("SELECT count(*) FROM readings") == load.ticks * load.readings_per_tick
        before = server.status("copy")["rows_out"]
    for query in ("copy", "total"):
        server.wait_for_status(query, status="running")
    load.feed(server)
    verify(server, load, sinks)
    [(n, last)] = server.rows("SELECT * FROM total")
    assert n == last + 1
    copied = sorted(duckdb_rows(server.home / "copied", "json", "value"))
    assert len(copied) > before and copied == [(value,) for value in range(len(copied))]
    assert_sound(server)


def test_server_that_has_filled_its_disk_restarts_and_a_drop_makes_room(
    server: Server, disk: SmallDisk
) -> None:
    server.run(
        "CREATE TABLE notes (k BIGINT, note STRING)",
        "CREATE MATERIALIZED VIEW latest AS SELECT k, max(note) AS note FROM notes GROUP BY k",
        "ALTER QUERY latest PAUSE",
        "CREATE TABLE ballast (k BIGINT, note STRING)",
    )
    server.put("notes", mebibyte(0))
    taken = put_until_full(server, "ballast")
    server.run("ALTER QUERY latest RESUME")
    assert "is full" in server.wait_for_status("latest", status="retrying")["error"]

    server.crash()
    assert server.value("SELECT count(*) FROM ballast") == taken
    server.run("DROP TABLE ballast")
    wait_for(lambda: disk.free_mib() > DISK_MIB / 2)
    server.wait_for_status("latest", status="running", rows_in=1024)
    assert server.table("SELECT * FROM latest").sort_by("k").to_pydict() == mebibyte(0).to_pydict()
    assert_sound(server)


def test_retention_makes_room_on_a_disk_that_its_table_has_filled(
    server: Server, disk: SmallDisk
) -> None:
    server.run(
        "CREATE TABLE notes (k BIGINT, note STRING) WITH (retention = '1 millisecond')",
        "CREATE TABLE seen (k BIGINT) " + files("seen", "json"),
        "CREATE QUERY reader AS INSERT INTO seen SELECT k FROM notes WHERE k < 0",
        "ALTER QUERY reader PAUSE",
    )
    taken = put_until_full(server, "notes")
    server.run("ALTER QUERY reader RESUME")
    server.wait_for_status("reader", rows_in=taken)
    wait_for(lambda: disk.free_mib() > DISK_MIB / 2)
    server.put("notes", mebibyte(0))


def test_file_sink_publishes_before_its_spool_fills_the_disk(server: Server) -> None:
    note_bytes = 8192
    server.run(
        "CREATE TABLE ticks WITH (connector = 'rate', rowsPerSecond = 1000)",
        "CREATE TABLE copied (value BIGINT, note STRING) "
        + files("copied", "json", "rollInterval = '1 hour'"),
        "CREATE QUERY copy AS INSERT INTO copied"
        f" SELECT value, repeat('x', {note_bytes}) FROM ticks",
    )
    rows = (DISK_MIB << 20) // note_bytes
    wait_for(lambda: server.status("copy"), lambda status: status["rows_out"] > rows)
    server.run("DROP QUERY copy")
    copied = sorted(duckdb_rows(server.home / "copied", "json", "value"))
    assert len(copied) > rows and copied == [(value,) for value in range(len(copied))]


@pytest.mark.parametrize("folder", ["segments/spill", "spool/insert-0"])
def test_temporary_files_that_filled_the_disk_do_not_prevent_a_start(
    server: Server, disk: SmallDisk, folder: str
) -> None:
    server.run("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1)")
    server.kill()
    (server.data_dir / folder).mkdir(parents=True, exist_ok=True)
    disk.fill(server.data_dir / folder / "left-by-a-crash")
    server.start()
    server.run("INSERT INTO t VALUES (2)")
    assert server.value("SELECT sum(n) FROM t") == 3


def test_restore_that_does_not_fit_leaves_nothing_in_the_way(
    tmp_path: Path, disk: SmallDisk
) -> None:
    with Server(tmp_path, workers=2) as source:
        source.run("CREATE TABLE notes (k BIGINT, note STRING)")
        source.put("notes", mebibyte(0))
        source.run("BACKUP TO 'backup'")
    restore = ("restore", "backup", "--data-dir", disk.path / "data")
    with disk.filled():
        refused = rillway(*restore, cwd=tmp_path)
        assert refused.returncode == 1 and "is full" in refused.stderr
    assert rillway(*restore, cwd=tmp_path).returncode == 0
    assert rillway("check", disk.path / "data", cwd=tmp_path).returncode == 0
