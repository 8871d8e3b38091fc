"""`rillway sql` in a terminal, with an emulator that keeps what is on the screen."""

import os
from typing import Self

import pexpect
import pyte

from harness.process import BINARY, Server
from harness.waiting import PATIENCE_SECONDS

ROWS, COLUMNS = 24, 200


class Repl:
    def __init__(self, server: Server) -> None:
        self.history = server.home / "history"
        self.screen = pyte.Screen(COLUMNS, ROWS)
        self.emulator = pyte.Stream(self.screen)
        self.terminal = pexpect.spawn(
            str(BINARY),
            ["sql", "--connect", server.address],
            env=os.environ | {"TERM": "xterm", "RILLWAY_HISTORY": str(self.history)},
            dimensions=(ROWS, COLUMNS),
            encoding="utf-8",
            timeout=PATIENCE_SECONDS,
        )
        self.terminal.logfile_read = self
        self.until_prompt()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.terminal.close(force=True)
        print(self.text())  # pytest shows this beside a failure.

    def write(self, output: str) -> None:
        self.emulator.feed(output)

    def flush(self) -> None:
        pass

    def lines(self) -> list[str]:
        return self.text().splitlines()

    def text(self) -> str:
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def until(self, text: str) -> str:
        self.terminal.expect_exact(text)
        return str(self.terminal.before)

    def until_shown(self, text: str) -> None:
        while text not in self.text():
            self.terminal.expect(".+")

    def until_prompt(self) -> str:
        """The editor turns bracketed paste on when it starts to read, and off when it is done."""
        return self.until("\x1b[?2004h")

    def start(self, keys: str) -> None:
        self.terminal.send(keys + "\r")
        self.until("\x1b[?2004l")

    def run(self, keys: str) -> str:
        self.start(keys)
        return self.until_prompt()

    def interrupt(self) -> None:
        self.terminal.sendintr()
        self.until_prompt()
        self.until("rillway> ")
