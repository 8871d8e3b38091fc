"""The server's statuses as exceptions."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa


class Error(Exception):
    """What the server refused or could not do. Its text is the server's message."""


class InvalidRequest(Error):
    """Wrong SQL, a wrong option, or data that does not fit its table."""


class NotFound(Error):
    """There is no such table, view or query."""


class AlreadyExists(Error):
    """The name has another definition."""


class QueryFailed(Error):
    """A query has stopped in the state `failed`."""


class LimitExceeded(Error):
    """One of the server's stated limits was reached."""


class AccessDenied(Error):
    """The token is missing or wrong, or does not allow this."""


class Unavailable(Error):
    """The server, or a source that it reads, cannot be reached now."""


# pyarrow raises one class for several statuses, and names the status only in its text.
_STATUS = re.compile(r"(?:Flight|gRPC) returned ([a-z ]+?)(?: error)?, with message: (.*)", re.S)
_DEBUG_TEXT = re.compile(r"\. (?:gRPC client debug context|Client context): .*", re.S)
_CLASSES: dict[str, type[Error]] = {
    "invalid argument": InvalidRequest,
    "not found": NotFound,
    "already exists": AlreadyExists,
    "precondition failed": QueryFailed,
    "resource exhausted": LimitExceeded,
    "out-of-range": LimitExceeded,
    "unauthenticated": AccessDenied,
    "unauthorized": AccessDenied,
    "unavailable": Unavailable,
    # A server that stops resets the calls that are still open.
    "cancelled": Unavailable,
}


@contextmanager
def translated(address: str) -> Iterator[None]:
    """Turns what a Flight call raises into an `Error`."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        text = _DEBUG_TEXT.sub("", str(error))
        found = _STATUS.search(text)
        kind, message = (_CLASSES.get(found[1], Error), found[2]) if found else (Error, text)
        raise kind(f"{address}: {message}" if kind is Unavailable else message) from None
