"""The Python package: streams, subscriptions and foreach_batch."""

import os
import random
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest

import rillway
from harness.database import table_name
from harness.fixed_port import FixedPortServer
from harness.postgres import Postgres
from harness.process import ROOT, Server
from harness.waiting import PATIENCE_SECONDS, wait_for, wait_until_equal

ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "python" / "src")}


@pytest.fixture
def server(tmp_path: Path) -> Iterator[Server]:
    with FixedPortServer(tmp_path) as server:
        server.run("CREATE TABLE t (n BIGINT)")
        yield server


@pytest.fixture
def db(server: Server) -> Iterator[rillway.Connection]:
    with rillway.connect(server.address) as db:
        # Closing ends any wait, so a test that would hang fails.
        watchdog = threading.Timer(PATIENCE_SECONDS, db.close)
        watchdog.start()
        yield db
        watchdog.cancel()


def numbers(batch: pa.Table) -> list[int]:
    return batch["n"].to_pylist()


def test_stream_gives_whole_batches(db: rillway.Connection) -> None:
    with db.stream("SELECT n FROM t WHERE n >= ? EMIT APPEND", [1]) as stream:
        assert stream.schema.names == ["n"]
        db.insert("t", {"n": range(600_000)})
        assert next(stream).num_rows == 599_999
        first = stream.batch_id
        db.insert("t", {"n": [7]})
        assert numbers(next(stream)) == [7]
        assert stream.batch_id > first
    assert list(stream) == []


def test_stream_of_a_bounded_query_ends(db: rillway.Connection) -> None:
    assert sum(map(len, db.stream("SELECT * FROM range(100000)"))) == 100_000


def test_stream_raises_at_once_and_when_the_server_goes(
    db: rillway.Connection, server: Server
) -> None:
    with pytest.raises(rillway.NotFound):
        db.stream("SELECT * FROM absent EMIT APPEND")
    stream = db.stream("SELECT * FROM t EMIT APPEND")
    server.crash()
    with pytest.raises(rillway.Unavailable):
        next(stream)


def test_dropping_or_closing_a_stream_stops_it(db: rillway.Connection) -> None:
    def readers() -> int:
        return sum(thread.name == "rillway" for thread in threading.enumerate())

    db.insert("t", {"n": [1]})
    for _ in db.stream("SELECT * FROM t EMIT APPEND"):
        break
    wait_until_equal(readers, 0)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(list, db.stream("SELECT * FROM t WHERE n < 0 EMIT APPEND"))
        db.close()
        assert waiting.result() == []
    with pytest.raises(rillway.Error, match="closed"):
        db.sql("SELECT 1")


