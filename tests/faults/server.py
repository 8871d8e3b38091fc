"""A server whose failpoints a test can arm. They exist only in a debug build."""

import os
import resource
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.process import Background, Server, rillway
from harness.waiting import PATIENCE_SECONDS, wait_for


class FaultyServer(Server):
    def __init__(self, home: Path, workers: int = 2, memory: str = "1GiB") -> None:
        self.failpoints = home / "failpoints"
        self.failpoints.mkdir(parents=True, exist_ok=True)
        self.memory = memory
        super().__init__(home, workers)

    def spawn(self, **options: Any) -> Background:
        settings = {"RILLWAY_FAILPOINTS": str(self.failpoints), "RILLWAY_MEMORY": self.memory}
        # Python ignores SIGXFSZ, so that under `writes_failing` a write fails and kills nothing.
        serve = super().spawn(env=os.environ | settings, restore_signals=False, **options)
        resource.prlimit(serve.process.pid, resource.RLIMIT_CORE, (0, 0))
        return serve

    def arm(self, failpoint: str, action: str) -> None:
        (self.failpoints / failpoint).write_text(action)

    @contextmanager
    def failing(self, failpoint: str, action: str) -> Iterator[None]:
        self.arm(failpoint, action)
        yield
        (self.failpoints / failpoint).unlink()

    @contextmanager
    def writes_failing(self) -> Iterator[None]:
        """The kernel refuses the server's every write to a file."""
        pid = self.serve.process.pid
        before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, before[1]))
        yield
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)

    def restore(self, backup: str) -> None:
        """Starts again on a data directory made from this folder of its home."""
        self.stop()
        shutil.rmtree(self.data_dir)
        restored = rillway("restore", backup, "--data-dir", self.data_dir, cwd=self.home)
        assert restored.returncode == 0, restored.stderr
        self.start()

    def wait_for_crash(self) -> None:
        assert self.serve.process.wait(PATIENCE_SECONDS) == -signal.SIGABRT, self.serve.stderr()
        self.kill()

    def forget_panic(self) -> None:
        """Waits for a panic that the test has caused, which would otherwise fail it."""
        wait_for(lambda: "panicked at" in self.serve.stderr())
        log = self.serve.logs / "stderr"
        log.write_text(log.read_text().replace("panicked at", "failpoint  ", 1))

    def memory_mib(self, measure: str = "VmRSS") -> float:
        """`VmHWM` is the peak."""
        lines = Path(f"/proc/{self.serve.process.pid}/status").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith(measure)) / 1024
