"""Secrets stay out of sight, and SQL stays within the allowed paths."""

import json
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.kafka import Broker, numbers
from harness.process import Server, json_output, rillway
from harness.secured import FULL, SecuredServer, bearer, fetch

SECRETS = {"filed": "f1led-s3cret", "variable": 'v4ri"able', "written": "wr1tten-s3cret"}


def files(path: object) -> str:
    return f"(line STRING) WITH (connector = 'files', format = 'csv', path = '{path}')"


@pytest.fixture
def secured(tmp_path: Path) -> Iterator[SecuredServer]:
    home = tmp_path / "home"
    (home / "secrets").mkdir(parents=True)
    (home / "secrets" / "filed").write_text(SECRETS["filed"] + "\n")
    environment = {
        "RILLWAY_SECRETS_DIR": "secrets",
        "RILLWAY_SECRET_VARIABLE": SECRETS["variable"],
        "RILLWAY_LOG": "debug",
        "RILLWAY_LOG_FORMAT": "json",
    }
    with SecuredServer(home, **environment) as server:
        yield server


def test_no_secret_is_shown(secured: SecuredServer, kafka: Broker) -> None:
    topic = kafka.topic()
    topic.send(numbers(1))
    shown: list[object] = []
    given = {
        "filed": "SECRET filed",
        "variable": "SECRET variable",
        "written": f"'{SECRETS['written']}'",
    }
    for name, value in given.items():
        password = f"'kafka.sasl.password' = {value}"
        create = f"CREATE TABLE {name} (n INT) {topic.options(password)}"
        view = f"CREATE MATERIALIZED VIEW of_{name} AS SELECT n FROM {name}"
        secured.run(create, view, "FLUSH")
        for statement in (f"SHOW CREATE {name}", f"EXPLAIN ANALYZE of_{name}", f"WHY of_{name}"):
            shown += secured.rows(statement)
        shown.append(fetch(secured, f"/api/query?name=of_{name}", bearer(FULL)).text)
        # Mistakes whose messages quote a value.
        for mistake in (
            f"CREATE TABLE bad (n INT) WITH (password = {value}, connector = {value})",
            f"CREATE TABLE bad (n INT) {topic.options(f'maxOffsetsPerTrigger = {value}')}",
            f"CREATE CONNECTION bad WITH (password {value})",
            'CREATE CONNECTION bad WITH (password "never-s3en")',
        ):
            shown.append(secured.refusal(mistake))
    assert any("not '***'" in str(text) for text in shown)
    assert secured.value("SELECT count(*) FROM of_filed") == 1
    everything = "".join(map(str, shown)) + secured.serve.stderr()
    for secret in (*SECRETS.values(), "never-s3en", json.dumps(SECRETS["variable"])[1:-1], FULL):
        assert secret not in everything
    stored = b"".join(f.read_bytes() for f in secured.data_dir.rglob("*") if f.is_file())
    assert SECRETS["filed"].encode() not in stored


def test_a_secret_is_read_from_its_file(tmp_path: Path) -> None:
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets" / "place").write_text("rows.csv\r\n")
    (tmp_path / "rows.csv").write_text("found\n")
    script = (
        "CREATE TABLE t (line STRING) "
        "WITH (connector = 'files', format = 'csv', path = SECRET Place); SELECT * FROM t;"
    )
    flags = ("--secrets-dir", "secrets", "--format", "json")
    result = rillway("run", "-", *flags, cwd=tmp_path, stdin=script)
    assert json_output(result) == [{"line": "found"}]


def test_a_secrets_name_is_not_a_path(secured: SecuredServer) -> None:
    for name in ("../server.key", "/etc/hostname", ".."):
        message = secured.refusal(f'CREATE CONNECTION c WITH (password = SECRET "{name}")')
        assert "is not a secret's name" in message
    assert "--secrets-dir" in secured.refusal("CREATE CONNECTION c WITH (password = SECRET unset)")


def test_paths_outside_and_the_servers_own_are_refused(secured: SecuredServer) -> None:
    home, outside = secured.home, secured.home.parent / "outside"
    outside.mkdir()
    (outside / "rows.csv").write_text("outside\n")
    (home / "link").symlink_to(outside)
    (home / "dangling").symlink_to(outside / "absent")
    (home / "circle").symlink_to("circle")
    refusals: dict[str, list[object]] = {
        "--allow-path": [outside, "../outside", "absent/../../outside", "link", "dangling/more"],
        "own data or secrets": ["data", "secrets", "secrets/filed", "server.key", "readers"],
        "circle": ["circle"],
    }
    for cause, paths in refusals.items():
        for path in paths:
            assert cause in secured.refusal(f"CREATE TABLE t {files(path)}")
            assert cause in secured.refusal(f"BACKUP TO '{path}'")
    assert [path.name for path in outside.iterdir()] == ["rows.csv"]
    assert secured.rows("SHOW TABLES") == []

    (home / "inside").mkdir()
    secured.run(f"CREATE TABLE t {files('inside')}")
    assert "--allow-path" in secured.refusal("SELECT * FROM t WITH (path = 'link')")


def test_a_listing_reads_nothing_that_is_refused(secured: SecuredServer) -> None:
    outside = secured.home.parent / "outside.csv"
    outside.write_text("outside\n")
    (secured.home / "inside").mkdir()
    secured.run(f"CREATE TABLE t {files('inside')}")
    everything = "SELECT * FROM t WITH (path = '.', recursiveFileLookup = 'true', format = 'text')"
    assert "own data or secrets" in str(secured.error(everything))
    (secured.home / "inside" / "link.csv").symlink_to(outside)
    assert "--allow-path" in str(secured.error("SELECT * FROM t"))


def test_the_servers_environment_is_not_a_file_to_read(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("RILLWAY_ALLOW_PATH", "/")
    with Server(tmp_path, workers=1) as server:
        message = server.refusal(f"CREATE TABLE t {files('/proc/self/environ')}")
        assert "own data or secrets" in message
