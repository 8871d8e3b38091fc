"""The time from a produce call to the `read_committed` consumer's receipt of the result."""

import json
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

from confluent_kafka import Producer

from harness.kafka import Broker, Topic
from kafka.native import statements
from kafka.workload import PARTITIONS
from large_state.server import serving

WARM_UP_SECONDS = 10
EVENTS_PER_BURST = 10


def feed(topic: Topic, rate: int, count: int) -> None:
    """Sends on a fixed schedule. Each event's `bidder` is the time at which it was sent."""
    producer = Producer(topic.broker.settings() | {"linger.ms": 1})
    start = time.monotonic()
    for n in range(count):
        if n % EVENTS_PER_BURST == 0:
            producer.poll(0)
            time.sleep(max(0, start + n / rate - time.monotonic()))
        value = b'{"auction":%d,"bidder":%d,"price":1,"channel":"c"}' % (n, time.monotonic_ns())
        producer.produce(topic.name, value)
    producer.flush()


def milliseconds(source: Topic, sink: Topic, rate: int, seconds: int) -> list[float]:
    """Every event's latency after the warm-up, sorted."""
    skipped, count = rate * WARM_UP_SECONDS, rate * (WARM_UP_SECONDS + seconds)
    arrivals: list[tuple[int, bytes]] = []
    with ProcessPoolExecutor(1, get_context("spawn")) as process, closing(sink.reader()) as reader:
        fed = process.submit(feed, source, rate, count)
        while len(arrivals) < count:
            message = reader.consumer.poll(30)
            if message is None:
                raise RuntimeError(f"only {len(arrivals)} of {count} events arrived")
            if not message.error():
                arrivals.append((time.monotonic_ns(), message.value() or b""))
        fed.result()
    events = [(now, json.loads(value)) for now, value in arrivals]
    return sorted((now - e["bidder"]) / 1e6 for now, e in events if e["auction"] >= skipped)


def report(broker: Broker, rate: int, seconds: int, scratch: Path, binary: Path) -> None:
    print("| path | p50 ms | p99 ms | greatest ms | rillway's CPU |\n|---|---|---|---|---|")

    def show(path: str, sample: list[float], cpu: str) -> None:
        figures = (sample[int((len(sample) - 1) * share)] for share in (0.5, 0.99, 1))
        print(f"| {path} | {' | '.join(f'{ms:.1f}' for ms in figures)} | {cpu} |", flush=True)

    direct = broker.topic(PARTITIONS)
    show("the broker alone", milliseconds(direct, direct, rate, seconds), "")
    for delivery in ("exactly_once", "at_least_once"):
        source, sink = broker.topic(PARTITIONS), broker.topic(PARTITIONS)
        with serving(binary, scratch) as server:
            server.run(*statements("json", source, sink, f"delivery = '{delivery}'"), "FLUSH")
            before = server.cpu_seconds()
            sample = milliseconds(source, sink, rate, seconds)
            busy = (server.cpu_seconds() - before) / (WARM_UP_SECONDS + seconds)
            show(delivery, sample, f"{busy:.0%} of a core")
