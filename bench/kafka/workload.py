"""The events, and the two jobs that every engine runs on them."""

import json
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from confluent_kafka import Producer

from harness.kafka import Topic

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache" / "kafka-bench"
PARTITIONS = 4

COLUMNS = "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, extra STRING"
RESULT_COLUMNS = "auction BIGINT, bidder BIGINT, cents BIGINT, channel STRING, url STRING"
PROJECTION = "auction, bidder, price * 100 AS cents, upper(channel) AS channel, url"

# `copy` moves keys and values as bytes. `json` parses, computes PROJECTION and writes JSON.
JOBS = ["copy", "json"]


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float


class Engine(Protocol):
    def run(self, job: str, source: Topic, sink: Topic, events: int) -> Usage:
        """Takes all of `source` to `sink`."""

    def close(self) -> None: ...


def bids(count: int) -> Iterator[tuple[bytes, bytes]]:
    """Keys, and values of about 200 bytes."""
    chance = random.Random(1)
    tails = [
        json.dumps(
            {
                "channel": chance.choice(["apple", "google", "facebook", "baidu"]),
                "url": f"https://example.com/{chance.randbytes(12).hex()}/item.htm",
                "extra": chance.randbytes(chance.randrange(15, 35)).hex(),
            },
            separators=(",", ":"),
        )[1:].encode()
        for _ in range(1000)
    ]
    for n in range(count):
        numbers = (n // 10, n * 7919 % 1_000_003, n * 31 % 99_991)
        value = b'{"auction":%d,"bidder":%d,"price":%d,%s' % (*numbers, tails[n % len(tails)])
        yield b"%d" % numbers[1], value


def fill(topic: Topic, records: Iterable[tuple[bytes, bytes]], partition: int = -1) -> Topic:
    producer = Producer(topic.broker.settings() | {"linger.ms": 50})
    for key, value in records:
        while True:
            try:
                producer.produce(topic.name, value, key, partition)
                break
            except BufferError:
                producer.poll(0.05)
    if producer.flush(60):
        raise RuntimeError("the broker did not take the events")
    return topic
