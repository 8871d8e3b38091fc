"""Views with each kind of keyed state. Every round reads the state that earlier ones left."""

from harness.process import Server
from harness.values import at, bag

KEYS = 120
VIEWS = {
    "totals": "SELECT k, count(*) AS n, sum(turn) AS total, count(DISTINCT turn % 3) AS kinds"
    " FROM events GROUP BY k",
    "visits": "SELECT k, session_window.start, session_window.end, count(*) AS n"
    " FROM events GROUP BY k, session_window(ts, '10 seconds')",
    "pairs": "SELECT a.k, a.turn AS earlier, b.turn AS later"
    " FROM events a JOIN events b ON a.k = b.k WHERE a.turn < b.turn",
}


def create_views(server: Server) -> None:
    server.run(
        "CREATE TABLE events (k INT, turn INT, ts TIMESTAMP, WATERMARK FOR ts AS ts)",
        *(f"CREATE MATERIALIZED VIEW {name} AS {sql}" for name, sql in VIEWS.items()),
    )
    for _ in range(2):
        feed(server)
    check_views(server)


def feed(server: Server) -> None:
    """A key misses one turn in four, which ends its session."""
    turn = server.value("SELECT count(DISTINCT turn) FROM events")
    server.insert("events", *((k, turn, at(6 * turn)) for k in range(KEYS) if (k + turn) % 4))


def check_views(server: Server) -> None:
    server.run("FLUSH")
    for name, sql in VIEWS.items():
        expected = bag(server.rows(sql))
        assert expected and bag(server.rows(f"SELECT * FROM {name}")) == expected, name


def feed_and_check(server: Server) -> None:
    feed(server)
    check_views(server)


def rescale_views(server: Server, parallelism: int) -> None:
    server.run(*(f"ALTER QUERY {name} SET (parallelism = {parallelism})" for name in VIEWS))
