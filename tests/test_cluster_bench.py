"""Short forms of `bench/cluster`. They check results, and never a time."""

from pathlib import Path

from cluster_runs.rescale import rescale
from cluster_runs.scale import timed
from cluster_runs.soak import soak
from harness.kafka import Broker
from harness.process import BINARY
from harness.s3 import S3Server
from large_state.events import events
from large_state.server import MIB
from large_state.workloads import WORKLOADS
from nexmark.dataset import load_queries
from nexmark.generate import data_set
from nexmark.verify import Oracle


def test_one_fault_of_each_kind_from_kafka_to_kafka(
    tmp_path: Path, kafka: Broker, s3: S3Server
) -> None:
    done = soak(BINARY, tmp_path, kafka, s3, faults=7, long_share=0.15)
    assert (len(done.faults), done.rescales) == (7, 3)


def test_two_pinned_processes_give_the_rows_of_one(tmp_path: Path) -> None:
    data, sql = data_set(tmp_path, events=12_000, rate=200), load_queries("rillway")["tumble"]
    one, two = (timed(BINARY, tmp_path, sql, data, processes) for processes in (1, 2))
    assert one.rows_out == two.rows_out == Oracle(data).closed_rows("tumble")
    assert one.exchanged_bytes == 0 < two.exchanged_bytes
    assert two.commits > 0 and two.commit_seconds > 0


def test_a_rescale_under_load_keeps_the_state(tmp_path: Path) -> None:
    data = events(tmp_path, 4 * MIB, closed=False)
    pauses = rescale(BINARY, WORKLOADS["aggregate"], data, rate=200, settle_seconds=0.3)
    assert pauses.state_bytes >= 3 * MIB
    assert all(gap > 0 for gap in pauses.gaps.values())
