"""A real S3 server, SeaweedFS, on loopback."""

import json
import os
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pyarrow import fs

from harness.kafka import free_ports
from harness.process import ROOT
from harness.waiting import wait_for

ACCESS_KEY, SECRET_KEY = "rillway", "not-much-of-a-secret"
PORT_FLAGS = [
    f"-{service}.port{kind}"
    for service in ("s3", "master", "volume", "filer")
    for kind in ("", ".grpc")
]


class S3Server:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.ports = free_ports(len(PORT_FLAGS))
        self.port = self.ports[0]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        # Otherwise the AWS client in pyarrow may look for a cloud's metadata service.
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        self.client = fs.S3FileSystem(
            access_key=ACCESS_KEY,
            secret_key=SECRET_KEY,
            region="us-east-1",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )

    def __enter__(self) -> Self:
        self.directory.mkdir(exist_ok=True)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        weed = subprocess.check_output([ROOT / "scripts" / "seaweedfs"], text=True).strip()
        keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
        identities = [
            {"name": "tests", "credentials": [keys], "actions": ["Admin"]},
            {"name": "anonymous", "actions": ["Read:public", "List:public"]},
        ]
        (self.directory / "s3.json").write_text(json.dumps({"identities": identities}))
        with open(self.directory / "log", "w") as log:
            self.process = subprocess.Popen(
                [
                    *(weed, "server", "-ip=127.0.0.1", "-dir=.", "-master.telemetry=false"),
                    *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.peers=none"),
                    *("-volume.max=200", "-master.volumeSizeLimitMB=256"),
                    *("-volume.minFreeSpace=64MiB", "-s3.localSocket=s3.sock"),
                    "-filer.localSocket=filer.sock",
                    *(f"{flag}={port}" for flag, port in zip(PORT_FLAGS, self.ports, strict=True)),
                ],
                cwd=self.directory,
                stdout=log,
                stderr=log,
            )
        try:
            wait_for(self.takes_writes)
        except BaseException:
            self.stop()
            raise

    def takes_writes(self) -> bool:
        assert self.process.poll() is None, (self.directory / "log").read_text()
        try:
            self.client.create_dir("public")
            self.client.create_dir("private")
            Folder(self, "private").put("ready", b"yes")
        except OSError:
            return False
        return True

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def folder(self, bucket: str = "private") -> "Folder":
        return Folder(self, f"{bucket}/{uuid.uuid4().hex[:8]}")

    def options(self, path: str, *more: str, secret_key: str = SECRET_KEY) -> str:
        """The WITH clause of a table at `path`, which starts with a bucket."""
        keys = f"accessKey = '{ACCESS_KEY}', secretKey = '{secret_key}'"
        place = f"connector = 'files', path = 's3://{path}', endpoint = '{self.endpoint}'"
        return f"WITH ({', '.join([place, keys, *more])})"


@dataclass
class Folder:
    server: S3Server
    path: str

    def options(self, *more: str) -> str:
        return self.server.options(self.path, *more)

    def put(self, name: str, content: bytes) -> None:
        with self.server.client.open_output_stream(f"{self.path}/{name}", compression=None) as out:
            out.write(content)

    def names(self) -> list[str]:
        everything = fs.FileSelector(self.path, recursive=True, allow_not_found=True)
        found = self.server.client.get_file_info(everything)
        return sorted(file.path.removeprefix(f"{self.path}/") for file in found if file.is_file)
