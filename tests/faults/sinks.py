"""Where the query over `peaks` writes, and how a reader gets its rows back."""

import re
from abc import ABC, abstractmethod

from harness.database import Database, table_name
from harness.files import duckdb_rows, files
from harness.kafka import Broker
from harness.process import Server
from harness.values import Row

LOCAL_STAGES = ("commit.begun", "commit.stored", "recover.rolled_back")
DELIVERY_STAGES = ("deliver.before", "deliver.after", *LOCAL_STAGES)
TRANSACTION_STAGES = (
    *("commit.prepared", "commit.sent", "publish.before", "publish.after", "recover.fenced"),
    *LOCAL_STAGES,
)
ROLL_STAGES = ("roll.staged_one", "roll.recorded", "roll.marked", "roll.published_one")


class Sink(ABC):
    """A table outside the server, with the columns `ends`, `device`, `n` and `total`."""

    name = "publish"
    """Of the query. Sinks that are tested together differ in it."""
    mode = "APPEND"
    """In any other mode the table has the key (ends, device), and shows open windows too."""
    exactly_once = True
    stages: tuple[str, ...] = TRANSACTION_STAGES
    """The failpoints that its commits and recoveries pass."""

    def options(self) -> str:
        """The table's WITH clause."""
        return ""

    def create(self, server: Server) -> None:
        key = "" if self.mode in ("APPEND", "COMPLETE") else ", PRIMARY KEY (ends, device)"
        server.run(
            f"CREATE TABLE {self.name}_out (ends BIGINT, device INT, n BIGINT, total BIGINT{key})"
            f" {self.options()}",
            f"CREATE QUERY {self.name} AS INSERT INTO {self.name}_out SELECT * FROM peaks"
            f" EMIT {self.mode}",
        )

    @abstractmethod
    def rows(self, server: Server) -> list[Row]:
        """All that a reader sees now, in any order."""


class Kafka(Sink):
    name = "to_kafka"

    def __init__(self, broker: Broker) -> None:
        self.topic = broker.topic(2)

    def options(self) -> str:
        return self.topic.options()

    def rows(self, server: Server) -> list[Row]:
        return [tuple(record.values()) for record in self.topic.records()]


class KafkaAtLeastOnce(Kafka):
    name = "to_kafka_at_least_once"
    exactly_once = False
    stages = DELIVERY_STAGES

    def options(self) -> str:
        return self.topic.options("delivery = 'at_least_once'")


class Files(Sink):
    stages = (*TRANSACTION_STAGES, *ROLL_STAGES)

    def __init__(self, format: str, *options: str, partitioned: bool = False) -> None:
        self.name, self.format = f"to_{format}", format
        self.clause = "PARTITIONED BY (device) " * partitioned + files(self.name, format, *options)

    def options(self) -> str:
        return self.clause

    def rows(self, server: Server) -> list[Row]:
        return duckdb_rows(server.home / self.name, self.format, "ends, device, n, total")


class DatabaseSink(Sink):
    def __init__(self, database: Database, mode: str) -> None:
        self.database, self.mode, self.table = database, mode, table_name()
        self.name = f"to_{database.name}_{mode.lower()}"

    def options(self) -> str:
        return self.database.options(dbtable=self.table)

    def rows(self, server: Server) -> list[Row]:
        return self.database.rows(f"SELECT * FROM {self.table}")


class Console(Sink):
    name = "to_console"
    exactly_once = False
    stages = DELIVERY_STAGES

    def options(self) -> str:
        return "WITH (connector = 'console')"

    def rows(self, server: Server) -> list[Row]:
        # Only a line with its end counts, since a kill can cut one short.
        lines = re.compile(r"^\W*(\d+)[^\w\n]+(\d+)[^\w\n]+(\d+)[^\w\n]+(\d+)[^\w\n]*\n", re.M)
        printed = (log.read_text() for log in server.home.glob("output-*/stdout"))
        return [tuple(map(int, row)) for text in printed for row in lines.findall(text)]


class InnerTable(Sink):
    name = "to_table"
    stages = LOCAL_STAGES

    def rows(self, server: Server) -> list[Row]:
        return server.rows(f"SELECT * FROM {self.name}_out")


class View(Sink):
    name = "to_view"
    mode = "CHANGES"
    stages = LOCAL_STAGES

    def create(self, server: Server) -> None:
        server.run(f"CREATE MATERIALIZED VIEW {self.name} AS SELECT * FROM peaks")

    def rows(self, server: Server) -> list[Row]:
        return server.rows(f"SELECT * FROM {self.name}")


class Subscriber(Sink):
    """A query with no sink. Its client acknowledges all but the last batch that it has read."""

    name = "to_subscriber"
    stages = LOCAL_STAGES

    def __init__(self) -> None:
        self.acknowledged: list[Row] = []
        self.seen: dict[int, list[Row]] = {}

    def create(self, server: Server) -> None:
        server.run(f"CREATE QUERY {self.name} AS SELECT * FROM peaks EMIT APPEND")

    def rows(self, server: Server) -> list[Row]:
        committed = server.status(self.name)["rows_out"]
        last: list[Row] = []
        number = through = None
        with server.stream(f"SUBSCRIBE {self.name}") as stream:
            while len(self.acknowledged) + len(last) < committed:
                batch = stream.batch()
                assert self.seen.setdefault(batch.number, batch.rows) == batch.rows
                self.acknowledged += last
                last = [row[:4] for row in batch.rows]
                through, number = number, batch.number
        if through is not None:
            server.run(f"ACK {self.name} {through}")
        return self.acknowledged + last
