"""Hosts on a private network that a test can cut. Each is a network namespace.

The bridge is in a namespace too, so nothing here touches the machine's own network.
"""

import ctypes
import os
import socket
import subprocess
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from harness.relay import Relay

SUBNET = "10.74.55"
# From Linux's headers.
CLONE_NEWNET, ETH_P_ALL, SO_RCVBUFFORCE = 0x40000000, 3, 33

# Packets are dropped as they arrive, so that the sender gets no error.
RULES = """
table ip partition {
    set cut { type ipv4_addr; }
    chain input { type filter hook input priority 0; ip saddr @cut drop; }
}
"""


def _run(*command: str, stdin: str = "") -> None:
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, f"{' '.join(command)} (which needs root): {result.stderr}"


def _ip(namespace: str, *commands: str) -> None:
    _run("ip", "-netns", namespace, "-batch", "-", stdin="\n".join(commands) + "\n")


class Host:
    def __init__(self, namespace: str, address: str) -> None:
        self.address = address
        self.path = f"/run/netns/{namespace}"
        self.launcher = ("nsenter", f"--net={self.path}")
        # A socket stays in the namespace of the thread that made it.
        self.resident = ThreadPoolExecutor(1, initializer=self._move_in)

    def _move_in(self) -> None:
        with open(self.path) as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), self.path)

    def new_socket(self, *kind: int) -> socket.socket:
        return self.resident.submit(lambda: socket.socket(*kind)).result()

    def nft(self, script: str) -> None:
        _run(*self.launcher, "nft", "--file", "-", stdin=script)

    @contextmanager
    def captured(self) -> Iterator[bytearray]:
        """The packets on its link during the block, which are there once that has ended."""
        packets = bytearray()
        with self.new_socket(socket.AF_PACKET, socket.SOCK_RAW) as tap:
            tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
            tap.bind(("eth0", ETH_P_ALL))
            yield packets
            with suppress(BlockingIOError):
                while True:
                    packets += tap.recv(1 << 17, socket.MSG_DONTWAIT)


class Network:
    """Each host finds `services`, which are ports of the machine's loopback, on its own."""

    def __init__(self, size: int, services: Sequence[int] = ()) -> None:
        name = f"rillway-{uuid.uuid4().hex[:8]}"
        with ExitStack() as self.made:
            self.switch = self._namespace(f"{name}-switch")
            _ip(self.switch, "link add name switch type bridge", "link set dev switch up")
            self.hosts = [self._host(f"{name}-{n}", n, services) for n in range(1, size + 1)]
            self.made = self.made.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.made.close()

    def _namespace(self, name: str) -> str:
        _run("ip", "netns", "add", name)
        self.made.callback(_run, "ip", "netns", "delete", name)
        return name

    def _host(self, name: str, number: int, services: Sequence[int]) -> Host:
        host = Host(self._namespace(name), f"{SUBNET}.{number}")
        self.made.enter_context(host.resident)
        _ip(
            self.switch,
            f"link add name port{number} type veth peer name eth0 netns {name}",
            f"link set dev port{number} master switch up",
        )
        _ip(
            name,
            f"address add {host.address}/24 dev eth0",
            "link set dev eth0 up",
            "link set dev lo up",
        )
        host.nft(RULES)
        for port in services:
            self.made.enter_context(Relay(("127.0.0.1", port), port, near=host.new_socket))
        return host

    def publish(self, host: Host, port: int) -> str:
        """An address on the machine's loopback that leads to a host's port, across any cut."""
        relay = self.made.enter_context(Relay((host.address, port), far=host.new_socket))
        return f"127.0.0.1:{relay.port}"

    @contextmanager
    def cut(self, host: Host, *others: Host) -> Iterator[None]:
        """Nothing passes between `host` and `others`, which are all the rest by default."""

        def change(verb: str) -> None:
            for other in others or [each for each in self.hosts if each is not host]:
                host.nft(f"{verb} element ip partition cut {{ {other.address} }}\n")
                other.nft(f"{verb} element ip partition cut {{ {host.address} }}\n")

        change("add")
        try:
            yield
        finally:
            change("delete")
