"""What the real PostgreSQL and MariaDB servers, run by scripts/database, have in common."""

import shutil
import subprocess
import tempfile
import uuid
from abc import ABC, abstractmethod
from contextlib import closing
from pathlib import Path
from typing import Any, ClassVar, Self

from harness.kafka import free_ports
from harness.process import ROOT
from harness.values import Row

# The user, its password and its database.
ACCOUNT = "rillway"


def table_name() -> str:
    """A name that no other test uses on the shared server."""
    return f"t_{uuid.uuid4().hex[:8]}"


class Database(ABC):
    name: ClassVar[str]
    connector: ClassVar[str]
    scheme: ClassVar[str]

    def __init__(self) -> None:
        # pytest's own folders are closed to the user that the server runs as.
        self.directory = Path(tempfile.mkdtemp(prefix=f"rillway-{self.name}-"))
        self.authority = self.directory / "ca.pem"
        [self.port] = free_ports(1)
        self.url = f"{self.scheme}://127.0.0.1:{self.port}/{ACCOUNT}"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.directory)

    def _script(self, command: str) -> None:
        place = ["--dir", str(self.directory), "--port", str(self.port)]
        subprocess.run([ROOT / "scripts" / "database", self.name, command, *place], check=True)

    def start(self) -> None:
        self._script("start")

    def kill(self) -> None:
        self._script("kill")

    @abstractmethod
    def connect(self) -> Any:
        """A DB-API connection that commits each statement, in UTC, with names in double quotes."""

    def run(self, *statements: str) -> None:
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)

    def rows(self, sql: str) -> list[Row]:
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())

    def tables(self, prefix: str) -> list[str]:
        found = self.rows("SELECT table_name FROM information_schema.tables")
        return sorted(str(name) for (name,) in found if str(name).startswith(prefix))

    def options(self, **given: str) -> str:
        """The WITH clause of a table or connection on this server."""
        usual = {"connector": self.connector, "url": self.url, "user": ACCOUNT, "password": ACCOUNT}
        quoted = {key: value.replace("'", "''") for key, value in (usual | given).items()}
        return "WITH ({})".format(", ".join(f"{key} = '{value}'" for key, value in quoted.items()))
