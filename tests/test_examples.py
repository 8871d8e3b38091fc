"""Every file in sql-examples/ runs and gives the rows that its comments promise."""

import signal
import socket
from pathlib import Path
from typing import Any

import pytest

from harness.database import ACCOUNT
from harness.kafka import Broker, Topic
from harness.mariadb import MariaDb
from harness.postgres import Postgres
from harness.process import ROOT, Background, json_output, rillway
from harness.waiting import PATIENCE_SECONDS

EXAMPLES = ROOT / "sql-examples"


def summarize(rows: list[dict[str, Any]]) -> list[str]:
    """Sorted rows as text, with only the time of day of each timestamp."""

    def text(value: object) -> str:
        return str(value)[11:19] if str(value).startswith("2026-01-01") else str(value)

    return sorted(" ".join(map(text, row.values())) for row in rows)


def run_example(name: str, folder: Path) -> list[str]:
    return summarize(json_output(rillway("run", EXAMPLES / name, "--format", "json", cwd=folder)))


def test_every_example_has_a_test() -> None:
    source = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    assert [path.name for path in EXAMPLES.iterdir() if f'"{path.name}"' not in source] == []


def test_sliding_counts(tmp_path: Path) -> None:
    assert run_example("sliding_counts.sql", tmp_path) == [
        "11:55:00 12:05:00 cat 1",
        "11:55:00 12:05:00 dog 3",
        "12:00:00 12:10:00 cat 2",
        "12:00:00 12:10:00 dog 3",
        "12:00:00 12:10:00 owl 1",
        "12:05:00 12:15:00 cat 1",
        "12:05:00 12:15:00 dog 1",
        "12:05:00 12:15:00 owl 2",
    ]


def test_first_command_prints_a_table_and_leaves_nothing_behind(tmp_path: Path) -> None:
    result = rillway("run", EXAMPLES / "sliding_counts.sql", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "mentions" in result.stdout
    assert result.stdout.count("owl") == 2
    assert list(tmp_path.iterdir()) == []


def test_user_sessions(tmp_path: Path) -> None:
    assert run_example("user_sessions.sql", tmp_path) == [
        "ada 09:00:00 09:13:00 3 3",
        "ben 09:01:00 09:06:00 1 1",
        "ben 09:10:00 09:17:00 2 1",
    ]


def test_csv_folder() -> None:
    assert run_example("csv_folder.sql", ROOT) == ["20 2", "30 1", "40 1", "None 1"]
    assert (EXAMPLES / "people").is_dir()


def test_socket_word_count(tmp_path: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_SECONDS)
        text = (EXAMPLES / "socket_word_count.sql").read_text()
        (tmp_path / "count.sql").write_text(text.replace("9999", str(listener.getsockname()[1])))
        with Background("run", "count.sql", cwd=tmp_path) as running, listener.accept()[0] as nc:
            nc.sendall(b"apache spark\n")
            running.wait_for_output(r"spark\W+1")
            nc.sendall(b"apache hadoop\n")
            for count in (r"apache\W+2", r"hadoop\W+1", r"(?s)spark\W+1.*spark\W+1"):
                running.wait_for_output(count)


def test_readings(tmp_path: Path, kafka: Broker) -> None:
    for name in ("readings_feed.sql", "readings.sql"):
        text = (EXAMPLES / name).read_text()
        (tmp_path / name).write_text(text.replace("127.0.0.1:9092", kafka.address))
    fed = rillway("run", "readings_feed.sql", cwd=tmp_path)
    assert fed.returncode == 0, fed.stderr

    for stop in (signal.SIGINT, signal.SIGKILL, signal.SIGINT):
        with Background("run", "readings.sql", "--data-dir", "data", cwd=tmp_path) as running:
            running.wait_for_output(r"10:00:10.*pump")
            assert running.stop(stop) == (0 if stop == signal.SIGINT else -signal.SIGKILL)
        assert summarize(Topic(kafka, "alerts", partitions=1).records()) == [
            "10:00:05 pump 7",
            "10:00:05 valve 5",
            "10:00:10 pump 3",
        ]


def test_daily_peaks(
    tmp_path: Path, kafka: Broker, mariadb: MariaDb, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("RILLWAY_SECRET_DB", ACCOUNT)
    for name in ("readings_feed.sql", "daily_peaks_mariadb.sql"):
        text = (EXAMPLES / name).read_text().replace("127.0.0.1:9092", kafka.address)
        text = text.replace(":3306", f":{mariadb.port}").replace("'readings'", "'daily_readings'")
        (tmp_path / name).write_text(text)
    fed = rillway("run", "readings_feed.sql", cwd=tmp_path)
    assert fed.returncode == 0, fed.stderr

    for stop in (signal.SIGKILL, signal.SIGINT):
        with Background("run", name, "--data-dir", "data", cwd=tmp_path) as running:
            running.wait_for_output(r"10:00:10.*pump")
            running.stop(stop)
        stored = "SELECT second(ts), device_id, priority FROM test_tb_2026_01_01 ORDER BY 1, 2"
        assert mariadb.rows(stored) == [(5, "pump", 7), (5, "valve", 5), (10, "pump", 3)]


def test_orders(tmp_path: Path, postgres: Postgres, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("RILLWAY_SECRET_DB", ACCOUNT)
    text = (EXAMPLES / "orders_postgres.sql").read_text()
    (tmp_path / "orders.sql").write_text(text.replace(":5432", f":{postgres.port}"))
    rows = json_output(rillway("run", "orders.sql", "--format", "json", cwd=tmp_path))
    assert [(row["country"], row["orders"]) for row in rows] == [("NO", 2), ("PT", 1)]
    totals = postgres.rows("SELECT total::text FROM revenue ORDER BY country")
    assert totals == [("32.25",), ("7.50",)]
