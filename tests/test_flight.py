"""DoGet, GetFlightInfo and DoPut, and the streams that DoGet carries."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from google.protobuf.wrappers_pb2 import BytesValue
from pyarrow import flight

from harness.client import INVALID, NOT_FOUND, Client, Stream
from harness.process import Server
from harness.values import at, net, rows_of

EVENTS = (
    "CREATE TABLE events (ts TIMESTAMP, k STRING, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)"
)
PER_KEY = "SELECT k, count(*) AS n FROM events GROUP BY k"


def flight_info(server: Server, sql: str) -> flight.FlightInfo:
    return server.flight.get_flight_info(flight.FlightDescriptor.for_command(sql), server.options)


def fetch(server: Server, info: flight.FlightInfo) -> list[pa.Table]:
    return [server.flight.do_get(end.ticket, server.options).read_all() for end in info.endpoints]


def test_flight_info_gives_the_schema_and_a_ticket(server: Server) -> None:
    info = flight_info(server, "SELECT 1 AS n, TIMESTAMP '2024-01-01' AS ts")
    [table] = fetch(server, info)
    assert info.schema.types == [pa.int32(), pa.timestamp("us", "UTC")]
    assert table.schema == info.schema
    assert rows_of(table) == [(1, at(0))]


def test_statement_without_result_runs_once_in_flight_info(server: Server) -> None:
    flight_info(server, "CREATE TABLE t (n INT)")
    info = flight_info(server, "INSERT INTO t VALUES (1)")
    assert server.rows("SELECT * FROM t") == [(1,)]
    fetch(server, info)
    assert server.rows("SELECT * FROM t") == [(1,)]


def test_mistakes_have_their_status(server: Server) -> None:
    server.run("CREATE TABLE t (n INT)")
    assert isinstance(server.error("SELEC 1"), INVALID)
    assert isinstance(server.error("SELECT 1 DIV 0"), INVALID)
    assert isinstance(server.error("SELECT * FROM absent"), NOT_FOUND)
    assert isinstance(server.error("DROP QUERY absent"), NOT_FOUND)
    assert "already exists error" in str(server.error("CREATE TABLE t (s STRING)")).lower()
    with pytest.raises(NOT_FOUND):
        flight_info(server, "SELECT * FROM absent")
    with pytest.raises(INVALID):
        server.flight.do_get(flight.Ticket(b"\xff\xfe"), server.options).read_all()


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT " + "(" * 20_000 + "1" + ")" * 20_000,
        "SELECT " + "1 + " * 200_000 + "1",
        "SELECT count(*) FROM events GROUP BY window(ts, '1000 days', '1 microsecond')",
    ],
    ids=["nesting", "long chain", "windows per row"],
)
def test_statement_past_a_limit_is_refused(server: Server, sql: str) -> None:
    server.run(EVENTS)
    server.refusal(sql)
    assert server.value("SELECT 1") == 1


def test_put_is_durable_when_it_returns(server: Server) -> None:
    server.run("CREATE TABLE t (n BIGINT, s STRING)")
    count = 60_000
    server.put("t", pa.table({"n": range(count), "s": ["x" * 100] * count}))
    server.crash()
    table = server.table("SELECT * FROM t")
    assert sorted(table["n"].to_pylist()) == list(range(count))


def test_put_refuses_what_does_not_fit(server: Server) -> None:
    server.run("CREATE TABLE t (n INT)")
    with pytest.raises(NOT_FOUND, match="absent"):
        server.put("absent", pa.table({"n": [1]}))
    with pytest.raises(INVALID):
        server.put("t", pa.table({"n": ["one"]}))
    with pytest.raises(INVALID):
        server.put("t", pa.table({"n": [1, 2**40]}))
    assert server.rows("SELECT * FROM t") == []


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"m": [1]}, 'no column "m"'),
        ({"n": [1], "N": [2]}, "given twice"),
        ({"n": [2.0, 1.5]}, "cannot hold 1.5"),
        ({"n": [True]}, "it is INT, and cannot take BOOLEAN"),
        ({"ts": [1_700_000_000_000]}, "it is TIMESTAMP, and cannot take BIGINT"),
        ({"n": pa.array([], pa.list_(pa.int8()))}, "cannot cast ARRAY<TINYINT> to INT"),
        ({"path": [[{"x": 1, "z": 2}]]}, 'column "path": there is no column "z"'),
    ],
)
def test_put_of_another_schema_says_what_differs(
    server: Server, columns: dict[str, object], message: str
) -> None:
    server.run("CREATE TABLE t (n INT, ts TIMESTAMP, path ARRAY<STRUCT<x: INT, y: INT>>)")
    with pytest.raises(INVALID, match=message):
        server.put("t", pa.table(columns))
    assert server.rows("SELECT * FROM t") == []


def test_put_matches_fields_by_name_at_any_depth(server: Server) -> None:
    point = "STRUCT<x: INT, y: INT, label: STRING>"
    server.run(f"CREATE TABLE t (path ARRAY<{point}>, places MAP<STRING, {point}>, n INT)")
    given = pa.struct({"Y": pa.float64(), "x": pa.int64()})
    path = pa.array([[{"Y": 2.0, "x": 1}, None]], pa.large_list(given))
    places = pa.array([[("home", {"Y": 4.0, "x": 3})]], pa.map_(pa.string(), given))
    server.put("t", pa.table({"places": places, "path": path}))
    assert server.table("SELECT * FROM t").to_pylist() == [
        {
            "path": [{"x": 1, "y": 2, "label": None}, None],
            "places": [("home", {"x": 3, "y": 4, "label": None})],
            "n": None,
        }
    ]


def test_cancel_flight_info_stops_that_stream_alone(server: Server) -> None:
    server.run("CREATE TABLE t (n INT)")
    infos = [flight_info(server, "SELECT * FROM t EMIT APPEND") for _ in range(2)]
    cancelled, kept = (
        Stream(server.flight.do_get(info.endpoints[0].ticket, server.options)) for info in infos
    )
    # CancelFlightInfoRequest has one field of a message, which BytesValue encodes alike.
    action = ("CancelFlightInfo", BytesValue(value=infos[0].serialize()).SerializeToString())
    other = Client(server.address).flight
    assert len(list(other.do_action(action))) == 1
    with pytest.raises(flight.FlightCancelledError):
        cancelled.rest()
    with pytest.raises(NOT_FOUND, match="nothing to cancel"):
        list(other.do_action(action))
    server.insert("t", (1,))
    with kept:
        assert kept.batch().rows == [(1,)]


def test_concurrent_inserts_all_arrive(server: Server) -> None:
    server.run("CREATE TABLE t (n INT)", "CREATE MATERIALIZED VIEW v AS SELECT sum(n) AS s FROM t")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: server.insert("t", (n,)), range(100)))
    server.run("FLUSH")
    assert server.value("SELECT s FROM v") == sum(range(100))


def test_emit_append_gives_each_window_as_it_closes(each_server: Server) -> None:
    each_server.run(EVENTS)
    each_server.insert("events", (at(1), "a"), (at(2), "a"), (at(15), "b"))
    sql = "SELECT window.end, count(*) FROM events GROUP BY window(ts, '10 seconds') EMIT APPEND"
    with each_server.stream(sql) as stream:
        first = stream.batch()
        each_server.insert("events", (at(3), "late"), (at(25), "c"))
        second = stream.batch()
    assert (first.rows, second.rows) == ([(at(10), 2)], [(at(20), 1)])
    assert second.number > first.number


@pytest.mark.parametrize(
    ("mode", "first", "second"),
    [
        ("UPDATE", [("a", 1), ("b", 1)], [("a", 2)]),
        ("COMPLETE", [("a", 1), ("b", 1)], [("a", 2), ("b", 1)]),
        ("CHANGES", [("a", 1, 1), ("b", 1, 1)], [("a", 1, -1), ("a", 2, 1)]),
    ],
)
def test_emit_modes(each_server: Server, mode: str, first: object, second: object) -> None:
    each_server.run(EVENTS)
    each_server.insert("events", (at(1), "a"), (at(1), "b"))
    with each_server.stream(f"{PER_KEY} EMIT {mode}") as stream:
        assert sorted(stream.batch().rows) == first
        each_server.insert("events", (at(2), "a"))
        assert sorted(stream.batch().rows) == second
        assert ("_diff" in stream.columns) == (mode == "CHANGES")


def test_one_insert_reaches_a_query_in_one_step(server: Server) -> None:
    server.run("CREATE TABLE t (n BIGINT)")
    with server.stream("SELECT count(*) FROM t HAVING count(*) > 0 EMIT UPDATE") as stream:
        server.put("t", pa.table({"n": range(300_000)}))
        assert stream.batch().rows == [(300_000,)]


def test_stream_with_available_now_ends(server: Server) -> None:
    server.run(EVENTS)
    server.insert("events", (at(1), "a"), (at(2), "a"))
    with server.stream(f"{PER_KEY} EMIT CHANGES TRIGGER AVAILABLE NOW") as stream:
        assert list(net(stream.rest()).elements()) == ['["a", 2]']


def test_failing_stream_tells_its_client(server: Server) -> None:
    server.run("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (0)")
    assert "zero" in str(server.error("SELECT 1 DIV n FROM t EMIT APPEND")).lower()


def test_open_stream_does_not_hold_up_shutdown(server: Server) -> None:
    server.run("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1)")
    with server.stream("SELECT * FROM t EMIT APPEND") as stream:
        assert stream.batch().rows == [(1,)]
        server.stop()


def test_interval_columns_take_their_fields(server: Server) -> None:
    server.run(
        "CREATE TABLE waits (short INTERVAL DAY, long INTERVAL YEAR TO MONTH)",
        "INSERT INTO waits VALUES (INTERVAL '2' DAY, INTERVAL '1' YEAR)",
    )
    types = [row[1] for row in server.rows("DESCRIBE waits")]
    assert types == ["INTERVAL DAY TO SECOND", "INTERVAL YEAR TO MONTH"]
    same = "CAST(short AS INTERVAL HOUR) = INTERVAL '48' HOUR AND long = INTERVAL '12' MONTH"
    assert server.value(f"SELECT {same} FROM waits") is True
