"""WHY names each cause of a query that gives nothing."""

import os
import re
import signal

from harness.kafka import Broker, numbers
from harness.process import Server
from harness.waiting import wait_for

COLUMNS = "(ts TIMESTAMP, page STRING, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)"
COUNTS = "SELECT count(*) AS n FROM clicks GROUP BY window(ts, '1 minute') EMIT APPEND"
VIEW = f"CREATE MATERIALIZED VIEW q AS {COUNTS}"


def why(server: Server, *causes: str) -> str:
    """Waits until `WHY q` names every one of `causes`."""
    return wait_for(
        lambda: " ".join(str(sentence) for (sentence,) in server.rows("WHY q")),
        lambda text: all(cause in text for cause in causes),
    )


def add_clicks(server: Server, *times: str, page: str = "home") -> None:
    server.insert("clicks", *[(time, page) for time in times])
    server.run("FLUSH")


def test_a_lagging_partition(server: Server, kafka: Broker) -> None:
    topic = kafka.topic(partitions=2)
    topic.send([{"ts": "2020-01-01T10:30:00Z"}], partition=0)
    topic.send([{"ts": "2020-01-01T10:00:10Z"}], partition=1)
    never_idle = "idle_timeout = '1 hour'"
    server.run(f"CREATE TABLE clicks {COLUMNS} {topic.options(never_idle)}", VIEW)
    text = why(server, "reached 2020-01-01 10:00:10 and lags", "is at 2020-01-01 10:30:00")
    assert re.search(f"waits for .*{topic.name}.* partition 1,", text)
    assert "advance_when_idle" not in text


def test_a_quiet_source(each_server: Server) -> None:
    each_server.run(f"CREATE TABLE clicks {COLUMNS}", VIEW)
    add_clicks(each_server, "2020-01-01 10:00:10")
    text = why(each_server, 'Table "clicks" is quiet', "advance_when_idle")
    assert "watermark 2020-01-01 10:01:00, which takes an event time of 2020-01-01 10:01:05" in text
    add_clicks(each_server, "2020-01-01 10:01:05")
    assert each_server.rows("SELECT * FROM q") == [(1,)]
    why(each_server, "takes an event time of 2020-01-01 10:02:05")


def test_the_end_of_a_session(server: Server) -> None:
    sessions = "SELECT count(*) FROM clicks GROUP BY session_window(ts, '1 minute') EMIT APPEND"
    server.run(f"CREATE TABLE clicks {COLUMNS}", f"CREATE QUERY q AS {sessions}")
    add_clicks(server, "2020-01-01 10:00:10")
    add_clicks(server, "2020-01-01 10:00:40")
    why(server, "takes an event time of 2020-01-01 10:01:45")


def test_times_in_the_future(server: Server) -> None:
    server.run(f"CREATE TABLE clicks {COLUMNS}", VIEW)
    add_clicks(server, "2999-01-01 10:00:00", "2999-01-01 11:00:00")
    why(server, "in the future", "2 rows had one", "SET timezone", "no watermark yet")


def test_all_rows_late(each_server: Server) -> None:
    each_server.run(f"CREATE TABLE clicks {COLUMNS}", VIEW)
    add_clicks(each_server, "2020-01-01 12:00:00")
    add_clicks(each_server, "2020-01-01 10:00:00", "2020-01-01 10:00:01")
    why(each_server, "All rows are late: the last 2 rows", "rillway.late_rows")
    add_clicks(each_server, "2020-01-01 12:00:01")
    assert "All rows are late" not in why(each_server)
    plan = each_server.rows("EXPLAIN ANALYZE q")
    assert re.search(r"Scan clicks.*\[rows: 4, time: ", str(plan))
    assert "late: 2" in str(plan)


def test_a_filter_that_passes_nothing_any_more(server: Server) -> None:
    view = "CREATE MATERIALIZED VIEW q AS SELECT ts FROM clicks WHERE page = 'cart'"
    server.run(f"CREATE TABLE clicks {COLUMNS}", view)
    add_clicks(server, "2020-01-01 10:00:00")
    why(server, "passes nothing: Filter", "cart", "taken 1 row and given none")
    add_clicks(server, "2020-01-01 10:00:01", page="cart")
    assert "passes nothing" not in why(server)
    add_clicks(server, "2020-01-01 10:00:02", "2020-01-01 10:00:03")
    why(server, "passes nothing: Filter", "taken 2 rows in the last")


def test_a_join_with_an_empty_side(server: Server) -> None:
    server.run(
        f"CREATE TABLE clicks {COLUMNS}",
        "CREATE TABLE pages (page STRING PRIMARY KEY, title STRING)",
        "CREATE MATERIALIZED VIEW q AS SELECT title FROM clicks JOIN pages USING (page)",
    )
    add_clicks(server, "2020-01-01 10:00:00")
    why(server, 'Table "pages" has given no rows', "Join", "right input has given none")


def test_a_start_at_latest_on_a_quiet_topic(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    topic.send(numbers(3))
    server.run(
        f"CREATE TABLE t (n INT) {topic.options(start=None)}",
        "CREATE QUERY q AS SELECT * FROM t EMIT APPEND",
    )
    with server.stream("SELECT * FROM t EMIT APPEND") as stream:
        why(server, "(latest)", "startingOffsets = 'earliest'")
        assert "(latest)" in stream.notice("No rows yet")

    server.run(
        "DROP QUERY q",
        f"CREATE TABLE empty (n INT) {kafka.topic().options()}",
        "CREATE QUERY q AS SELECT * FROM empty EMIT APPEND",
    )
    assert "latest" not in why(server, "has given no rows")


def test_a_stalled_sink(server: Server, kafka: Broker) -> None:
    topic = kafka.topic()
    server.run(
        "CREATE TABLE source (n INT)",
        f"CREATE TABLE alerts (n INT) {topic.options()}",
        "CREATE QUERY q AS INSERT INTO alerts SELECT * FROM source",
        "INSERT INTO source VALUES (1)",
        "FLUSH",
    )
    broker = int((kafka.directory / "pid").read_text())
    os.kill(broker, signal.SIGSTOP)
    try:
        server.run("INSERT INTO source VALUES (2)")
        why(server, 'The sink, table "alerts", is stalled')
    finally:
        os.kill(broker, signal.SIGCONT)
    server.run("FLUSH")
    assert "stalled" not in why(server)
    assert topic.records() == [{"n": 1}, {"n": 2}]


def test_a_plan_quotes_its_strings(server: Server) -> None:
    server.run(f"CREATE TABLE clicks {COLUMNS}")
    sql = "EXPLAIN SELECT concat(page, 'a, b') FROM clicks WHERE page = 'it''s' EMIT APPEND"
    plan = "\n".join(str(line) for (line,) in server.rows(sql))
    assert "concat(page, 'a, b')" in plan and "page = 'it''s'" in plan