@pytest.mark.parametrize("wait", ["next(db.subscribe('q'))", "db.sql('AWAIT q')"])
def test_ctrl_c_ends_a_wait(server: Server, wait: str) -> None:
    server.run("CREATE QUERY q AS SELECT * FROM t EMIT APPEND")
    program = f"""
import os, signal, threading, rillway
db = rillway.connect({server.address!r})
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    {wait}
except KeyboardInterrupt:
    print(db.sql("SELECT 'still connected' AS s")["s"][0])
"""
    result = subprocess.run(
        [sys.executable, "-c", program],
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert (result.returncode, result.stdout) == (0, "still connected\n"), result.stderr


def test_subscription_has_no_gap_or_repeat_across_restarts(
    db: rillway.Connection, server: Server
) -> None:
    server.run("CREATE MATERIALIZED VIEW v AS SELECT n FROM t", "INSERT INTO t VALUES (0)", "FLUSH")
    with db.subscribe("v") as changes:
        assert numbers(next(changes)) == [0]
        for n, interrupt in enumerate([server.crash, server.restart, server.crash], 1):
            interrupt()
            server.insert("t", (n,))
            assert next(changes).to_pylist() == [{"n": n, "_batch": changes.batch_id, "_diff": 1}]
    server.insert("t", (9,))
    with db.subscribe("v", after=changes.batch_id, reconnect_timeout=0.1) as resumed:
        assert numbers(next(resumed)) == [9]
        server.kill()
        with pytest.raises(rillway.Unavailable):
            next(resumed)
    server.start()


def test_batch_comes_again_until_the_function_returns(db: rillway.Connection) -> None:
    create = "CREATE QUERY q AS SELECT * FROM t EMIT APPEND TRIGGER AVAILABLE NOW"
    db.sql(f"INSERT INTO t VALUES (1), (2); {create}")
    seen: list[tuple[int, object]] = []

    def keep(batch: pa.Table, batch_id: int) -> None:
        seen.append((batch_id, batch.to_pydict()))
        if len(seen) == 1:
            raise OSError("the destination is down")

    with pytest.raises(OSError, match="destination"):
        db.foreach_batch("q", keep)
    db.foreach_batch("q", keep)
    db.foreach_batch("q", keep)
    db.sql(f"INSERT INTO t VALUES (3); {create}")
    db.foreach_batch("q", keep)
    first = seen[0][0]
    assert seen == [(first, {"n": [1, 2]}), (first, {"n": [1, 2]}), (first + 1, {"n": [3]})]


def test_foreach_batch_keeps_diffs_and_raises_when_the_query_fails(db: rillway.Connection) -> None:
    db.sql("CREATE QUERY q AS SELECT 6 DIV n AS n FROM t EMIT CHANGES; INSERT INTO t VALUES (2)")
    seen = []

    def keep(batch: pa.Table, _: int) -> None:
        seen.extend(batch.to_pylist())
        db.insert("t", {"n": [0]})

    with pytest.raises(rillway.QueryFailed, match="division by zero.*RESUME SKIP"):
        db.foreach_batch("q", keep)
    assert seen == [{"n": 3, "_diff": 1}]
    with pytest.raises(rillway.InvalidRequest, match="not a query with no sink"):
        db.foreach_batch("t", keep)


def test_foreach_batch_keeps_a_column_named_as_the_servers_are(db: rillway.Connection) -> None:
    db.insert("t", {"n": [7]})
    db.sql("CREATE QUERY q AS SELECT n AS _batch, -n AS _diff FROM t EMIT APPEND TRIGGER ONCE")
    seen = []
    db.foreach_batch("q", lambda batch, _: seen.extend(batch.to_pylist()))
    assert seen == [{"_batch": 7, "_diff": -7}]


def test_consumer_and_server_killed_at_random_write_each_batch_once(
    server: Server, postgres: Postgres, request: pytest.FixtureRequest
) -> None:
    chance = random.Random(request.config.getoption("--fuzz-seed"))
    name, sent = table_name(), 0
    postgres.run(
        f"CREATE TABLE {name} (batch_id bigint, n bigint)",
        f"CREATE TABLE {name}_batches (id bigint PRIMARY KEY)",
        f"CREATE TABLE {name}_deliveries (id bigint, content text)",
    )
    server.run("CREATE QUERY q AS SELECT n FROM t EMIT APPEND")

    def count(table: str) -> int:
        return postgres.rows(f"SELECT count(*) FROM {table}")[0][0]

    def start_consumer(dies_at: str) -> subprocess.Popen[bytes]:
        program = ROOT / "tests" / "clients" / "consumer.py"
        arguments = [program, server.address, postgres.uri, name, dies_at]
        return subprocess.Popen([sys.executable, *arguments], env=ENVIRONMENT)

    def feed() -> None:
        nonlocal sent
        size = chance.randint(1, 50)
        server.put("t", pa.table({"n": range(sent, sent + size)}))
        sent += size

    for dies_at in ["before-commit", "after-commit", "never", "never"] * 2:
        with start_consumer(dies_at) as consumer:
            try:
                for _ in range(chance.randint(1, 2)):
                    goal = count(f"{name}_deliveries") + chance.randint(1, 4)
                    while count(f"{name}_deliveries") < goal and consumer.poll() is None:
                        feed()
                    server.crash()
                    feed()
                while dies_at != "never" and consumer.poll() is None:
                    feed()
            finally:
                consumer.kill()
        assert consumer.returncode == -signal.SIGKILL

    with start_consumer("never") as consumer:
        try:
            feed()
            wait_for(lambda: count(name), lambda rows: rows >= sent)
        finally:
            consumer.kill()
    assert postgres.rows(f"SELECT n FROM {name} ORDER BY n") == [(n,) for n in range(sent)]
    repeats = f"SELECT count(*), count(DISTINCT content) FROM {name}_deliveries GROUP BY id"
    assert {contents for _, contents in postgres.rows(repeats)} == {1}
    assert any(deliveries > 1 for deliveries, _ in postgres.rows(repeats))
