"""Measures rillway beside its peers, on checked rows, and prints Markdown tables.

A stored result is not measured again, unless it failed or came from another build of rillway.
"""

import argparse
import sys
from pathlib import Path

from nexmark import latency, tables
from nexmark.dataset import load_queries
from nexmark.measure import Bench
from nexmark.results import BESIDE, DUCKDB, DURABLE, ONE_CORE, PEERS, RILLWAY, TOKENIZER

ROOT = Path(__file__).resolve().parents[2]
NEXMARK = list(load_queries("flink"))
# Each part's engines and queries.
PARTS = {
    "json": ([RILLWAY, *PEERS], NEXMARK),
    "limit": ([RILLWAY, TOKENIZER, DUCKDB], ["tumble", "hop"]),
    "parquet": ([RILLWAY, DUCKDB, "spark-heap"], NEXMARK),
    "cores": ([RILLWAY, ONE_CORE], list(load_queries(RILLWAY))),
    "latency": ([RILLWAY, BESIDE, DURABLE, "spark-heap"], list(latency.QUERIES)),
    "memory": (PEERS, NEXMARK),
    "chart": ([], NEXMARK),
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_args() -> argparse.Namespace:
    engines = list(dict.fromkeys(name for names, _ in PARTS.values() for name in names))
    queries = list(dict.fromkeys(name for _, names in PARTS.values() for name in names))
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="+", choices=[*PARTS, "all"])
    add(
        "--queries",
        nargs="+",
        choices=queries,
        default=queries,
        metavar="NAME",
        help=f"some of {' '.join(queries)}",
    )
    add(
        "--engines",
        nargs="*",
        choices=engines,
        default=engines,
        metavar="NAME",
        help=f"some of {' '.join(engines)}; the others keep their stored figures",
    )
    add("--events", type=positive, default=10_000_000, help="default: %(default)s")
    add("--repeat", type=positive, default=1, help="timed runs a query; the median is reported")
    add("--again", action="store_true", help="measure what is stored, too")
    add("--finish", action="store_true", help="do not stop a peer that another has beaten")
    add("--check-all", action="store_true", help="compare rows on the timed data, not a small set")
    add("--rate", type=positive, default=latency.Load.rate, help="latency: events a second")
    add("--burst", type=positive, default=latency.Load.burst, help="latency: events a write")
    add("--seconds", type=positive, default=latency.Load.seconds, help="latency: time measured")
    add("--binary", type=Path, default=ROOT / "target" / "release" / "rillway")
    add("--dir", type=Path, default=ROOT / ".cache" / "nexmark", help="for data sets and results")
    add("--chart", type=Path, default=ROOT / "docs" / "nexmark.svg", help="where to draw it")
    args = parser.parse_args()
    if "all" in args.parts:
        args.parts = list(PARTS)
    if args.rate % latency.KEYS:
        parser.error(f"--rate must be a multiple of {latency.KEYS}")
    ours = [name for part in args.parts for name in PARTS[part][0] if name.startswith(RILLWAY)]
    if set(ours) & set(args.engines) and not args.binary.is_file():
        parser.error(f"{args.binary} does not exist: run `cargo build --release` first")
    return args


def run(part: str, bench: Bench, args: argparse.Namespace) -> str:
    known = PARTS[part][0]
    engines = [engine for engine in known if engine in args.engines]
    queries = [query for query in PARTS[part][1] if query in args.queries]
    encoding = "parquet" if part == "parquet" else "json"
    results = bench.results(encoding)
    if part == "latency":
        load = latency.Load(args.rate, args.burst, args.seconds)
        bench.time_arrivals(engines, queries, load)
        table = tables.latencies(bench.latencies(load), known, queries)
        return f"{table}\nSpark is sent at most {latency.SPARKS_MOST_RATE:,} events/s.\n"
    if part == "memory":
        bench.climb_heaps(engines, queries)
        return tables.memory(bench, queries)
    if part == "chart":
        speedups = {query: ratio for query in queries if (ratio := results.speedup(query))}
        if not speedups:
            sys.exit(f"nothing to draw at {args.events} events: run `bench/run json` first")
        args.chart.write_text(tables.chart(speedups, args.events))
        return f"{args.chart} shows {len(speedups)} of {len(queries)} queries.\n"
    bench.time(engines, queries, encoding)
    if part == "json":
        return tables.beside_peers(results, queries, args.events)
    return tables.beside(results, known[1:], queries)


def main() -> int:
    args = parse_args()
    args.dir.mkdir(parents=True, exist_ok=True)
    bench = Bench(
        args.dir.resolve(),
        args.binary.resolve(),
        args.events,
        args.repeat,
        args.check_all,
        args.again,
        args.finish,
    )
    for part in args.parts:
        print(f"## {part}\n\n{run(part, bench, args)}", flush=True)
    return int(bench.failed)


if __name__ == "__main__":
    sys.exit(main())
