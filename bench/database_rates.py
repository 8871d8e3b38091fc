"""Loads one CSV file into PostgreSQL and MariaDB, with their own loaders and with rillway."""

import argparse
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from harness.database import ACCOUNT, Database
from harness.mariadb import MariaDb
from harness.postgres import Postgres
from harness.process import ROOT

COLUMNS = "id BIGINT, device VARCHAR(20), priority INT, reading DOUBLE PRECISION, ts {}"
KEY = ", PRIMARY KEY (id)"
QUERY = "CREATE QUERY q AS INSERT INTO sink SELECT * FROM source TRIGGER AVAILABLE NOW"
INSERT = "INSERT INTO sink SELECT * FROM source"


def generate(path: Path, rows: int, seed: int) -> None:
    duckdb.sql(
        f"""COPY (
          SELECT range, 'device-' || hash(range) % 10000, hash(range, {seed}) % 10,
            hash(range, {seed}) % 100000 / 100,
            TIMESTAMP '2026-01-01' + to_milliseconds(range)
          FROM range({rows})
        ) TO '{path}' (HEADER false)"""
    )


def seconds(*command: object) -> float:
    started = time.monotonic()
    environment = os.environ | {"MYSQL_PWD": ACCOUNT, "PGSSLMODE": "disable"}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return time.monotonic() - started


class Trial:
    def __init__(self, database: Database, binary: Path, folder: Path, rows: int) -> None:
        self.database, self.binary, self.folder, self.rows = database, binary, folder, rows

    def bulk_loader(self, file: Path) -> float:
        if isinstance(self.database, Postgres):
            return seconds("psql", self.database.uri, "-c", f"\\copy t FROM '{file}' CSV")
        load = f"LOAD DATA LOCAL INFILE '{file}' INTO TABLE t FIELDS TERMINATED BY ','"
        account = ("-h127.0.0.1", f"-P{self.database.port}", f"-u{ACCOUNT}", ACCOUNT)
        return seconds("mariadb", "--no-defaults", "--skip-ssl", *account, "-e", load)

    def rillway(self, file: Path, key: str, statement: str) -> float:
        columns, script = COLUMNS.format("TIMESTAMP"), self.folder / "load.sql"
        script.write_text(
            f"CREATE TABLE source ({columns})"
            f" WITH (connector = 'files', format = 'csv', path = '{file}');"
            f"CREATE TABLE sink ({columns}{key})"
            f" {self.database.options(dbtable='t', sslmode='disable')};"
            f"{statement};"
        )
        with TemporaryDirectory(dir=self.folder) as data:
            return seconds(self.binary, "run", script, "--data-dir", data)

    def rate(self, key: str, load: Callable[[], float], preload: Path | None = None) -> float:
        is_postgres = isinstance(self.database, Postgres)
        columns = COLUMNS.format("TIMESTAMPTZ" if is_postgres else "DATETIME(6)")
        self.database.run("DROP TABLE IF EXISTS t", f"CREATE TABLE t ({columns}{key})")
        if preload:
            self.bulk_loader(preload)
        if is_postgres:
            self.database.run("CHECKPOINT")
        elapsed = load()
        if (found := self.database.rows("SELECT count(*) FROM t")) != [(self.rows,)]:
            raise RuntimeError(f"the table holds {found} rows")
        return self.rows / elapsed

    def round(self, file: Path, older: Path) -> dict[tuple[str, str], float]:
        return {
            ("no key", "bulk loader"): self.rate("", lambda: self.bulk_loader(file)),
            ("no key", "query"): self.rate("", lambda: self.rillway(file, "", QUERY)),
            ("no key", "INSERT"): self.rate("", lambda: self.rillway(file, "", INSERT)),
            ("key", "bulk loader"): self.rate(KEY, lambda: self.bulk_loader(file)),
            ("key", "query"): self.rate(KEY, lambda: self.rillway(file, KEY, QUERY)),
            ("key", "query that updates"): self.rate(
                KEY, lambda: self.rillway(file, KEY, QUERY), preload=older
            ),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target" / "release" / "rillway")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=3, help="the median counts")
    parser.add_argument("--only", choices=["postgres", "mariadb"])
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        folder = Path(name)
        file, older = folder / "new.csv", folder / "old.csv"
        generate(file, arguments.rows, seed=1)
        generate(older, arguments.rows, seed=2)
        for kind in (Postgres, MariaDb):
            if arguments.only not in (None, kind.name):
                continue
            with kind() as database:
                trial = Trial(database, arguments.binary, folder, arguments.rows)
                rounds = [trial.round(file, older) for _ in range(arguments.rounds)]
            rates = {case: statistics.median(r[case] for r in rounds) for case in rounds[0]}
            for (table, writer), rate in rates.items():
                ratio = rate / rates[table, "bulk loader"]
                print(f"{kind.name:9} {table:7} {writer:19} {rate:11,.0f} rows/s {ratio:5.2f}")


if __name__ == "__main__":
    main()
