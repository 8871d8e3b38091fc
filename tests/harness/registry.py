"""Apicurio's schema registry, run by scripts/registry, and Confluent's serializers on it."""

import http.client
import json
import ssl
import subprocess
import threading
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import confluent_kafka
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

from harness.kafka import Topic, free_ports
from harness.process import ROOT
from harness.waiting import PATIENCE_SECONDS, wait_for

API = "/apis/ccompat/v6"

# googleapis-common-protos puts its .proto files here.
SITE_PACKAGES = Path(confluent_kafka.__file__).parents[1]


def record(name: str, /, **fields: Any) -> dict[str, Any]:
    """An Avro record. A field is its type, or a tuple of that and its other attributes."""
    described = {
        key: kind if isinstance(kind, tuple) else (kind, {}) for key, kind in fields.items()
    }
    listed = [{"name": key, "type": kind} | more for key, (kind, more) in described.items()]
    return {"type": "record", "name": name, "fields": listed}


class Protos:
    """Message classes, compiled by Google's protoc. The sources stay in `folder`."""

    def __init__(self, folder: Path, **sources: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, source in sources.items():
            syntax = "" if source.lstrip().startswith("syntax") else 'syntax = "proto3";\n'
            (folder / f"{name}.proto").write_text(syntax + source)
        self.descriptor_set = folder / "all.desc"
        includes = [
            folder,
            files("grpc_tools") / "_proto",
            SITE_PACKAGES,
        ]
        arguments = [f"--descriptor_set_out={self.descriptor_set}", "--include_imports"]
        arguments += [f"-I{path}" for path in includes] + [f"{name}.proto" for name in sources]
        assert protoc.main(["protoc", *arguments]) == 0
        self.pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(
            self.descriptor_set.read_bytes()
        ).file:
            self.pool.AddSerializedFile(file.SerializeToString())

    def __getitem__(self, name: str) -> Any:
        return message_factory.GetMessageClass(self.pool.FindMessageTypeByName(name))


class Registry:
    def __init__(self, log: Path) -> None:
        [self.port] = free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}{API}"
        self.option = f"'schema.registry.url' = '{self.url}'"
        script = str(ROOT / "scripts" / "registry")
        subprocess.run([script, "fetch"], check=True)
        with open(log, "w") as output:
            command = [script, "run", str(self.port)]
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            assert self.process.poll() is None, "the registry ended"
            try:
                return self.request("GET", f"{API}/subjects")[0] == 200
            except ConnectionError:
                return False

        wait_for(is_ready)

    def request(self, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        try:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def client(self) -> SchemaRegistryClient:
        return SchemaRegistryClient({"url": self.url})

    def avro(
        self, topic: Topic, schema: Any, values: Iterable[Any], key: bool = False
    ) -> list[Any]:
        """Registers `schema` for the topic, and gives the record of each value."""
        text = schema if isinstance(schema, Schema) else json.dumps(schema)
        serialize = AvroSerializer(self.client(), text, conf=BY_TOPIC)
        return [serialize(value, context(topic, key)) for value in values]

    def protobuf(self, topic: Topic, *messages: Any) -> list[Any]:
        serialize = ProtobufSerializer(type(messages[0]), self.client(), BY_TOPIC)
        return [serialize(message, context(topic)) for message in messages]

    def read_avro(self, topic: Topic, key: bool = False) -> list[Any]:
        deserialize = AvroDeserializer(self.client(), conf=BY_TOPIC)
        records = [message.key() if key else message.value() for message in topic.messages()]
        return [deserialize(data, context(topic, key)) for data in records]


BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


def context(topic: Topic, key: bool = False) -> SerializationContext:
    return SerializationContext(topic.name, MessageField.KEY if key else MessageField.VALUE)


class Front(ThreadingHTTPServer):
    """A proxy before the registry, which can ask for credentials and TLS, and can break down."""

    def __init__(
        self,
        registry: Registry,
        authorization: str | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.registry = registry
        self.authorization = authorization
        # While this is set, it is the status of every answer. Zero hangs up.
        self.fault: int | None = None
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}{API}"
        self.option = f"'schema.registry.url' = '{self.url}'"
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Forwarder(BaseHTTPRequestHandler):
    server: Front

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.fault == 0:
            return
        if self.server.fault:
            status, answer = self.server.fault, b"<html>Something else</html>"
        elif self.headers.get("Authorization") != self.server.authorization:
            status, answer = 401, b'{"error_code": 401, "message": "Unauthorized"}'
        else:
            status, answer = self.server.registry.request(self.command, self.path, body or None)
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_POST = do_GET

    def log_message(self, *_: Any) -> None:
        pass
