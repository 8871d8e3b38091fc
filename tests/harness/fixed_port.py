"""A server that clients can find again after a restart."""

from pathlib import Path
from typing import Any

from harness.kafka import free_ports
from harness.process import Background, Server


class FixedPortServer(Server):
    def __init__(self, home: Path) -> None:
        [self.port] = free_ports(1)
        super().__init__(home, workers=2)

    def spawn(self, **options: Any) -> Background:
        return Background(
            *("serve", "--data-dir", self.data_dir, "--listen", f"127.0.0.1:{self.port}"),
            *("--workers", self.workers),
            cwd=self.home,
            **options,
        )
