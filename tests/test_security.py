"""Tokens, TLS, origins and hosts, on every interface."""

import json
from collections.abc import Iterator
from pathlib import Path

import grpc
import pyarrow as pa
import pytest
from adbc_driver_flightsql import DatabaseOptions, dbapi
from pyarrow import flight

from harness.process import Background, Server, json_output, rillway
from harness.secured import FULL, READ_ONLY, SecuredServer, bearer, fetch, make_certificate

JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def secured(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SecuredServer]:
    """The tests share it, because a refused call changes nothing."""
    with SecuredServer(tmp_path_factory.mktemp("secured")) as server:
        server.run(
            "CREATE TABLE t (n INT PRIMARY KEY)",
            "INSERT INTO t VALUES (1)",
            "CREATE MATERIALIZED VIEW v AS SELECT n FROM t",
            "FLUSH",
        )
        yield server
        assert server.rows("SHOW TABLES") == [("t", "inner")]
        assert server.rows("SELECT * FROM t") == [(1,)]
        assert FULL not in server.serve.stderr()


def execute_request(sql: str) -> bytes:
    """An ExecuteRequest of fewer than 128 bytes."""
    return bytes([0x0A, len(sql)]) + sql.encode()


@pytest.mark.parametrize(
    ("token", "cause"), [(None, "needs a token"), (FULL[:-1], "token is wrong")]
)
def test_flight_needs_the_token(secured: SecuredServer, token: str | None, cause: str) -> None:
    client = secured.client(token)
    command = flight.FlightDescriptor.for_command("DROP TABLE t CASCADE")
    for call in (
        lambda: client.run("DROP TABLE t CASCADE"),
        lambda: client.put("t", pa.table({"n": [2]})),
        lambda: client.flight.get_flight_info(command, client.options),
        lambda: list(client.flight.list_flights(options=client.options)),
    ):
        with pytest.raises(flight.FlightUnauthenticatedError, match=cause):
            call()


def test_a_token_holds_for_one_call_not_for_its_connection(secured: SecuredServer) -> None:
    assert secured.value("SELECT 1") == 1
    with pytest.raises(flight.FlightUnauthenticatedError):
        secured.flight.do_get(flight.Ticket("SELECT 1")).read_all()


def test_a_read_only_token_reads(secured: SecuredServer) -> None:
    reader = secured.client(READ_ONLY)
    reader.run("SHOW QUERIES", "WHY v", "EXPLAIN ANALYZE v", "EXPLAIN SELECT 1", "DESCRIBE t")
    reader.run("SET timezone = 'Asia/Tokyo'")
    assert reader.value("SELECT n FROM t WITH (on_error = 'dead_letter')") == 1
    with reader.stream("SUBSCRIBE v") as stream:
        assert stream.take(1)[0][0] == 1


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO t VALUES (2)",
        "UPDATE t SET n = 2",
        "DELETE FROM t",
        "CREATE TABLE u (n INT)",
        "SELECT 1; DROP TABLE t CASCADE",
        "ALTER QUERY v PAUSE",
        "ACK v 1",
        "FLUSH",
        "BACKUP TO 'copy'",
        "EXPLAIN CREATE TABLE u WITH (connector = 'files', path = '.', format = 'csv')",
        "SELECT * FROM t WITH (path = 'other')",
        "SELECT * FROM 'rows.csv'",
        "SELECT * FROM text.`server.pem` EMIT APPEND",
        "DESCRIBE SELECT * FROM t WHERE n IN (SELECT n FROM 'rows.csv')",
        "DESCRIBE SELECT (SELECT max(n) FROM t WITH ('kafka.client.id' = 'other'))",
    ],
)
def test_a_read_only_token_changes_nothing(secured: SecuredServer, sql: str) -> None:
    with pytest.raises(flight.FlightUnauthorizedError, match="read-only"):
        secured.client(READ_ONLY).run(sql)


def test_a_read_only_token_cannot_put(secured: SecuredServer) -> None:
    with pytest.raises(flight.FlightUnauthorizedError, match="read-only"):
        secured.client(READ_ONLY).put("t", pa.table({"n": [2]}))


