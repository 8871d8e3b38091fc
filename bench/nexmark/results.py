"""The latest result of each engine on each query, kept in a file of its own."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from nexmark.engine import Sample

RILLWAY, ONE_CORE = "rillway", "rillway-one-core"
DURABLE, BESIDE = "rillway-durable", "rillway-beside-commits"
DUCKDB, TOKENIZER = "duckdb", "tokenizer"
PEERS = ["flink-heap", "spark-heap", "flink-rocksdb", "spark-rocksdb"]


@dataclass(frozen=True)
class Result:
    """With no field set, it has not been measured."""

    sample: Sample | None = None
    problem: str | None = None
    unsupported: str | None = None
    stopped_after: float | None = None
    # What is not a query's time: latencies, and start-up costs.
    figures: dict[str, float] | None = None
    # Which build of rillway gave it.
    build: str | None = None


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _path(self, engine: str, query: str) -> Path:
        return self.folder / f"{engine}.{query}.json"

    def save(self, engine: str, query: str, result: Result) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        unfinished = self.folder / "unfinished"
        unfinished.write_text(json.dumps(asdict(result)))
        unfinished.replace(self._path(engine, query))

    def load(self, engine: str, query: str) -> Result:
        path = self._path(engine, query)
        if not path.exists():
            return Result()
        stored = json.loads(path.read_text())
        return Result(**stored | {"sample": stored["sample"] and Sample(**stored["sample"])})

    def fastest_peer(self, query: str, but: str = "") -> tuple[str, Sample] | None:
        samples = ((peer, self.load(peer, query).sample) for peer in PEERS if peer != but)
        finished = [(peer, sample) for peer, sample in samples if sample]
        return min(finished, key=lambda pair: pair[1].seconds, default=None)

    def speedup(self, query: str) -> float | None:
        ours, best = self.load(RILLWAY, query).sample, self.fastest_peer(query)
        return best[1].seconds / ours.seconds if ours and best else None
