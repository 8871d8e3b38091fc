"""Flight SQL, through the JDBC driver."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.process import ROOT
from harness.secured import FULL, SecuredServer
from harness.tools import tool
from harness.waiting import PATIENCE_SECONDS

JAVA = (
    *("java", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Duser.timezone=UTC"),
    "--add-opens=java.base/java.nio=ALL-UNNAMED",
)


@pytest.fixture
def server(tmp_path: Path) -> Iterator[SecuredServer]:
    with SecuredServer(tmp_path) as server:
        yield server


def test_statements_parameters_metadata_and_a_stream(server: SecuredServer) -> None:
    program = ROOT / "tests" / "clients" / "JdbcClient.java"
    options = f"user=anyone&password={FULL}&tlsRootCerts={server.certificate}"
    url = f"jdbc:arrow-flight-sql://{server.address}?{options}"
    result = subprocess.run(
        [*JAVA, "-cp", tool("jdbc"), program, url],
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.splitlines() == [
        "inserted: 2",
        "ran once: [1]",
        "error names the table: true",
        "updated: 1",
        "like it's%: [it's 3|3|1.25, it's 4|4|1.25]",
        "like _: [b|20|null]",
        "product: rillway",
        "has keywords: true",
        "tables: [log, t]",
        "columns: [n|BIGINT]",
        "primary key: [k|1]",
        "foreign keys: []",
        "streamed: [1, 2, 3]",
        "after cancelling: [4]",
    ]
    assert server.rows("SELECT ts FROM t WHERE n = 3") == [("2024-03-05 06:07:08",)]
