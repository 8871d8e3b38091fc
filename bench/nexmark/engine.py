"""What the benchmark needs from an engine."""

from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Protocol


class QueryFailed(Exception):
    """The engine gave no usable result."""


class TooSlow(Exception):
    """The run was stopped at its time limit."""


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float
    peak_rss_mb: int
    commits: int | None = None
    # Only where it must equal the number of DuckDB's rows in closed windows.
    rows_out: int | None = None


class Engine(Protocol):
    @property
    def pid(self) -> int | None:
        """Its JVM, if it has one."""

    def write_changes(self, sql: str, data: Path, output: Path) -> None:
        """Writes a query's rows as JSON Lines. A row with `_diff` = -1 takes one back."""

    def time(self, sql: str, data: Path, limit: float = inf) -> Sample:
        """Runs a query to the end of its input, with checkpoints, and discards its rows.

        A peer raises `TooSlow` after `limit` seconds.
        """


def jvm_options(scratch: Path) -> str:
    return f"-XX:+UseParallelGC -XX:+ExitOnOutOfMemoryError -Djava.io.tmpdir={scratch}"
