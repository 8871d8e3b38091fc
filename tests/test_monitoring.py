"""Metrics, probes and the log."""

import json
import os
from contextlib import suppress
from pathlib import Path

import pytest

from harness.kafka import free_ports
from harness.metrics import query_metrics
from harness.process import Background, Server
from harness.secured import fetch
from harness.waiting import wait_for


def test_metrics_agree_with_the_queries_table(server: Server) -> None:
    name = 'odd "name\\\n'
    server.run(
        "CREATE TABLE t (ts TIMESTAMP, WATERMARK FOR ts AS ts)",
        f"CREATE MATERIALIZED VIEW `{name}` AS SELECT count(*) FROM t GROUP BY window(ts, '1 day')",
    )
    assert "watermark_seconds" not in query_metrics(server, name)
    for values in ("('2020-01-01')", "('2019-01-01'), ('2019-01-02'), (NULL), ('2999-01-01')"):
        server.run(f"INSERT INTO t VALUES {values}", "FLUSH")
    found = query_metrics(server, name)
    expected = {
        "rows_in_total": 5,
        "rows_out_total": 2,
        "rows_late_total": 2,
        "rows_rejected_total": 1,
        "rows_future_total": 1,
        "watermark_seconds": 1577836800,
        "sink_wait_seconds": 0,
        "running": 1,
        "failed": 0,
    }
    assert expected.items() <= found.items()
    [(commits, state_bytes)] = server.rows("SELECT commits, state_bytes FROM rillway.queries")
    assert (found["commits_total"], found["state_bytes"]) == (commits, state_bytes)
    assert found["commit_seconds_total"] > 0
    assert found["watermark_delay_seconds"] > 365 * 86400
    assert "lag_records" in found

    server.run(f"ALTER QUERY `{name}` PAUSE")
    assert {"paused": 1, "running": 0}.items() <= query_metrics(server, name).items()
    server.run(f"DROP MATERIALIZED VIEW `{name}`")
    assert query_metrics(server, name) == {}


def test_probes_pass_although_a_query_has_failed_and_the_log_says_why(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("RILLWAY_LOG_FORMAT", "json")
    with Server(tmp_path, workers=1) as server:
        create = "CREATE MATERIALIZED VIEW v AS SELECT 1 DIV n FROM t"
        server.run("CREATE TABLE t (n INT)", create, "INSERT INTO t VALUES (0)")
        server.wait_for_status("v", status="failed")
        assert [fetch(server, path).status for path in ("/healthz", "/readyz")] == [200, 200]
        assert fetch(server, "/absent").status == 404

        log = wait_for(server.serve.stderr, lambda log: "has failed" in log)
        events = {event["message"]: event for event in map(json.loads, log.splitlines())}
        assert events["the server is ready"]["address"] == server.address
        assert events["ran a statement"]["statement"] == create
        failure = events["a query has failed"]
        assert (failure["level"], failure["query"]) == ("ERROR", "v")
        assert "zero" in failure["cause"].lower()


def test_an_inner_tables_lag_is_estimated_from_its_batches(server: Server) -> None:
    ten_rows = "INSERT INTO t SELECT explode(sequence(1, 10))"
    server.run(
        "CREATE TABLE t (n INT)",
        "CREATE MATERIALIZED VIEW v AS SELECT n FROM t EMIT APPEND TRIGGER EVERY '1 day'",
        *(ten_rows, "FLUSH", ten_rows, ten_rows),
    )
    wait_for(lambda: query_metrics(server, "v").get("lag_records") == 20)
    server.run("FLUSH")
    wait_for(lambda: query_metrics(server, "v").get("lag_records") == 0)


def test_a_starting_server_is_alive_but_not_ready(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    secret = tmp_path / "secrets" / "slow"
    secret.parent.mkdir()
    secret.write_text("a-password")
    monkeypatch.setenv("RILLWAY_SECRETS_DIR", "secrets")
    with Server(tmp_path, workers=1) as server:
        server.run("CREATE CONNECTION c WITH (password = SECRET slow)")
    # The next start waits at this pipe.
    secret.unlink()
    os.mkfifo(secret)
    server.address = f"127.0.0.1:{free_ports(1)[0]}"

    def status(path: str) -> int | None:
        with suppress(ConnectionRefusedError):
            return fetch(server, path).status
        return None

    flags = ("--data-dir", server.data_dir, "--listen", server.address)
    with Background("serve", *flags, cwd=tmp_path) as serve:
        assert wait_for(lambda: status("/healthz")) == 200
        assert (status("/readyz"), status("/metrics")) == (503, 503)
        secret.write_text("a-password")
        serve.wait_for_output("listening on")
        assert status("/readyz") == 200


def test_commit_interval_sets_the_pace(server):
    server.run(
        "CREATE TABLE t (n INT)",
        "CREATE MATERIALIZED VIEW slow WITH (commit_interval = '1 hour') AS SELECT n FROM t",
        "CREATE MATERIALIZED VIEW quick WITH (commit_interval = '1 second') AS SELECT n FROM t",
        "FLUSH",
    )
    for n in range(1, 4):
        server.insert("t", (n,))
        server.wait_for_status("quick", rows_out=n)
    assert server.rows("SELECT * FROM slow") == []
    server.run("FLUSH")
    assert server.value("SELECT count(*) FROM slow") == 3
