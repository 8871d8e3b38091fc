"""The pause in a query's committed output while its state moves between processes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

from pyarrow import flight

from harness.cluster import Cluster
from harness.files import write
from harness.stores import Store
from harness.waiting import PATIENCE_SECONDS
from large_state.events import TABLE, Events, key, line
from large_state.workloads import Workload
from nexmark.dataset import lane_paths

# A folder is listed as often as this, so no gap is much shorter.
FILE_SECONDS = 0.1
POLL_SECONDS = 0.02
# More than any order.
AMOUNT = 10_000


@dataclass(frozen=True)
class Pauses:
    state_bytes: int
    # The longest gap in seconds, by what the query was going through.
    gaps: dict[str, float]


class Payments:
    """For orders that had none, so that each result needs the state from before the move."""

    def __init__(self, events: Events, rate: int) -> None:
        self.events, self.per_file = events, max(1, round(rate * FILE_SECONDS))
        self.unpaid = events.keys // 2
        self.sent, self.due = 0, 0.0

    def send_if_due(self) -> None:
        if perf_counter() < self.due:
            return
        self.due = perf_counter() + FILE_SECONDS
        lines = (
            line("payment", key(n % self.unpaid * 2), AMOUNT, "", 2 * self.events.keys + n)
            for n in range(self.sent, self.sent + self.per_file)
        )
        write(self.events.folder / TABLE / f"payments-{self.sent:09}.json", "".join(lines))
        self.sent += self.per_file

    def check(self, cluster: Cluster) -> None:
        cluster.run("FLUSH")
        [found] = cluster.rows(
            "SELECT count(DISTINCT k), count(CASE WHEN n < 2 THEN 1 END) "
            f"FROM results WHERE total >= {AMOUNT}"
        )
        if found != (min(self.sent, self.unpaid), 0):
            raise RuntimeError(f"of {self.sent} payments, (keys, those with no order) = {found}")


def longest_gap(
    cluster: Cluster, payments: Payments, change: Callable[[], None], settle_seconds: float
) -> float:
    """From the last output before `change` until output has flowed for a while after it."""
    rows, last, longest = cluster.status("q")["rows_out"], perf_counter(), 0.0

    def wait_for_output() -> float:
        nonlocal rows, last
        while (status := cluster.status("q"))["rows_out"] == rows:
            if status["status"] == "failed" or perf_counter() > last + PATIENCE_SECONDS:
                raise RuntimeError(f"the output has stopped: {status}")
            payments.send_if_due()
            sleep(POLL_SECONDS)
        rows, before, last = status["rows_out"], last, perf_counter()
        return last - before

    wait_for_output()
    with ThreadPoolExecutor(1) as pool:
        changing = pool.submit(change)
        while not changing.done():
            longest = max(longest, wait_for_output())
        changing.result()
    settled = perf_counter() + settle_seconds
    while last < settled:
        longest = max(longest, wait_for_output())
    return longest


def _spread(cluster: Cluster, processes: int) -> None:
    cluster.run(f"ALTER QUERY q SET (parallelism = {processes})")
    cluster.wait_until_spread(processes)


def rescale(
    binary: Path,
    workload: Workload,
    events: Events,
    store: Store | None = None,
    rate: int = 1000,
    settle_seconds: float = 5,
) -> Pauses:
    with (
        TemporaryDirectory(dir=events.folder.parent, prefix="cluster-") as home,
        Cluster(Path(home), store=store, binary=binary) as cluster,
    ):
        # The payments must not stay in the data set.
        own = replace(events, folder=Path(home, "input"))
        (own.folder / TABLE).mkdir(parents=True)
        for lane in lane_paths(events.folder, TABLE):
            (own.folder / TABLE / lane.name).hardlink_to(lane)
        cluster.options = flight.FlightCallOptions()  # Loading may outlast the tests' patience.
        cluster.run(*workload.statements(own, options="WITH (parallelism = 1)"), "FLUSH")
        state_bytes = cluster.status("q")["state_bytes"]

        payments = Payments(own, rate)
        changes: dict[str, Callable[[], None]] = {
            "no change": partial(cluster.wait_until_spread, 1),
            "1 to 3": partial(_spread, cluster, 3),
            "3 to 2": partial(_spread, cluster, 2),
        }
        gaps = {
            name: longest_gap(cluster, payments, change, settle_seconds)
            for name, change in changes.items()
        }
        payments.check(cluster)
        return Pauses(state_bytes, gaps)
