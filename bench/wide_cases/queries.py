"""Streaming queries over files: the shapes of input, keys, aggregates and window functions."""

from dataclasses import replace

from harness.values import Row
from wide_cases import datasets
from wide_cases.case import Case, Side, batch
from wide_cases.datasets import CLOSED, DISORDERED, KEYS, READINGS, Dataset
from wide_cases.rig import Rig

# Both engines read this, and neither can answer it from a file's statistics.
READING_TOTALS = """SELECT count(*), sum(id)::BIGINT, sum(length(device))::BIGINT,
    sum(site)::BIGINT, sum(floor(reading))::BIGINT, sum(second(ts))::BIGINT,
    sum(length(note))::BIGINT FROM {}"""
TOTALS = READING_TOTALS.format("t")
NOTES = "SELECT count(*), sum(length(note))::BIGINT, min(note), max(note) FROM t"
EVERY_WIDE_COLUMN = "SELECT {} FROM t".format(
    ", ".join(
        f"max(count_{n}), max(level_{n}), max(label_{n}), bool_and(flag_{n})" for n in range(50)
    )
)
NESTED_TOTALS = """SELECT max(buyer.name), max(buyer.address.city), max(buyer.address.geo.x),
    max(lines[{0}].sku), sum(lines[{0}].units)::BIGINT, min(lines[{0}].tags[{0}]),
    max(labels['tier']) FROM t"""
WATERMARK = "WATERMARK FOR ts AS ts - INTERVAL '{}' SECOND"


def view_rows(rig: Rig, sql: str) -> list[Row]:
    """Times a durable query up to its commit of all the input."""
    with rig.timed():
        rig.server.run(f"CREATE MATERIALIZED VIEW v AS {sql}", "FLUSH v")
    return rig.server.rows("SELECT * FROM v")


def streamed(data: Dataset, sql: str, *more_columns: str) -> Side:
    def side(rig: Rig) -> list[Row]:
        rig.source(data, *more_columns)
        return view_rows(rig, sql)

    return side


def query(name: str, data: Dataset, sql: str, duckdb: str = "", scale: float = 1) -> Case:
    return Case(name, streamed(data, sql), batch(data, duckdb or sql), scale=scale)


def grouped(value: str, key: str) -> str:
    """Sums the groups up, so that the answer is one row however many there are."""
    groups = f"SELECT {value} AS a FROM t GROUP BY {key}"
    return f"SELECT count(*), sum(floor(a))::BIGINT, sum(floor(a) % 97)::BIGINT FROM ({groups})"


def aggregate(name: str, value: str, duckdb: str = "") -> Case:
    return query(f"aggregate/{name}", CLOSED, grouped(value, "k"), grouped(duckdb or value, "k"))


def sketch(name: str, value: str, duckdb: str, exact: str) -> Case:
    """The engines estimate in different ways, so each must only be near the exact value."""

    def near(side: Side, tolerance: float) -> Side:
        def errors(rig: Rig) -> list[Row]:
            estimates = {key: estimate for key, estimate in side(rig)}
            data = CLOSED.scan(rig.files(CLOSED))
            values = rig.duckdb_rows(f"SELECT k % 10, {exact} FROM {data} GROUP BY 1")
            return [(key, tolerance > abs(estimates[key] / right - 1)) for key, right in values]

        return errors

    sql = "SELECT k % 10, {} FROM t GROUP BY k % 10"
    return Case(
        f"sketch/{name}",
        near(streamed(CLOSED, sql.format(value)), tolerance=0.1),
        near(batch(CLOSED, sql.format(duckdb)), tolerance=0.6),
        truth=batch(CLOSED, sql.format("count(*) > 0")),
    )


def over(name: str, function: str, frame: str = "") -> Case:
    rows = f"SELECT ts, {function} OVER (PARTITION BY k ORDER BY ts {frame}) AS a FROM t"
    # The last row is never behind the watermark.
    sql = f"""SELECT count(*), sum(a)::BIGINT FROM ({rows})
        WHERE year(ts) * 1000 + dayofyear(ts) < 2026010"""
    return Case(f"window/{name}", streamed(CLOSED, sql, WATERMARK.format(1)), batch(CLOSED, sql))


def by_minute(name: str, data: Dataset, delay: int) -> Case:
    ours = streamed(data, grouped("sum(v)", "window(ts, '1 minute'), k"), WATERMARK.format(delay))
    return Case(name, ours, batch(data, grouped("sum(v)::BIGINT", "date_trunc('minute', ts), k")))


TOP_THREE = """SELECT count(*), sum(v)::BIGINT FROM (
    SELECT v, row_number() OVER (PARTITION BY k ORDER BY v DESC) AS place FROM t)
    WHERE place <= 3"""
SUM = "sum(v)::BIGINT"

CASES = [
    query("input/parquet", READINGS, TOTALS),
    query("input/json", READINGS.stored_as("json"), TOTALS),
    query("input/csv", READINGS.stored_as("csv"), TOTALS),
    query("input/json-wide", datasets.WIDE, EVERY_WIDE_COLUMN, scale=0.05),
    query("input/json-wide-one-column", datasets.WIDE, "SELECT max(count_25) FROM t", scale=0.05),
    query(
        "input/json-nested",
        datasets.NESTED,
        NESTED_TOTALS.format(0),
        NESTED_TOTALS.format(1),
        scale=0.5,
    ),
    *(
        query(f"input/{format}-{data.name}", data.stored_as(format), NOTES)
        for format in ("json", "csv")
        for data in (datasets.ESCAPES, datasets.NON_ASCII)
    ),
    query(
        "input/small-files", replace(READINGS, format="json", rows_per_file=10), TOTALS, scale=0.1
    ),
    query("keys/one", KEYS, grouped(SUM, "one")),
    query("keys/many", KEYS, grouped(SUM, "k"), scale=5),
    query("keys/long", datasets.LONG_KEYS, grouped(SUM, "k")),
    by_minute("time/ordered", CLOSED, delay=1),
    by_minute("time/disordered", DISORDERED, delay=3600),
    aggregate("sum", SUM),
    aggregate("min-max", "max(v) - min(v)"),
    aggregate("decimal", "sum(v::DECIMAL(12, 2))"),
    aggregate("stddev", "floor(stddev_pop(v) + 0.123)::BIGINT"),
    aggregate("max_by", "max_by(v, id)"),
    aggregate("distinct", "count(DISTINCT v)"),
    aggregate("collect_list", "size(collect_list(v))", "len(list(v))"),
    aggregate("median", "median(v)"),
    query(
        "aggregate/max-of-sums", KEYS, f"SELECT max(a) FROM (SELECT {SUM} AS a FROM t GROUP BY k)"
    ),
    sketch("distinct", "approx_count_distinct(v)", "approx_count_distinct(v)", "count(DISTINCT v)"),
    sketch(
        "percentile", "percentile_approx(v, 0.9)", "approx_quantile(v, 0.9)", "quantile(v, 0.9)"
    ),
    over("lag", "lag(v)"),
    over("running-sum", "sum(v)"),
    over("rows-frame", "max(v)", "ROWS 9 PRECEDING"),
    over("range-frame", "sum(v)", "RANGE INTERVAL '10' MINUTE PRECEDING"),
    query("window/top-n", CLOSED, TOP_THREE),
]
