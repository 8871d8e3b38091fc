"""Outside producers and consumers: Kafka's own Java tools, and kcat."""

import json

import pytest

from harness.kafka import Broker, java_tool, run_client
from harness.process import Server
from harness.waiting import wait_for


def test_java_console_tools(server: Server, kafka: Broker) -> None:
    source, sink = kafka.topic(partitions=7), kafka.topic(partitions=7)
    address = ("--bootstrap-server", kafka.address)
    keys = [f"{'é' * (n % 5)}{n}" for n in range(100)]
    java_tool(
        *("ConsoleProducer", *address, "--topic", source.name, "--compression-codec", "snappy"),
        *("--reader-property", "parse.key=true"),
        stdin="".join(f"{key}\t{json.dumps({'k': key})}\n" for key in keys),
    )
    by_key = sink.options(
        "keyColumns = 'k'", "keyFormat = 'text'", "'kafka.compression.type' = 'zstd'"
    )
    server.run(
        f"CREATE TABLE source (k STRING, part INT METADATA FROM 'partition') {source.options()}",
        f"CREATE TABLE sink (k STRING, part INT) {by_key}",
        "CREATE QUERY java_copy AS INSERT INTO sink SELECT * FROM source",
        "FLUSH",
    )
    consumed = java_tool(
        *("consumer.ConsoleConsumer", *address, "--topic", sink.name, "--from-beginning"),
        *("--isolation-level", "read_committed", "--max-messages", str(len(keys))),
        *("--formatter-property", "print.partition=true"),
    )
    records = [line.split("\t") for line in consumed.splitlines() if line.startswith("Partition")]
    assert sorted(json.loads(value)["k"] for _, value in records) == sorted(keys)
    # Each key is in the partition where the Java producer had put it.
    assert all(place == f"Partition:{json.loads(value)['part']}" for place, value in records)

    def lags() -> list[str]:
        group = ("--describe", "--group", "rillway-java_copy")
        described = java_tool("consumer.group.ConsumerGroupCommand", *address, *group)
        return [line.split()[5] for line in described.splitlines() if source.name in line]

    wait_for(lags, lambda found: found == ["0"] * 7)


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_kcat_with_each_compression(server: Server, kafka: Broker, codec: str) -> None:
    source, sink = kafka.topic(), kafka.topic()
    lines = "".join(f'{n},"{"x" * 5000}, y"\n' for n in range(20))
    kcat = ("kcat", "-b", kafka.address)
    run_client(*kcat, "-P", "-t", source.name, "-z", codec, stdin=lines)
    compressed = sink.options("format = 'csv'", f"'kafka.compression.type' = '{codec}'", json=False)
    plain = source.options("format = 'csv'", json=False)
    server.run(
        f"CREATE TABLE source (n INT, s STRING) {plain}",
        f"CREATE TABLE sink (n INT, s STRING) {compressed}",
        "INSERT INTO sink SELECT * FROM source",
    )
    assert run_client(*kcat, "-C", "-t", sink.name, "-e", "-q") == lines
    assert server.value("SELECT sum(length(s)) FROM sink") == 20 * 5003
    for topic in (source, sink):
        [segment] = (kafka.directory / "log" / f"{topic.name}-0").glob("*.log")
        assert segment.stat().st_size < len(lines) / 5
