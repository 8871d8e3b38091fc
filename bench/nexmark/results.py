"""The latest result of each engine on each query, kept beside the data set, and their table."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from nexmark.engine import Sample

RILLWAY = "rillway"
FLINKS = ["flink-heap", "flink-rocksdb"]
HEADINGS = [
    "query",
    "rillway s",
    "M events/s",
    "CPU s",
    "commits",
    "peak MB",
    "Flink heap s",
    "Flink RocksDB s",
    "Flink peak MB",
    "times Flink's faster",
]


@dataclass(frozen=True)
class Result:
    sample: Sample | None
    problem: str | None = None


class Results:
    def __init__(self, data: Path) -> None:
        self.folder = data / "results"
        self.folder.mkdir(exist_ok=True)

    def _path(self, engine: str, query: str) -> Path:
        return self.folder / f"{engine}-{query}.json"

    def save(self, engine: str, query: str, result: Result) -> None:
        self._path(engine, query).write_text(json.dumps(asdict(result)))

    def load(self, engine: str, query: str) -> Result:
        path = self._path(engine, query)
        if not path.exists():
            return Result(None)
        stored = json.loads(path.read_text())
        return Result(stored["sample"] and Sample(**stored["sample"]), stored["problem"])

    def _row(self, query: str, events: int) -> list[str]:
        results = [self.load(engine, query) for engine in (RILLWAY, *FLINKS)]
        ours, *theirs = samples = [None if r.problem else r.sample for r in results]
        seconds = [
            f"{sample.seconds:.2f}" if sample else "FAILED" if result.problem else ""
            for sample, result in zip(samples, results, strict=True)
        ]
        best = min(filter(None, theirs), key=lambda sample: sample.seconds, default=None)
        details = [""] * 4
        if ours:
            rate = events / ours.seconds / 1e6
            details = [f"{rate:.2f}", f"{ours.cpu_seconds:.2f}", f"{ours.commits}"]
            details.append(f"{ours.peak_rss_mb}")
        their_memory = f"{best.peak_rss_mb}" if best else ""
        ratio = f"{best.seconds / ours.seconds:.1f}" if best and ours else ""
        return [query, seconds[0], *details, *seconds[1:], their_memory, ratio]

    def markdown(self, queries: list[str], events: int) -> str:
        rule = ["---", *["---:"] * (len(HEADINGS) - 1)]
        rows = [HEADINGS, rule, *(self._row(query, events) for query in queries)]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)
