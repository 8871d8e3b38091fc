"""SUBSCRIBE to a view, and SUBSCRIBE and ACK on a query with no sink."""

import pyarrow as pa
import pytest

from harness.process import Server
from harness.values import Row, bag, net

VIEW = "CREATE MATERIALIZED VIEW totals AS SELECT k, sum(v) AS total FROM t GROUP BY k"
QUERY = "CREATE QUERY batches AS SELECT k, v FROM t EMIT APPEND"


@pytest.fixture(autouse=True)
def table(server: Server) -> None:
    server.run("CREATE TABLE t (k STRING, v INT)")


def commit(server: Server, *rows: Row) -> None:
    server.insert("t", *rows)
    server.run("FLUSH")


def changes(rows: list[Row], columns: list[str]) -> list[Row]:
    places = [columns.index(name) for name in ("k", "total", "_diff")]
    return sorted(tuple(row[place] for place in places) for row in rows)


def data(rows: list[Row]) -> list[Row]:
    return sorted(row[:2] for row in rows)


def test_view_gives_its_rows_then_its_changes(server: Server) -> None:
    server.run(VIEW)
    commit(server, ("a", 1), ("b", 2))
    commit(server, ("a", 3))
    with server.stream("SUBSCRIBE totals") as stream:
        snapshot = stream.batch()
        commit(server, ("b", 5))
        change = stream.batch()
    assert changes(snapshot.rows, stream.columns) == [("a", 4, 1), ("b", 2, 1)]
    assert changes(change.rows, stream.columns) == [("b", 2, -1), ("b", 7, 1)]
    assert {row[stream.columns.index("_batch")] for row in change.rows} == {change.number}
    assert change.number > snapshot.number


def test_after_resumes_with_no_gap_and_no_repeat(server: Server) -> None:
    server.run(VIEW)
    commit(server, ("a", 1))
    with server.stream("SUBSCRIBE totals") as stream:
        seen = stream.batch()
    commit(server, ("a", 2))
    server.crash()
    commit(server, ("b", 4))
    with server.stream(f"SUBSCRIBE totals AFTER {seen.number}") as stream:
        missed = stream.take(3)
    assert net(changes(seen.rows + missed, stream.columns)) == bag([("a", 3), ("b", 4)])


def test_number_from_a_dropped_view_is_refused(server: Server) -> None:
    server.run(VIEW)
    commit(server, ("a", 1))
    with server.stream("SUBSCRIBE totals") as stream:
        old = stream.batch().number
    server.refusal(f"SUBSCRIBE totals AFTER {old + 10**15}")
    server.run("DROP MATERIALIZED VIEW totals", VIEW, "FLUSH")
    with server.stream("SUBSCRIBE totals") as stream:
        assert stream.batch().number > old
    server.refusal(f"SUBSCRIBE totals AFTER {old}")


def test_subscriber_that_never_reads_does_not_stall_the_view(server: Server) -> None:
    server.run("CREATE MATERIALIZED VIEW wide AS SELECT v, repeat(k, 500000) AS text FROM t")
    with server.stream("SUBSCRIBE wide"):
        for number in range(40):
            commit(server, ("x", number))
        assert server.value("SELECT count(*) FROM wide") == 40


def test_batch_comes_again_until_it_is_acknowledged(server: Server) -> None:
    server.run(QUERY)
    commit(server, ("a", 1), ("b", 2))
    commit(server, ("c", 3))
    with server.stream("SUBSCRIBE batches") as stream:
        first, second = stream.batch(), stream.batch()
    assert (data(first.rows), data(second.rows)) == ([("a", 1), ("b", 2)], [("c", 3)])

    server.crash()
    with server.stream("SUBSCRIBE batches") as stream:
        assert [stream.batch(), stream.batch()] == [first, second]
    server.run(f"ACK batches {first.number}")
    server.crash()
    with server.stream("SUBSCRIBE batches") as stream:
        assert stream.batch() == second


def test_ack_of_a_number_never_issued_is_refused(server: Server) -> None:
    server.run(QUERY)
    commit(server, ("a", 1))
    with server.stream("SUBSCRIBE batches") as stream:
        batch = stream.batch()
    assert "batches" in server.refusal(f"ACK batches {batch.number + 10**15}")
    server.run(f"ACK batches {batch.number}", f"ACK batches {batch.number}")
    server.run("DROP QUERY batches", QUERY, "FLUSH")
    server.refusal(f"ACK batches {batch.number}")


@pytest.mark.parametrize("sql", ["SUBSCRIBE copies", "SELECT k FROM copies EMIT APPEND"])
def test_stream_ends_when_a_replacement_removes_its_column(server: Server, sql: str) -> None:
    replace = "CREATE OR REPLACE MATERIALIZED VIEW copies AS SELECT {} FROM t".format
    server.run(replace("k"))
    with server.stream(sql) as stream:
        server.run(replace("k, v"))
        commit(server, ("a", 1))
        assert [row[0] for row in stream.batch().rows] == ["a"]
        server.run(replace("v"))
        commit(server, ("b", 2))
        with pytest.raises(pa.ArrowInvalid, match='no longer has the column "k"'):
            stream.batch()
