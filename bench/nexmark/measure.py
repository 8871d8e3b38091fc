"""Checks and times engines, and stores each result as it comes."""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

from nexmark import latency
from nexmark.copies import as_parquet, as_slices
from nexmark.dataset import HEAP_MB, annotation, load_queries
from nexmark.engine import Engine, QueryFailed, Sample, TooSlow
from nexmark.generate import data_set
from nexmark.host import Host
from nexmark.results import DUCKDB, PEERS, RILLWAY, TOKENIZER, Result, Results
from nexmark.verify import Oracle

# Few events at a low rate, so that the checked runs are quick and still close windows.
CHECKED_EVENTS, CHECKED_RATE = 50_000, 500
WARM_UP_EVENTS = 500_000
START_UP, START_UP_EVENTS = "start-up", 1000
# These keep no state, so a second state backend would repeat the first one's run.
STATELESS = {"q0", "q1", "q2", "q10", "q14", "q21", "q22"}
# A peer is stopped at this many times the fastest one's time.
PATIENCE = 1.1
HEAPS_MB = [128, 256, 512, 1024, 2048, 4096, HEAP_MB]
SPARKS_LEAST_HEAP_MB = 450
# On a small heap, a peer has this many times its usual time, and some more to warm up in.
LADDER_PATIENCE, LADDER_GRACE_SECONDS = 3, 20

oracle = cache(Oracle)


def fill_page_cache(data: Path) -> None:
    """Otherwise whichever query comes first would time the disk.

    Every byte is copied, since a virtual machine's host may have taken back pages that lay unused.
    """
    buffer = bytearray(1 << 20)
    for path in filter(Path.is_file, data.glob("*/*")):
        with path.open("rb", buffering=0) as file:
            os.fsync(file)  # Writing a new file back would slow a run's checkpoints.
            while file.readinto(buffer):
                pass


def query_text(engine: str, query: str) -> str:
    return load_queries(DUCKDB if engine == TOKENIZER else engine.partition("-")[0])[query]


def write_changes(engine: Engine, sql: str, data: Path, output: Path) -> None:
    engine.write_changes(sql, data, output)


