"""Runs a workload from an empty state to the end of its input."""

from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from large_state.events import Events
from large_state.server import serving
from large_state.workloads import Workload, final_results
from nexmark.engine import Sample
from nexmark.measure import fill_page_cache


@dataclass(frozen=True)
class Backfill:
    # None if the run was stopped at its time limit.
    sample: Sample | None
    right: bool


def backfill(binary: Path, workload: Workload, events: Events, memory_mib: int) -> Backfill:
    fill_page_cache(events.folder)
    with serving(binary, events.folder.parent, memory_mib) as server:
        start = perf_counter()
        workload.start(server, events, "TRIGGER AVAILABLE NOW")
        server.run("AWAIT q")
        sample = Sample(perf_counter() - start, server.cpu_seconds(), server.peak_rss_mib())
        return Backfill(sample, final_results(server) == workload.expected(events))
