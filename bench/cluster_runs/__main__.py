"""Tests and measures rillway on several processes, and prints Markdown tables."""

import argparse
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from statistics import geometric_mean

from cluster_runs.rescale import rescale
from cluster_runs.scale import Run, timed
from cluster_runs.soak import soak
from harness.kafka import Broker
from harness.process import ROOT
from harness.s3 import S3Server
from harness.stores import S3Store, Store
from large_state.__main__ import print_header, print_row
from large_state.events import events
from large_state.server import MIB
from large_state.workloads import WORKLOADS
from nexmark.__main__ import NEXMARK, positive
from nexmark.dataset import load_queries
from nexmark.generate import data_set
from nexmark.measure import fill_page_cache

UNITS = {"MB": 10**6, "GB": 10**9, "MiB": 1 << 20, "GiB": 1 << 30}
Args = argparse.Namespace


def size(text: str) -> int:
    if not (found := re.fullmatch(rf"([1-9]\d*) ?({'|'.join(UNITS)})", text)):
        raise argparse.ArgumentTypeError(f"must be a whole number of {', '.join(UNITS)}")
    return int(found[1]) * UNITS[found[2]]


@contextmanager
def logged(home: Path) -> Iterator[None]:
    """The harness prints each process's log when that ends."""
    with open(home / "processes.log", "a", buffering=1) as log, redirect_stdout(log):
        yield


@contextmanager
def chosen_store(args: Args, home: Path) -> Iterator[Store | None]:
    """None leaves each cluster to make a folder."""
    if args.store == "folder":
        yield None
        return
    with S3Server(home / "s3") as s3:
        yield S3Store(s3)


def run_soak(args: Args, home: Path) -> None:
    """Kills, stops, partitions and rescales, from Kafka to Kafka. Needs root."""
    started = time.monotonic()
    with Broker(home / "kafka") as broker, S3Server(home / "s3") as s3, logged(home):
        done = soak(args.binary, home / "cluster", broker, s3, args.faults, args.seed)
    print_header("fault", "times")
    for kind, count in sorted(done.faults.items()):
        print_row(kind, count)
    seconds = time.monotonic() - started
    print(
        f"\n{args.faults} faults and {done.rescales} rescales in {seconds:.0f} s:"
        f" {done.readings:,} readings gave {done.results:,} results, none lost and none repeated"
    )


def run_scale(args: Args, home: Path) -> None:
    """Nexmark on two one-core processes, against one two-core process."""
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("this needs two cores")
    data, queries = data_set(args.dir, args.events), load_queries("rillway")
    fill_page_cache(data)

    def median(query: str, processes: int, store: Store | None) -> Run:
        with logged(home):
            runs = [
                timed(args.binary, args.dir, queries[query], data, processes, store)
                for _ in range(args.repeat)
            ]
        return sorted(runs, key=lambda run: run.seconds)[(len(runs) - 1) // 2]

    print_header(
        *("query", "one process, s", "two, s", "ratio", "bytes exchanged per event read"),
        *("one, ms a commit", "two, ms a commit"),
    )
    ratios = {}
    with chosen_store(args, home) as store:
        for query in args.queries:
            one, two = (median(query, processes, store) for processes in (1, 2))
            if (one.rows_in, one.rows_out) != (two.rows_in, two.rows_out):
                sys.exit(f"{query} gave {one} on one process, but {two} on two")
            ratios[query] = one.seconds / two.seconds
            commits = (1000 * run.commit_seconds / run.commits for run in (one, two))
            exchanged = two.exchanged_bytes / two.rows_in
            print_row(query, one.seconds, two.seconds, ratios[query], exchanged, *commits)
    least = min(ratios, key=ratios.__getitem__)
    print(
        f"\nTwo processes reach a geometric mean of {geometric_mean(ratios.values()):.2f} times"
        f" the speed of one, and at least {ratios[least]:.2f} ({least})."
    )


def run_rescale(args: Args, home: Path) -> None:
    """The longest gap in committed output while state goes from 1 process to 3, then 2."""
    data = events(args.dir, args.state, closed=False)
    print_header("query", "state MiB", "no change, s", "1 to 3, s", "3 to 2, s")
    with chosen_store(args, home) as store:
        for query in args.queries:
            with logged(home):
                pauses = rescale(args.binary, WORKLOADS[query], data, store, args.rate)
            print_row(query, pauses.state_bytes // MIB, *pauses.gaps.values())


def parse_args() -> Args:
    parser = argparse.ArgumentParser(prog="bench/cluster", description=__doc__)
    commands = parser.add_subparsers(required=True)
    default = "default: %(default)s"

    def command(run: Callable[[Args, Path], None], data: str = "") -> Callable[..., object]:
        added = commands.add_parser(run.__name__.removeprefix("run_"), help=run.__doc__)
        added.set_defaults(run=run)
        add = added.add_argument
        add("--binary", type=Path, default=ROOT / "target/release/rillway")
        if data:
            add("--dir", type=Path, default=ROOT / ".cache" / data, help="for data sets")
            add("--store", choices=["folder", "s3"], default="folder", help=default)
        return add

    add = command(run_soak)
    add("--faults", type=positive, default=100, help=default)
    add("--seed", type=int, default=0)
    add = command(run_scale, "nexmark")
    add("--events", type=positive, default=10_000_000, help=default)
    add("--queries", nargs="+", choices=load_queries("rillway"), default=NEXMARK, metavar="NAME")
    add("--repeat", type=positive, default=1, help="timed runs a query; the median is reported")
    add = command(run_rescale, "large-state")
    add("--state", type=size, default="1GiB", help=default)
    add("--queries", nargs="+", choices=["aggregate", "join"], default=["aggregate"], help=default)
    add("--rate", type=positive, default=1000, help=f"events a second; {default}")

    args = parser.parse_args()
    if not args.binary.is_file():
        parser.error(f"{args.binary} does not exist: run `cargo build --release` first")
    args.binary = args.binary.resolve()
    if "dir" in args:
        args.dir = args.dir.resolve()
        args.dir.mkdir(parents=True, exist_ok=True)
    return args


def main() -> None:
    args = parse_args()
    home = Path(tempfile.mkdtemp(prefix="rillway-cluster-"))
    print(f"logs are in {home}, which is kept if the run fails", file=sys.stderr)
    args.run(args, home)
    shutil.rmtree(home)


if __name__ == "__main__":
    main()
