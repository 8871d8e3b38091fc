"""Rows in and out through each client."""

import subprocess
from collections.abc import Callable

import pyarrow as pa
from adbc_driver_flightsql import dbapi

from harness.process import BINARY
from harness.repl import Repl
from harness.values import Row, insert_statement, rows_of
from wide_cases.case import Case, Side, batch
from wide_cases.datasets import READINGS
from wide_cases.queries import READING_TOTALS, TOTALS
from wide_cases.rig import Rig
from wide_cases.sinks import COPY, WRITTEN, duckdb_files

EVERYTHING = "SELECT * FROM t"


def totals(rig: Rig, rows: pa.Table) -> list[Row]:
    rig.duckdb.register("received", rows)
    return rig.duckdb_rows(READING_TOTALS.format("received"))


def readings(rig: Rig) -> pa.Table:
    return rig.duckdb.sql(f"FROM {READINGS.scan(rig.files(READINGS))}").to_arrow_table()


def adbc_cursor(rig: Rig) -> dbapi.Cursor:
    connection = rig.enter_context(dbapi.connect(f"grpc://{rig.server.address}", autocommit=True))
    return rig.enter_context(connection.cursor())


def flight_read(rig: Rig) -> list[Row]:
    rig.source(READINGS)
    with rig.timed():
        rows = rig.server.table(EVERYTHING)
    return totals(rig, rows)


def adbc_read(rig: Rig) -> list[Row]:
    rig.source(READINGS)
    cursor = adbc_cursor(rig)
    with rig.timed():
        cursor.execute(EVERYTHING)
        rows = cursor.fetch_arrow_table()
    return totals(rig, rows)


def duckdb_read(rig: Rig) -> list[Row]:
    rig.duckdb_source(READINGS)
    with rig.timed():
        rows = rig.duckdb.sql(EVERYTHING).to_arrow_table()
    return totals(rig, rows)


def written(write: Callable[[Rig, pa.Table], None]) -> Side:
    def side(rig: Rig) -> list[Row]:
        rig.table("sink", READINGS.columns)
        write(rig, readings(rig))
        return rig.server.rows(WRITTEN)

    return side


def flight_write(rig: Rig, rows: pa.Table) -> None:
    with rig.timed():
        rig.server.put("sink", rows)


def adbc_write(rig: Rig, rows: pa.Table) -> None:
    cursor = adbc_cursor(rig)
    with rig.timed():
        cursor.adbc_ingest("sink", rows, mode="append")


def single_inserts(rows: pa.Table) -> list[str]:
    return [insert_statement("sink", [row]) for row in rows_of(rows)]


def flight_inserts(rig: Rig, rows: pa.Table) -> None:
    statements = single_inserts(rows)
    with rig.timed():
        rig.server.run(*statements)


def adbc_inserts(rig: Rig, rows: pa.Table) -> None:
    cursor, values = adbc_cursor(rig), rows_of(rows)
    with rig.timed():
        for row in values:
            cursor.executemany("INSERT INTO sink VALUES (?, ?, ?, ?, ?, ?)", [row])


def duckdb_write(statements: Callable[[pa.Table], list[str]]) -> Side:
    """Into a database file, so that each statement is durable."""

    def side(rig: Rig) -> list[Row]:
        rows = readings(rig)
        rig.duckdb.register("given", rows)
        rig.duckdb.execute(f"ATTACH '{rig.scratch()}/file.db'; USE file")
        rig.callback(rig.duckdb.execute, "USE memory; DETACH file")
        rig.duckdb.execute(f"CREATE TABLE sink ({READINGS.columns})")
        script = statements(rows)
        with rig.timed():
            for statement in script:
                rig.duckdb.execute(statement)
        return rig.duckdb_rows(WRITTEN)

    return side


def printed(rig: Rig, format: str, *arguments: str) -> list[Row]:
    """Times a command from its start to its exit, with its output in a file."""
    folder = rig.scratch()
    command = [str(BINARY), *arguments, "--format", format]
    with open(folder / f"rows.{format}", "w") as output, rig.timed():
        subprocess.run(command, stdout=output, stderr=subprocess.PIPE, check=True, cwd=rig.cache)
    return rig.duckdb_rows(READING_TOTALS.format(f"'{output.name}'"))


def run(format: str, *statements: str) -> Side:
    def side(rig: Rig) -> list[Row]:
        source = f"CREATE TABLE t ({READINGS.columns}) {READINGS.options(rig.files(READINGS))}"
        script = rig.scratch() / "script.sql"
        script.write_text(";\n".join([source, *statements]))
        return printed(rig, format, "run", str(script), "--workers", str(rig.server.workers))

    return side


def sql_command(rig: Rig) -> list[Row]:
    rig.source(READINGS)
    return printed(rig, "csv", "sql", "--connect", rig.server.address, "-c", EVERYTHING)


def repl(rig: Rig) -> list[Row]:
    """A table on a terminal."""
    rig.source(READINGS)
    with rig.timed():
        session = Repl(rig.server)
        # The emulated screen would take most of the time.
        session.terminal.logfile_read = None
        session.terminal.delaybeforesend = None
        session.terminal.maxread = 1 << 16
        session.terminal.ptyproc.delayafterclose = 0
        shown = session.run(f"{EVERYTHING};")
        session.terminal.sendeof()
        session.terminal.wait()
    session.terminal.close()
    return [(shown.count("device-"),)]


def row_count(side: Side) -> Side:
    return lambda rig: [row[:1] for row in side(rig)]


TRUTH = batch(READINGS, TOTALS)
CONSOLE = "CREATE TABLE sink WITH (connector = 'console')"
DUCKDB_BULK = duckdb_write(lambda _: ["INSERT INTO sink FROM given"])
DUCKDB_INSERTS = duckdb_write(single_inserts)
CASES = [
    Case("interface/flight-read", flight_read, duckdb_read),
    Case("interface/flight-write", written(flight_write), DUCKDB_BULK),
    Case("interface/flight-inserts", written(flight_inserts), DUCKDB_INSERTS, scale=0.001),
    Case("interface/adbc-read", adbc_read, duckdb_read),
    Case("interface/adbc-write", written(adbc_write), DUCKDB_BULK),
    Case("interface/adbc-inserts", written(adbc_inserts), DUCKDB_INSERTS, scale=0.001),
    Case("interface/run-csv", run("csv", EVERYTHING), duckdb_files("csv")),
    Case("interface/run-json", run("json", EVERYTHING), duckdb_files("json")),
    Case("interface/sql", sql_command, duckdb_files("csv")),
    Case("interface/repl", repl, row_count(sql_command), "`sql -c`", row_count(TRUTH), scale=0.1),
    Case("sink/console", run("csv", CONSOLE, COPY), duckdb_files("csv")),
]
