"""The client of the rillway streaming SQL server. Start with `connect`."""

from rillway._connection import Connection, connect
from rillway._errors import (
    AccessDenied,
    AlreadyExists,
    Error,
    InvalidRequest,
    LimitExceeded,
    NotFound,
    QueryFailed,
    Unavailable,
)
from rillway._streams import Stream

__all__ = [
    "AccessDenied",
    "AlreadyExists",
    "Connection",
    "Error",
    "InvalidRequest",
    "LimitExceeded",
    "NotFound",
    "QueryFailed",
    "Stream",
    "Unavailable",
    "connect",
]
