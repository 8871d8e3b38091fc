"""Measures rillway with much state or many queries, and prints Markdown tables."""

import argparse
import sys
from collections.abc import Callable
from itertools import groupby
from math import ceil
from pathlib import Path

from large_state.backfill import Backfill, backfill
from large_state.churn import Churn, readings
from large_state.events import events
from large_state.idle import idle
from large_state.lookup import lookups
from large_state.restart import restart
from large_state.server import MIB
from large_state.workloads import WORKLOADS

ROOT = Path(__file__).resolve().parents[2]
FLINK_CHECKED_BYTES = 50 * MIB
Args = argparse.Namespace


def print_row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---|" + "--:|" * (len(names) - 1))


def run_backfill(args: Args) -> None:
    """Backfills with state many times --memory, beside Flink on RocksDB."""
    data = events(args.dir, args.times * args.memory * MIB)
    workloads = [WORKLOADS[name] for name in args.queries]
    wrong = False

    def report(name: str, result: Backfill) -> None:
        nonlocal wrong
        wrong |= not result.right
        verdict = "right" if result.right else "WRONG"
        if used := result.sample:
            rate = round(data.count / used.seconds / 1000)
            print_row(name, used.seconds, rate, used.cpu_seconds, used.peak_rss_mb, verdict)
        else:
            rate = ceil(data.count / args.limit / 1000)
            print_row(name, f"over {args.limit}", f"under {rate}", "", "", verdict)

    print(f"{data.keys:,} keys, {data.count:,} events, {args.memory} MiB of memory\n")
    print_header("query", "s", "thousand events/s", "CPU s", "peak MiB", "results")
    if "rillway" in args.engines:
        for name, workload in zip(args.queries, workloads, strict=True):
            report(f"{name}, rillway", backfill(args.binary, workload, data, args.memory))
    if "flink" in args.engines:
        from large_state.flink import backfills  # Slow to import.

        checked = events(args.dir, FLINK_CHECKED_BYTES)
        results = backfills(workloads, data, checked, args.memory, args.limit)
        for name, result in zip(args.queries, results, strict=True):
            report(f"{name}, Flink", result)
    sys.exit(wrong)


def run_restart(args: Args) -> None:
    """The first new result after kill -9."""
    data = events(args.dir, args.state * MIB, closed=False)
    print_header("query", "state MiB", "listening s", "first result s", "RSS MiB")
    for name in args.queries:
        print_row(name, *vars(restart(args.binary, WORKLOADS[name], data, args.memory)).values())


def run_churn(args: Args) -> None:
    """Memory and disk while state is overwritten and expires."""
    churn = Churn(args.rate, life_seconds=120, retention_seconds=10)
    print(f"{churn.live_bytes // MIB} MiB of live state, {args.memory} MiB of memory\n")
    print_header("minutes", "least RSS MiB", "most RSS MiB", "most disk / live", "% of a core")
    taken = readings(args.binary, args.dir, churn, args.memory, 60 * args.minutes)
    for period, group in groupby(taken, lambda reading: int(reading.seconds // 600)):
        span = list(group)
        rss = [reading.rss_mib for reading in span]
        disk = max(reading.disk_bytes for reading in span) / churn.live_bytes
        cpu = (span[-1].cpu_seconds - span[0].cpu_seconds) / max(1, len(span) - 1)
        minutes = f"{10 * period} to {min(args.minutes, 10 * period + 10)}"
        print_row(minutes, min(rss), max(rss), disk, 100 * cpu)


def run_idle(args: Args) -> None:
    """The cost of queries that have nothing to read."""
    measured = idle(args.binary, args.dir, args.count, args.seconds, args.kafka)
    print_header("queries", "% of a core", "RSS MiB", "threads", "commits")
    print_row(args.count, *vars(measured).values())


def run_lookup(args: Args) -> None:
    """Lookups by key in a view that is being updated."""
    measured = lookups(args.binary, args.dir, args.rows, args.rate, args.lookups)
    print_header("statement", "p50 ms", "p99 ms")
    for name, latency in measured.items():
        print_row(name, latency.p50_ms, latency.p99_ms)


def parse_args() -> Args:
    parser = argparse.ArgumentParser(prog="bench/state", description=__doc__)
    commands = parser.add_subparsers(required=True)

    def command(run: Callable[[Args], None], **numbers: int) -> argparse.ArgumentParser:
        added = commands.add_parser(run.__name__.removeprefix("run_"), help=run.__doc__)
        added.set_defaults(run=run)
        added.add_argument("--binary", type=Path, default=ROOT / "target/release/rillway")
        added.add_argument("--dir", type=Path, default=ROOT / ".cache/large-state")
        for name, default in numbers.items():
            unit = " MiB" if name in ("memory", "state") else ""
            added.add_argument(
                f"--{name}", type=int, default=default, help=f"default: {default}{unit}"
            )
        return added

    backfills = command(run_backfill, memory=256, times=10)
    engines = ["rillway", "flink"]
    backfills.add_argument("--engines", nargs="+", choices=engines, default=engines)
    backfills.add_argument("--limit", type=int, default=150, help="seconds until Flink is stopped")
    for added in backfills, command(run_restart, memory=256, state=1024):
        added.add_argument("--queries", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    command(run_churn, memory=128, minutes=60, rate=500)
    idlers = command(run_idle, count=200, seconds=30)
    idlers.add_argument("--kafka", metavar="HOST:PORT", help="read this broker's topic `idle`")
    command(run_lookup, rows=10_000_000, rate=10_000, lookups=10_000)

    args = parser.parse_args()
    if not args.binary.is_file():
        parser.error(f"{args.binary} does not exist: run `cargo build --release` first")
    args.dir = args.dir.resolve()
    args.dir.mkdir(parents=True, exist_ok=True)
    return args


if __name__ == "__main__":
    arguments = parse_args()
    arguments.run(arguments)
