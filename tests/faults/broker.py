"""Faults of the tests' own Kafka broker."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from faults.sinks import Kafka
from harness.kafka import Broker


class ImpatientKafka(Kafka):
    """Its transactions time out after two seconds."""

    name = "to_impatient_kafka"

    def options(self) -> str:
        return self.topic.options("'kafka.transaction.timeout.ms' = '2000'")


def _send(broker: Broker, how: signal.Signals) -> None:
    os.kill(int((broker.directory / "pid").read_text()), how)


@contextmanager
def silenced(broker: Broker) -> Iterator[None]:
    _send(broker, signal.SIGSTOP)
    try:
        yield
    finally:
        _send(broker, signal.SIGCONT)


def crash(broker: Broker) -> None:
    """`kill -9`, then a new start."""
    _send(broker, signal.SIGKILL)
    broker.stop()
    broker.start()
