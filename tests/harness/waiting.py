"""Polling, for what FLUSH cannot wait for."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a failing test ever waits this long, so it is sized for a slow, busy machine.
PATIENCE_SECONDS = float(os.environ.get("RILLWAY_TEST_PATIENCE", 90))


def wait_for(read: Callable[[], T], accept: Callable[[T], object] = bool) -> T:
    """Returns the first value of `read` that `accept` likes."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not accept(value := read()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting; the last value was {value!r}")
        time.sleep(0.03)
    return value


def wait_until_equal(read: Callable[[], T], expected: T) -> None:
    wait_for(read, lambda value: value == expected)
