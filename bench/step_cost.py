"""Times steps of one size against little and much open state: see docs/performance.md."""

import argparse
import subprocess
import tempfile
from pathlib import Path
from time import perf_counter

STEP_ROWS = 20_000
STEPS = 50
OPEN_ROWS = (200_000, 2_000_000)
QUERIES = {
    "windows": "SELECT k, count(*) FROM t GROUP BY window(ts, '1 second'), k",
    "sessions": "SELECT k, count(*) FROM t GROUP BY session_window(ts, '1 second'), k",
    "join": "SELECT a.k FROM t a LEFT JOIN t b"
    " ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND",
}


def insert(first: int, rows: int) -> str:
    """Each row has its own key and comes a millisecond after the last."""
    return (
        f"INSERT INTO t SELECT timestamp_millis(id), id FROM range({first}, {first + rows});"
        "FLUSH;\n"
    )


def step_milliseconds(binary: Path, query: str, open_rows: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        serve = [str(binary), "serve", "--data-dir", f"{folder}/data", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                address = server.stdout.readline().split()[-1]

                def run(script: str) -> str:
                    command = [str(binary), "sql", "--connect", address, "--format", "csv"]
                    done = subprocess.run(
                        [*command, "-c", script], capture_output=True, text=True, check=False
                    )
                    if done.returncode:
                        raise SystemExit(done.stderr)
                    return done.stdout

                run(
                    f"""CREATE TABLE t (ts TIMESTAMP, k BIGINT,
                      WATERMARK FOR ts AS ts - INTERVAL '{open_rows // 1000}' SECOND);
                    CREATE TABLE discarded WITH (connector = 'blackhole');
                    CREATE QUERY q AS INSERT INTO discarded {query};
                    {insert(0, open_rows)}"""
                )
                steps = (insert(open_rows + step * STEP_ROWS, STEP_ROWS) for step in range(STEPS))
                start = perf_counter()
                run("".join(steps))
                seconds = perf_counter() - start
                given = int(run("SELECT rows_out FROM rillway.queries").split()[-1])
                if given < (STEPS - 1) * STEP_ROWS:
                    raise SystemExit(f"the steps gave only {given} rows")
                return seconds / STEPS * 1000
            finally:
                server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent.parent / "target/release/rillway"
    parser.add_argument("--binary", type=Path, default=default)
    binary = parser.parse_args().binary
    print("| state |", " | ".join(f"{rows:,} rows open" for rows in OPEN_ROWS), "|")
    print("|---|--:|--:|")
    for name, query in QUERIES.items():
        times = (f"{step_milliseconds(binary, query, rows):.1f} ms" for rows in OPEN_ROWS)
        print(f"| {name} |", " | ".join(times), "|", flush=True)


if __name__ == "__main__":
    main()
