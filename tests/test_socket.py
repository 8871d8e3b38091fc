"""The socket source, against a plain TCP server."""

import socket
from collections.abc import Iterator

import pytest

from harness.process import Server, rillway
from harness.waiting import PATIENCE_SECONDS, wait_until_equal


@pytest.fixture
def listener() -> Iterator[socket.socket]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_SECONDS)
        yield listener


def create_table(listener: socket.socket) -> str:
    port = listener.getsockname()[1]
    return f"CREATE TABLE lines WITH (connector = 'socket', host = '127.0.0.1', port = {port})"


def test_it_reconnects(server: Server, listener: socket.socket) -> None:
    server.run(create_table(listener), "CREATE MATERIALIZED VIEW v AS SELECT * FROM lines")
    for text in (b"one\r\ntw", "é\n".encode()):
        with listener.accept()[0] as connection:
            connection.sendall(text)
    wait_until_equal(lambda: server.rows("SELECT * FROM v"), [("one",), ("tw",), ("é",)])


def test_a_query_waits_for_its_server(server: Server) -> None:
    with socket.socket() as late:
        late.bind(("127.0.0.1", 0))
        late.settimeout(PATIENCE_SECONDS)
        server.run(create_table(late), "CREATE MATERIALIZED VIEW v AS SELECT * FROM lines")
        assert "nc -lk" in server.wait_for_status("v", status="retrying")["error"]
        late.listen()
        with late.accept()[0] as connection:
            connection.sendall(b"here\n")
            wait_until_equal(lambda: server.rows("SELECT * FROM v"), [("here",)])


def test_a_durable_query_is_told_that_it_cannot_replay(
    server: Server, listener: socket.socket
) -> None:
    server.run(create_table(listener))
    assert "EMIT APPEND" in server.refusal("SELECT * FROM lines")
    create = "CREATE QUERY q AS SELECT * FROM lines EMIT APPEND"
    created = rillway("sql", "--connect", server.address, "-c", create, cwd=server.home)
    assert created.returncode == 0 and "cannot replay" in created.stderr, created.stderr
