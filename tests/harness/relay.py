"""Carries TCP connections from one port to another."""

import socket
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Self

Address = tuple[str, int]
NewSocket = Callable[[], socket.socket]


def _hang_up(*ends: socket.socket) -> None:
    """Unlike `close`, this wakes the threads that wait on them."""
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def _pump(source: socket.socket, sink: socket.socket) -> None:
    try:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        _hang_up(source, sink)


class Relay:
    """Listens on loopback while it is entered. `near` and `far` make each side's sockets."""

    def __init__(
        self,
        target: Address,
        port: int = 0,
        near: NewSocket = socket.socket,
        far: NewSocket = socket.socket,
    ) -> None:
        self.target, self.port, self.near, self.far = target, port, near, far
        self.callers: set[socket.socket] = set()

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self) -> None:
        self.listener = self.near()
        self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.listener.bind(("127.0.0.1", self.port))
        self.listener.listen()
        self.port = self.listener.getsockname()[1]
        self.accepting = Thread(target=self._accept, daemon=True)
        self.accepting.start()

    def close(self) -> None:
        """Breaks every connection, and refuses new ones until it is opened again."""
        _hang_up(self.listener)
        self.accepting.join()
        self.listener.close()
        _hang_up(*self.callers.copy())

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                caller, _ = self.listener.accept()
                self.callers.add(caller)
                Thread(target=self._carry, args=(caller, self.far()), daemon=True).start()

    def _carry(self, caller: socket.socket, callee: socket.socket) -> None:
        with caller, callee, suppress(OSError):
            callee.connect(self.target)
            answers = Thread(target=_pump, args=(callee, caller), daemon=True)
            answers.start()
            _pump(caller, callee)
            answers.join()
        self.callers.discard(caller)
