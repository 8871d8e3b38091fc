"""A server, as Python sees it."""

import operator
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import pyarrow as pa

from rillway._call import Call, Notice
from rillway._data import Data, messages
from rillway._errors import Error, InvalidRequest, QueryFailed, Unavailable
from rillway._streams import Retries, Stream, log
from rillway._wire import Wire

if TYPE_CHECKING:
    import pandas
    import polars

_DEFAULT_ADDRESS = "127.0.0.1:7455"
_SCHEMES = {"": "grpc", "grpc": "grpc", "grpc+tcp": "grpc", "grpc+tls": "grpc+tls"}


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    tls: bool = False,
    tls_ca: str | os.PathLike[str] | None = None,
    timezone: str = "UTC",
) -> "Connection":
    """Connects to `HOST:PORT`, and raises at once if no server is there or the token is wrong.

    `address`, `token` and `tls_ca` default to RILLWAY_CONNECT, RILLWAY_TOKEN and RILLWAY_TLS_CA.
    `tls_ca` is a PEM file of the certificates to trust in place of the system's. It turns TLS on,
    as do `tls` and an address that starts with `grpc+tls://`.
    """
    address = address or os.environ.get("RILLWAY_CONNECT") or _DEFAULT_ADDRESS
    token = token or os.environ.get("RILLWAY_TOKEN")
    tls_ca = tls_ca or os.environ.get("RILLWAY_TLS_CA")
    scheme, _, place = address.rpartition("://")
    host, _, port = place.rpartition(":")
    if scheme not in _SCHEMES or not host or not port.isdecimal() or int(port) > 0xFFFF:
        raise ValueError(f"{address!r} is not an address; write HOST:PORT")
    scheme = "grpc+tls" if tls or tls_ca else _SCHEMES[scheme]
    ca = Path(tls_ca).read_bytes() if tls_ca else None
    connection = Connection(Wire(f"{scheme}://{place}", token, ca, timezone))
    try:
        connection.sql("SHOW timezone")
    except Unavailable as error:
        remedy = "start a server with `rillway serve`, or check the address and the TLS options"
        raise Unavailable(f"cannot connect to {error}; {remedy}") from None
    return connection


