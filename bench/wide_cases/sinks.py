"""A durable query from Parquet into each sink. What it wrote is read back."""

from collections.abc import Callable

from harness.database import Database, table_name
from harness.values import Row
from wide_cases.case import Case, Side, batch
from wide_cases.datasets import READINGS
from wide_cases.queries import READING_TOTALS, TOTALS
from wide_cases.rig import Rig
from wide_cases.topics import SCHEMAS, topic_table

COPY = "CREATE QUERY q AS INSERT INTO sink SELECT * FROM t TRIGGER AVAILABLE NOW"
WRITTEN = READING_TOTALS.format("sink")
KEY = ", PRIMARY KEY (id)"


def copy(rig: Rig) -> None:
    rig.source(READINGS)
    with rig.timed():
        rig.server.run(COPY, "AWAIT q")


def into(make_sink: Callable[[Rig], None]) -> Side:
    def side(rig: Rig) -> list[Row]:
        make_sink(rig)
        copy(rig)
        return rig.server.rows(WRITTEN)

    return side


def files(format: str, partitioned: bool = False) -> Side:
    def make_sink(rig: Rig) -> None:
        options = READINGS.stored_as(format).options(rig.scratch())
        rig.table("sink", READINGS.columns, "PARTITIONED BY (site) " * partitioned + options)

    return into(make_sink)


def duckdb_files(format: str, partitioned: bool = False) -> Side:
    def side(rig: Rig) -> list[Row]:
        data, folder = READINGS.stored_as(format), rig.scratch()
        rig.duckdb_source(READINGS)
        options = ["PARTITION_BY site"] if partitioned else []
        with rig.timed():
            rig.duckdb.execute(data.copy("FROM t", folder / f"rows.{format}", *options))
        return rig.duckdb_rows(READING_TOTALS.format(data.scan(folder)))

    return side


def inner_table(key: str) -> Side:
    return into(lambda rig: rig.table("sink", READINGS.columns + key))


def duckdb_table(key: str) -> Side:
    def side(rig: Rig) -> list[Row]:
        rig.duckdb_source(READINGS)
        rig.duckdb.execute(f"ATTACH '{rig.scratch()}/file.db'")
        rig.callback(rig.duckdb.execute, "DETACH file")
        rig.duckdb.execute(f"CREATE TABLE file.sink ({READINGS.columns}{key})")
        with rig.timed():
            rig.duckdb.execute("INSERT INTO file.sink FROM t")
        return rig.duckdb_rows(READING_TOTALS.format("file.sink"))

    return side


def topic(format: str) -> Side:
    return into(lambda rig: topic_table(rig, "sink", format))


def bucket(rig: Rig) -> None:
    rig.table("sink", READINGS.columns, rig.services.s3.folder().options("format = 'parquet'"))


def database(service: Callable[[Rig], Database], timestamp: str) -> Side:
    def make_sink(rig: Rig) -> None:
        server, name = service(rig), table_name()
        server.run(
            f"""CREATE TABLE {name} (id BIGINT, device TEXT, site INT, reading DOUBLE PRECISION,
            ts {timestamp}, note TEXT)"""
        )
        rig.callback(server.run, f"DROP TABLE {name}")
        rig.table("sink", READINGS.columns, server.options(dbtable=name, sslmode="disable"))

    return into(make_sink)


def blackhole(rig: Rig) -> list[Row]:
    rig.table("sink", "", "WITH (connector = 'blackhole')")
    copy(rig)
    return [(rig.server.status("q")["rows_out"],)]


def duckdb_scan(rig: Rig) -> list[Row]:
    return [row[:1] for row in batch(READINGS, TOTALS)(rig)]


TRUTH = batch(READINGS, TOTALS)
POSTGRES = database(lambda rig: rig.services.postgres, "TIMESTAMPTZ")
MARIADB = database(lambda rig: rig.services.mariadb, "DATETIME(6)")
CASES = [
    *(Case(f"sink/{name}", files(name), duckdb_files(name)) for name in ("parquet", "json", "csv")),
    Case("sink/partitioned", files("parquet", True), duckdb_files("parquet", True)),
    Case("sink/table", inner_table(""), duckdb_table("")),
    Case("sink/keyed-table", inner_table(KEY), duckdb_table(KEY)),
    Case("sink/blackhole", blackhole, duckdb_scan),
    Case("sink/s3", into(bucket), files("parquet"), "local files", TRUTH),
    Case("sink/kafka-json", topic("json"), files("json"), "JSON files", TRUTH),
    *(Case(f"sink/kafka-{name}", topic(name), topic("json"), "JSON", TRUTH) for name in SCHEMAS),
    Case("sink/postgres", POSTGRES, files("csv"), "CSV files", TRUTH, scale=0.5),
    Case("sink/mariadb", MARIADB, files("csv"), "CSV files", TRUTH, scale=0.5),
]
