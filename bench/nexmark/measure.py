"""Checks and times one engine on a list of queries."""

import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from nexmark.dataset import annotation, load_queries
from nexmark.engine import Engine, Sample
from nexmark.results import RILLWAY, Result
from nexmark.rillway import Rillway


@dataclass(frozen=True)
class Plan:
    queries: list[str]
    binary: Path
    repeat: int
    timed: Path
    warm_up: Path
    checked: Path
    # Where the rows of the checked runs go, a file for each query.
    outputs: Path


def start(name: str, scratch: Path, binary: Path) -> Engine:
    if name == RILLWAY:
        return Rillway(scratch, binary)
    from nexmark.flink import Flink  # Slow to import, and only these runs need it installed.

    return Flink(scratch, backend=name.removeprefix("flink-"))


def fill_page_cache(data: Path) -> None:
    """Otherwise whichever query comes first would time the disk."""
    for path in filter(Path.is_file, data.glob("*/*")):
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def median_run(engine: Engine, sql: str, plan: Plan) -> Sample:
    engine.time(sql, plan.warm_up)
    fill_page_cache(plan.timed)
    samples = [engine.time(sql, plan.timed) for _ in range(plan.repeat)]
    return sorted(samples, key=lambda sample: sample.seconds)[(plan.repeat - 1) // 2]


def measure(name: str, plan: Plan) -> dict[str, Result]:
    """Needs a process to itself: one holds one JVM, and its size is a floor on a child's peak."""
    texts = load_queries(name.partition("-")[0])
    results = {}
    with (
        tempfile.TemporaryDirectory(dir=plan.timed.parent, prefix=f"{name}-") as scratch,
        closing(start(name, Path(scratch), plan.binary)) as engine,
    ):
        for query in plan.queries:
            sql = texts[query]
            try:
                if not annotation(sql, "unchecked"):
                    engine.write_changes(sql, plan.checked, plan.outputs / query)
                results[query] = Result(median_run(engine, sql, plan))
            except Exception as error:  # One query's failure must not cost the others' figures.
                results[query] = Result(None, str(error))
            print(f"{name} {query}: {results[query].sample or 'failed'}", file=sys.stderr)
    return results
