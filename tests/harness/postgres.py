"""A real PostgreSQL server."""

from typing import Any

import psycopg

from harness.database import ACCOUNT, Database


class Postgres(Database):
    name = "postgres"
    connector = "postgres"
    scheme = "jdbc:postgresql"

    @property
    def uri(self) -> str:
        """For psql and other libpq clients."""
        return f"postgresql://{ACCOUNT}:{ACCOUNT}@127.0.0.1:{self.port}/{ACCOUNT}"

    def connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self.uri, autocommit=True, options="-c timezone=UTC")
