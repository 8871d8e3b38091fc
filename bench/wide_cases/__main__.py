"""Times each feature beside a reference, checks the answers, and prints Markdown, worst first."""

import argparse
import os
import sys
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.process import BINARY, ROOT
from wide_cases.case import Bench, Case, Result
from wide_cases.rig import Services
from wide_cases.table import CASES

SIZES = {"small": 10_000, "large": 1_000_000, "full": 10_000_000}


def size(text: str) -> int:
    return SIZES.get(text) or int(text)


def parse_args() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(prog="bench/wide", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=["*"], help="names, families or patterns; default: all")
    add("--list", action="store_true", help="print the cases' names")
    sizes = [SIZES["small"], SIZES["large"]]
    add("--sizes", nargs="+", type=size, default=sizes, help="small, large, full, or a row count")
    add("--repeat", type=int, default=3, help="the most runs of each side; the fastest counts")
    add("--cores", type=int, default=os.cpu_count(), help="threads of each engine")
    add("--by", choices=["time", "cpu"], default="time", help="the ratio that sorts the table")
    add("--dir", type=Path, default=ROOT / ".cache" / "wide", help="for the data")
    args = parser.parse_args()
    if args.repeat < 1:
        parser.error("--repeat must be at least 1")
    if not args.list and not BINARY.is_file():
        parser.error(f"{BINARY} does not exist: run `cargo build --release`, or set RILLWAY_BINARY")
    chosen: dict[str, Case] = {}
    for pattern in args.cases:
        found = [c for c in CASES if fnmatch(c.name, pattern) or c.name.startswith(f"{pattern}/")]
        if not found:
            parser.error(f"no case matches {pattern!r}: see --list")
        chosen |= {case.name: case for case in found}
    return args, list(chosen.values())


def ratio(result: Result, by: str) -> float:
    if by == "cpu":
        return result.ours.cpu_seconds / result.reference.cpu_seconds
    return result.ours.seconds / result.reference.seconds


def report(results: list[Result], by: str) -> None:
    print("| case | rows | ms | CPU ms | reference | its ms | its CPU ms | ratio | CPU ratio |")
    print("|---|--:|--:|--:|---|--:|--:|--:|--:|")
    for result in sorted(results, key=lambda result: -ratio(result, by)):
        ours, theirs = (
            f"{cost.seconds * 1000:,.1f} | {cost.cpu_seconds * 1000:,.1f}"
            for cost in (result.ours, result.reference)
        )
        case, ratios = result.case, f"{ratio(result, 'time'):.2f} | {ratio(result, 'cpu'):.2f}"
        print(f"| {case.name} | {result.rows:,} | {ours} | {case.against} | {theirs} | {ratios} |")
    print(flush=True)


def main() -> None:
    args, cases = parse_args()
    if args.list:
        print("\n".join(case.name for case in cases))
        return
    cache = args.dir.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    failed = []
    # The system's temporary folder may be in memory, where syncing costs nothing.
    with TemporaryDirectory(dir=cache) as scratch, Services(Path(scratch)) as services:
        bench = Bench(services, cache, args.cores, args.repeat)
        for rows in args.sizes:
            results = []
            for case in cases:
                try:
                    results.append(bench.measure(case, rows))
                    print(f"{case.name}: {ratio(results[-1], args.by):.2f}", file=sys.stderr)
                except Exception as error:
                    print(f"{case.name}: FAILED: {error}", file=sys.stderr)
                    failed.append(case.name)
            report(results, args.by)
    if failed:
        raise SystemExit(f"FAILED: {', '.join(failed)}")


if __name__ == "__main__":
    main()
