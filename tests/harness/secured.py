"""A server with tokens and TLS, and plain HTTP to any server."""

import http.client
import os
import ssl
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from pyarrow import flight

from harness.client import Client
from harness.process import Server
from harness.waiting import PATIENCE_SECONDS

FULL, READ_ONLY = "full-6f1c9a0b", "reader-27d4e8"


def bearer(token: str) -> dict[str, str]:
    return {"authorization": f"Bearer {token}"}


def make_certificate(
    folder: Path, name: str, *more: object, addresses: Sequence[str] = ("127.0.0.1",)
) -> tuple[Path, Path]:
    """A certificate and its key. It is self-signed, unless `more` names a signer."""
    names = ",".join([*(f"IP:{address}" for address in addresses), "DNS:streams.test"])
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = (
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-nodes", "-subj", f"/CN={name}", "-keyout", key, "-out", certificate),
        *("-addext", f"subjectAltName={names}", *more),
    )
    subprocess.run([str(word) for word in command], check=True, capture_output=True)
    return certificate, key


def secure(client: Client, address: str, certificate: Path, token: str | None) -> Client:
    """Connects `client` again, by TLS."""
    client.flight.close()
    client.flight = flight.connect(f"grpc+tls://{address}", tls_root_certs=certificate.read_bytes())
    headers = [(b"authorization", f"Bearer {token}".encode())] if token else []
    client.options = flight.FlightCallOptions(timeout=PATIENCE_SECONDS, headers=headers)
    return client


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str


def fetch(
    server: Server, path: str, headers: dict[str, str] | None = None, body: bytes | None = None
) -> Answer:
    connection = http.client.HTTPConnection(server.address, timeout=PATIENCE_SECONDS)
    if server.certificate:
        trust = ssl.create_default_context(cafile=server.certificate)
        connection = http.client.HTTPSConnection(
            server.address, timeout=PATIENCE_SECONDS, context=trust
        )
    try:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())
    finally:
        connection.close()


class SecuredServer(Server):
    """Takes its flags from the environment. Its own client has the full token."""

    certificate: Path

    def __init__(self, home: Path, **environment: str) -> None:
        self.certificate, key = make_certificate(home, "server")
        (home / "readers").write_text(f"another-reader\n{READ_ONLY}\n")
        self.environment = {
            "RILLWAY_TOKEN": FULL,
            "RILLWAY_READ_TOKEN_FILE": "readers",
            "RILLWAY_TLS_CERT": str(self.certificate),
            "RILLWAY_TLS_KEY": str(key),
        } | environment
        super().__init__(home, workers=2)

    def start(self) -> None:
        with mock.patch.dict(os.environ, self.environment):
            super().start()
        secure(self, self.address, self.certificate, FULL)

    def client(self, token: str | None) -> Client:
        return secure(Client(self.address), self.address, self.certificate, token)
