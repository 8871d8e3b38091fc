"""Writes, reads and bounded queries that are many times the size of --memory."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pytest

from harness.process import Server

ROWS = 20_000
# About 500 bytes a row.
NOTE = "repeat(md5(CAST(id AS STRING)), 16)"


@pytest.fixture
def server(tmp_path: Path) -> Iterator[Server]:
    with Server(tmp_path, 2, "--memory", "8MiB") as server:
        yield server


def test_a_large_insert_is_atomic_for_the_table_and_its_views(server: Server) -> None:
    server.run(
        """CREATE TABLE t (ts TIMESTAMP, id BIGINT, note STRING,
           WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)""",
        "CREATE MATERIALIZED VIEW notes AS SELECT id, max(note) AS note FROM t GROUP BY id",
        "CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n FROM notes HAVING count(*) > 0",
        """CREATE MATERIALIZED VIEW hours AS
           SELECT window.end, count(*) AS n FROM t GROUP BY window(ts, '1 hour')""",
    )
    backwards = (
        f"INSERT INTO t SELECT timestamp_seconds({ROWS} - id), {{}}, {NOTE} FROM range({ROWS})"
    )
    assert "zero" in server.refusal(backwards.format(f"id DIV (id - {ROWS - 1})"))
    assert server.value("SELECT count(*) FROM t") == 0

    with server.stream("SUBSCRIBE total") as totals:
        server.run(backwards.format("id"), "FLUSH")
        assert [row[0] for row in totals.batch().rows] == [ROWS]
    assert server.value("SELECT sum(n) FROM hours") == ROWS

    server.crash()
    for table in "t", "notes":
        right = f"SELECT count(*), sum(id) FROM {table} WHERE note = {NOTE}"
        assert server.rows(right) == [(ROWS, sum(range(ROWS)))]


def test_large_changes_to_a_keyed_table(server: Server) -> None:
    server.run(
        "CREATE TABLE t (k BIGINT PRIMARY KEY, id BIGINT, note STRING)",
        "CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n, sum(id) AS ids FROM t",
        f"INSERT INTO t SELECT id % {ROWS // 2}, id % {ROWS // 2}, {NOTE} FROM range({ROWS})",
        "UPDATE t SET id = id + 1 WHERE k % 3 > 0",
        "DELETE FROM t WHERE k % 2 = 0",
        "FLUSH",
    )
    ids = [k + (k % 3 > 0) for k in range(1, ROWS // 2, 2)]
    assert server.rows("SELECT * FROM total") == [(len(ids), sum(ids))]
    assert server.rows("SELECT count(*), sum(id) FROM t") == [(len(ids), sum(ids))]
    with server.stream("SUBSCRIBE t") as rows:
        assert sorted(row[1] for row in rows.batch().rows) == sorted(ids)


def test_a_large_put(server: Server) -> None:
    server.run("CREATE TABLE t (id BIGINT PRIMARY KEY, note STRING)")
    data = pa.table({"id": range(ROWS), "note": ["n" * 500] * ROWS})
    server.put("t", pa.Table.from_batches(data.to_batches(max_chunksize=2000)))
    assert server.rows("SELECT count(*), sum(id) FROM t") == [(ROWS, sum(range(ROWS)))]


@pytest.mark.parametrize("source", ["t", "v"])
def test_a_query_goes_on_from_the_middle_of_a_snapshot(server: Server, source: str) -> None:
    """A bad row stops it there. Then rows change on both sides of what it has read."""
    bad = ROWS - 2000
    server.run(
        "CREATE TABLE t (note STRING, id BIGINT PRIMARY KEY, n BIGINT)",
        f"INSERT INTO t SELECT {NOTE}, id, IF(id = {bad}, 0, 1) FROM range({ROWS})",
        "CREATE MATERIALIZED VIEW v AS SELECT max(note) note, id, sum(n) n FROM t GROUP BY id",
        "FLUSH",
        f"CREATE MATERIALIZED VIEW copy AS SELECT id, note, 100 DIV n AS share FROM {source}",
    )
    stopped = server.wait_for_status("copy", status="failed")
    assert 1000 < stopped["rows_in"] < bad

    server.run(
        f"UPDATE t SET n = 2 WHERE id % 2 = 0 OR id = {bad}",
        "DELETE FROM t WHERE id % 1000 = 1",
        f"INSERT INTO t VALUES ('first', -1, 4), ('last', {ROWS}, 5)",
        "FLUSH v",
    )
    server.crash()
    server.run("ALTER QUERY copy RESUME", "FLUSH")
    digest = "SELECT count(*), sum(id * ({})), sum(length(note)) FROM {}"
    assert server.rows(digest.format("share", "copy")) == server.rows(
        digest.format("100 DIV n", "t")
    )


def test_a_view_with_many_copies_of_a_row(server: Server) -> None:
    server.run(
        "CREATE TABLE t (id BIGINT PRIMARY KEY)",
        f"INSERT INTO t SELECT id FROM range({ROWS})",
        "CREATE MATERIALIZED VIEW v AS SELECT repeat(CAST(id % 2 AS STRING), 100) AS s FROM t",
        "FLUSH",
        "CREATE MATERIALIZED VIEW counts AS SELECT count(*) AS n FROM v GROUP BY s",
        "FLUSH",
    )
    assert server.rows("SELECT n FROM counts") == [(ROWS // 2,)] * 2
    assert server.value("SELECT count(*) FROM v WHERE s = repeat('1', 100)") == ROWS // 2


def test_bounded_queries_spill_inside_the_data_directory(tmp_path: Path) -> None:
    rows = 100_000
    notes = f"(SELECT id, {NOTE} AS note FROM range({rows}))"
    with Server(tmp_path, 2, "--memory", "96MiB") as server:
        for query in [
            f"SELECT count(*) FROM (SELECT note FROM {notes} GROUP BY note)",
            f"SELECT count(*) FROM {notes} a JOIN {notes} b ON a.note = b.note",
            f"SELECT max(n) FROM (SELECT row_number() OVER (ORDER BY note) AS n FROM {notes})",
        ]:
            assert server.value(query) == rows
        spill = server.data_dir / "segments" / "spill"
        assert spill.exists()
        server.crash()
        assert not spill.exists()


def test_a_complete_result_past_its_limit_is_refused(server: Server) -> None:
    server.run(
        "CREATE TABLE t (note STRING)", f"INSERT INTO t SELECT {NOTE} FROM range({ROWS // 5})"
    )
    error = server.error("SELECT note, count(*) FROM t GROUP BY note EMIT COMPLETE")
    assert "Use EMIT UPDATE or a materialized view" in str(error)
