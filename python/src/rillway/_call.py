"""One running statement."""

import atexit
import json
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import flight

from rillway._errors import translated
from rillway._wire import Wire

_READ_AHEAD_ITEMS = 2
_EXIT_SECONDS = 1.0


@dataclass
class Batch:
    # None for a result that does not come in numbered batches.
    number: int | None
    rows: pa.Table


@dataclass
class Notice:
    text: str


class Call:
    """Reads on a thread of its own, since Ctrl-C cannot end a wait inside pyarrow."""

    def __init__(self, wire: Wire, sql: str, parameters: Sequence[object], whole: bool) -> None:
        self._changed = threading.Condition()
        self._items: deque[Batch | Notice] = deque()
        self._reader: flight.FlightStreamReader | None = None
        self._schema: pa.Schema | None = None
        self._error: BaseException | None = None
        self._ended = self._cancelled = False
        self._thread = threading.Thread(
            target=self._run, args=(wire, sql, parameters, whole), name="rillway", daemon=True
        )
        _calls.add(self)
        self._thread.start()

    def schema(self) -> pa.Schema | None:
        """Waits until the server has taken the statement. None if it was cancelled first."""
        with self._changed:
            self._changed.wait_for(lambda: self._schema is not None or self._ended)
            if self._schema is None and self._error:
                raise self._error
            return self._schema

    def next(self) -> Batch | Notice | None:
        """None at the end, and after `cancel`."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._ended)
            if self._items:
                self._changed.notify_all()
                return self._items.popleft()
            if self._error:
                raise self._error
            return None

    def cancel(self) -> None:
        with self._changed:
            self._ended = self._cancelled = True
            self._error = None
            self._items.clear()
            self._changed.notify_all()
            if self._reader is not None:
                self._reader.cancel()

    @property
    def was_cancelled(self) -> bool:
        return self._cancelled

    def _run(self, wire: Wire, sql: str, parameters: Sequence[object], whole: bool) -> None:
        failure = None
        try:
            reader = wire.get(sql, parameters, whole)
            with translated(wire.address):
                self._read(reader, whole)
        except BaseException as error:
            failure = error
        with self._changed:
            self._ended, self._reader = True, None
            self._error = None if self._cancelled else failure
            self._changed.notify_all()

    def _read(self, reader: flight.FlightStreamReader, whole: bool) -> None:
        schema = reader.schema
        with self._changed:
            self._reader, self._schema = reader, schema
            self._changed.notify_all()
            if self._cancelled:
                reader.cancel()
        numbered = not whole and b"rillway.mode" in (schema.metadata or {})
        parts: list[pa.RecordBatch] = []
        for rows, metadata in reader:
            mark = json.loads(metadata.to_pybytes()) if metadata else {}
            if rows is not None and rows.num_rows:
                parts.append(rows)
            if mark.get("end") or (parts and not numbered):
                self._give(Batch(mark.get("batch"), pa.Table.from_batches(parts, schema)))
                parts = []
            if "notice" in mark:
                self._give(Notice(mark["notice"]))

    def _give(self, item: Batch | Notice) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._items) < _READ_AHEAD_ITEMS)
            if not self._cancelled:
                self._items.append(item)
                self._changed.notify_all()


_calls: weakref.WeakSet[Call] = weakref.WeakSet()


@atexit.register
def _end_calls() -> None:
    """A thread that comes back from pyarrow while Python is being torn down can abort it."""
    calls = list(_calls)
    for call in calls:
        call.cancel()
    for call in calls:
        call._thread.join(_EXIT_SECONDS)
