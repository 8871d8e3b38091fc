"""What an earlier version stored opens, and its queries go on from their state."""

from pathlib import Path

from harness.process import ROOT, Server, rillway
from harness.values import Row


def test_format_1(tmp_path: Path) -> None:
    backup = ROOT / "tests" / "stored" / "format-1"
    restored = rillway("restore", backup, "--data-dir", tmp_path / "data", cwd=tmp_path)
    assert restored.returncode == 0, restored.stderr

    with Server(tmp_path, workers=3) as server:

        def rows(sql: str) -> list[Row]:
            return sorted(server.rows(sql))

        assert rows("SELECT name, status FROM rillway.queries WHERE status <> 'running'") == [
            ("outbox", "paused")
        ]
        assert rows("SELECT query FROM rillway.late_rows") == [
            ("running",),
            ("sessions",),
            ("windows",),
        ]
        server.run(
            "UPDATE names SET name = 'bea' WHERE k = 'b'",
            "INSERT INTO events VALUES"
            " ('2026-01-01 10:13:00', 'a', 2), ('2026-01-01 11:00:00', 'c', 9)",
            "FLUSH",
        )
        assert rows("SELECT * FROM closed") == [("a", 2), ("a", 8), ("b", 6)]
        assert rows("SELECT k, kinds, round(mean, 1), array_join(seen, '') FROM totals") == [
            ("a", 2, 1.7, "122"),
            ("b", 2, 3.5, "34"),
            ("c", 1, 9.0, "9"),
        ]
        assert rows("SELECT * FROM sessions") == [("a", 1), ("a", 2), ("b", 1), ("c", 1)]
        assert rows("SELECT * FROM named") == [("ada", 2), ("bea", 4)]
        assert rows("SELECT * FROM best") == [("a", 2), ("b", 4), ("c", 9)]
        assert rows("SELECT * FROM running") == [(1, 1), (2, 3), (2, 5), (3, 3)]
        assert rows("SELECT * FROM ranked") == [("a", 3)]
        with server.stream("SUBSCRIBE outbox") as stream:
            assert sorted(row[1] for row in stream.take(4)) == [1, 2, 3, 4]
