"""One query's panic, or one client's silence, costs the others nothing."""

import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pytest

from faults.crashes import create, verify
from faults.load import TableLoad
from faults.server import FaultyServer
from faults.sinks import InnerTable, View
from harness.process import Background
from harness.waiting import wait_for, wait_until_equal


@pytest.mark.parametrize("failpoint", ["worker.step", "commit.begun", "commit.stored"])
def test_panic_fails_only_its_query(tmp_path: Path, failpoint: str) -> None:
    load, sinks = TableLoad(), [InnerTable(), View()]
    with FaultyServer(tmp_path, workers=3) as server:
        create(server, load, sinks)
        server.arm(failpoint, "panic")
        load.feed(server)
        server.forget_panic()
        listing = "SELECT name, error FROM rillway.queries WHERE status = 'failed'"
        [(failed, error)] = wait_for(lambda: server.rows(listing))
        assert "internal error" in error

        load.feed(server)
        [other] = [sink for sink in sinks if sink.name != failed]
        server.run(f"FLUSH {other.name}")
        assert server.status(other.name)["rows_in"] == load.ticks * load.readings_per_tick
        server.run(f"ALTER QUERY {failed} RESUME")
        verify(server, load, sinks)


def query_threads(server: FaultyServer) -> int:
    names: Counter[str] = Counter()
    for task in Path(f"/proc/{server.serve.process.pid}/task").iterdir():
        with suppress(OSError):
            names[(task / "comm").read_text().strip()] += 1
    return names["driver"] + names["worker"] + names["committer"]


@pytest.mark.parametrize("sql", ["SELECT * FROM t EMIT APPEND", "SUBSCRIBE t"])
def test_client_that_stops_reading_and_vanishes(tmp_path: Path, sql: str) -> None:
    eight_mib = pa.table({"s": ["x" * 1024] * 8192})
    with FaultyServer(tmp_path, memory="256MiB") as server:
        server.run("CREATE TABLE t (s STRING)", "INSERT INTO t VALUES ('first')")
        with Background("sql", "--connect", server.address, "-c", sql, cwd=tmp_path) as client:
            client.wait_for_output("first")
            client.process.send_signal(signal.SIGSTOP)
            for _ in range(8):
                server.put("t", eight_mib)
            before = server.memory_mib()
            for _ in range(32):
                server.put("t", eight_mib)
            assert server.memory_mib() < before + 100, "256 MiB more are waiting for the client"
            assert query_threads(server) > 0 or sql.startswith("SUBSCRIBE")
        wait_until_equal(lambda: query_threads(server), 0)
