"""Times rillway beside Flink on Nexmark, checks their rows, and prints a Markdown table."""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

from nexmark.dataset import load_queries
from nexmark.generate import data_set
from nexmark.measure import Plan, measure
from nexmark.results import FLINKS, RILLWAY, Result, Results
from nexmark.verify import Oracle

ROOT = Path(__file__).resolve().parents[2]
HEADLINE = ["q0", "q1", "q2", "q11", "tumble", "hop"]
# Few events at a low rate, so that the checked runs are quick and still close windows.
CHECKED_EVENTS, CHECKED_RATE = 50_000, 500
WARM_UP_EVENTS = 500_000

oracle = cache(Oracle)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_args() -> argparse.Namespace:
    known = list(load_queries(RILLWAY))
    engines = [RILLWAY, *FLINKS]
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add(
        "--queries",
        nargs="+",
        choices=[*known, "all"],
        default=HEADLINE,
        metavar="NAME",
        help=f"`all`, or some of {' '.join(known)} (default: {' '.join(HEADLINE)})",
    )
    add(
        "--engines",
        nargs="*",
        choices=engines,
        default=engines,
        help="the others keep their last figures for this number of events",
    )
    add("--events", type=positive, default=3_000_000, help="default: %(default)s")
    add("--repeat", type=positive, default=1, help="timed runs a query; the median is reported")
    add("--check-all", action="store_true", help="compare rows on the timed data, not a small set")
    add("--binary", type=Path, default=ROOT / "target" / "release" / "rillway")
    add("--dir", type=Path, default=ROOT / ".cache" / "nexmark", help="for data sets and results")
    args = parser.parse_args()
    if "all" in args.queries:
        args.queries = known
    if RILLWAY in args.engines and not args.binary.is_file():
        parser.error(f"{args.binary} does not exist: run `cargo build --release` first")
    return args


def verified(engine: str, query: str, result: Result, plan: Plan) -> Result:
    if result.sample is None:
        return result
    problem = None
    if (rows := plan.outputs / query).exists():
        problem = oracle(plan.checked).difference(query, rows, engine != RILLWAY)
    if not problem and result.sample.rows_out is not None:
        expected = oracle(plan.timed).closed_rows(query)
        if result.sample.rows_out != expected:
            problem = f"the timed run gave {result.sample.rows_out} rows, not {expected}"
    return Result(result.sample, problem)


def main() -> int:
    args = parse_args()
    folder = args.dir.resolve()
    timed = data_set(folder, args.events)
    warm_up = data_set(folder, min(args.events, WARM_UP_EVENTS))
    checked = timed if args.check_all else data_set(folder, CHECKED_EVENTS, CHECKED_RATE)
    results = Results(timed)
    failed = False
    for engine in args.engines:
        with tempfile.TemporaryDirectory(dir=folder, prefix="rows-") as outputs:
            binary = args.binary.resolve()
            plan = Plan(args.queries, binary, args.repeat, timed, warm_up, checked, Path(outputs))
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                measured = process.submit(measure, engine, plan).result()
            for query, unverified in measured.items():
                result = verified(engine, query, unverified, plan)
                results.save(engine, query, result)
                if result.problem:
                    failed = True
                    print(f"{engine} {query}: {result.problem}", file=sys.stderr)
    print(results.markdown(args.queries, args.events))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
