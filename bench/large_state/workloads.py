"""Three queries that each keep every order's note. Flink takes the same text, but for sessions."""

from dataclasses import dataclass

from large_state.events import COLUMNS, TABLE, Digest, Events
from large_state.server import Server

WATERMARK = "WATERMARK FOR ts AS ts - INTERVAL '1' SECOND"


def sample(note: str, total: str) -> str:
    """Keeps the output narrow, in a way that no optimizer can push below the state."""
    return f"substring({note}, CAST(MOD({total}, 400) AS INT) + 1, 8) AS sample"


TOTALS = (
    f"SELECT k, count(*) AS n, sum(amount) AS total, {sample('max(note)', 'sum(amount)')} "
    f"FROM {TABLE} GROUP BY k"
)
JOIN = (
    "SELECT o.k, CAST(2 AS BIGINT) AS n, o.amount + p.amount AS total, "
    f"{sample('o.note', 'o.amount + p.amount')} FROM {TABLE} o JOIN {TABLE} p ON o.k = p.k "
    "WHERE o.kind = 'order' AND p.kind = 'payment'"
)


@dataclass(frozen=True)
class Workload:
    sql: str
    flink_sql: str
    mode: str = "APPEND"
    only_paid: bool = False

    def expected(self, events: Events) -> Digest:
        return events.of_paid if self.only_paid else events.of_all

    def statements(self, events: Events, trigger: str = "", options: str = "") -> list[str]:
        return [
            f"CREATE TABLE {TABLE} ({COLUMNS}, {WATERMARK}) "
            f"WITH (connector = 'files', format = 'json', path = '{events.folder / TABLE}')",
            "CREATE TABLE results (k STRING, n BIGINT, total BIGINT, sample STRING)",
            f"CREATE QUERY q {options} AS INSERT INTO results {self.sql} "
            f"EMIT {self.mode} {trigger}",
        ]

    def start(self, server: Server, events: Events, trigger: str = "") -> None:
        server.run(*self.statements(events, trigger))


WORKLOADS = {
    "aggregate": Workload(TOTALS, TOTALS, mode="UPDATE"),
    "sessions": Workload(
        f"{TOTALS}, session_window(ts, '1 day')", f"{TOTALS}, SESSION(ts, INTERVAL '1' DAY)"
    ),
    "join": Workload(JOIN, JOIN, only_paid=True),
}


def final_results(server: Server) -> Digest:
    return Digest(
        *server.row(
            "SELECT count(*), sum(crc32(CAST(concat_ws(':', k, CAST(n AS STRING), "
            "CAST(total AS STRING), sample) AS BINARY))) FROM results WHERE total % 2 = 0"
        )
    )
