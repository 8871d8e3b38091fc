"""Results that come a batch at a time."""

import logging
import threading
import time
import weakref
from collections.abc import Callable
from typing import Self

import pyarrow as pa

from rillway._call import Batch, Call, Notice
from rillway._errors import Unavailable

log = logging.getLogger("rillway")

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 1.0


class Retries:
    """Paces the attempts to reach a server."""

    def __init__(self, timeout: float | None, stop: threading.Event) -> None:
        self._timeout, self._stop = timeout, stop
        self._since: float | None = None

    def succeeded(self) -> None:
        self._since = None

    def pause(self, error: Unavailable) -> None:
        """Raises `error` once the server has been away for longer than the timeout."""
        first = self._since is None
        if self._since is None:
            self._since = time.monotonic()
        away = time.monotonic() - self._since
        if self._timeout is not None and away >= self._timeout:
            raise error
        if first:
            log.warning("%s; reconnecting", error)
        self._stop.wait(min(max(away / 2, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))


class Stream:
    """An iterator of `pyarrow.Table`s, each one whole batch.

    Closing it, leaving its `with` block or dropping it stops the statement.
    """

    schema: pa.Schema
    batch_id: int | None
    """The number of the last batch that was given."""

    def __init__(
        self,
        start: Callable[[int | None], Call],
        after: int | None = None,
        reconnect_timeout: float | None = 0,
    ) -> None:
        """`start` runs the statement that gives the batches after a given one."""
        self.schema, self.batch_id = pa.schema([]), after
        self._start = start
        self._closed = threading.Event()
        self._retries = Retries(reconnect_timeout, self._closed)
        self._cancel: Callable[[], object] = lambda: None
        self._call = self._open()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> pa.Table:
        while isinstance(item := self._next_item(), Notice):
            log.warning("%s", item.text)
        if item is None:
            raise StopIteration
        return item.rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """May be called from any thread. A loop that is waiting for a batch then ends."""
        self._closed.set()
        self._cancel()

    def _open(self) -> Call:
        while True:
            self._cancel()
            call = self._start(self.batch_id)
            self._cancel = weakref.finalize(self, call.cancel)
            if self._closed.is_set():
                call.cancel()
            try:
                schema = call.schema()
            except Unavailable as error:
                self._retries.pause(error)
                continue
            except BaseException:
                call.cancel()
                raise
            self._retries.succeeded()
            self.schema = self.schema if schema is None else schema
            return call

    def _next_item(self) -> Batch | Notice | None:
        while True:
            try:
                item = self._call.next()
            except Unavailable as error:
                self._retries.pause(error)
                self._call = self._open()
                continue
            if isinstance(item, Batch):
                self.batch_id = item.number
            return item