def test_a_read_only_token_learns_no_types_from_what_it_may_not_run(
    secured: SecuredServer,
) -> None:
    def types(token: str) -> list[pa.DataType]:
        options = {
            DatabaseOptions.TLS_ROOT_CERTS.value: secured.certificate.read_text(),
            DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {token}",
        }
        uri = f"grpc+tls://{secured.address}"
        with dbapi.connect(uri, options, autocommit=True) as db, db.cursor() as cursor:
            sql = "SELECT * FROM 'numbers' WITH (format = 'json') WHERE n = ?"
            return cursor.adbc_prepare(sql).types

    (secured.home / "numbers").write_text('{"n": 1}\n')
    assert types(FULL) == [pa.int64()]
    assert types(READ_ONLY) == [pa.string()]


def test_adbc_gives_the_token_as_a_password_or_a_header(secured: SecuredServer) -> None:
    def run(sql: str, **credentials: str) -> object:
        trust = {DatabaseOptions.TLS_ROOT_CERTS.value: secured.certificate.read_text()}
        uri = f"grpc+tls://{secured.address}"
        with dbapi.connect(uri, trust | credentials, autocommit=True) as db, db.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchall()

    header = {DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {FULL}"}
    assert run("SELECT n FROM t", **header) == [(1,)]
    assert run("SELECT n FROM t", username="me", password=READ_ONLY) == [(1,)]
    with pytest.raises(Exception, match="read-only"):
        run("DELETE FROM t", username="me", password=READ_ONLY)
    with pytest.raises(Exception, match="token is wrong"):
        run("SELECT 1", username="me", password="guess")


def test_a_server_without_tokens_takes_any_password(server: Server) -> None:
    header = server.flight.authenticate_basic_token("me", "anything")
    options = flight.FlightCallOptions(headers=[header])
    assert server.flight.do_get(flight.Ticket("SELECT 1"), options).read_all().num_rows == 1


def test_grpc_needs_the_token_except_for_health(secured: SecuredServer) -> None:
    trust = grpc.ssl_channel_credentials(secured.certificate.read_bytes())
    with grpc.secure_channel(secured.address, trust) as channel:

        def code(sql: str, token: str) -> grpc.StatusCode:
            execute = channel.unary_unary("/rillway.v1.Rillway/Execute")
            return execute.future(execute_request(sql), metadata=[*bearer(token).items()]).code()

        assert code("SELECT 1", READ_ONLY) == grpc.StatusCode.OK
        assert code("FLUSH", FULL) == grpc.StatusCode.OK
        assert code("DELETE FROM t", READ_ONLY) == grpc.StatusCode.PERMISSION_DENIED
        assert code("SELECT 1", "guess") == grpc.StatusCode.UNAUTHENTICATED
        serving = b"\x08\x01"
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == serving


def test_http_needs_the_token_except_for_probes_and_files(secured: SecuredServer) -> None:
    for path in ("/metrics", "/api/queries", "/api/query?name=v"):
        assert fetch(secured, path).status == 401
        assert fetch(secured, path, bearer("guess")).status == 401
        assert fetch(secured, path, bearer(READ_ONLY)).status == 200
    for path in ("/healthz", "/readyz", "/", "/console/main.js"):
        assert fetch(secured, path).status == 200
    delete = json.dumps({"sql": "DELETE FROM t"}).encode()
    assert fetch(secured, "/api/sql", JSON, delete).status == 401
    assert "read-only" in fetch(secured, "/api/sql", JSON | bearer(READ_ONLY), delete).text


def test_the_command_line_connects_or_says_what_is_missing(secured: SecuredServer) -> None:
    script = ("sql", "--connect", secured.address, "--format", "json", "-c", "SELECT n FROM t")
    trust = ("--tls-ca", secured.certificate)
    result = rillway(*script, *trust, "--token-file", "readers", cwd=secured.home)
    assert json_output(result) == [{"n": 1}]
    stranger, _ = make_certificate(secured.home, "stranger")
    for flags, remedy in [
        (trust, "needs a token"),
        ((*trust, "--token", "guess"), "token is wrong"),
        (("--token", FULL), "add --tls"),
        (("--token", FULL, "--tls-ca", stranger), "--tls-ca names who signed"),
        (("--tls-ca", "readers"), "holds no certificate"),
    ]:
        result = rillway(*script, *flags, cwd=secured.home)
        assert (result.returncode, result.stdout) == (1, "")
        assert remedy in result.stderr


def test_a_certificate_is_trusted_through_its_authority_and_for_its_names(tmp_path: Path) -> None:
    authority, authority_key = make_certificate(tmp_path, "authority")
    signed = ("-CA", authority, "-CAkey", authority_key, "-addext", "basicConstraints=CA:FALSE")
    certificate, key = make_certificate(tmp_path, "server", *signed)
    flags = ("--listen", "127.0.0.1:0", "--tls-cert", certificate, "--tls-key", key)
    with Background("serve", *flags, cwd=tmp_path) as serve:
        port = serve.wait_for_output(r"listening on \S+:(\d+)\n")[1]
        script = ("sql", "--tls-ca", authority, "-c", "SELECT 1", "--connect")
        assert rillway(*script, f"grpc+tls://127.0.0.1:{port}", cwd=tmp_path).returncode == 0
        assert "not valid for name" in rillway(*script, f"localhost:{port}", cwd=tmp_path).stderr


def test_an_unsafe_or_broken_start_is_refused(tmp_path: Path) -> None:
    certificate, key = make_certificate(tmp_path, "server")
    _, other_key = make_certificate(tmp_path, "other")
    (tmp_path / "empty").write_text("\n")
    exposed = ("--listen", "0.0.0.0:0")
    for flags, cause in [
        (exposed, "add --token, --tls-cert and --tls-key"),
        ((*exposed, "--token", FULL), "add --tls-cert and --tls-key"),
        ((*exposed, "--tls-cert", certificate, "--tls-key", key), "add --token,"),
        (("--token", ""), "one or more printable"),
        (("--token-file", "empty"), "is empty"),
        (("--token", FULL, "--read-token", FULL), "both full and read-only"),
        (("--tls-cert", certificate), "--tls-key"),
        (("--tls-cert", key, "--tls-key", key), "no X.509"),
        (("--tls-cert", certificate, "--tls-key", other_key), "not the key of"),
        (("--secrets-dir", "absent"), "not a directory"),
    ]:
        result = rillway("serve", *flags, cwd=tmp_path)
        assert result.returncode != 0
        assert cause in result.stderr
    assert not (tmp_path / "rillway-data").exists()


def test_foreign_pages_and_hosts_are_refused(server: Server) -> None:
    sql = "CREATE TABLE planted (n INT)"
    body = json.dumps({"sql": sql}).encode()
    for foreign in (
        {"origin": "http://foreign.test"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"host": "foreign.test", "origin": "http://foreign.test"},
        {"host": "localhost.foreign.test"},
    ):
        assert fetch(server, "/api/sql", JSON | foreign, body).status == 403
        for path in ("/", "/api/queries", "/metrics"):
            assert fetch(server, path, foreign).status == 403
    # What a form on any page can send.
    plain = {"content-type": "text/plain"}
    assert fetch(server, "/api/sql", plain, body).status == 415
    message = execute_request(sql)
    call = bytes([0, 0, 0, 0, len(message)]) + message
    assert fetch(server, "/rillway.v1.Rillway/Execute", plain, call).status == 404
    assert server.rows("SHOW TABLES") == []

    own = {"host": "localhost:8080", "origin": "http://localhost:8080"}
    assert "CREATE TABLE" in fetch(server, "/api/sql", JSON | own, body).text
    assert "frame-ancestors 'none'" in fetch(server, "/").headers["content-security-policy"]


def test_the_certificate_and_a_flag_name_the_consoles_hosts(tmp_path: Path) -> None:
    with SecuredServer(tmp_path, RILLWAY_ALLOW_HOST="one.test,Two.test") as server:
        for host, status in [("streams.test", 200), ("two.test:443", 200), ("three.test", 403)]:
            assert fetch(server, "/", {"host": host}).status == status
        assert fetch(server, "/metrics", {"host": "three.test"} | bearer(READ_ONLY)).status == 200
