"""A server under a memory limit, and what the operating system says of it."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pyarrow import flight

from nexmark import usage
from nexmark.dataset import LANES

MIB = 1 << 20


class Server:
    def __init__(self, binary: Path, home: Path, memory_mib: int | None, inputs: Path) -> None:
        self.data_dir = home / "data"
        self.command = [
            *(str(binary), "serve", "--listen", "127.0.0.1:0", "--workers", str(LANES)),
            *("--data-dir", str(self.data_dir), "--allow-path", str(inputs)),
            *(("--memory", f"{memory_mib}MiB") if memory_mib else ()),
        ]
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        with self.process.stdout as output:
            self.address = output.readline().removeprefix("listening on ").strip()
        if not self.address:
            raise RuntimeError(f"the server ended with status {self.process.wait()}")
        self.client = flight.connect(f"grpc://{self.address}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.client.close()

    def open(self, sql: str) -> flight.FlightStreamReader:
        return self.client.do_get(flight.Ticket(sql.encode()))

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.open(statement).read_all()

    def row(self, sql: str) -> tuple[Any, ...]:
        [row] = self.open(sql).read_all().to_pylist()
        return tuple(row.values())

    def cpu_seconds(self) -> float:
        return usage.cpu_seconds(self.process.pid)

    def peak_rss_mib(self) -> int:
        return usage.peak_rss_mb(self.process.pid)

    def status(self, field: str) -> int:
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(text.partition(f"{field}:")[2].split()[0])

    def rss_mib(self) -> int:
        return self.status("VmRSS") // 1024

    def disk_bytes(self) -> int:
        total = 0
        for path in self.data_dir.rglob("*"):
            with suppress(FileNotFoundError):  # A merge has just replaced it.
                total += path.stat().st_blocks * 512
        return total


@contextmanager
def serving(binary: Path, folder: Path, memory_mib: int | None = None) -> Iterator[Server]:
    """A server with a new data directory under `folder`, whose files it may read."""
    with TemporaryDirectory(dir=folder, prefix="server-") as home:
        server = Server(binary, Path(home), memory_mib, folder)
        try:
            yield server
        finally:
            server.kill()