class Connection:
    """Made by `connect`. Threads can share it, and it outlives restarts of the server."""

    def __init__(self, wire: Wire) -> None:
        self._wire: Wire | None = wire
        self._calls: weakref.WeakSet[Call] = weakref.WeakSet()
        self._lock = threading.RLock()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends this connection's streams. May be called from any thread."""
        with self._lock:
            # pyarrow frees a client on `close` even while it is in use, so it is only let go.
            self._wire = None
            self._closed.set()
            for call in list(self._calls):
                call.cancel()

    @overload
    def sql(
        self, sql: str, parameters: Sequence[object] = (), *, to: Literal["arrow"] = "arrow"
    ) -> pa.Table: ...
    @overload
    def sql(
        self, sql: str, parameters: Sequence[object] = (), *, to: Literal["pandas"]
    ) -> "pandas.DataFrame": ...
    @overload
    def sql(
        self, sql: str, parameters: Sequence[object] = (), *, to: Literal["polars"]
    ) -> "polars.DataFrame": ...
    def sql(self, sql: str, parameters: Sequence[object] = (), *, to: str = "arrow") -> Any:
        """Runs statements that end, and gives the whole result of the last.

        `parameters` are bound to each `?` in turn, or to `$1`, `$2` and so on.
        """
        convert = _converter(to)
        call = self._start(sql, parameters, whole=True)
        try:
            schema, parts = call.schema(), []
            while item := call.next():
                if isinstance(item, Notice):
                    log.warning("%s", item.text)
                else:
                    parts += item.rows.to_batches()
            if call.was_cancelled:
                raise _ClosedError
        finally:
            call.cancel()
        return convert(pa.Table.from_batches(parts, schema))

    def insert(self, table: str, data: Data) -> int:
        """Appends rows, matching columns by name, and gives their number once they are durable.

        Up to 32 MiB goes in all or not at all. More, or a reader, commits piece by piece.
        """
        return self._open_wire().append(table, *messages(data))

    def stream(self, sql: str, parameters: Sequence[object] = ()) -> Stream:
        """Runs a statement such as `SELECT … EMIT APPEND`, and gives its batches as they come.

        Nothing of it is stored, so it raises `Unavailable` if the server goes away.
        """
        return Stream(lambda _: self._start(sql, parameters, whole=False))

    def subscribe(
        self, name: str, after: int | None = None, *, reconnect_timeout: float | None = None
    ) -> Stream:
        """Gives a materialized view's rows and then its changes, with `_batch` and `_diff`.

        It reconnects with no gap and no repeat, for ever or for `reconnect_timeout` seconds.
        `after` is the `batch_id` that an earlier subscription reached.
        """

        def start(last: int | None) -> Call:
            resume = "" if last is None else f" AFTER {operator.index(last)}"
            return self._start(f"SUBSCRIBE {_quoted(name)}{resume}", (), whole=False)

        return Stream(start, after, reconnect_timeout)

    def foreach_batch(
        self,
        query: str,
        fn: Callable[[pa.Table, int], object],
        *,
        reconnect_timeout: float | None = None,
    ) -> None:
        """Calls `fn(batch, batch_id)` for each batch of the durable query named `query`.

        A batch is acknowledged when `fn` returns. Until then it comes again, with the same id and
        rows, to the next consumer. Returns when the query has finished or the connection is
        closed, and raises `QueryFailed` when the query has failed.
        """
        try:
            with self.subscribe(query, reconnect_timeout=reconnect_timeout) as batches:
                self._consume(query, batches, fn, Retries(reconnect_timeout, self._closed))
        except _ClosedError:
            if not self._closed.is_set():
                raise

    def _consume(
        self, query: str, batches: Stream, fn: Callable[[pa.Table, int], object], retries: Retries
    ) -> None:
        metadata = batches.schema.metadata or {}
        if b"rillway.acknowledged" not in metadata and not self._closed.is_set():
            raise InvalidRequest(
                f'"{query}" is not a query with no sink; make one with CREATE QUERY name AS '
                "SELECT … EMIT APPEND, or read it with subscribe"
            )
        keeps_diff = metadata.get(b"rillway.mode") == b"CHANGES"
        while item := batches._next_item():
            if not isinstance(item, Notice):
                assert item.number is not None
                fn(_own_columns(item.rows, keeps_diff), item.number)
                self._acknowledge(query, item.number, retries)
            elif item.text.startswith("finished: "):
                return
            elif item.text.startswith("failed: "):
                raise QueryFailed(f'query "{query}" {item.text}')
            else:
                log.warning("%s", item.text)

    def _acknowledge(self, query: str, batch_id: int, retries: Retries) -> None:
        while True:
            try:
                self.sql(f"ACK {_quoted(query)} {batch_id}")
                return retries.succeeded()
            except Unavailable as error:
                retries.pause(error)

    def _open_wire(self) -> Wire:
        if (wire := self._wire) is None:
            raise _ClosedError
        return wire

    def _start(self, sql: str, parameters: Sequence[object], whole: bool) -> Call:
        with self._lock:
            call = Call(self._open_wire(), sql, parameters, whole)
            self._calls.add(call)
            return call


class _ClosedError(Error):
    def __init__(self) -> None:
        super().__init__("the connection is closed")


def _own_columns(rows: pa.Table, keeps_diff: bool) -> pa.Table:
    """`_batch` and `_diff` are told by their place, since the query may have such names too."""
    *own, _batch, diff = range(rows.num_columns)
    return rows.select([*own, diff] if keeps_diff else own).replace_schema_metadata()


def _quoted(name: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in name.split("."))


def _converter(to: str) -> Callable[[pa.Table], object]:
    """Imports the library now, so that a missing one is found before anything has run."""
    if to == "arrow":
        return lambda table: table
    if to == "pandas":
        import pandas  # noqa: F401

        return lambda table: table.to_pandas()
    if to == "polars":
        import polars

        return polars.from_arrow
    raise ValueError(f"to is 'arrow', 'pandas' or 'polars', not {to!r}")
