"""Kafka to Kafka on three hosts, through faults and rescales. Nothing may be lost or repeated."""

from dataclasses import dataclass
from pathlib import Path

from faults.cluster import Saboteur, feeding
from faults.crashes import assert_sound, create, verify
from faults.load import KafkaLoad
from faults.sinks import Kafka, View
from harness.cluster import NetworkCluster
from harness.kafka import Broker
from harness.network import Network
from harness.s3 import S3Server
from harness.stores import S3Store

READINGS_PER_TICK, DEVICES = 200, 50


@dataclass(frozen=True)
class Soak:
    faults: dict[str, int]
    rescales: int
    readings: int
    results: int


def soak(
    binary: Path,
    home: Path,
    broker: Broker,
    s3: S3Server,
    faults: int,
    seed: int = 0,
    long_share: float = 0.25,
) -> Soak:
    """`long_share` of the faults last about as long as it takes to give a process up."""
    load, sinks = KafkaLoad(broker, READINGS_PER_TICK, DEVICES), [Kafka(broker), View()]
    with (
        Network(3, services=[broker.port, s3.port]) as network,
        NetworkCluster(home, network, store=S3Store(s3), binary=binary) as cluster,
    ):
        create(cluster, load, sinks)
        saboteur = Saboteur(cluster, sinks, seed, long_share)
        with feeding(cluster, load):
            for _ in range(faults):
                saboteur.round()
            saboteur.wait_until_recovered()
        verify(cluster, load, sinks)
        assert_sound(cluster)
    readings = load.ticks * READINGS_PER_TICK
    return Soak(saboteur.faults, saboteur.rescales, readings, len(load.expected()))
