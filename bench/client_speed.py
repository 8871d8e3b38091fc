"""Times pyarrow's reads and writes, and the start of `rillway run`: see docs/clients.md."""

import argparse
import os
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import flight

import rillway
from large_state.server import Server, serving

ROOT = Path(__file__).parent.parent
BATCH_ROWS = 65_536
COLUMNS = "(id BIGINT, ts TIMESTAMP, value DOUBLE)"
STARTS = 21


def narrow_rows(count: int) -> pa.Table:
    ids = pa.arange(0, count)
    return pa.table(
        {"id": ids, "ts": ids.cast(pa.timestamp("us", "UTC")), "value": pc.random(count)}
    )


def put(server: Server, rows: pa.Table) -> None:
    writer, _ = server.client.do_put(flight.FlightDescriptor.for_path("t"), rows.schema)
    with writer:
        writer.write_table(rows, BATCH_ROWS)


def read(batches: Iterable[pa.RecordBatch | pa.Table], count: int) -> None:
    """Takes `count` rows, and checks their ids."""
    seen = total = 0
    for batch in batches:
        seen += batch.num_rows
        total += pc.sum(batch["id"]).as_py() or 0
        if seen >= count:
            break
    if (seen, total) != (count, count * (count - 1) // 2):
        raise SystemExit(f"read {seen} rows with the wrong ids, of {count}")


def pull(server: Server, sql: str, count: int) -> None:
    reader = server.open(sql)
    read((chunk.data for chunk in reader), count)
    reader.cancel()


def write_file(path: Path, rows: pa.Table) -> None:
    """What the disk can take, to compare with."""
    with open(path, "wb") as file:
        for column in rows.columns:
            file.write(column.chunk(0).buffers()[1])
        file.flush()
        os.fsync(file.fileno())
    path.unlink()


def throughput(binary: Path, folder: Path, rows: pa.Table) -> dict[str, float]:
    """Millions of rows a second, for each way in and out."""
    rates, count = {}, rows.num_rows

    def measure(name: str, work: Callable[[], object]) -> None:
        start = perf_counter()
        work()
        rates[name] = count / (perf_counter() - start) / 1e6

    measure("a plain file, written and synced", lambda: write_file(folder / "plain", rows))
    with serving(binary, folder) as server:
        server.run(f"CREATE TABLE t {COLUMNS}", f"CREATE TABLE u {COLUMNS}")
        measure("pyarrow `DoPut`, until durable", lambda: put(server, rows))
        # The reads then show that what was acknowledged outlives the process.
        server.kill()
        server.start()
        stream = "SELECT * FROM t EMIT APPEND"
        measure(f"pyarrow `DoGet` of `{stream}`", lambda: pull(server, stream, count))
        measure("pyarrow `DoGet` of `SUBSCRIBE t`", lambda: pull(server, "SUBSCRIBE t", count))
        with rillway.connect(server.address) as db:
            measure("Python `stream`", lambda: read(db.stream(stream), count))
            measure("Python `insert`", lambda: db.insert("u", rows))
    return rates


def first_row_milliseconds(binary: Path, *arguments: str | Path) -> float:
    start = perf_counter()
    command = [binary, "run", *arguments, "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        assert run.stdout
        if not run.stdout.readline():
            raise SystemExit(f"{command} gave no row")
        elapsed = perf_counter() - start
        run.stdout.read()
    return elapsed * 1000


def starts(binary: Path, folder: Path) -> dict[str, float]:
    example = ROOT / "sql-examples" / "sliding_counts.sql"
    with TemporaryDirectory(dir=folder) as home:
        return {
            "scratch": first_row_milliseconds(binary, example),
            "a new `--data-dir`": first_row_milliseconds(binary, example, "--data-dir", home),
        }


def report(heading: str, unit: str, runs: list[dict[str, float]]) -> None:
    figures = defaultdict(list)
    for run in runs:
        for name, figure in run.items():
            figures[name].append(figure)
    print(f"| {heading} | median, {unit} | range |\n|---|--:|--:|")
    for name, values in figures.items():
        print(f"| {name} | {median(values):.1f} | {min(values):.1f} to {max(values):.1f} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/rillway")
    parser.add_argument("--rows", type=int, default=30_000_000)
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    # The system's temporary folder may be in memory, where syncing costs nothing.
    with TemporaryDirectory(dir=ROOT / ".cache") as name:
        folder, rows = Path(name), narrow_rows(options.rows)
        rates = [throughput(options.binary, folder, rows) for _ in range(options.repeat)]
        report("path", "million rows/s", rates)
        report("first row", "ms", [starts(options.binary, folder) for _ in range(STARTS)])


if __name__ == "__main__":
    main()
