"""Random input for a query, with a model of its watermarks that says which rows are late."""

from dataclasses import dataclass
from math import inf
from random import Random

from fuzz.queries import FILTERS, Fate, Query, Rule
from harness.values import Row, at, insert_statement

KEYS = ["a", "a", "b", "c", "é" * 20, "", None]
VALUES = [*range(-2, 7), None]


@dataclass(frozen=True)
class Write:
    """A statement for a table that the stream reads, and its twin without the late rows."""

    streamed: str
    on_time: str | None


def twin(table: str) -> str:
    return f"{table}_on_time"


class Input:
    def __init__(self, random: Random, query: Query, rule: Rule) -> None:
        self.random = random
        self.query = query
        self.rule = rule
        self.delay = random.choice([1, 4, 15])
        self.keyed = [
            name for name in query.tables if query.takes_changes and random.random() < 0.6
        ]
        self.clock = 100
        self.last_id = 0
        self.late_rows = 0
        # Between flushes the server's watermarks are somewhere from `flushed` to `watermarks`.
        self.watermarks = dict.fromkeys(query.tables, -inf)
        self.flushed = -inf

    def create_tables(self) -> list[str]:
        watermark = f"WATERMARK FOR ts AS ts - INTERVAL '{self.delay}' SECOND"
        return [
            f"CREATE TABLE {name} (id BIGINT, ts TIMESTAMP, k STRING, v BIGINT, "
            f"{'PRIMARY KEY (id)' if table in self.keyed else watermark})"
            for table in self.query.tables
            for name in (table, twin(table))
        ]

    def note_flush(self) -> None:
        self.flushed = min(self.watermarks.values())

    def write(self) -> Write:
        table = self.random.choice(self.query.tables)
        return self._change(table) if table in self.keyed else self._append(table)

    def close_all_windows(self) -> list[str]:
        """One far later row a table. They match nothing, and their own windows stay open."""
        return [
            insert_statement(table, [(0, at(self.clock + 1000), f"last of {table}", 0)])
            for table in self.query.tables
        ]

    def _row(self, identity: int, time: float | None) -> Row:
        timestamp = None if time is None else at(time)
        return identity, timestamp, self.random.choice(KEYS), self.random.choice(VALUES)

    def _change(self, table: str) -> Write:
        condition = self.random.choice([*FILTERS, f"id = {self.random.randrange(12)}"])
        upserts = [
            self._row(self.random.randrange(12), 0) for _ in range(self.random.randint(1, 6))
        ]
        statement = self.random.choice(
            [
                *[insert_statement("{}", upserts)] * 3,
                f"DELETE FROM {{}} WHERE {condition}",
                f"UPDATE {{}} SET v = v - 1, k = 'c' WHERE {condition}",
            ]
        )
        return Write(statement.format(table), statement.format(twin(table)))

    def _time_and_fate(self, table: str) -> tuple[float | None, Fate]:
        if self.query.takes_null_times and self.random.random() < 0.03:
            return None, Fate.COUNTS
        while True:
            self.clock += self.random.choice([0, 0, 0, 1, 1, 2, 7])
            time: float = self.clock - self.random.choice([0, 0, 1, 2, 3, 4, 6, 10, 15, 40])
            if self.query.needs_distinct_times:
                time += self.last_id / 1000
            fate = self.rule(time, self.watermarks[table])
            if fate is not Fate.UNCLEAR and fate is self.rule(time, self.flushed):
                return time, fate

    def _append(self, table: str) -> Write:
        rows: list[Row] = []
        on_time: list[Row] = []
        watermark = self.watermarks[table]
        for _ in range(self.random.choice([1, 1, 2, 4, 8, 16])):
            self.last_id += 1
            time, fate = self._time_and_fate(table)
            rows.append(self._row(self.last_id, time))
            if fate is Fate.COUNTS:
                on_time.append(rows[-1])
            if time is not None:
                watermark = max(watermark, time - self.delay)
        self.watermarks[table] = watermark
        self.late_rows += len(rows) - len(on_time)
        twin_insert = insert_statement(twin(table), on_time) if on_time else None
        return Write(insert_statement(table, rows), twin_insert)
