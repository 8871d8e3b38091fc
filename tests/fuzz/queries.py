"""Random queries over tables `{a}` and `{b}`, which have the columns id, ts, k and v."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from random import Random


class Fate(Enum):
    COUNTS = auto()
    LATE = auto()
    # Late for some of its windows, or able to touch a closed session: no bounded query says that.
    UNCLEAR = auto()


# What becomes of a row, given its time and the watermark, both in seconds.
Rule = Callable[[float, float], Fate]


def never_late(time: float, watermark: float) -> Fate:
    return Fate.COUNTS


def late_behind_watermark(time: float, watermark: float) -> Fate:
    return Fate.LATE if time < watermark else Fate.COUNTS


def late_once_closed(
    first_end: Callable[[float], float], last_end: Callable[[float], float]
) -> Rule:
    def rule(time: float, watermark: float) -> Fate:
        if first_end(time) > watermark:
            return Fate.COUNTS
        return Fate.LATE if last_end(time) <= watermark else Fate.UNCLEAR

    return rule


def late_beyond(seconds: int) -> Rule:
    """Only a row that is ahead of the watermark, or far behind it, has a clear fate."""
    return late_once_closed(lambda time: time, lambda time: time + seconds)


@dataclass(frozen=True)
class Query:
    sql: str
    # "" is a materialized view with no EMIT clause.
    modes: tuple[str, ...]
    rule: Rule = never_late
    # Whether it can read keyed tables, whose rows change and go.
    takes_changes: bool = False
    # Whether it orders rows by time alone, so that equal times would leave its result open.
    needs_distinct_times: bool = False
    takes_null_times: bool = False

    @property
    def tables(self) -> list[str]:
        return [name for name in "ab" if f"{{{name}}}" in self.sql]


FILTERS = ["v > 0", "v % 2 = 0", "k <> 'b'", "k IS NOT NULL", "v IS NULL OR v < 4", "id % 3 > 0"]
WHOLE_AGGREGATES = [
    "count(*)",
    "count(v)",
    "sum(v)",
    "min(v)",
    "max(v)",
    "count(DISTINCT v)",
    "sum(DISTINCT v)",
    "count(*) FILTER (WHERE v > 2)",
    "count_if(v < 0)",
]
AGGREGATES = [
    *WHOLE_AGGREGATES,
    "avg(v)",
    "min(k)",
    "max(k)",
    "bool_and(v > -2)",
    "sum(CAST(v AS DECIMAL(10, 2)))",
    # Times pi, no exact result lies on a tie, where the last bit would decide the rounding.
    "round(var_pop(v) * pi(), 5)",
    "sort_array(collect_list(v))",
]


def aggregates(random: Random) -> str:
    chosen = random.sample(AGGREGATES, random.randint(1, 4))
    return ", ".join(f"{call} AS x{number}" for number, call in enumerate(chosen))


def sometimes(random: Random, text: str) -> str:
    return text if random.random() < 0.35 else ""


def where(random: Random) -> str:
    return sometimes(random, f" WHERE {random.choice(FILTERS)}")


def seconds(count: int) -> str:
    return f"INTERVAL '{count}' SECOND"


def relation(random: Random, depth: int) -> str:
    """A tree of operators that use no time. Each has the columns id, k and v, so they compose."""
    if depth == 0:
        return f"(SELECT id, k, v FROM {random.choice(['{a}', '{b}'])}{where(random)})"
    left, right = relation(random, depth - 1), relation(random, random.randrange(depth))
    if random.random() < 0.25:
        right = left
    aggregate = random.choice(WHOLE_AGGREGATES)
    on = random.choice(["l.k = r.k", "l.v = r.v", "l.k = r.k AND l.v = r.v", "l.k <=> r.k"])
    on += sometimes(random, " AND l.id <= r.id")
    kind = random.choice(["INNER", "LEFT", "RIGHT", "FULL"])
    negation = random.choice(["", "NOT "])
    rank = random.choice(["row_number", "row_number", "rank", "dense_rank"])
    running = random.choice(["sum(v)", "max(v)"])
    partition = random.choice(["PARTITION BY k ", "PARTITION BY k ", ""])
    # Rows that tie on every column are interchangeable, so the result is still determined.
    order = f"ORDER BY v {random.choice(['ASC', 'DESC', 'DESC NULLS FIRST'])}, id, k"
    forms = [
        f"SELECT count(*) AS id, k, {aggregate} AS v FROM {left} l GROUP BY k",
        f"SELECT {aggregate} AS id, max(k) AS k, v FROM {left} l GROUP BY v HAVING count(*) > 1",
        f"SELECT count(*) AS id, min(k) AS k, {aggregate} AS v FROM {left} l",
        f"SELECT DISTINCT id % 2 AS id, k, v FROM {left} l",
        f"SELECT * FROM {left} l UNION ALL SELECT * FROM {right} r",
        f"SELECT coalesce(l.id, r.id) AS id, l.k, r.v FROM {left} l {kind} JOIN {right} r ON {on}",
        f"SELECT l.id, coalesce(l.k, r.k) AS k, r.v FROM {left} l {kind} JOIN {right} r ON {on}",
        f"SELECT l.* FROM {left} l LEFT {random.choice(['SEMI', 'ANTI'])} JOIN {right} r ON {on}",
        f"SELECT * FROM {left} l WHERE {negation}EXISTS (SELECT 1 FROM {right} r WHERE l.k = r.k)",
        f"SELECT * FROM {left} l WHERE v {negation}IN (SELECT v FROM {right} r)",
        f"SELECT * FROM {left} l {random.choice(['INTERSECT', 'EXCEPT'])} SELECT * FROM {right} r",
        f"SELECT * FROM {left} l {order} LIMIT 3{sometimes(random, ' OFFSET 2')}",
        f"SELECT id, k, {running} OVER ({partition}{order}) AS v FROM {left} l",
        f"SELECT * FROM {left} l WHERE v >= (SELECT avg(v) FROM {right} r)",
        f"SELECT {random.choice(['id', 'CAST(place AS BIGINT)'])} AS id, k, v FROM "
        f"(SELECT *, {rank}() OVER ({partition}{order}) AS place FROM {left} l) ranked "
        f"WHERE place <= {random.randint(1, 3)}",
    ]
    return f"({random.choice(forms)})"


def composed(random: Random) -> Query:
    sql = f"SELECT * FROM {relation(random, random.randint(1, 3))} t"
    return Query(sql, ("",), takes_changes=True)


def grouped(random: Random) -> Query:
    keys = random.choice(["k", "k, v", "id % 4"])
    source = relation(random, random.randint(0, 1))
    sql = f"SELECT {keys}, {aggregates(random)} FROM {source} t GROUP BY {keys}"
    return Query(sql, ("", "COMPLETE"), takes_changes=True)


def windowed_aggregate(random: Random, name: str, arguments: str, rule: Rule) -> Query:
    key = random.choice(["", ", k", ", k"])
    sql = (
        f"SELECT {name}.start AS ws, {name}.end AS we{key}, {aggregates(random)} "
        f"FROM {{a}}{where(random)} GROUP BY {name}(ts, {arguments}){key}"
    )
    return Query(sql, ("", "APPEND", "COMPLETE"), rule, takes_null_times=True)


def window_rule(size: int, slide: int, offset: int = 0) -> Rule:
    return late_once_closed(
        lambda time: time + slide - (time - offset - size) % slide,
        lambda time: time + size - (time - offset) % slide,
    )


def windows(random: Random) -> Query:
    # Every slide divides a day, so windows align with the midnight that times are counted from.
    size, slide = random.choice([(5, 5), (10, 10), (10, 5), (12, 3), (10, 4)])
    offset = random.choice([0, 0, 1])
    arguments = f"'{size} seconds', '{slide} seconds', '{offset} seconds'"
    return windowed_aggregate(random, "window", arguments, window_rule(size, slide, offset))


def sessions(random: Random) -> Query:
    gap = random.choice(
        ["'2 seconds'", "'6 seconds'", "CASE WHEN v > 2 THEN '6 seconds' ELSE '1 second' END"]
    )
    return windowed_aggregate(random, "session_window", gap, late_beyond(6))


def table_function(name: str, table: str, *sizes: int) -> str:
    return f"TABLE({name}(TABLE {table}, DESCRIPTOR(ts), {', '.join(map(seconds, sizes))}))"


def table_function_windows(random: Random) -> Query:
    source, rule = random.choice(
        [
            (table_function("TUMBLE", "{a}", 10), window_rule(10, 10)),
            (table_function("HOP", "{a}", 5, 10), window_rule(10, 5)),
            (table_function("CUMULATE", "{a}", 4, 12), late_beyond(12)),
            (table_function("SESSION", "{a} PARTITION BY k", 3), late_beyond(3)),
        ]
    )
    keys = "window_start, window_end, k"
    sql = f"SELECT {keys}, {aggregates(random)} FROM {source} GROUP BY {keys}"
    return Query(sql, ("", "APPEND"), rule)


def chained_windows(random: Random) -> Query:
    inner = f"SELECT window, k, {random.choice(WHOLE_AGGREGATES)} AS v FROM {{a}}"
    sql = (
        f"SELECT window.end AS we, {aggregates(random)} FROM (SELECT window_time(window) AS ts, "
        f"k, v FROM ({inner} GROUP BY window(ts, '5 seconds'), k) fine) timed "
        "GROUP BY window(ts, '15 seconds')"
    )
    return Query(sql, ("", "APPEND"), window_rule(5, 5))


def window_peaks(random: Random) -> Query:
    """One aggregate with two readers, the second of which is a round further on."""
    counts = (
        f"SELECT window AS w, k, {random.choice(WHOLE_AGGREGATES)} AS v FROM {{a}} "
        "GROUP BY window(ts, '10 seconds', '5 seconds'), k"
    )
    sql = (
        f"WITH counts AS ({counts}) SELECT c.w.end AS we, c.k, c.v FROM counts c JOIN "
        "(SELECT w, max(v) AS v FROM counts GROUP BY w) p ON c.w = p.w AND c.v = p.v"
    )
    return Query(sql, ("", "APPEND"), window_rule(10, 5))


def window_top(random: Random) -> Query:
    partition = random.choice(["window_start, window_end", "window_start, window_end, k"])
    sql = (
        "SELECT window_end, id, v, place FROM (SELECT *, row_number() OVER "
        f"(PARTITION BY {partition} ORDER BY v DESC, id) AS place "
        f"FROM {table_function('TUMBLE', '{a}', 10)}) ranked WHERE place <= {random.randint(1, 3)}"
    )
    return Query(sql, ("APPEND",), late_beyond(10))


def timed_join(random: Random, left: str, right: str, bound: str, rule: Rule) -> Query:
    kind = random.choice(["INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI"])
    columns = "l.id, l.k" if kind == "LEFT SEMI" else "l.id, l.k, r.id AS other"
    residual = sometimes(random, random.choice([" AND l.v <= r.v", " AND l.v > 0", " AND r.v > 0"]))
    sql = f"SELECT {columns} FROM {left} l {kind} JOIN {right} r ON l.k = r.k AND {bound}{residual}"
    return Query(sql, ("APPEND",), rule)


def interval_join(random: Random) -> Query:
    above, below = random.choice([">", ">="]), random.choice(["<", "<="])
    bound = (
        f"r.ts {above} l.ts - {seconds(random.choice([0, 3]))} "
        f"AND r.ts {below} l.ts + {seconds(random.choice([2, 8]))}"
    )
    return timed_join(random, "{a}", "{b}", bound, late_behind_watermark)


def window_join(random: Random) -> Query:
    left, right = (
        f"(SELECT window(ts, '10 seconds') AS w, id, k, v FROM {table})" for table in ("{a}", "{b}")
    )
    return timed_join(random, left, right, "l.w = r.w", late_beyond(10))


def over(random: Random) -> Query:
    frame, ties_are_peers = random.choice(
        [
            ("ROWS BETWEEN 2 PRECEDING AND CURRENT ROW", False),
            ("ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW", False),
            (f"RANGE BETWEEN {seconds(6)} PRECEDING AND CURRENT ROW", True),
            ("", True),
        ]
    )
    call = random.choice(["count(*)", "count(v)", "sum(v)", "min(v)", "max(v)", "avg(v)"])
    if random.random() < 0.25:
        call, frame, ties_are_peers = random.choice(["lag(v)", "lag(v, 2, 99)"]), "", False
    partition = random.choice(["PARTITION BY k ", "PARTITION BY k ", ""])
    sql = f"SELECT id, {call} OVER ({partition}ORDER BY ts {frame}) AS x FROM {{a}}"
    return Query(sql, ("APPEND",), late_behind_watermark, needs_distinct_times=not ties_are_peers)


def deduplication(random: Random) -> Query:
    direction = random.choice(["ASC", "DESC"])
    sql = (
        "SELECT id, k, v FROM (SELECT *, row_number() OVER "
        f"(PARTITION BY k, v ORDER BY ts {direction}) AS place FROM {{a}}) ranked WHERE place = 1"
    )
    if direction == "ASC" and random.random() < 0.6:
        return Query(sql, ("APPEND",), late_behind_watermark, needs_distinct_times=True)
    return Query(sql, ("",), late_beyond(10**6), needs_distinct_times=True)


FAMILIES = [
    *[composed] * 4,
    *[grouped, windows, sessions, interval_join, over] * 2,
    table_function_windows,
    chained_windows,
    window_peaks,
    window_top,
    window_join,
    deduplication,
]
