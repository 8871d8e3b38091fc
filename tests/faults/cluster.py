"""Random faults of a cluster's processes and links, under a load that never pauses."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import cycle
from random import Random
from threading import Event

from faults.load import Load
from faults.sinks import Sink
from harness.cluster import Cluster, NetworkCluster, Worker, frozen
from harness.process import Server
from harness.waiting import wait_for

TICK_SECONDS = 0.05
# A silent process is given up after 4 s.
SHORT_SECONDS, LONG_SECONDS = (0.05, 1.5), (3.5, 6.0)
# The parallelism during each fault in turn.
WIDTHS = (1, 3, 3, 3, 3, 2, 2)

Fault = Callable[[], AbstractContextManager[None]]


@contextmanager
def feeding(server: Server, load: Load) -> Iterator[None]:
    done = Event()

    def feed() -> None:
        while not done.wait(TICK_SECONDS):
            load.feed(server)

    with ThreadPoolExecutor(1) as pool:
        feeder = pool.submit(feed)
        try:
            yield
        finally:
            done.set()
            feeder.result()


def wait_for_output(cluster: Cluster, sinks: Sequence[Sink]) -> None:
    """Until each sink has had a commit with rows."""

    def written() -> list[int]:
        queries = [cluster.status(sink.name) for sink in sinks]
        assert all(query["status"] != "failed" for query in queries), queries
        return [query["rows_out"] for query in queries]

    before = written()
    wait_for(written, lambda now: all(a > b for a, b in zip(now, before, strict=True)))


@contextmanager
def killed(process: Cluster | Worker) -> Iterator[None]:
    process.kill()
    yield
    process.start()


class Saboteur:
    """Deals every kind of fault once, in a random order, before it deals any again."""

    def __init__(
        self, cluster: NetworkCluster, sinks: Sequence[Sink], seed: int, long_share: float
    ) -> None:
        self.cluster, self.sinks, self.long_share = cluster, sinks, long_share
        self.random = Random(seed)
        self.faults: Counter[str] = Counter()
        self.widths, self.width, self.rescales = cycle(WIDTHS), len(cluster.network.hosts), 0
        network, pick = cluster.network, self.random.choice
        coordinator, *workers = network.hosts
        self.kinds: dict[str, Fault] = {
            "worker killed": lambda: killed(pick(cluster.members)),
            "coordinator killed": lambda: killed(cluster),
            "worker stopped": lambda: frozen(pick(cluster.members).command),
            "coordinator stopped": lambda: frozen(cluster.serve),
            "worker cut off": lambda: network.cut(pick(workers)),
            "coordinator cut off": lambda: network.cut(coordinator),
            "one link cut": lambda: network.cut(*self.random.sample(network.hosts, 2)),
        }
        self.deck: list[str] = []

    def round(self) -> None:
        """One fault. Some come in the middle of a rescale, or of the recovery from the last."""
        self._rescale(next(self.widths))
        if self.random.random() < 0.7:
            self.wait_until_recovered()
        time.sleep(self.random.uniform(0, 0.3))

        self.deck = self.deck or self.random.sample(list(self.kinds), len(self.kinds))
        kind = self.deck.pop()
        is_long = self.random.random() < self.long_share
        seconds = self.random.uniform(*(LONG_SECONDS if is_long else SHORT_SECONDS))
        print(f"fault {self.faults.total() + 1}: {kind} for {seconds:.2f} s, at {self.width} wide")
        with self.kinds[kind]():
            time.sleep(seconds)
        self.faults[kind] += 1

    def _rescale(self, width: int) -> None:
        if width == self.width:
            return
        # So that every width is reached, and writes.
        self.wait_until_recovered()
        for sink in self.sinks:
            self.cluster.run(f"ALTER QUERY {sink.name} SET (parallelism = {width})")
        self.width = width
        self.rescales += 1

    def wait_until_recovered(self) -> None:
        self.cluster.wait_for_processes(len(self.cluster.network.hosts))
        self.cluster.wait_until_spread(self.width)
        wait_for_output(self.cluster, self.sinks)
