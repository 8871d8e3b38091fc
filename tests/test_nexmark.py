"""Every benchmark query, as a stream, gives DuckDB's rows, and each part of the benchmark runs."""

import socket
import time
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import pytest

from cluster_runs.scale import OnCluster
from harness.cluster import Cluster
from harness.process import BINARY
from harness.waiting import wait_for
from nexmark import latency, tables, usage
from nexmark.copies import as_parquet, as_slices
from nexmark.dataset import lane_paths, load_queries
from nexmark.engine import QueryFailed, Sample
from nexmark.generate import data_set
from nexmark.measure import STATELESS, Bench
from nexmark.references import Tokenizer
from nexmark.results import BESIDE, DUCKDB, DURABLE, ONE_CORE, RILLWAY, Result, Results
from nexmark.rillway import Rillway
from nexmark.verify import Oracle

QUERIES = load_queries("rillway")
SHORT_LOAD = latency.Load(rate=2 * latency.KEYS, seconds=1, warm_up=0)


@pytest.fixture(scope="module")
def data(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return data_set(tmp_path_factory.mktemp("nexmark"), events=12_000, rate=200)


@pytest.fixture(scope="module")
def oracle(data: Path) -> Oracle:
    return Oracle(data)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    allowed = ["--allow-path", tmp_path_factory.getbasetemp()]
    with Cluster(tmp_path_factory.mktemp("nexmark-cluster"), arguments=allowed) as cluster:
        yield cluster


@pytest.fixture
def embedded(tmp_path: Path) -> Rillway:
    return Rillway(tmp_path, BINARY)


@pytest.fixture
def clustered(tmp_path: Path, shared_cluster: Cluster, query: str) -> Iterator[Rillway]:
    """Fails the test if its query has stayed in one process."""
    before = sum(shared_cluster.exchanged_bytes())
    yield OnCluster(tmp_path, shared_cluster)
    wait_for(lambda: query in STATELESS or sum(shared_cluster.exchanged_bytes()) > before)
    if shared_cluster.value("SELECT status FROM rillway.queries") != "finished":
        shared_cluster.wait_until_spread()


@pytest.mark.parametrize(
    ("engine", "encoding"), [("embedded", "json"), ("embedded", "parquet"), ("clustered", "json")]
)
@pytest.mark.parametrize("query", QUERIES)
def test_query(
    request: pytest.FixtureRequest,
    tmp_path: Path,
    data: Path,
    oracle: Oracle,
    query: str,
    engine: str,
    encoding: str,
) -> None:
    rows = tmp_path / "rows.json"
    files = as_parquet(data) if encoding == "parquet" else data
    request.getfixturevalue(engine).write_changes(QUERIES[query], files, rows)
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


def test_slices_hold_each_lane_in_whole_lines(data: Path) -> None:
    for lane in lane_paths(data, "bid"):
        pieces = [p.read_bytes() for p in sorted(as_slices(data).glob(f"bid/*{lane.name}"))]
        assert [piece[-2:] for piece in pieces] == [b"}\n"] * 3
        assert b"".join(pieces) == lane.read_bytes()


def test_tokenizer_sees_every_bid(tmp_path: Path, data: Path, oracle: Oracle) -> None:
    assert Tokenizer(tmp_path, BINARY).time("", data).rows_out == oracle.closed_rows("q0")


def test_peak_memory_leaves_out_the_benchmarks_own(tmp_path: Path) -> None:
    assert usage.of_command(["/bin/true"], tmp_path / "output").peak_rss_mb < 30


def test_a_stored_result_stands_until_the_build_changes(tmp_path: Path) -> None:
    bench, engines = Bench(tmp_path, BINARY, events=12_000), [ONE_CORE, DUCKDB]
    results = bench.results("parquet")
    bench.time(engines, ["q2"], "parquet")
    ours, theirs = (results.load(engine, "q2") for engine in engines)
    assert ours.sample and theirs.sample and not bench.failed

    bench.time(engines, ["q2"], "parquet")
    assert results.load(ONE_CORE, "q2") == ours

    results.save(ONE_CORE, "q2", Result(ours.sample, build="earlier"))
    bench.time(engines, ["q2"], "parquet")
    assert results.load(ONE_CORE, "q2").build == ours.build
    assert results.load(DUCKDB, "q2") == theirs


def test_ratios_are_against_the_fastest_peer_that_finished(tmp_path: Path) -> None:
    results = Results(tmp_path)
    times = {"q0": (1.0, 9.0, 4.0), "q4": (2.0, 32.0, None)}
    for query, row in times.items():
        for engine, seconds in zip([RILLWAY, "flink-heap", "spark-heap"], row, strict=True):
            timed = Result(Sample(seconds, 1, 1, 2)) if seconds else Result(unsupported="no")
            results.save(engine, query, timed)
    text = tables.beside_peers(results, list(times), 1000)
    assert "a geometric mean of 8.00 times, and at least 4.00 (q0)" in text
    assert "cannot stream" in text
    assert "rillway took fewer than 3 checkpoints in q0, q4" in text

    chart = ElementTree.fromstring(tables.chart({q: results.speedup(q) for q in times}, 1000))
    short, tall = (int(bar.get("height")) for bar in chart.iterfind(".//{*}rect"))
    assert tall / short == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize(
    ("variant", "query"),
    [*((RILLWAY, query) for query in latency.QUERIES), (DURABLE, "count"), (BESIDE, "filter")],
)
def test_latency_run_gets_every_row(tmp_path: Path, variant: str, query: str) -> None:
    figures = latency.on_rillway(Rillway(tmp_path, BINARY), variant, query, SHORT_LOAD)
    assert 0 < figures["p50"] <= figures["p99"] <= figures["greatest"]
    assert (figures["commits"] > 0) == (variant != RILLWAY)


def test_an_event_waits_for_the_first_count_that_includes_it(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    sql, mode = latency.QUERIES["count"]
    monkeypatch.setitem(latency.QUERIES, "count", (f"{sql} HAVING count(*) = 2", mode))
    figures = latency.on_rillway(Rillway(tmp_path, BINARY), RILLWAY, "count", SHORT_LOAD)
    assert figures["p99"] >= 500, "a key's second event is sent half a second after its first"


@pytest.mark.parametrize(
    ("sql", "fault"),
    [
        ("SELECT n AS cause FROM events", "row 1 is wrong"),
        ("SELECT k AS cause FROM events WHERE k % 10 = 0", "row 0 is wrong, or came twice"),
        ("SELECT n AS cause FROM events WHERE k % 20 = 0", "rows are missing"),
    ],
)
def test_latency_run_fails_on_other_rows(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, sql: str, fault: str
) -> None:
    monkeypatch.setitem(latency.QUERIES, "filter", (sql, "APPEND"))
    monkeypatch.setattr(latency, "PATIENCE_SECONDS", 3)
    with pytest.raises(QueryFailed, match=fault):
        latency.on_rillway(Rillway(tmp_path, BINARY), RILLWAY, "filter", SHORT_LOAD)


def count_in_one_micro_batch(size: int) -> dict[str, float]:
    with (
        latency.probing(BINARY, "count", SHORT_LOAD) as probe,
        socket.create_connection(("127.0.0.1", probe.port)),
    ):
        newest = SHORT_LOAD.rate - 1
        return probe.from_summaries(
            lambda: [{"size": size, "newest": newest, "at": time.time_ns()}]
        )


def test_micro_batches_are_checked_and_timed_from_each_intended_write() -> None:
    figures = count_in_one_micro_batch(latency.KEYS)
    assert figures["greatest"] - figures["p50"] == pytest.approx(500, abs=5)
    with pytest.raises(QueryFailed, match="a micro-batch has 999 rows"):
        count_in_one_micro_batch(latency.KEYS - 1)
