"""Kafka to Kafka, with the server killed at any moment."""

import json
import shutil
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count
from random import Random

from harness.kafka import Broker, Topic
from harness.process import Server
from harness.values import at, bag
from harness.waiting import PATIENCE_SECONDS, wait_for

ROUNDS = 20
PARTITIONS = 4
DELAY_SECONDS = 5
READINGS_PER_TICK = 40
TICK_SECONDS = 0.02


@contextmanager
def load(topic: Topic) -> Iterator[None]:
    """Writes readings without pause. Every partition's clock is the same, and none is ever late."""
    stop = threading.Event()

    def write() -> None:
        random, producer = Random(0), topic.broker.producer()
        for tick in count():
            for _ in range(READINGS_PER_TICK):
                reading = {
                    "ts": at(tick - random.uniform(0, DELAY_SECONDS - 1)),
                    "device": random.randrange(20),
                    "priority": random.randrange(1000),
                }
                partition = random.randrange(PARTITIONS)
                producer.produce(topic.name, json.dumps(reading).encode(), partition=partition)
            assert producer.flush(PATIENCE_SECONDS) == 0
            if stop.wait(TICK_SECONDS):
                return

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            yield
        finally:
            stop.set()
        writing.result()


def test_kill_9_under_load_leaves_every_closed_window_once(server: Server, kafka: Broker) -> None:
    source, sink = kafka.topic(PARTITIONS), kafka.topic(2)
    # On a stalled machine the load may pause, and a partition must not then be taken for idle.
    options = source.options("idle_timeout = '10 minutes'")
    server.run(
        "CREATE TABLE readings (ts TIMESTAMP, device INT, priority INT, "
        f"WATERMARK FOR ts AS ts - INTERVAL '{DELAY_SECONDS}' SECOND) {options}",
        f"CREATE TABLE alerts (until BIGINT, device INT, n BIGINT, total BIGINT) {sink.options()}",
        "CREATE VIEW peaks AS SELECT unix_seconds(window.end) AS until, device, count(*) AS n, "
        "sum(priority) AS total FROM readings "
        "GROUP BY window(ts, '10 seconds', '5 seconds'), device",
        "CREATE QUERY publish AS INSERT INTO alerts SELECT * FROM peaks EMIT APPEND",
    )
    random = Random(0)
    with load(source), closing(sink.reader()) as reader:
        for _ in range(ROUNDS):
            # The first rows to arrive may be the last life's, so also wait for this one's count.
            before = server.status("publish")["rows_out"]
            wait_for(lambda: server.status("publish")["rows_out"], before.__lt__)
            wait_for(reader.available)
            time.sleep(random.uniform(0, 0.2))  # Moves the kill within the commit.
            server.workers = random.choice([1, 2, 3])
            server.crash()
    server.run("FLUSH")

    newest = server.value("SELECT unix_seconds(max(ts)) FROM readings")
    closed = server.rows(f"SELECT * FROM peaks WHERE until <= {newest - DELAY_SECONDS}")
    published = [tuple(record.values()) for record in sink.records()]
    assert len(closed) > ROUNDS
    assert bag(published) == bag(closed)
    status = server.status("publish")
    assert status["rows_in"] == server.value("SELECT count(*) FROM readings")
    assert (status["rows_out"], status["rows_late"]) == (len(closed), 0)


def test_stale_copy_of_a_data_directory_cannot_write_again(server: Server, kafka: Broker) -> None:
    sink = kafka.topic()
    server.run(
        "CREATE TABLE source (n INT)",
        f"CREATE TABLE sink (n INT) {sink.options()}",
        "CREATE QUERY copy AS INSERT INTO sink SELECT n FROM source",
        "INSERT INTO source VALUES (1)",
        "FLUSH",
    )
    server.stop()
    backup = shutil.copytree(server.data_dir, server.home / "backup")
    server.start()
    server.run("INSERT INTO source VALUES (2)", "FLUSH")
    server.stop()

    server.data_dir = backup
    server.start()
    server.insert("source", (3,))
    server.wait_for_status("copy", status="failed")
    assert sink.records() == [{"n": 1}, {"n": 2}]
