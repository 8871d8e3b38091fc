"""A disk that is full, fails or damages data: a clear error, never a wrong row, and no restart."""

from collections.abc import Iterator
from pathlib import Path
from random import Random

import pyarrow as pa
import pytest

from faults.crashes import assert_sound, create, verify
from faults.load import KafkaLoad
from faults.server import FaultyServer
from faults.sinks import Kafka, View
from harness.kafka import Broker
from harness.process import rillway

# Too much state and output for a run that is kept in sled.
NOTES = (
    "CREATE TABLE notes (k BIGINT, note STRING)",
    "CREATE MATERIALIZED VIEW latest AS SELECT k, max(note) AS note FROM notes GROUP BY k",
)
NOTE_COUNT = 4000


@pytest.fixture
def faulty(tmp_path: Path) -> Iterator[FaultyServer]:
    with FaultyServer(tmp_path) as server:
        yield server


def notes(first: int = 0) -> pa.Table:
    keys = range(first, first + NOTE_COUNT)
    return pa.table({"k": keys, "note": [Random(key).randbytes(250).hex() for key in keys]})


def assert_notes_are_whole(server: FaultyServer, expected: pa.Table) -> None:
    server.run("FLUSH")
    assert server.table("SELECT * FROM latest").sort_by("k").to_pydict() == expected.to_pydict()
    assert server.status("latest")["rows_in"] == len(expected)


@pytest.mark.parametrize(
    ("failpoint", "action", "message"),
    [("disk.space", "full", "is full"), ("disk.sync", "error", "cannot sync")],
)
@pytest.mark.parametrize("memory", ["1GiB", "4MB"], ids=["at a commit", "in a spill"])
def test_query_waits_for_the_disk(
    tmp_path: Path, memory: str, failpoint: str, action: str, message: str
) -> None:
    with FaultyServer(tmp_path, memory=memory) as server:
        server.run(*NOTES, "ALTER QUERY latest PAUSE")
        server.put("notes", notes())
        with server.failing(failpoint, action):
            server.run("ALTER QUERY latest RESUME")
            assert message in server.wait_for_status("latest", status="retrying")["error"]
            with pytest.raises(pa.ArrowException, match=message):
                server.put("notes", notes(NOTE_COUNT))
            assert server.value("SELECT count(*) FROM notes") == NOTE_COUNT
        server.wait_for_status("latest", status="running", rows_in=NOTE_COUNT)
        assert_notes_are_whole(server, notes())
        assert_sound(server)


def test_full_disk_still_takes_a_drop(faulty: FaultyServer) -> None:
    faulty.run(*NOTES)
    faulty.put("notes", notes())
    with faulty.failing("disk.space", "full"):
        faulty.run("DROP TABLE notes CASCADE")
    assert not faulty.rows("SHOW QUERIES")


def test_store_goes_on_after_the_kernel_refuses_its_writes(
    faulty: FaultyServer, kafka: Broker
) -> None:
    load, sinks = KafkaLoad(kafka), [Kafka(kafka), View()]
    create(faulty, load, sinks)
    for _ in range(2):
        with faulty.writes_failing():
            load.feed(faulty)
            for sink in sinks:
                assert "too large" in faulty.wait_for_status(sink.name, status="retrying")["error"]
        verify(faulty, load, sinks)
    assert [path.name for path in faulty.data_dir.glob("sled*")] == ["sled.2"]
    faulty.crash()
    load.feed(faulty)
    verify(faulty, load, sinks)
    assert_sound(faulty)


@pytest.mark.parametrize("failpoint", ["journal.applied", "journal.flushed"])
def test_failed_commit_has_no_effect_once_another_succeeds(
    faulty: FaultyServer, failpoint: str
) -> None:
    faulty.run("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1)")
    with faulty.failing(failpoint, "error"):
        assert "the disk failed a commit" in str(faulty.error("INSERT INTO t VALUES (2)"))
    faulty.run("INSERT INTO t VALUES (3)")
    assert sorted(faulty.rows("SELECT * FROM t")) == [(1,), (3,)]
    faulty.crash()
    assert sorted(faulty.rows("SELECT * FROM t")) == [(1,), (3,)]


def test_flipped_byte_in_a_run_fails_only_its_readers(faulty: FaultyServer) -> None:
    faulty.run(*NOTES, "CREATE TABLE other (n INT)", "INSERT INTO other VALUES (1)")
    faulty.put("notes", notes())
    faulty.run("FLUSH", "BACKUP TO 'backup'")
    faulty.stop()
    for run in (faulty.data_dir / "segments").iterdir():
        damaged = bytearray(run.read_bytes())
        damaged[len(damaged) // 2] ^= 1
        run.write_bytes(damaged)
    checked = rillway("check", faulty.data_dir, cwd=faulty.home)
    assert checked.returncode == 1 and "damaged: " in checked.stdout

    faulty.start()
    for name in ("notes", "latest"):
        assert "is damaged" in str(faulty.error(f"SELECT * FROM {name}"))
    faulty.put("notes", notes())
    assert "is damaged" in faulty.wait_for_status("latest", status="failed")["error"]
    assert faulty.rows("SELECT * FROM other") == [(1,)]

    faulty.restore("backup")
    assert_notes_are_whole(faulty, notes())


def test_flipped_byte_in_sled_keeps_the_server_from_starting(faulty: FaultyServer) -> None:
    faulty.run("CREATE TABLE t (n INT)")
    for start in range(0, 5000, 1000):
        faulty.put("t", pa.table({"n": range(start, start + 1000)}))
    faulty.stop()
    # Most of a slab is free slots, so every slot is hit.
    for slab in (faulty.data_dir / "sled" / "slabs").iterdir():
        damaged, slot = bytearray(slab.read_bytes()), int(slab.name)
        damaged[10::slot] = bytes(byte ^ 1 for byte in damaged[10::slot])
        slab.write_bytes(damaged)

    served = rillway(
        "serve", "--data-dir", faulty.data_dir, "--listen", "127.0.0.1:0", cwd=faulty.home
    )
    assert served.returncode == 1 and "is damaged" in served.stderr
    assert "panicked" not in served.stderr
