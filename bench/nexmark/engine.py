"""What the benchmark needs from an engine."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


class QueryFailed(Exception):
    """The engine gave no usable result."""


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float
    peak_rss_mb: int
    # Only rillway reports these.
    commits: int | None = None
    rows_out: int | None = None


class Engine(Protocol):
    def write_changes(self, sql: str, data: Path, output: Path) -> None:
        """Writes a query's rows as JSON Lines. A row with `_diff` = -1 takes one back."""

    def time(self, sql: str, data: Path) -> Sample:
        """Runs a query to the end of its input, with checkpoints, and discards its rows."""

    def close(self) -> None: ...
