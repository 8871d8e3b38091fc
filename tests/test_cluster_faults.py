"""Processes that die, hang or are cut off."""

import shutil
import time
from pathlib import Path

from faults.cluster import feeding, wait_for_output
from faults.crashes import assert_sound, create, verify
from faults.load import KafkaLoad, TableLoad
from faults.sinks import Files, InnerTable, Kafka, View
from harness.cluster import Cluster, NetworkCluster, frozen
from harness.kafka import Broker
from harness.metrics import worker_metric
from harness.network import Network
from harness.waiting import wait_for

# A silent worker is given up after 4 s. The rest is for a busy machine.
NOTICE_SECONDS = 10


def lose_one(cluster: Cluster) -> int:
    """Waits for the queries to restart without one of the three processes, and returns its id."""
    started = time.monotonic()
    [lost] = wait_for(lambda: cluster.processes("lost"))
    assert time.monotonic() - started < NOTICE_SECONDS
    assert lost["error"]
    assert worker_metric(cluster, "up")[lost["id"]] == 0
    cluster.wait_until_spread(2)
    return int(lost["id"])


def test_a_killed_worker_is_replaced_by_one_with_an_empty_disk(cluster: Cluster) -> None:
    load, sinks, worker = TableLoad(200, 50), [InnerTable(), View()], cluster.members[0]
    create(cluster, load, sinks)
    cluster.wait_until_spread()
    with feeding(cluster, load):
        wait_for_output(cluster, sinks)
        worker.kill()
        assert lose_one(cluster) == worker.joins()[-1]
        assert cluster.processes("lost")[0]["key_groups"] == 0
        wait_for_output(cluster, sinks)

        shutil.rmtree(worker.data_dir)
        worker.start()
        cluster.wait_until_spread(3)
        wait_for_output(cluster, sinks)
    verify(cluster, load, sinks)


def test_a_killed_coordinator_finds_its_workers(cluster: Cluster) -> None:
    load, sinks = TableLoad(200, 50), [InnerTable(), View()]
    create(cluster, load, sinks)
    for _ in range(2):
        cluster.wait_until_spread()
        load.feed(cluster)
        cluster.crash()
    cluster.wait_until_spread()
    load.feed(cluster)
    verify(cluster, load, sinks)
    assert all(len(worker.joins()) >= 3 for worker in cluster.members)
    assert_sound(cluster)


def test_a_worker_that_wakes_late_commits_nothing(cluster: Cluster, kafka: Broker) -> None:
    load, sleeper = KafkaLoad(kafka, 200, 50), cluster.members[1]
    sinks = [Kafka(kafka), Files("json", "rollSize = '8B'"), View()]
    create(cluster, load, sinks)
    cluster.wait_until_spread()
    for _ in range(10):
        load.feed(cluster)
    with frozen(sleeper.command):
        # It will wake to records that the others have since read and committed.
        with feeding(cluster, load):
            assert lose_one(cluster) == sleeper.joins()[-1]
        verify(cluster, load, sinks)
        joins = len(sleeper.joins())
    wait_for(lambda: len(sleeper.joins()) > joins)
    cluster.wait_until_spread()
    assert not cluster.processes("lost")
    verify(cluster, load, sinks)
    load.feed(cluster)
    verify(cluster, load, sinks)


def test_partitions(tmp_path: Path) -> None:
    load, sinks = TableLoad(200, 50), [Files("json", "rollSize = '8B'"), View()]
    with Network(3) as network, NetworkCluster(tmp_path, network) as cluster:
        _, first, second = network.hosts
        create(cluster, load, sinks)
        cluster.wait_until_spread()
        # A worker that reaches no one, and then two that reach only the coordinator.
        for hosts, suspects in [([first], cluster.members[:1]), ([first, second], cluster.members)]:
            ids = [worker.joins()[-1] for worker in suspects]
            with network.cut(*hosts):
                load.feed(cluster)
                assert lose_one(cluster) in ids
                load.feed(cluster)
                verify(cluster, load, sinks)
            cluster.wait_until_spread()
            assert not cluster.processes("lost")
            load.feed(cluster)
            verify(cluster, load, sinks)
