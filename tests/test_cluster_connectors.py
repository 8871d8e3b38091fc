"""Sources that are read, and sinks that are encoded, on every process of a cluster."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from random import Random

from faults.crashes import create, verify
from faults.load import TableLoad
from faults.sinks import DatabaseSink, Files, InnerTable, Subscriber
from harness.cluster import Cluster, blind_to
from harness.cosmos import KEY, Account
from harness.cosmos_mock import Mock
from harness.files import files, visible, write
from harness.kafka import Broker
from harness.postgres import Postgres
from harness.values import at
from harness.waiting import wait_for

TEXT_BYTES = 2000
# Each text crosses to the process of its key. Next to nothing else does.
DISTINCT_TEXTS = (
    "CREATE MATERIALIZED VIEW v AS"
    " SELECT count(*), sum(n) FROM (SELECT count(*) AS n FROM texts GROUP BY text)"
)


def texts(numbers: Iterable[int]) -> list[dict[str, str]]:
    return [{"text": Random(n).randbytes(TEXT_BYTES // 2).hex()} for n in numbers]


def assert_workers_read(cluster: Cluster, count: int, workers: Iterable[int] = (1, 2)) -> None:
    """A process that reads a quarter of the texts sends a sixth of them on."""
    cluster.run("FLUSH")
    assert cluster.rows("SELECT * FROM v") == [(count, count)]
    assert cluster.status("v")["rows_in"] == count
    least = count * TEXT_BYTES / 25
    wait_for(cluster.exchanged_bytes, lambda sent: all(sent[n] > least for n in workers))


def test_kafka_partitions_are_divided(cluster: Cluster, kafka: Broker) -> None:
    topic = kafka.topic(3)
    cluster.run(f"CREATE TABLE texts (text STRING) {topic.options()}", DISTINCT_TEXTS)
    cluster.wait_until_spread()
    for partition in range(3):
        topic.send(texts(range(partition, 600, 3)), partition)
    assert_workers_read(cluster, 600)

    topic.grow(4)
    topic.send(texts(range(600, 610)), partition=3)
    assert_workers_read(cluster, 610)


def test_files_are_lent_to_the_workers_that_can_see_them(tmp_path: Path) -> None:
    folder, count = tmp_path / "texts", 6000
    for part in range(12):
        lines = (json.dumps(row) + "\n" for row in texts(range(part, count, 12)))
        write(folder / f"{part}.json", "".join(lines))
    with Cluster(tmp_path, launchers=[(), (), blind_to(folder)]) as cluster:
        cluster.run(f"CREATE TABLE texts (text STRING) {files('texts', 'json')}", DISTINCT_TEXTS)
        assert_workers_read(cluster, count, workers=[1])
        cluster.wait_until_spread()


def test_cosmos_ranges_are_divided_and_only_the_coordinator_has_the_secret(tmp_path: Path) -> None:
    with Mock() as mock, Cluster(tmp_path, environment={"RILLWAY_SECRET_COSMOS": KEY}) as cluster:
        account = Account(mock.endpoint, KEY)
        account.create("texts")
        mock.split("texts", "0")
        options = account.options("texts").replace(f"'{KEY}'", "SECRET cosmos")
        cluster.run(f"CREATE TABLE texts (text STRING) {options}", DISTINCT_TEXTS)
        cluster.wait_until_spread()
        rows = texts(range(220))
        documents = [row | {"id": str(n), "city": f"city {n}"} for n, row in enumerate(rows)]
        account.put("texts", *documents[:200])
        assert_workers_read(cluster, 200)

        mock.split("texts", "1")
        account.put("texts", *documents[200:])
        assert_workers_read(cluster, 220)
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in written if KEY.encode() in path.read_bytes()]


def test_late_and_rejected_rows_are_whole_wherever_they_were_read(
    cluster: Cluster, kafka: Broker
) -> None:
    topic, keys = kafka.topic(3), range(20)
    options = topic.options("on_error = 'dead_letter'")
    cluster.run(
        f"CREATE TABLE t (ts TIMESTAMP, k INT, note STRING, WATERMARK FOR ts AS ts) {options}",
        "CREATE MATERIALIZED VIEW v AS"
        " SELECT k, count(*) AS n FROM t GROUP BY window(ts, '10 seconds'), k",
    )
    cluster.wait_until_spread()
    for partition in range(3):
        topic.send([{"ts": at(100), "k": 0}], partition)
    cluster.run("FLUSH")
    # Each partition has every key, so most rows are judged by a process that did not read them.
    for partition in range(3):
        late = [{"ts": at(1), "k": k, "note": f"late {partition} {k}"} for k in keys]
        timeless = {"k": 1, "note": f"timeless {partition}"}
        topic.send([*late, timeless, b"{broken %d" % partition], partition)
    cluster.run("FLUSH")

    def position(partition: int, offset: int) -> str:
        return f"topic {topic.name}, partition {partition}, offset {offset}"

    def notes(table: str) -> list[tuple[str, str]]:
        rows = cluster.rows(f"SELECT position, row FROM rillway.{table} WHERE row IS NOT NULL")
        return sorted((where, json.loads(row)["note"]) for where, row in rows)

    assert notes("late_rows") == sorted(
        (position(p, 1 + k), f"late {p} {k}") for p in range(3) for k in keys
    )
    assert notes("rejected_rows") == [(position(p, 21), f"timeless {p}") for p in range(3)]
    broken = cluster.rows("SELECT position, raw FROM rillway.rejected_rows WHERE row IS NULL")
    assert sorted(broken) == [(position(p, 22), (b"{broken %d" % p).hex()) for p in range(3)]
    status = cluster.status("v")
    assert (status["rows_in"], status["rows_late"], status["rows_rejected"]) == (69, 60, 6)
    assert cluster.rows("SELECT * FROM v") == [(0, 3)]


def test_a_bad_record_on_any_process_stops_the_query_until_it_is_skipped(
    cluster: Cluster, kafka: Broker
) -> None:
    topic = kafka.topic(3)
    cluster.run(
        f"CREATE TABLE t (n INT) {topic.options()}",
        "CREATE MATERIALIZED VIEW v AS SELECT n, 10 div n AS share FROM t",
    )
    for partition, bad in enumerate([b"{broken", {"n": 0}, b"{broken"]):
        cluster.wait_until_spread()
        topic.send([bad, {"n": partition + 1}], partition)
        error = cluster.wait_for_status("v", status="failed")["error"]
        assert f"partition {partition}, offset 0" in error
        cluster.run("ALTER QUERY v RESUME SKIP", "FLUSH")
    assert sorted(cluster.rows("SELECT * FROM v")) == [(1, 10), (2, 5), (3, 3)]
    assert cluster.status("v")["rows_rejected"] == 3


def test_kafka_rows_keep_their_topic_headers_and_order(cluster: Cluster, kafka: Broker) -> None:
    source, routes, count = kafka.topic(3), [kafka.topic(), kafka.topic()], 300
    cluster.run(
        f"CREATE TABLE source {source.options(json=False)}",
        f"CREATE TABLE routed {kafka.options()}",
        "CREATE QUERY q AS INSERT INTO routed SELECT key, value, headers, "
        f"IF(offset % 2 = 0, '{routes[0].name}', '{routes[1].name}') AS topic FROM source",
    )
    cluster.wait_until_spread()
    producer = kafka.producer()
    for n in range(count):
        for partition in range(3):
            key, headers = b"%d" % partition, [("n", b"%d" % n), ("empty", None)]
            producer.produce(source.name, b"%d" % n, key=key, partition=partition, headers=headers)
    producer.flush()
    cluster.run("FLUSH")
    for first, route in enumerate(routes):
        messages = route.messages()
        assert all(each.headers() == [("n", each.value()), ("empty", None)] for each in messages)
        for key in (b"0", b"1", b"2"):
            values = [int(each.value()) for each in messages if each.key() == key]
            assert values == list(range(first, count, 2))


def test_each_sink_gets_every_row_once_across_a_kill(cluster: Cluster, postgres: Postgres) -> None:
    load = TableLoad(200, 50)
    by_all, by_coordinator = Files("json", "rollSize = '8B'"), Files("parquet")
    databases = [DatabaseSink(postgres, mode) for mode in ("APPEND", "CHANGES")]
    sinks = [*databases, by_all, by_coordinator, InnerTable(), Subscriber()]
    create(cluster, load, sinks)
    cluster.wait_until_spread()
    load.feed(cluster)
    verify(cluster, load, sinks)

    def writers(sink: Files) -> set[str]:
        names = " ".join(path.name for path in visible(cluster.home / sink.name))
        return set(re.findall(r"part-\S+-w(\d+)-\d+\.", names))

    assert len(writers(by_all)) >= len(cluster.members)
    assert not writers(by_coordinator)

    load.feed(cluster)
    cluster.members[0].kill()
    load.feed(cluster)
    cluster.wait_until_spread()
    verify(cluster, load, sinks)


def test_workers_files_that_are_gone_before_their_roll_are_written_again(tmp_path: Path) -> None:
    failpoints = tmp_path / "failpoints"
    with Cluster(tmp_path, environment={"RILLWAY_FAILPOINTS": str(failpoints)}) as cluster:
        load, sink = TableLoad(200, 50), Files("json", "rollSize = '8B'")
        create(cluster, load, [sink])
        cluster.wait_until_spread()
        load.feed(cluster)
        verify(cluster, load, [sink])

        fault = write(failpoints / "roll.staged_one", "full")
        load.feed(cluster)
        cluster.wait_for_status(sink.name, status="retrying")
        cluster.kill()
        drafts = list((tmp_path / sink.name).glob("_rillway/_drafts-*/*"))
        assert drafts
        for path in [*drafts, fault]:
            path.unlink()
        cluster.start()
        verify(cluster, load, [sink])
