"""A real Kafka broker, run by scripts/kafka, and its topics."""

import json
import os
import signal
import socket
import subprocess
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewPartitions, NewTopic

from harness.waiting import PATIENCE_SECONDS, wait_for

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "kafka"

Value = dict[str, Any] | bytes | None


def numbers(*values: int) -> list[dict[str, int]]:
    return [{"n": value} for value in values]


def encoded(value: Value) -> bytes | None:
    return json.dumps(value).encode() if isinstance(value, dict) else value


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [held.getsockname()[1] for held in sockets]


def java_tool(name: str, *arguments: str, stdin: str = "") -> str:
    """Runs one of Kafka's own command-line tools."""
    return run_client(SCRIPT, "tool", name, *arguments, stdin=stdin)


def run_client(*command: str | Path, stdin: str = "") -> str:
    result = subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


class Broker:
    def __init__(self, directory: Path, properties: Mapping[str, object] | None = None) -> None:
        self.directory = directory
        self.port, self.controller_port = free_ports(2)
        self.address = f"127.0.0.1:{self.port}"
        self.properties = dict(properties or {})

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def second_node(self, directory: Path) -> "Broker":
        """Broker 2 of this one's cluster, not yet started."""
        node = Broker(directory, self.properties | {"node.id": 2, "process.roles": "broker"})
        node.properties["listeners"] = f"PLAINTEXT://{node.address}"
        node.controller_port = self.controller_port
        return node

    def _script(self, command: str) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        overrides = self.directory / "overrides.properties"
        overrides.write_text("".join(f"{key}={value}\n" for key, value in self.properties.items()))
        ports = ["--port", str(self.port), "--controller-port", str(self.controller_port)]
        files: list[str | Path] = ["--dir", self.directory, "--properties", overrides]
        subprocess.run([SCRIPT, command, *files, *ports], check=True)

    def start(self) -> None:
        self._script("start")

    def stop(self) -> None:
        self._script("stop")

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """The broker keeps its connections open, and answers nothing."""
        pid = int((self.directory / "pid").read_text())
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def settings(self) -> dict[str, Any]:
        return {"bootstrap.servers": self.address, "log_level": 2}

    def options(self, *more: str) -> str:
        """The WITH clause of a table or connection on this broker."""
        options = ["connector = 'kafka'", f"'kafka.bootstrap.servers' = '{self.address}'", *more]
        return f"WITH ({', '.join(options)})"

    def producer(self, transactional: bool = False) -> Producer:
        settings = self.settings() | {"enable.idempotence": True, "retry.backoff.max.ms": 100}
        if not transactional:
            return Producer(settings)
        producer = Producer(settings | {"transactional.id": uuid.uuid4().hex})
        producer.init_transactions(PATIENCE_SECONDS)
        return producer

    def topic(
        self,
        partitions: int = 1,
        name: str | None = None,
        config: Mapping[str, str] | None = None,
        leaders: Sequence[int] = (),
    ) -> "Topic":
        """`leaders` gives each partition's broker."""
        topic = Topic(self, name or f"topic-{uuid.uuid4().hex[:8]}", partitions)
        placement: dict[str, Any] = {
            "replica_assignment": [[node] for node in leaders or [1] * partitions]
        }
        admin = AdminClient(self.settings())
        new = NewTopic(topic.name, partitions, config=dict(config or {}), **placement)
        admin.create_topics([new])[topic.name].result()
        topic.wait_until_ready()
        return topic


@dataclass
class Topic:
    broker: Broker
    name: str
    partitions: int

    def wait_until_ready(self) -> None:
        admin = AdminClient(self.broker.settings())

        def led_partitions() -> int:
            found = admin.list_topics(timeout=PATIENCE_SECONDS).topics.get(self.name)
            return sum(part.leader >= 0 for part in found.partitions.values()) if found else 0

        wait_for(led_partitions, lambda count: count == self.partitions)

    def delete(self) -> None:
        admin = AdminClient(self.broker.settings())
        admin.delete_topics([self.name])[self.name].result()
        wait_for(lambda: self.name not in admin.list_topics().topics)

    def grow(self, partitions: int) -> None:
        admin = AdminClient(self.broker.settings())
        admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result()
        self.partitions = partitions
        self.wait_until_ready()

    def options(self, *more: str, start: str | None = "earliest", json: bool = True) -> str:
        """The WITH clause of a table on this topic."""
        return self.broker.options(
            f"topic = '{self.name}'",
            *([f"startingOffsets = '{start}'"] if start else []),
            *(["format = 'json'"] if json else []),
            *more,
        )

    def send(
        self,
        values: Iterable[Value],
        partition: int = 0,
        key: bytes | None = None,
        producer: Producer | None = None,
    ) -> None:
        """Returns once the broker has every value."""
        self.send_keyed(((key, value) for value in values), partition, producer)

    def send_keyed(
        self,
        records: Iterable[tuple[Value, Value]],
        partition: int = 0,
        producer: Producer | None = None,
    ) -> None:
        """Sends keys with their values. Partition -1 leaves the choice to the key."""
        sender = self.broker.producer() if producer is None else producer
        errors: list[KafkaError | None] = []
        for key, value in records:
            sender.produce(
                self.name,
                encoded(value),
                key=encoded(key),
                partition=partition,
                on_delivery=lambda error, _: errors.append(error),
            )
        assert sender.flush(PATIENCE_SECONDS) == 0
        assert not any(errors)

    def reader(self) -> "Reader":
        return Reader(self)

    def messages(self) -> list[Message]:
        with closing(self.reader()) as reader:
            return reader.to_end()

    def records(self) -> list[dict[str, Any]]:
        return [json.loads(message.value() or b"") for message in self.messages()]


class Reader:
    """A `read_committed` consumer of a whole topic."""

    def __init__(self, topic: Topic) -> None:
        self.partitions = topic.partitions
        self.consumer = Consumer(
            topic.broker.settings()
            | {
                "group.id": "unused",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "isolation.level": "read_committed",
                "fetch.wait.max.ms": 20,
            }
        )
        self.consumer.assign(
            [TopicPartition(topic.name, n, OFFSET_BEGINNING) for n in range(topic.partitions)]
        )

    def close(self) -> None:
        self.consumer.close()

    def available(self) -> list[Message]:
        """What has arrived since the last call."""
        return [message for message in self.consumer.consume(100_000, 0) if not message.error()]

    def to_end(self) -> list[Message]:
        messages = []
        ended: set[int | None] = set()
        while len(ended) < self.partitions:
            message = self.consumer.poll(PATIENCE_SECONDS)
            assert message is not None, "the broker did not answer"
            if (error := message.error()) is None:
                messages.append(message)
            else:
                assert error.code() == KafkaError._PARTITION_EOF, error
                ended.add(message.partition())
        return messages
