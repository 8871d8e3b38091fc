"""Times rillway beside DuckDB on each file format, checks the answers, and prints Markdown."""

import argparse
import os
import shutil
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter

import duckdb
import pyarrow as pa
from pyarrow import orc

from file_rates.formats import FORMATS, Format
from harness.process import BINARY, ROOT, Server
from harness.values import Row
from nexmark.generate import data_set

STREAMED = "EMIT COMPLETE TRIGGER AVAILABLE NOW"


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/files", description=__doc__)
    add = parser.add_argument
    add("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    add("--events", type=int, default=3_000_000, help="default: %(default)s")
    add("--repeat", type=int, default=3, help="timed runs of each; the median is reported")
    add("--cores", type=int, default=os.cpu_count(), help="threads of each engine")
    add("--write", action="store_true", help="time writing, from the Parquet file")
    add("--dir", type=Path, default=ROOT / ".cache" / "nexmark", help="for the data")
    if not BINARY.is_file():
        parser.error(f"{BINARY} does not exist: run `cargo build --release`, or set RILLWAY_BINARY")
    return parser.parse_args()


def median_seconds(runs: Sequence[Callable[[], object]], repeat: int) -> list[float]:
    """The runs take turns, so that a change in the machine's speed touches all of them."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(repeat):
        for run, own in zip(runs, times, strict=True):
            start = perf_counter()
            run()
            own.append(perf_counter() - start)
    return [statistics.median(own) for own in times]


def read(format: Format, server: Server, db: duckdb.DuckDBPyConnection, repeat: int) -> str:
    path = format.file(server.home)
    server.run("DROP TABLE IF EXISTS t", format.table("t", path))
    ours = f"SELECT {format.totals('octet_length', 'second')} FROM t"

    def peer() -> list[Row]:
        # DuckDB reads no ORC, so pyarrow decodes that for it.
        if format.format == "orc":
            db.register("decoded", orc.read_table(path))
        scan = "decoded" if format.format == "orc" else format.duckdb_scan(path)
        return db.sql(f"SELECT {format.totals('strlen', 'second')} FROM {scan}").fetchall()

    runs = [lambda: server.rows(ours), lambda: server.rows(f"{ours} {STREAMED}"), peer]
    # A stream also gives its totals so far.
    answers = [run()[-1] for run in runs]
    assert answers == [answers[2]] * 3, answers
    bounded, stream, theirs = median_seconds(runs, repeat)
    seconds = f"{bounded:.2f} | {stream:.2f} | {theirs:.2f}"
    ratios = f"{theirs / bounded:.2f} | {theirs / stream:.2f}"
    return f"| {format.name} | {path.stat().st_size / 1e6:.0f} | {seconds} | {ratios} |"


def write(format: Format, server: Server, db: duckdb.DuckDBPyConnection, repeat: int) -> str:
    parquet, out = FORMATS["parquet"], server.home / "out"
    source = parquet.file(server.home)
    server.run("DROP TABLE IF EXISTS t", "DROP TABLE IF EXISTS sink")
    server.run(parquet.table("t", source), format.table("sink", out, writing=True))

    def ours() -> None:
        shutil.rmtree(out, ignore_errors=True)
        insert = "INSERT INTO sink SELECT * FROM t EMIT APPEND TRIGGER AVAILABLE NOW"
        server.run(f"CREATE QUERY q AS {insert}", "AWAIT q", "DROP QUERY q")

    copy = format.duckdb_copy(f"FROM {parquet.duckdb_scan(source)}", server.home / "copied")
    stream, theirs = median_seconds([ours, lambda: db.execute(copy)], repeat)
    assert server.value("SELECT count(*) FROM sink") == server.value("SELECT count(*) FROM t")
    return f"| {format.name} | {stream:.2f} | {theirs:.2f} | {theirs / stream:.2f} |"


def main() -> None:
    args = parse_args()
    data = data_set(args.dir.resolve(), args.events)
    folder = data.with_name(f"{data.name}-files")
    folder.mkdir(exist_ok=True)
    formats = [FORMATS[name] for name in args.formats]
    if args.write:
        formats = [format for format in formats if format.format not in ("orc", "text")]
        print("| format | stream s | DuckDB s | times DuckDB |\n|---|---:|---:|---:|")
    else:
        print("| file | MB | bounded s | stream s | DuckDB s | bounded rate | stream rate |")
        print("|---|---:|---:|---:|---:|---:|---:|")
    pa.set_cpu_count(args.cores)
    with (
        tempfile.TemporaryDirectory(dir=folder) as home,
        Server(Path(home), args.cores) as server,
        duckdb.connect(config={"threads": args.cores}) as db,
    ):
        db.execute("SET enable_progress_bar = false")
        for format in [FORMATS["parquet"]] if args.write else formats:
            format.generate(folder, data / "bid")
            format.file(server.home).hardlink_to(format.file(folder))
        for format in formats:
            print((write if args.write else read)(format, server, db, args.repeat), flush=True)


if __name__ == "__main__":
    main()
