"""A plain Arrow Flight client, as an outside user would write one."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa
import pytest
from pyarrow import flight

from harness.values import Row, insert_statement, rows_of
from harness.waiting import PATIENCE_SECONDS, wait_for

# What pyarrow raises for INVALID_ARGUMENT and NOT_FOUND.
INVALID, NOT_FOUND = pa.ArrowInvalid, pa.ArrowKeyError


def is_refusal(error: BaseException) -> bool:
    """Whether the server blamed the statement. ALREADY_EXISTS has no class of its own."""
    return isinstance(error, INVALID | NOT_FOUND) or "already exists error" in str(error).lower()


@dataclass
class Batch:
    number: int
    rows: list[Row] = field(default_factory=list)


class Stream:
    """An endless result, read a whole batch at a time."""

    def __init__(self, reader: flight.FlightStreamReader) -> None:
        self.reader = reader
        self.columns: list[str] = reader.schema.names
        self.notices: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reader.cancel()

    def _message(self) -> tuple[list[Row], dict[str, Any]]:
        data, metadata = self.reader.read_chunk()
        note = json.loads(metadata.to_pybytes()) if metadata else {}
        if "notice" in note:
            self.notices.append(note["notice"])
        return ([] if data is None else rows_of(data)), note

    def batch(self) -> Batch:
        """The next batch that has rows."""
        rows: list[Row] = []
        while True:
            more, note = self._message()
            rows += more
            if rows and note.get("end"):
                return Batch(note["batch"], rows)

    def take(self, count: int) -> list[Row]:
        """Whole batches, until they hold at least `count` rows."""
        rows: list[Row] = []
        while len(rows) < count:
            rows += self.batch().rows
        return rows

    def notice(self, fragment: str) -> str:
        """Skips rows until a notice that holds `fragment` has come."""
        while not (found := [notice for notice in self.notices if fragment in notice]):
            self._message()
        return found[0]

    def rest(self) -> list[Row]:
        """Every row up to the end of a stream that has one."""
        rows: list[Row] = []
        try:
            while True:
                rows += self._message()[0]
        except StopIteration:
            return rows


class Client:
    def __init__(self, address: str) -> None:
        self.flight = flight.connect(f"grpc://{address}")
        self.options = flight.FlightCallOptions(timeout=PATIENCE_SECONDS)

    def _do_get(self, sql: str) -> flight.FlightStreamReader:
        return self.flight.do_get(flight.Ticket(sql.encode()), self.options)

    def table(self, sql: str) -> pa.Table:
        try:
            return self._do_get(sql).read_all()
        except pa.ArrowException as error:
            error.add_note(f"statement: {sql[:2000]}")
            raise

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.table(statement)

    def rows(self, sql: str) -> list[Row]:
        return rows_of(self.table(sql))

    def value(self, sql: str) -> Any:
        [(value,)] = self.rows(sql)
        return value

    def stream(self, sql: str) -> Stream:
        return Stream(self._do_get(sql))

    def insert(self, table: str, *rows: Row) -> None:
        self.run(insert_statement(table, rows))

    def put(self, table: str, data: pa.Table) -> None:
        descriptor = flight.FlightDescriptor.for_path(table)
        writer, _ = self.flight.do_put(descriptor, data.schema, self.options)
        with writer:
            writer.write_table(data)

    def error(self, sql: str) -> BaseException:
        """The error of a statement that must fail, through no fault of the server."""
        with pytest.raises(pa.ArrowException) as caught:
            self.table(sql)
        error: BaseException = caught.value
        if isinstance(error, flight.FlightInternalError | flight.FlightTimedOutError):
            raise error
        return error

    def refusal(self, sql: str) -> str:
        """The message for a statement that must be refused as the user's mistake."""
        error = self.error(sql)
        if not is_refusal(error):
            raise error
        return str(error)

    def status(self, query: str) -> dict[str, Any]:
        """The query's row in rillway.queries."""
        table = self.table(f"SELECT * FROM rillway.queries WHERE name = '{query}'")
        [row] = rows_of(table)
        return dict(zip(table.column_names, row, strict=True))

    def wait_for_status(self, query: str, **expected: object) -> dict[str, Any]:
        return wait_for(lambda: self.status(query), lambda row: expected.items() <= row.items())
