"""The time from starting a killed server to its first new committed result."""

from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, sleep

from large_state.events import DAY_MS, TABLE, Events, key, line
from large_state.server import MIB, Server, serving
from large_state.workloads import Workload

PATIENCE_SECONDS = 90


@dataclass(frozen=True)
class Restart:
    state_mib: int
    listening_seconds: float
    result_seconds: float
    rss_mib: int


def rows_out(server: Server) -> int:
    return int(server.row("SELECT rows_out FROM rillway.queries")[0])


def restart(binary: Path, workload: Workload, events: Events, memory_mib: int | None) -> Restart:
    news = events.folder / TABLE / "news.json"
    news.unlink(missing_ok=True)
    with serving(binary, events.folder.parent, memory_mib) as server:
        workload.start(server, events)
        server.run("FLUSH")
        (state_bytes,) = server.row("SELECT state_bytes FROM rillway.queries")
        before = rows_out(server)
        server.kill()
        # Key 2 has not paid. Its payment is late enough to end the session of key 0.
        news.write_text(line("payment", key(2), 10_000, "", DAY_MS + 1001))

        start = perf_counter()
        server.start()
        listening = perf_counter() - start
        while rows_out(server) == before and perf_counter() < start + PATIENCE_SECONDS:
            sleep(0.005)
        measured = Restart(state_bytes // MIB, listening, perf_counter() - start, server.rss_mib())

        news.unlink()
        paid, closed = f"k = '{key(2)}' AND total = 10002", f"k = '{key(0)}' AND n = 1"
        wanted = closed if "session" in workload.sql else paid
        if server.row(f"SELECT count(*) FROM results WHERE {wanted}") != (1,):
            raise RuntimeError("the first result after the restart is wrong")
        return measured
