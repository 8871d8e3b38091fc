"""The rillway binary: commands that end, commands that keep running, and servers."""

import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from harness.client import Client
from harness.waiting import PATIENCE_SECONDS, wait_for

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
BINARY = Path(os.environ.get("RILLWAY_BINARY", TARGET / "debug" / "rillway")).resolve()


# The binary, after any command that sets the scene and then becomes it, such as `taskset`.
Program = Sequence[str | Path]


def rillway(
    *args: object, cwd: Path, stdin: str = "", program: Program = (BINARY,)
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*program, *map(str, args)],
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


def json_output(result: subprocess.CompletedProcess[str]) -> list[dict[str, Any]]:
    """The rows that a command with `--format json` printed. The command must have succeeded."""
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


class Background:
    """A command that runs until it is stopped. Its output goes to files, so it never blocks."""

    def __init__(
        self, *args: object, cwd: Path, program: Program = (BINARY,), **options: Any
    ) -> None:
        self.logs = Path(tempfile.mkdtemp(prefix="output-", dir=cwd))
        with open(self.logs / "stdout", "w") as stdout, open(self.logs / "stderr", "w") as stderr:
            self.process = subprocess.Popen(
                [*program, *map(str, args)],
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                **options,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)
        print(self.stderr(), end="")  # pytest shows this beside a failure.

    def stdout(self) -> str:
        return (self.logs / "stdout").read_text()

    def stderr(self) -> str:
        return (self.logs / "stderr").read_text()

    def wait_for_output(self, pattern: str) -> re.Match[str]:
        def search() -> re.Match[str] | None:
            ended = self.process.poll() is not None
            found = re.search(pattern, self.stdout())
            assert found or not ended, f"ended without printing {pattern!r}: {self.stderr()}"
            return found

        found = wait_for(search)
        assert found
        return found

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        return self.process.wait(PATIENCE_SECONDS)


class Server(Client):
    """`rillway serve` in a folder of its own, with a client that follows it across restarts."""

    binary = BINARY
    certificate: Path | None = None
    """Set if it serves TLS."""

    def __init__(self, home: Path, workers: int, *arguments: object) -> None:
        self.home = home
        self.data_dir = home / "data"
        self.workers = workers
        self.arguments = arguments
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def spawn(self, **options: Any) -> Background:
        """Starts the process, with these options for Popen, and does not wait for it."""
        return Background(
            *("serve", "--data-dir", self.data_dir, "--listen", "127.0.0.1:0"),
            *("--workers", self.workers, *self.arguments),
            cwd=self.home,
            **options,
        )

    def start(self) -> None:
        self.serve = self.spawn()
        try:
            address = self.serve.wait_for_output(r"listening on (\S+)\n")[1]
        except BaseException:
            self.serve.__exit__()
            raise
        self.connect(address)

    def connect(self, address: str) -> None:
        """Points the client at the server, which listens on `address`."""
        self.address = address
        super().__init__(address)

    def _end(self, how: signal.Signals) -> int:
        with self.serve:
            status = self.serve.stop(how)
        self.flight.close()
        assert "panicked at" not in self.serve.stderr()
        return status

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def stop(self) -> None:
        assert self._end(signal.SIGTERM) == 0

    def restart(self) -> None:
        self.stop()
        self.start()

    def crash(self) -> None:
        """`kill -9`, then a new start."""
        self.kill()
        self.start()
