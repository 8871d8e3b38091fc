"""Every kind of sink, with the server killed at any moment and at each stage of a commit."""

from pathlib import Path

import pytest

from faults.crashes import survives_each_stage, survives_kills
from faults.load import KafkaLoad
from faults.sinks import Console, InnerTable, Kafka, KafkaAtLeastOnce, Sink, Subscriber, View
from harness.kafka import Broker


def test_kills_between_kafka_topics(tmp_path: Path, kafka: Broker) -> None:
    sinks = Kafka(kafka), KafkaAtLeastOnce(kafka), View()
    survives_kills(tmp_path, *sinks, load=KafkaLoad(kafka), kills=12)


def test_kills_inside_the_server(tmp_path: Path) -> None:
    survives_kills(tmp_path, InnerTable(), View(), Subscriber(), Console(), kills=12)


@pytest.mark.parametrize("sink", [Kafka, KafkaAtLeastOnce])
def test_crash_at_each_stage_of_a_kafka_commit(
    tmp_path: Path, kafka: Broker, sink: type[Kafka]
) -> None:
    survives_each_stage(tmp_path, sink(kafka))


@pytest.mark.parametrize("sink", [InnerTable, View, Subscriber, Console])
def test_crash_at_each_stage(tmp_path: Path, sink: type[Sink]) -> None:
    survives_each_stage(tmp_path, sink())
