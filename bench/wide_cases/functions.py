"""Scalar functions, one to a case, beside DuckDB's."""

from harness.values import Row
from wide_cases.case import Case
from wide_cases.datasets import ARGUMENTS
from wide_cases.rig import Rig

OWNER = "owner STRUCT<name: STRING, age: INT>"
DUCKDB_OWNER = '{"owner": {"name": "VARCHAR", "age": "INT"}}'

# A name, rillway's expression, and DuckDB's where that differs.
EXPRESSIONS: dict[str, list[tuple[str, ...]]] = {
    "string": [
        ("upper", "upper(s)"),
        ("lower-non-ascii", "lower(u)"),
        ("substring-non-ascii", "substring(u, 3, 9)"),
        ("concat", "concat_ws('-', s, n_text)"),
        ("trim", "trim(s)"),
        ("lpad", "lpad(n_text, 20, '0')"),
        ("contains", "contains(url, 'valve')"),
        ("instr", "instr(url, 'page')"),
        ("replace", "replace(url, 'items', 'goods')"),
        ("translate", "translate(s, 'aeo', '430')"),
        ("split_part", "split_part(url, '/', 5)"),
        ("levenshtein", "levenshtein(s, 'boiler pump')"),
        ("format", "format_string('%s:%08d', s, n)", "printf('%s:%08d', s, n)"),
        ("parse_url", "parse_url(url, 'HOST')", "regexp_extract(url, '//([^/]+)', 1)"),
    ],
    "regex": [
        ("like", "url LIKE '%valve%page=1_'"),
        ("ilike", "s ILIKE '%turbine%'"),
        ("rlike", "s RLIKE '[0-9]{5} (fan|pump)'", "regexp_matches(s, '[0-9]{5} (fan|pump)')"),
        ("extract", "regexp_extract(url, 'items/([0-9]+)', 1)"),
        ("replace", "regexp_replace(s, '[0-9]+', '#')", "regexp_replace(s, '[0-9]+', '#', 'g')"),
        (
            "replace-groups",
            "regexp_replace(s, '([a-z]+) ([0-9]+)', '$2 $1')",
            r"regexp_replace(s, '([a-z]+) ([0-9]+)', '\2 \1', 'g')",
        ),
        ("split", "split(s, ' +')[2]", "regexp_split_to_array(s, ' +')[3]"),
    ],
    "datetime": [
        ("parts", "year(ts) + month(ts) + hour(ts)"),
        ("date_trunc", "date_trunc('month', ts)"),
        ("format", "date_format(ts, 'dd/MM/yyyy HH:mm')", "strftime(ts, '%d/%m/%Y %H:%M')"),
        (
            "parse",
            "to_timestamp(ts_text, 'yyyy-MM-dd HH:mm:ss')",
            "strptime(ts_text, '%Y-%m-%d %H:%M:%S')",
        ),
        ("interval", "ts + INTERVAL 90 MINUTES"),
        ("add_months", "add_months(d, 5)", "(d + INTERVAL 5 MONTHS)::DATE"),
        (
            "zone",
            "from_utc_timestamp(ts, 'Europe/Paris')",
            "timezone('Europe/Paris', ts::TIMESTAMPTZ)",
        ),
    ],
    "math": [
        ("arithmetic", "(n * 3 + id) % 1000"),
        ("real", "sqrt(x) + ln(x) + sin(x)"),
        ("pow", "pow(x, 1.5)"),
        ("round", "round(x / 7, 2)"),
        ("case", "CASE WHEN n % 3 = 0 THEN x WHEN n % 3 = 1 THEN -x ELSE 0 END"),
    ],
    "decimal": [
        ("add", "price + rate"),
        ("multiply", "price * rate"),
        ("divide", "(price / rate)::DOUBLE", "round(price / rate, 9)"),
        ("round", "round(price, 1)"),
    ],
    "cast": [
        ("text-bigint", "n_text::BIGINT"),
        ("text-double", "x_text::DOUBLE"),
        ("text-decimal", "x_text::DECIMAL(12, 3)"),
        ("text-timestamp", "ts_text::TIMESTAMP"),
        ("bigint-text", "n::STRING"),
        ("double-text", "x::STRING"),
        ("decimal-text", "price::STRING"),
        ("timestamp-text", "ts::STRING"),
        ("double-decimal", "x::DECIMAL(12, 3)"),
        ("decimal-double", "price::DOUBLE"),
    ],
    "json": [
        ("path", "get_json_object(doc, '$.owner.name')", "doc ->> '$.owner.name'"),
        (
            "from_json",
            f"from_json(doc, '{OWNER}').owner.age",
            f"from_json(doc, '{DUCKDB_OWNER}').owner.age",
        ),
        ("to_json", "to_json(struct(id, s, xs))", "to_json({id: id, s: s, xs: xs})::STRING"),
    ],
    "collection": [
        ("contains", "array_contains(xs, 7)"),
        ("max", "array_max(xs)", "list_max(xs)"),
        ("sort", "sort_array(xs)[2]", "list_sort(xs)[3]"),
        ("distinct", "size(array_distinct(xs))", "len(list_distinct(xs))"),
        (
            "intersect",
            "size(array_intersect(xs, array(1, 2, 3)))",
            "len(list_intersect(xs, [1, 2, 3]))",
        ),
        ("build", "array(n, id, 5)[int(id % 3)]", "[n, id, 5][1 + id % 3]"),
        ("join", "array_join(xs, ',')", "array_to_string(xs, ',')"),
        ("map-lookup", "m['b']"),
        ("map-build", "map('a', n, 'b', id)['b']", "MAP {'a': n, 'b': id}['b']"),
    ],
    "lambda": [
        ("transform", "transform(xs, e -> e + n)[2]", "list_transform(xs, lambda e: e + n)[3]"),
        ("filter", "size(filter(xs, e -> e > 9))", "len(list_filter(xs, lambda e: e > 9))"),
        (
            "aggregate",
            "aggregate(xs, 0L, (a, e) -> a + e)",
            "list_reduce(xs, lambda a, e: a + e)",
        ),
        ("sort", "array_sort(xs, (a, b) -> int(b - a))[2]", "list_reverse_sort(xs)[3]"),
    ],
    "hash": [
        ("md5", "md5(s)"),
        ("sha1", "sha1(s)"),
        ("sha256", "sha2(s, 256)", "sha256(s)"),
        ("xxhash64", "xxhash64(s, n) = xxhash64(s, id)", "hash(s, n) = hash(s, id)"),
        ("base64", "base64(s)", "base64(encode(s))"),
        ("hex", "hex(s)"),
    ],
}

# The greatest value makes each engine compute them all.
GREATEST = "SELECT max({}) FROM t"
SAMPLE = "SELECT {} FROM t WHERE id < 200"


def function(name: str, expression: str, duckdb: str = "") -> Case:
    def ours(rig: Rig) -> list[Row]:
        rig.source(ARGUMENTS)
        with rig.timed():
            greatest = rig.server.rows(GREATEST.format(expression))
        return greatest + rig.server.rows(SAMPLE.format(expression))

    def reference(rig: Rig) -> list[Row]:
        rig.duckdb_source(ARGUMENTS)
        with rig.timed():
            greatest = rig.duckdb_rows(GREATEST.format(duckdb or expression))
        return greatest + rig.duckdb_rows(SAMPLE.format(duckdb or expression))

    return Case(name, ours, reference)


CASES = [
    function(f"{family}/{name}", *expressions)
    for family, members in EXPRESSIONS.items()
    for name, *expressions in members
]