def median_run(engine: Engine, sql: str, data: Path, repeat: int = 1, limit: float = inf) -> Sample:
    samples = [engine.time(sql, data, limit) for _ in range(repeat)]
    return sorted(samples, key=lambda sample: sample.seconds)[(repeat - 1) // 2]


@dataclass
class Bench:
    folder: Path
    binary: Path
    events: int
    repeat: int = 1
    check_all: bool = False
    again: bool = False
    finish: bool = False
    failed: bool = False

    def results(self, kind: str) -> Results:
        return Results(self.folder / "results" / str(self.events) / kind)

    def latencies(self, load: latency.Load) -> Results:
        return Results(self.folder / "results" / f"latency-{load.rate}-{load.burst}-{load.seconds}")

    def _record(
        self, results: Results, engine: str, query: str, run: Callable[[], Result], limit: float = 0
    ) -> Result:
        """Measures, unless a stored result still stands."""
        build = str(self.binary.stat().st_mtime_ns) if engine.startswith(RILLWAY) else None
        result = results.load(engine, query)
        stands = result.sample or result.figures or (result.stopped_after or -1) >= limit
        if stands and result.build == build and not self.again:
            return result
        try:
            result = run()
        except TooSlow:
            result = Result(stopped_after=limit)
        except QueryFailed as error:  # One query's failure must not cost the others' figures.
            result, self.failed = Result(problem=str(error)), True
        results.save(engine, query, replace(result, build=build))
        said = [f"{name} {value}" for name, value in vars(result).items() if value]
        print(f"{engine} {query}:", *said, file=sys.stderr)
        return result

    def _files(self, engine: str, data: Path, encoding: str) -> Path:
        """Makes what the engine will read, and brings it into the page cache."""
        files = as_parquet(data) if encoding == "parquet" else data
        fill_page_cache(as_slices(files) if engine.startswith("spark") else files)
        return files

    def _check(self, host: Host, query: str, encoding: str) -> None:
        size = (self.events,) if self.check_all else (CHECKED_EVENTS, CHECKED_RATE)
        data = data_set(self.folder, *size)
        with TemporaryDirectory(dir=self.folder, prefix="scratch-") as scratch:
            rows, files = Path(scratch, "rows.json"), self._files(host.name, data, encoding)
            host.call(write_changes, query_text(host.name, query), files, rows)
            if difference := oracle(data).difference(query, rows, host.name.startswith("flink")):
                raise QueryFailed(difference)

    def _time(self, host: Host, query: str, encoding: str, limit: float) -> Result:
        engine, sql = host.name, query_text(host.name, query)
        if reason := annotation(sql, "unsupported"):
            return Result(unsupported=reason)
        if engine not in (DUCKDB, TOKENIZER) and not annotation(sql, "unchecked"):
            self._check(host, query, encoding)
        if engine in PEERS:
            warm_up = data_set(self.folder, min(self.events, WARM_UP_EVENTS))
            host.call(median_run, sql, self._files(engine, warm_up, encoding))
        data = data_set(self.folder, self.events)
        files = self._files(engine, data, encoding)
        sample = host.call(median_run, sql, files, self.repeat, limit)
        if sample.rows_out is not None:
            expected = oracle(data).closed_rows("q0" if engine == TOKENIZER else query)
            if sample.rows_out != expected:
                raise QueryFailed(f"the timed run gave {sample.rows_out} rows, not {expected}")
        return Result(sample)

    def _start_up(self, host: Host) -> Result:
        data = self._files(host.name, data_set(self.folder, START_UP_EVENTS), "json")
        job = host.call(median_run, query_text(host.name, "tumble"), data, 3)
        return Result(figures={"start": host.start_seconds, "job": job.seconds})

    def _time_query(self, host: Host, query: str, encoding: str) -> bool:
        """Returns whether this gave the query a new time for its fastest peer."""
        results, limit = self.results(encoding), inf
        before, rival = results.fastest_peer(query), results.fastest_peer(query, but=host.name)
        if rival and host.name in PEERS and not self.finish:
            limit = PATIENCE * rival[1].seconds
        run = partial(self._time, host, query, encoding, limit)
        self._record(results, host.name, query, run, limit)
        return results.fastest_peer(query) != before

    def time(self, engines: list[str], queries: list[str], encoding: str) -> None:
        """A machine's speed drifts, so rillway is timed right after each query's fastest peer."""
        results, paired = self.results(encoding), set()
        with closing(Host(RILLWAY, self.folder, self.binary)) as ours:
            for engine in sorted(engines, key=lambda engine: engine not in PEERS):
                with closing(Host(engine, self.folder, self.binary)) as host:
                    for query in queries:
                        is_needless = engine.endswith("rocksdb") and query in STATELESS
                        if is_needless or (engine, query) in paired:
                            continue
                        if self._time_query(host, query, encoding) and RILLWAY in engines:
                            results.save(RILLWAY, query, Result())
                            self._time_query(ours, query, encoding)
                            paired.add((RILLWAY, query))
                    if engine in (RILLWAY, *PEERS) and encoding == "json":
                        self._record(results, engine, START_UP, partial(self._start_up, host))

    def _on_heap(self, peer: str, query: str, heap_mb: int, limit: float) -> Result:
        data = self._files(peer, data_set(self.folder, self.events), "json")
        with closing(Host(peer, self.folder, self.binary, heap_mb)) as host:
            try:
                return Result(host.call(median_run, query_text(peer, query), data, timeout=limit))
            except (QueryFailed, TimeoutError) as error:
                # A JVM that is out of memory exits, so its death is this step's answer.
                print(f"{peer} {query} on {heap_mb} MB: {error!r:.200}", file=sys.stderr)
                raise TooSlow from None

    def climb_heaps(self, engines: list[str], queries: list[str]) -> None:
        """Runs each query's fastest peer on ever larger heaps, until it finishes."""
        for query in queries:
            best = self.results("json").fastest_peer(query)
            if not best or best[0] not in engines:
                continue
            peer, limit = best[0], LADDER_PATIENCE * best[1].seconds + LADDER_GRACE_SECONDS
            for heap_mb in HEAPS_MB:
                if peer.startswith("spark") and heap_mb < SPARKS_LEAST_HEAP_MB:
                    continue
                run = partial(self._on_heap, peer, query, heap_mb, limit)
                if self._record(self.results(f"heap-{heap_mb}"), peer, query, run, limit).sample:
                    break

    def time_arrivals(self, engines: list[str], queries: list[str], load: latency.Load) -> None:
        def run(host: Host, query: str) -> Result:
            if host.name in PEERS:
                return Result(figures=host.call(latency.on_spark, self.binary, query, load))
            return Result(figures=host.call(latency.on_rillway, host.name, query, load))

        for engine in engines:
            with closing(Host(engine, self.folder, self.binary)) as host:
                for query in queries:
                    self._record(self.latencies(load), engine, query, partial(run, host, query))
