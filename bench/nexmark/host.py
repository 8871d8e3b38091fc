"""Runs an engine in a process of its own, as a process can start only one JVM."""

import logging
import os
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, TypeVar

from nexmark.dataset import HEAP_MB, LANES
from nexmark.engine import QueryFailed, TooSlow
from nexmark.references import DuckDB, Tokenizer
from nexmark.results import DUCKDB, ONE_CORE, TOKENIZER
from nexmark.rillway import Rillway

T = TypeVar("T")
hosted: Any = None


def start(name: str, scratch: Path, binary: Path, heap_mb: int) -> int | None:
    global hosted
    cores = 1 if name == ONE_CORE else LANES
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    os.environ.setdefault("RILLWAY_LOG", "warn")
    logging.disable()  # py4j complains at length when its JVM is killed.
    family, _, backend = name.partition("-")
    # The peers are slow to import, and only their runs need them installed.
    if family == "flink":
        from nexmark.flink import PacedFlink

        hosted = PacedFlink(scratch, backend, heap_mb)
    elif family == "spark":
        from nexmark.spark import Spark

        hosted = Spark(scratch, backend, heap_mb)
    elif name == DUCKDB:
        hosted = DuckDB(scratch)
    elif name == TOKENIZER:
        hosted = Tokenizer(scratch, binary)
    else:
        hosted = Rillway(scratch, binary, cores)
    pid: int | None = hosted.pid
    return pid


def apply(work: Callable[..., T], *args: object) -> T:
    try:
        return work(hosted, *args)
    except TooSlow:
        raise
    except Exception as error:  # A JVM's exceptions cannot be pickled. Tabs start its frames.
        said = [line for line in str(error).splitlines() if not line.startswith("\t")]
        raise QueryFailed("\n".join(said) or repr(error)) from None


class Host:
    """Starts the engine when it is first needed, and again after a failure."""

    def __init__(self, name: str, folder: Path, binary: Path, heap_mb: int = HEAP_MB) -> None:
        self.name, self.folder, self.binary, self.heap_mb = name, folder, binary, heap_mb
        self.process: ProcessPoolExecutor | None = None
        self.cleanup = ExitStack()
        self.start_seconds = 0.0

    def _start(self) -> ProcessPoolExecutor:
        enter = self.cleanup.enter_context
        scratch = Path(enter(TemporaryDirectory(dir=self.folder, prefix=f"scratch-{self.name}-")))
        process = enter(ProcessPoolExecutor(1, get_context("spawn")))
        began = perf_counter()
        if jvm := process.submit(start, self.name, scratch, self.binary, self.heap_mb).result():
            self.cleanup.callback(kill, jvm)
        self.start_seconds = perf_counter() - began
        return process

    def call(self, work: Callable[..., T], *args: object, timeout: float | None = None) -> T:
        """Returns `work(engine, *args)`."""
        try:
            self.process = self.process or self._start()
            return self.process.submit(apply, work, *args).result(timeout)
        except (QueryFailed, TimeoutError):
            self.close()
            raise

    def close(self) -> None:
        self.process = None
        self.cleanup.close()


def kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
