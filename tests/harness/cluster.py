"""A coordinator and its worker processes, on loopback or on a network of their own."""

import json
import os
import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from harness.kafka import free_ports
from harness.metrics import read, worker_metric
from harness.network import Network
from harness.process import BINARY, Background, Program, Server
from harness.secured import FULL, make_certificate, secure
from harness.stores import FolderStore, Store
from harness.waiting import wait_for

KEY_GROUPS = 256


@contextmanager
def frozen(command: Background) -> Iterator[None]:
    """The process keeps its connections open, and does nothing."""
    command.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        command.process.send_signal(signal.SIGCONT)


def blind_to(folder: Path) -> Sequence[str]:
    """A launcher whose process has mounts of its own, in which the folder is empty."""
    return "unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(folder)


class Worker:
    """`rillway worker`, in a folder of its own."""

    def __init__(self, home: Path, program: Program, *arguments: object) -> None:
        home.mkdir(exist_ok=True)
        self.home, self.program, self.arguments = home, program, arguments
        self.data_dir = home / "data"
        self.start()

    def start(self) -> None:
        """Does not wait for it to join."""
        arguments = "worker", "--data-dir", self.data_dir, *self.arguments
        self.command = Background(*arguments, cwd=self.home, program=self.program)
        self.started = True

    def joins(self) -> list[int]:
        """The id that it got at each join since it started."""
        return [int(n) for n in re.findall(r"joined \S+ as worker (\d+)\n", self.command.stdout())]

    def wait_until_joined(self) -> int:
        """Returns its latest id."""
        self.command.wait_for_output(r"as worker \d+\n")
        return self.joins()[-1]

    def _end(self, how: signal.Signals) -> int:
        self.started = False
        with self.command:
            status = self.command.stop(how)
        assert "panicked at" not in self.command.stderr()
        return status

    def kill(self) -> None:
        if self.started:
            assert self._end(signal.SIGKILL) == -signal.SIGKILL, "it had ended by itself"

    def stop(self) -> None:
        assert self._end(signal.SIGTERM) == 0


class Cluster(Server):
    """A server that keeps its port, and its workers. `kill` and `stop` leave those running.

    `threads` and `launchers` go by process, with the coordinator first. A launcher is a command
    that goes before the binary. `arguments` and `environment` are the coordinator's alone.
    """

    host = "127.0.0.1"
    join_arguments: Sequence[object] = ()

    def __init__(
        self,
        home: Path,
        threads: Sequence[int] = (1, 1, 1),
        *,
        store: Store | None = None,
        arguments: Sequence[object] = (),
        environment: Mapping[str, str] | None = None,
        launchers: Sequence[Sequence[str]] = (),
        binary: Path = BINARY,
    ) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self.store: Store | None = store or FolderStore(home / "store")
        self.environment = dict(environment or {})
        self.launchers, self.binary = launchers, binary
        self.members: list[Worker] = []
        [self.port] = free_ports(1)
        super().__init__(home, threads[0], *arguments)
        with ExitStack() as undo:
            undo.push(self)
            for count in threads[1:]:
                self.add_worker(count).wait_until_joined()
            self.wait_for_processes(len(threads))
            undo.pop_all()

    def __exit__(self, *_: object) -> None:
        with ExitStack() as ending:
            ending.callback(self.kill)
            for worker in self.members:
                ending.callback(worker.kill)

    def program(self, process: int) -> Program:
        launcher = self.launchers[process] if process < len(self.launchers) else ()
        return *launcher, self.binary

    def spawn(self, **options: Any) -> Background:
        store = self.store
        return Background(
            *("serve", "--data-dir", self.data_dir, "--listen", f"{self.host}:{self.port}"),
            *("--workers", self.workers, *self.arguments),
            *(("--checkpoint-store", store.url) if store else ()),
            cwd=self.home,
            program=self.program(0),
            env=os.environ | self.environment | (store.environment if store else {}),
            **options,
        )

    def add_worker(self, threads: int = 1, *arguments: object) -> Worker:
        """Does not wait for it to join."""
        process = len(self.members) + 1
        joining = "--join", f"{self.host}:{self.port}", *self.join_arguments
        home, program = self.home / f"worker-{process}", self.program(process)
        self.members.append(Worker(home, program, *joining, "--workers", threads, *arguments))
        return self.members[-1]

    def processes(self, status: str = "running") -> list[dict[str, Any]]:
        """Rows of rillway.workers."""
        listed = self.table(f"SELECT * FROM rillway.workers WHERE status = '{status}' ORDER BY id")
        return list(listed.to_pylist())

    def wait_for_processes(self, count: int) -> list[dict[str, Any]]:
        return wait_for(self.processes, lambda running: len(running) == count)

    def overview(self) -> dict[str, Any]:
        """What the console is told."""
        return dict(json.loads(read(self, "/api/queries")))

    def placement(self) -> dict[str, list[int]]:
        """For each query that should be running, the key groups on each process that has any."""
        overview = self.overview()
        statuses = {query["name"]: query["status"] for query in overview["queries"]}
        assert "failed" not in statuses.values(), self.rows("SHOW QUERIES")
        shares: dict[str, list[int]] = {
            name: [] for name, status in statuses.items() if status in ("running", "retrying")
        }
        for worker in sorted(overview["workers"], key=lambda worker: worker["id"]):
            for query in worker["queries"]:
                if statuses.get(query["name"]) == "running" and query["key_groups"]:
                    shares[query["name"]].append(query["key_groups"])
        return shares

    def is_spread(self, processes: int) -> bool:
        found = {(len(shares), sum(shares)) for shares in self.placement().values()}
        return found == {(processes, KEY_GROUPS)}

    def wait_until_spread(self, processes: int | None = None) -> None:
        """Until there are queries, and each runs on that many: by default, all that are started."""
        count = processes or 1 + sum(worker.started for worker in self.members)
        try:
            wait_for(lambda: self.is_spread(count))
        except AssertionError as error:
            error.add_note(
                f"wanted {count} processes; the console has {self.overview()['workers']}"
            )
            error.add_note(str(self.rows("SELECT name, status, error FROM rillway.queries")))
            raise

    def exchanged_bytes(self) -> list[int]:
        """What each process has sent to the others, by id. A worker's figure may trail."""
        sent = worker_metric(self, "exchanged_bytes_total")
        return [int(sent[worker]) for worker in sorted(sent)]


class NetworkCluster(Cluster):
    """A one-thread process on each host, with a token and TLS, or else with `--insecure`."""

    def __init__(self, home: Path, network: Network, tls: bool = True, **options: Any) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self.network, self.host = network, network.hosts[0].address
        self.published: str | None = None
        arguments = self.join_arguments = ["--insecure"]
        if tls:
            addresses = ["127.0.0.1", self.host]
            self.certificate, key = make_certificate(home, "server", addresses=addresses)
            arguments = [
                "--token",
                FULL,
                "--tls-cert",
                str(self.certificate),
                "--tls-key",
                str(key),
            ]
            self.join_arguments = ["--token", FULL, "--tls-ca", self.certificate]
        launchers = [host.launcher for host in network.hosts]
        threads = [1] * len(launchers)
        super().__init__(home, threads, arguments=arguments, launchers=launchers, **options)

    def connect(self, address: str) -> None:
        self.published = self.published or self.network.publish(self.network.hosts[0], self.port)
        super().connect(self.published)
        if self.certificate:
            secure(self, self.address, self.certificate, FULL)
