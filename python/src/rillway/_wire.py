"""Flight calls to one server."""

import json
from collections.abc import Iterable, Sequence

import pyarrow as pa
from pyarrow import flight

from rillway._data import parameter_row
from rillway._errors import translated

_TIMEZONE_HEADER = "rillway-timezone"
_WHOLE_RESULT_HEADER = b"rillway-whole-result"
_PREPARED_QUERY = b"type.googleapis.com/arrow.flight.protocol.sql.CommandPreparedStatementQuery"
_CHANNEL_OPTIONS = [
    # Notices a server that has vanished without closing the connection.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


class _Timezone(flight.ClientMiddlewareFactory):  # type: ignore[misc]
    """Keeps the zone on this side, since gRPC reconnects unasked and a new session is in UTC."""

    def __init__(self, name: str) -> None:
        self.name = name

    def start_call(self, info: object) -> "_TimezoneOfCall":
        return _TimezoneOfCall(self)


class _TimezoneOfCall(flight.ClientMiddleware):  # type: ignore[misc]
    def __init__(self, timezone: _Timezone) -> None:
        self.timezone = timezone
        self.sent = timezone.name

    def sending_headers(self) -> dict[str, str]:
        return {_TIMEZONE_HEADER: self.sent}

    def received_headers(self, headers: dict[str, list[str]]) -> None:
        for name in headers.get(_TIMEZONE_HEADER, []):
            if name != self.sent:
                self.timezone.name = name


class Wire:
    def __init__(self, location: str, token: str | None, ca: bytes | None, timezone: str) -> None:
        self.address = location.partition("://")[2]
        for what, text in (("token", token or ""), ("time zone", timezone)):
            if not (text.isascii() and text.isprintable()):
                raise ValueError(f"the {what} must be printable ASCII")
        self._headers = [(b"authorization", f"Bearer {token}".encode())] if token else []
        self._client = flight.connect(
            location,
            tls_root_certs=ca,
            middleware=[_Timezone(timezone)],
            generic_options=_CHANNEL_OPTIONS,
        )

    def get(self, sql: str, parameters: Sequence[object], whole: bool) -> flight.FlightStreamReader:
        """With `whole`, the server refuses a statement that would never end."""
        ticket = self._bind(sql, parameters) if len(parameters) else sql.encode()
        headers = self._headers + ([(_WHOLE_RESULT_HEADER, b"true")] if whole else [])
        options = flight.FlightCallOptions(headers=headers)
        with translated(self.address):
            return self._client.do_get(flight.Ticket(ticket), options)

    def append(self, table: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> int:
        answer = self._put(flight.FlightDescriptor.for_path(table), schema, batches)
        return int(json.loads(answer)["rows"])

    def _bind(self, sql: str, parameters: Sequence[object]) -> bytes:
        """Flight SQL's way. A statement's first handle is its text, so none need be asked for."""
        row = parameter_row(parameters)
        command = _prepared_query(_field(1, sql.encode()))
        # The answer has one field, the new handle, with the same number as in the command.
        answer = self._put(flight.FlightDescriptor.for_command(command), row.schema, [row])
        return _prepared_query(answer)

    def _put(
        self, target: flight.FlightDescriptor, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
    ) -> bytes:
        """Gives the server's last answer."""
        options = flight.FlightCallOptions(headers=self._headers)
        with translated(self.address):
            writer, answers = self._client.do_put(target, schema, options)
        last = b""
        try:
            for batch in batches:
                with translated(self.address):
                    writer.write_batch(batch)
            with translated(self.address):
                writer.done_writing()
                while (answer := answers.read()) is not None:
                    last = answer.to_pybytes()
        finally:
            with translated(self.address):
                writer.close()
        return last


def _prepared_query(message: bytes) -> bytes:
    """A `CommandPreparedStatementQuery`, inside protobuf's `Any`."""
    return _field(1, _PREPARED_QUERY) + _field(2, message)


def _field(number: int, value: bytes) -> bytes:
    """A protobuf field of bytes: its tag, its length seven bits at a time, and the bytes."""
    head, length = [number << 3 | 2], len(value)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + value
