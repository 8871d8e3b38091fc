"""A broker that also listens with TLS, SASL PLAIN and SCRAM."""

from pathlib import Path

from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from harness.kafka import Broker, free_ports
from harness.secured import make_certificate

USER, PASSWORD = "ada", "correct-horse"
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
MODULES = "org.apache.kafka.common.security"


class SecureBroker(Broker):
    """Its `SSL` listener needs the client's certificate."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        protocols = ["SSL", "SASL_PLAINTEXT", "SASL_SSL"]
        self.port, self.controller_port, *ports = free_ports(2 + len(protocols))
        self.address = f"127.0.0.1:{self.port}"
        self.addresses = {"PLAINTEXT": self.address} | {
            protocol: f"127.0.0.1:{port}" for protocol, port in zip(protocols, ports, strict=True)
        }
        self.certificate, key = make_certificate(directory, "broker")
        self.client_certificate, self.client_key = make_certificate(directory, "client")
        keystore = directory / "keystore.pem"
        keystore.write_text(key.read_text() + self.certificate.read_text())
        listeners = ",".join(f"{name}://{address}" for name, address in self.addresses.items())
        self.properties = {
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{self.controller_port}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in self.addresses)]
            ),
            "num.network.threads": 1,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.client_certificate,
            "ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(MECHANISMS),
        }
        plain = f'{MODULES}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        scram = f"{MODULES}.scram.ScramLoginModule required;"
        for protocol in protocols[1:]:
            for mechanism in MECHANISMS:
                name = f"listener.name.{protocol}.{mechanism}.sasl.jaas.config".lower()
                self.properties[name] = plain if mechanism == "PLAIN" else scram

    def start(self) -> None:
        super().start()
        admin = AdminClient(self.settings())
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            credential = ScramCredentialInfo(mechanism, 4096)
            upsertion = UserScramCredentialUpsertion(USER, credential, PASSWORD.encode())
            admin.alter_user_scram_credentials([upsertion])[USER].result()
