"""The server's CPU time for each row of a Kafka topic, by format: see docs/avro-and-protobuf.md."""

import argparse
import os
import tempfile
from pathlib import Path

from harness.kafka import Broker
from harness.process import Server
from harness.registry import Registry

COLUMNS = """auction BIGINT, price BIGINT, bidder BIGINT, channel STRING, url STRING,
    date_time TIMESTAMP, extra STRING"""
BIDS = """SELECT id * 7919 % 1000000, id * 104729 % 100000000, id * 31 % 300000, 'channel-7',
    'https://www.example.com/some/long/path/item.htm?query=1', timestamp_millis(1700000000000 + id),
    repeat('x', 67) FROM range({rows})"""


def nanoseconds(server: Server, statement: str, rows: int, runs: int) -> float:
    """The least CPU time for each row, over all of the server's threads."""

    def ticks() -> int:
        stat = Path(f"/proc/{server.serve.process.pid}/stat").read_text().split()
        return int(stat[13]) + int(stat[14])

    def run() -> int:
        before = ticks()
        server.run(statement)
        return ticks() - before

    return min(run() for _ in range(runs)) / os.sysconf("SC_CLK_TCK") / rows * 1e9


def measure(server: Server, broker: Broker, registry: Registry, name: str, rows: int) -> None:
    topic = broker.topic()
    options = topic.options(f"format = '{name}'", registry.option, json=False)
    server.run(
        f"CREATE TABLE {name}_bids ({COLUMNS}) {options}",
        f"CREATE TABLE {name}_raw {topic.options(json=False)}",
    )
    write = nanoseconds(server, f"INSERT INTO {name}_bids {BIDS.format(rows=rows)}", rows, runs=1)
    reads = [
        nanoseconds(server, f"INSERT INTO nowhere SELECT {columns} FROM {table}", rows, runs=3)
        for columns, table in [
            ("offset", f"{name}_raw"),
            ("*", f"{name}_bids"),
            ("auction, price", f"{name}_bids"),
        ]
    ]
    print(f"{name:9}" + "".join(f"{figure:13.0f}" for figure in [write, *reads]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder, Registry(Path(folder, "log")) as registry:
        broker = Broker(Path(folder, "kafka"))
        try:
            broker.start()
            registry.wait_until_ready()
            with Server(Path(folder), workers=1) as server:
                server.run("CREATE TABLE nowhere WITH (connector = 'blackhole')")
                print("ns/row           write   fetch only  all columns  two columns")
                for name in ["json", "avro", "protobuf"]:
                    measure(server, broker, registry, name, rows)
        finally:
            broker.stop()


if __name__ == "__main__":
    main()
