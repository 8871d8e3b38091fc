"""CPU time per event, from a backlog in one topic to another topic."""

import json
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

from harness.kafka import Broker, Topic
from kafka.native import CopyLoop, Rillway
from kafka.peers import Flink, Spark
from kafka.workload import JOBS, PARTITIONS, Engine, Usage, bids, fill

ENGINES = ["rillway", "librdkafka", "flink", "spark"]


def start(name: str, scratch: Path, binary: Path) -> Engine:
    match name:
        case "rillway":
            return Rillway(scratch, binary)
        case "librdkafka":
            return CopyLoop()
        case "flink":
            return Flink(scratch)
    return Spark(scratch)


def check_output(job: str, sink: Topic, events: int) -> None:
    """The sink holds one committed record for each event, and their prices add up."""
    column, factor = ("cents", 100) if job == "json" else ("price", 1)
    prices = [record[column] for record in sink.records()]
    expected = sum(json.loads(value)["price"] for _, value in bids(events)) * factor
    if (len(prices), sum(prices)) != (events, expected):
        raise RuntimeError(f"{len(prices)} records, whose prices add up to {sum(prices)}")


def measure(
    name: str, topics: dict[int, Topic], repeat: int, scratch: Path, binary: Path
) -> dict[str, Usage]:
    """The median run of each job. The small topic checks the results and warms a JVM up."""
    (few, small), (many, large) = sorted(topics.items())
    medians = {}
    with closing(start(name, scratch, binary)) as engine:
        for job in ["copy"] if name == "librdkafka" else JOBS:
            runs = []
            for source, events in [(small, few), *[(large, many)] * repeat]:
                sink = source.broker.topic(PARTITIONS)
                runs.append(engine.run(job, source, sink, events))
                if source is small:
                    check_output(job, sink, events)
                sink.delete()
            medians[job] = sorted(runs[1:], key=lambda run: run.cpu_seconds)[(repeat - 1) // 2]
    return medians


def report(
    broker: Broker, engines: list[str], events: int, repeat: int, scratch: Path, binary: Path
) -> None:
    topics = {n: fill(broker.topic(PARTITIONS), bids(n)) for n in (events // 20, events)}
    print("| engine | job | CPU µs per event | events/s |\n|---|---|---|---|")
    for name in engines:
        # A process can hold only one JVM.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            medians = process.submit(measure, name, topics, repeat, scratch, binary).result()
        for job, used in medians.items():
            micros, rate = used.cpu_seconds / events * 1e6, events / used.seconds
            print(f"| {name} | {job} | {micros:.2f} | {rate:,.0f} |", flush=True)
