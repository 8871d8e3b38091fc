"""Two writers of one query: a copy, a restored backup, a name used again, a silent broker."""

import shutil
from pathlib import Path

from faults.broker import ImpatientKafka, silenced
from faults.crashes import create, verify
from faults.load import TableLoad
from faults.server import FaultyServer
from harness.kafka import Broker, Topic
from harness.process import Server
from harness.waiting import wait_for

COPY = "CREATE QUERY copy AS INSERT INTO sink SELECT n FROM source"


def start_copy(server: Server, sink: Topic, *options: str) -> None:
    server.run(
        "CREATE TABLE source (n INT)", f"CREATE TABLE sink (n INT) {sink.options(*options)}", COPY
    )
    write(server, 1)


def write(server: Server, n: int) -> None:
    server.run(f"INSERT INTO source VALUES ({n})", "FLUSH")


def written(sink: Topic) -> list[int]:
    return [record["n"] for record in sink.records()]


def failure(server: Server, query: str = "copy") -> str:
    return str(server.wait_for_status(query, status="failed")["error"])


def test_of_two_copies_one_is_fenced_and_stays_out(tmp_path: Path, kafka: Broker) -> None:
    sink = kafka.topic()
    with FaultyServer(tmp_path / "first") as first:
        start_copy(first, sink)
        first.stop()
        shutil.copytree(first.data_dir, tmp_path / "second" / "data")
        first.start()
        first.run("FLUSH")
        with FaultyServer(tmp_path / "second") as second:
            write(second, 2)
            first.insert("source", (3,))
            assert "another writer has taken over" in failure(first)

            # Both have now prepared an epoch after the one that they share.
            first.crash()
            assert "another writer's progress" in failure(first)
            second.crash()
            write(second, 4)
            assert second.status("copy")["rows_out"] == 3
    assert written(sink) == [1, 2, 4]


def test_restored_query_whose_sink_is_ahead_lets_the_user_choose(
    tmp_path: Path, kafka: Broker
) -> None:
    sink = kafka.topic()
    with FaultyServer(tmp_path) as server:
        start_copy(server, sink)
        assert "nothing to force" in server.refusal("ALTER QUERY copy RESUME FORCE")
        server.run("BACKUP TO 'level'")
        server.restore("level")
        server.run("ALTER QUERY copy PAUSE", "INSERT INTO source VALUES (2)", "BACKUP TO 'behind'")
        server.run("ALTER QUERY copy RESUME", "FLUSH")

        server.restore("behind")
        server.run("ALTER QUERY copy RESUME")
        assert "the sink is ahead of the backup" in failure(server)
        server.crash()
        assert "RESUME FORCE" in failure(server)
        assert written(sink) == [1, 2]

        server.run("ALTER QUERY copy RESUME FORCE", "FLUSH")
        server.crash()
        write(server, 3)
    assert written(sink) == [1, 2, 2, 3]


def test_restored_query_that_cannot_ask_its_sink_says_so(tmp_path: Path, kafka: Broker) -> None:
    sink = kafka.topic()
    with FaultyServer(tmp_path) as server:
        start_copy(server, sink, "delivery = 'at_least_once'")
        server.run(
            "CREATE QUERY batches AS SELECT n FROM source EMIT APPEND",
            "CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM source",
            "BACKUP TO 'backup'",
        )
        server.restore("backup")
        server.crash()
        for query in ("copy", "batches"):
            assert "restored from a backup" in failure(server, query)
            server.run(f"ALTER QUERY {query} RESUME FORCE")
        server.crash()
        write(server, 2)
        assert server.value("SELECT * FROM total") == 3
    assert written(sink) == [1, 2]


def test_batch_numbers_that_a_restore_forgot_are_never_used_again(tmp_path: Path) -> None:
    def last_batch() -> int:
        with server.stream("SUBSCRIBE total") as stream:
            return stream.batch().number

    with FaultyServer(tmp_path) as server:
        server.run("CREATE TABLE source (n INT)")
        server.run("CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM source")
        write(server, 1)
        kept = last_batch()
        server.run("BACKUP TO 'backup'")
        forgotten: list[int] = []
        for n in (2, 3, 4):
            write(server, n)
            assert last_batch() > max(forgotten, default=kept)
            for number in forgotten:
                server.refusal(f"SUBSCRIBE total AFTER {number}")
            with server.stream(f"SUBSCRIBE total AFTER {kept}") as stream:
                assert sorted(row[0] for row in stream.take(2)) == [1, 1 + n]
            forgotten.append(last_batch())
            with server.stream(f"SUBSCRIBE total AFTER {last_batch()}") as stream:
                write(server, 10)
                assert sorted(row[0] for row in stream.take(2)) == [1 + n, 11 + n]
            server.restore("backup")


def test_query_made_again_is_a_stranger_to_the_old_one(tmp_path: Path, kafka: Broker) -> None:
    sink = kafka.topic()
    with FaultyServer(tmp_path) as server:
        start_copy(server, sink)
        write(server, 2)
        server.run("DROP QUERY copy", COPY, "FLUSH")
        server.crash()
        write(server, 3)
        assert server.status("copy")["rows_in"] == 3
    assert written(sink) == [1, 2, 1, 2, 3]


def test_broker_silent_past_the_transaction_timeout(tmp_path: Path, kafka: Broker) -> None:
    load, sink = TableLoad(), ImpatientKafka(kafka)
    with FaultyServer(tmp_path) as server:
        create(server, load, [sink])
        load.feed(server)
        with silenced(kafka):
            load.feed(server)
            wait_for(lambda: server.status(sink.name)["status"] != "running")
            assert server.status(sink.name)["status"] == "retrying"
            load.feed(server)
        server.wait_for_status(sink.name, status="running")
        verify(server, load, [sink])
