"""Checkpoint stores."""

import os
from abc import ABC, abstractmethod
from pathlib import Path

from harness.s3 import ACCESS_KEY, SECRET_KEY, S3Server


class Store(ABC):
    url: str
    environment: dict[str, str]
    """What the coordinator needs to reach it."""

    @abstractmethod
    def names(self) -> list[str]: ...

    def objects(self) -> set[str]:
        """Those of queries, which are under `<cluster>/<query>/`."""
        return {name for name in self.names() if name.count("/") >= 2}


class FolderStore(Store):
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.url, self.environment = folder, str(folder), {}

    def names(self) -> list[str]:
        # Unlike `rglob`, this passes over a folder that is removed under it.
        found = (Path(parent, name) for parent, _, names in os.walk(self.folder) for name in names)
        return [str(path.relative_to(self.folder)) for path in found]


class S3Store(Store):
    """`endpoint` is another way to the server. The keys go in the environment, or in the URL."""

    def __init__(
        self, s3: S3Server, endpoint: str | None = None, keys_in_url: bool = False
    ) -> None:
        self.folder = s3.folder()
        self.url, endpoint = f"s3://{self.folder.path}", endpoint or s3.endpoint
        self.environment = {"AWS_REGION": "us-east-1"}
        if keys_in_url:
            self.url += f"?endpoint={endpoint}&accessKey={ACCESS_KEY}&secretKey={SECRET_KEY}"
        else:
            self.environment |= {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_ACCESS_KEY_ID": ACCESS_KEY,
                "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            }

    def names(self) -> list[str]:
        return self.folder.names()
