"""Short forms of `bench/state`. They check results and sizes, and never a time."""

from pathlib import Path

import pytest

from harness.process import BINARY
from large_state.backfill import backfill
from large_state.churn import Churn, readings
from large_state.events import Events, events
from large_state.idle import idle
from large_state.lookup import lookups
from large_state.restart import restart
from large_state.server import MIB
from large_state.workloads import WORKLOADS

# Half of this is taken to be the program itself.
MEMORY_MIB = 8


@pytest.fixture(scope="module")
def closed_events(tmp_path_factory: pytest.TempPathFactory) -> Events:
    return events(tmp_path_factory.mktemp("large-state"), 3 * MEMORY_MIB * MIB)


@pytest.mark.parametrize("query", WORKLOADS)
def test_state_many_times_the_memory(closed_events: Events, query: str) -> None:
    assert backfill(BINARY, WORKLOADS[query], closed_events, MEMORY_MIB).right


@pytest.mark.parametrize("query", WORKLOADS)
def test_first_result_after_a_kill(tmp_path: Path, query: str) -> None:
    data = events(tmp_path, 4 * MIB, closed=False)
    assert restart(BINARY, WORKLOADS[query], data, MEMORY_MIB).state_mib >= 3


def test_churn_counts_every_row(tmp_path: Path) -> None:
    churn = Churn(rows_per_second=200, life_seconds=1, retention_seconds=1)
    assert list(readings(BINARY, tmp_path, churn, MEMORY_MIB, seconds=4))


def test_idle_queries_commit_nothing(tmp_path: Path) -> None:
    assert idle(BINARY, tmp_path, queries=8, seconds=1, kafka=None).commits == 0


def test_lookups_in_a_view_that_is_being_updated(tmp_path: Path) -> None:
    assert lookups(BINARY, tmp_path, rows=5000, updates_per_second=500, times=100)
