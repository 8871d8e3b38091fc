"""The two tests that every sink passes: kills at random, and a crash at each stage of a commit."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from random import Random

import pyarrow as pa

from faults.load import Load, TableLoad
from faults.server import FaultyServer
from faults.sinks import Sink
from harness.process import Server, rillway
from harness.waiting import PATIENCE_SECONDS, wait_for


def create(server: Server, load: Load, sinks: Sequence[Sink]) -> None:
    """Leaves the next tick to close a window that has rows."""
    load.create(server)
    for sink in sinks:
        sink.create(server)
    for _ in range(2):
        load.feed(server)
    server.run("FLUSH")


def verify(server: Server, load: Load, sinks: Sequence[Sink]) -> None:
    """No result is missing, wrong or repeated, and the counts are exact."""
    server.run("FLUSH")
    for sink in sinks:
        expected = Counter(load.expected(with_open_windows=sink.mode != "APPEND"))
        found = Counter(sink.rows(server))
        missing, extra = expected - found, found - expected
        assert not missing, f"{sink.name} lost {missing.total()} rows, such as {min(missing)}"
        wrong = [row for row in extra if sink.exactly_once or row not in expected]
        assert not wrong, f"{sink.name} has {len(wrong)} rows too many, such as {min(wrong)}"

        counts = {
            "rows_in": load.ticks * load.readings_per_tick,
            "rows_late": 0,
            "rows_rejected": load.ticks,
        }
        if sink.mode == "APPEND":
            counts["rows_out"] = expected.total()
        status = server.status(sink.name)
        assert {name: status[name] for name in counts} == counts, sink.name
        kept = f"SELECT count(*) FROM rillway.rejected_rows WHERE query = '{sink.name}'"
        assert server.value(kept) == load.ticks


class CatalogChurn:
    """Makes and drops objects. A kill must leave each statement whole or undone."""

    # Each statement, and the objects that there are after it.
    STEPS = (
        ("CREATE TABLE churn_t (device INT, n BIGINT)", {"churn_t"}),
        (
            "CREATE QUERY churn_q AS INSERT INTO churn_t SELECT k, 1 FROM churn_source",
            {"churn_t", "churn_q"},
        ),
        (
            "CREATE MATERIALIZED VIEW churn_v AS SELECT device, count(*) FROM churn_t GROUP BY 1",
            {"churn_t", "churn_q", "churn_v"},
        ),
        ("DROP TABLE churn_t CASCADE", set[str]()),
    )

    def __init__(self, server: Server) -> None:
        server.run("CREATE TABLE churn_source (k INT)", "INSERT INTO churn_source VALUES (1), (2)")
        self.done = 0

    def step(self, server: Server) -> None:
        server.run(self.STEPS[self.done % len(self.STEPS)][0])
        self.done += 1

    def recover(self, server: Server) -> None:
        listed = {row[0] for kind in ("TABLES", "QUERIES") for row in server.rows(f"SHOW {kind}")}
        objects = listed & {"churn_t", "churn_q", "churn_v"}
        self.done += objects == self.STEPS[self.done % len(self.STEPS)][1]
        assert objects == self.STEPS[(self.done - 1) % len(self.STEPS)][1]


class Killer:
    """Sends `kill -9` under load: during plain running, during DDL, and during recovery."""

    TICK_SECONDS = 0.02

    def __init__(self, server: Server, load: Load, sinks: Sequence[Sink], seed: int = 0) -> None:
        self.server, self.load, self.sinks = server, load, sinks
        self.random = Random(seed)
        self.churn = CatalogChurn(server)
        self.kills: Counter[str] = Counter()

    def round(self) -> None:
        """One life of the server, and after every third a life that ends in its recovery."""
        number = self.kills["running"] + self.kills["DDL"]
        self._feed_until_all_have_written()
        with_ddl = number % 2 == 1
        self._feed_until_killed(with_ddl)
        self.kills["DDL" if with_ddl else "running"] += 1

        self.server.workers = self.random.choice([1, 2, 3])
        if number % 3 == 2:
            with self.server.spawn() as recovering:
                if self.random.random() < 0.5:
                    # From here on it is the queries that recover.
                    recovering.wait_for_output("listening on")
                time.sleep(self.random.uniform(0, 0.3) ** 2)
            assert recovering.process.returncode == -signal.SIGKILL, recovering.stderr()
            self.kills["recovery"] += 1
        self.server.start()
        self.load.recover(self.server)
        self.churn.recover(self.server)

    def _feed_until_all_have_written(self) -> None:
        def written() -> dict[str, int]:
            queries = self.server.rows("SELECT name, rows_out, status, error FROM rillway.queries")
            assert not [query for query in queries if query[2] == "failed"]
            return {query[0]: query[1] for query in queries}

        def feed() -> dict[str, int]:
            self.load.feed(self.server)
            return written()

        before = written()
        wait_for(feed, lambda now: all(now[s.name] > before[s.name] for s in self.sinks))

    def _feed_until_killed(self, with_ddl: bool) -> None:
        killed = threading.Event()

        def kill() -> None:
            killed.set()
            self.server.serve.process.kill()

        timer = threading.Timer(self.random.uniform(0, 0.3), kill)
        timer.start()
        try:
            while not killed.is_set():
                self.load.feed(self.server)
                if with_ddl:
                    self.churn.step(self.server)
                    query = self.random.choice(self.sinks).name
                    self.server.run(
                        f"ALTER QUERY {query} SET (parallelism = {self.server.workers})"
                    )
                else:
                    killed.wait(self.TICK_SECONDS)
        except pa.ArrowException:
            if not killed.is_set():
                raise
        finally:
            timer.join()
        self.server.kill()


def assert_sound(server: Server) -> None:
    server.stop()
    checked = rillway("check", server.data_dir, cwd=server.home, program=[server.binary])
    assert checked.returncode == 0, checked.stdout + checked.stderr


def survives_kills(home: Path, *sinks: Sink, load: Load | None = None, kills: int = 8) -> None:
    """The sinks share one server, and so its restarts."""
    load = load or TableLoad()
    with FaultyServer(home) as server:
        create(server, load, sinks)
        killer = Killer(server, load, sinks)
        while killer.kills.total() < kills:
            killer.round()
        verify(server, load, sinks)
        assert_sound(server)


def survives_each_stage(home: Path, sink: Sink) -> None:
    load = TableLoad()
    with FaultyServer(home) as server:
        create(server, load, [sink])
        for stage in sink.stages:
            print(f"crashing at {stage}")
            if stage.startswith("recover."):
                # The recovery has the most to do: an epoch that is with the sink and not concluded.
                _crash_at(server, load, _stage_in_doubt(sink))
                server.arm(stage, "crash")
                with server.spawn() as recovering:
                    assert recovering.process.wait(PATIENCE_SECONDS) == -signal.SIGABRT
            else:
                _crash_at(server, load, stage)
            server.start()
            load.recover(server)
            verify(server, load, [sink])
        load.feed(server)
        verify(server, load, [sink])
        assert_sound(server)


def _stage_in_doubt(sink: Sink) -> str:
    return next(s for s in ("commit.sent", "deliver.after", "commit.begun") if s in sink.stages)


def _crash_at(server: FaultyServer, load: Load, stage: str) -> None:
    server.arm(stage, "crash")
    with suppress(pa.ArrowException):
        load.feed(server)
        server.run("FLUSH")
    server.wait_for_crash()
