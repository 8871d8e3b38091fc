"""Every benchmark query, as a stream, gives DuckDB's rows."""

from pathlib import Path

import pytest

from harness.process import BINARY
from nexmark.dataset import load_queries
from nexmark.generate import data_set
from nexmark.rillway import Rillway
from nexmark.verify import Oracle

QUERIES = load_queries("rillway")


@pytest.fixture(scope="module")
def data(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return data_set(tmp_path_factory.mktemp("nexmark"), events=12_000, rate=200)


@pytest.fixture(scope="module")
def oracle(data: Path) -> Oracle:
    return Oracle(data)


@pytest.mark.parametrize("query", QUERIES)
def test_query(tmp_path: Path, data: Path, oracle: Oracle, query: str) -> None:
    rows = tmp_path / "rows.json"
    Rillway(tmp_path, BINARY).write_changes(QUERIES[query], data, rows)
    assert oracle.difference(query, rows, closes_all_windows=False) is None


@pytest.mark.parametrize("query", ["q0", "tumble"])
def test_timed_run_commits_every_row(
    tmp_path: Path, data: Path, oracle: Oracle, query: str
) -> None:
    sample = Rillway(tmp_path, BINARY).time(QUERIES[query], data)
    assert sample.commits
    assert sample.rows_out == oracle.closed_rows(query)


def test_oracle_notices_a_wrong_row(tmp_path: Path, oracle: Oracle) -> None:
    rows = tmp_path / "rows.json"
    rows.write_text('{"auction": 1, "price": 1}\n')
    assert "1 wrong" in str(oracle.difference("q2", rows, closes_all_windows=False))
