"""Starts a broker, and prints one measurement as a Markdown table."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.kafka import Broker
from kafka import backlog, cost, latency
from kafka.workload import CACHE, ROOT


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/kafka/run", description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target" / "release" / "rillway")
    commands = parser.add_subparsers(dest="command", required=True)
    costs = commands.add_parser("cost", help=cost.__doc__)
    costs.add_argument("--engines", nargs="+", choices=cost.ENGINES, default=cost.ENGINES)
    costs.add_argument("--events", type=int, default=4_000_000)
    costs.add_argument("--repeat", type=int, default=3)
    latencies = commands.add_parser("latency", help=latency.__doc__)
    latencies.add_argument("--rate", type=int, default=10_000, help="events each second")
    latencies.add_argument("--seconds", type=int, default=20)
    backlogs = commands.add_parser("backlog", help=backlog.__doc__)
    backlogs.add_argument("--events", type=int, default=8_000_000)
    backlogs.add_argument("--away", type=int, default=60, help="seconds without the leader")
    return parser.parse_args()


def main() -> None:
    given = parse_arguments()
    binary = given.binary.resolve()
    CACHE.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("KAFKA_JVM", "-Xms1g -Xmx1g -XX:+UseParallelGC -XX:TieredStopAtLevel=1")
    with (
        TemporaryDirectory(dir=CACHE) as folder,
        Broker(Path(folder, "broker"), {"log.segment.delete.delay.ms": 0}) as broker,
    ):
        scratch = Path(folder)
        match given.command:
            case "cost":
                cost.report(broker, given.engines, given.events, given.repeat, scratch, binary)
            case "latency":
                latency.report(broker, given.rate, given.seconds, scratch, binary)
            case "backlog":
                backlog.report(broker, given.events, given.away, scratch, binary)


if __name__ == "__main__":
    main()
