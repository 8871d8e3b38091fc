"""What a case runs on: a server, DuckDB, the outside services, and the clock."""

import resource
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

import duckdb

from harness.kafka import Broker
from harness.mariadb import MariaDb
from harness.postgres import Postgres
from harness.process import Server
from harness.s3 import S3Server
from harness.values import Row, rows_of
from harness.waiting import wait_for
from wide_cases.datasets import Dataset


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float


class Services(ExitStack):
    """Each starts when a case first asks for it."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    @cached_property
    def kafka(self) -> Broker:
        return self.enter_context(Broker(self.folder / "kafka"))

    @cached_property
    def postgres(self) -> Postgres:
        return self.enter_context(Postgres())

    @cached_property
    def mariadb(self) -> MariaDb:
        return self.enter_context(MariaDb())

    @cached_property
    def s3(self) -> S3Server:
        server = S3Server(Path(mkdtemp(dir=self.folder)))
        server.start()
        self.callback(server.stop)
        # SeaweedFS holds up its second write for over ten seconds, whoever sends it.
        wait_for(server.takes_writes)
        return server


def process_cpu_seconds(pid: int) -> float:
    """From the clock that clock_getcpuclockid(3) names, which is finer than /proc's ticks."""
    return time.clock_gettime(~pid << 3 | 2)


class Rig(ExitStack):
    """One run of one side of a case. What it makes goes when it closes."""

    cost: Cost

    def __init__(self, server: Server, services: Services, cache: Path, rows: int) -> None:
        super().__init__()
        self.server, self.services, self.cache, self.rows = server, services, cache, rows

    @cached_property
    def duckdb(self) -> duckdb.DuckDBPyConnection:
        db = self.enter_context(duckdb.connect(config={"threads": self.server.workers}))
        return db.execute("SET enable_progress_bar = false; SET timezone = 'UTC'")

    def duckdb_rows(self, sql: str) -> list[Row]:
        return rows_of(self.duckdb.sql(sql).to_arrow_table())

    def scratch(self) -> Path:
        folder = Path(mkdtemp(dir=self.server.home))
        self.callback(shutil.rmtree, folder)
        return folder

    def files(self, data: Dataset) -> Path:
        return data.generate(self.cache, self.rows)

    def table(self, name: str, columns: str, options: str = "") -> None:
        self.server.run(f"CREATE TABLE {name} {f'({columns})' if columns else ''} {options}")
        self.callback(self.server.run, f"DROP TABLE {name} CASCADE")

    def source(self, data: Dataset, *more_columns: str) -> None:
        """Makes `data` the server's table `t`."""
        self.table("t", ", ".join([data.columns, *more_columns]), data.options(self.files(data)))

    def duckdb_source(self, data: Dataset) -> None:
        self.duckdb.execute(f"CREATE VIEW t AS FROM {data.scan(self.files(data))}")

    @contextmanager
    def timed(self) -> Iterator[None]:
        """The CPU time is that of the server, this process, and the commands that end meanwhile."""

        def cpu_seconds() -> float:
            commands = resource.getrusage(resource.RUSAGE_CHILDREN)
            server = process_cpu_seconds(self.server.serve.process.pid)
            return server + time.process_time() + commands.ru_utime + commands.ru_stime

        cpu, start = cpu_seconds(), time.perf_counter()
        yield
        self.cost = Cost(time.perf_counter() - start, cpu_seconds() - cpu)
