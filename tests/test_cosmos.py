"""The Cosmos DB change feed and sink.

`account` is on the SDK's emulator, and `full_account` on the mock. Both are on the real account if
RILLWAY_TEST_COSMOS_ENDPOINT and RILLWAY_TEST_COSMOS_KEY name one.
"""

import os
from contextlib import contextmanager

import pytest

from faults.crashes import survives_each_stage, survives_kills
from faults.server import FaultyServer
from faults.sinks import TRANSACTION_STAGES, Sink
from harness.cosmos import KEY, Account
from harness.cosmos_emulator import Emulator
from harness.cosmos_mock import Mock
from harness.process import ROOT, rillway
from harness.waiting import wait_for, wait_until_equal

COLUMNS = "(id STRING, city STRING, n INT)"
# Partition keys in each half of the mock's hashes.
FIRST_HALF, SECOND_HALF = "Lima", "Oslo"
EVERY_VERSION = ", 'changeFeed.mode' = 'AllVersionsAndDeletes'"


@pytest.fixture
def emulator():
    with Emulator() as emulator:
        yield emulator


@pytest.fixture
def mock():
    with Mock() as mock:
        yield mock


@contextmanager
def real_account_or(request, local):
    if endpoint := os.environ.get("RILLWAY_TEST_COSMOS_ENDPOINT"):
        account = Account(endpoint, os.environ["RILLWAY_TEST_COSMOS_KEY"])
    else:
        account = Account(request.getfixturevalue(local).endpoint, KEY)
    yield account
    account.request("DELETE", f"dbs/{account.database}")


@pytest.fixture
def account(request):
    with real_account_or(request, "emulator") as account:
        yield account


@pytest.fixture
def full_account(request):
    with real_account_or(request, "mock") as account:
        yield account


def orders(numbers):
    return [{"id": f"{n:03}", "city": f"city {n % 7}", "n": n} for n in numbers]


def create(server, account, *names, more="", columns=COLUMNS):
    for name in names:
        account.create(name)
        server.run(f"CREATE TABLE {name} {columns} {account.options(name, more)}")


def test_the_example_copies_a_container_across_a_restart(account, tmp_path, monkeypatch):
    script = (ROOT / "sql-examples" / "cosmos_copy.sql").read_text()
    script = script.replace("https://localhost:8081/", account.endpoint)
    (tmp_path / "copy.sql").write_text(script.replace("'shop'\n", f"'{account.database}'\n"))
    monkeypatch.setenv("RILLWAY_SECRET_COSMOS_KEY", account.key)
    account.create("orders")
    account.create("archive")
    nested = {"id": "x", "city": "Zürich", "lines": [{"price": 0.1, "note": None}]}
    for documents in [*orders(range(20)), nested], [*orders([20]), nested | {"paid": True}]:
        account.put("orders", *documents)
        result = rillway("run", "copy.sql", "--data-dir", "data", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        assert account.documents("archive") == account.documents("orders")
    (tmp_path / "copy.sql").write_text("SELECT rows_in FROM rillway.queries")
    result = rillway("run", "copy.sql", "--data-dir", "data", "--format", "csv", cwd=tmp_path)
    assert result.stdout.split() == ["rows_in", "23"]


def test_now_is_fixed_at_create_and_containers_share_a_query(account, server):
    create(server, account, "east", "west", more=", 'changeFeed.startFrom' = 'Now'")
    account.put("east", *orders([1]))
    server.run(
        "CREATE MATERIALIZED VIEW v AS SELECT n FROM east UNION ALL SELECT n FROM west",
        "ALTER QUERY v PAUSE",
    )
    account.put("east", *orders(range(2, 9)))
    account.put("west", *orders([9]))
    server.crash()
    server.run("ALTER QUERY v RESUME", "FLUSH")
    assert sorted(server.rows("SELECT n FROM v")) == [(n,) for n in range(2, 10)]


def test_a_bounded_read_has_the_last_versions(account, server):
    create(server, account, "t")
    account.put("t", *orders(range(30)), {"id": "000", "city": "city 0", "n": 100})
    assert server.rows("SELECT count(*), sum(n) FROM t") == [(30, 535)]


def test_a_read_from_a_time(full_account, server):
    create(server, full_account, "t")
    full_account.put("t", *orders(range(30)))
    for start, count in ("2020-01-01T00:00:00Z", 30), ("2099-01-01T00:00:00Z", 0):
        sql = f"SELECT count(*) FROM t WITH ('changeFeed.startFrom' = '{start}')"
        assert server.value(sql) == count


def test_all_versions_are_a_changing_table(full_account, server):
    account = full_account
    create(server, account, "t", more=EVERY_VERSION)
    create(server, account, "mirror", columns=COLUMNS.replace(")", ", PRIMARY KEY (id, city))"))
    server.run(
        "CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n) FROM t",
        "CREATE QUERY q AS INSERT INTO mirror SELECT * FROM t",
    )
    account.put("t", *orders(range(5)), {"id": "004", "city": "elsewhere", "n": 50})
    server.run("FLUSH")
    server.crash()
    account.put("t", {"id": "001", "city": "city 1", "n": 10})
    account.delete("t", "city 4", "004")
    server.run("FLUSH")
    assert server.rows("SELECT * FROM total") == [(5, 65)]
    assert account.documents("mirror") == account.documents("t")


def test_splits_throttling_and_kills_lose_and_repeat_nothing(emulator, server):
    local = Account(emulator.endpoint, KEY)
    create(server, local, "t", more=", 'changeFeed.itemCountPerTriggerHint' = '6'")
    create(server, local, "copied")
    server.run(
        "CREATE MATERIALIZED VIEW seen AS SELECT n FROM t",
        "CREATE QUERY q AS INSERT INTO copied SELECT * FROM t",
    )
    for round, range_id in enumerate([0, 4, 1]):
        local.put("t", *orders(range(round * 40, round * 40 + 20)))
        wait_for(lambda first=round * 40: server.value("SELECT count(*) FROM seen") > first)
        emulator.split(local.database, "t", range_id)
        local.put("t", *orders(range(round * 40 + 20, round * 40 + 40)))
        emulator.throttle(12)
        wait_until_equal(emulator.throttled, 12 * (round + 1))
        server.crash()
    server.run("FLUSH")
    assert sorted(server.rows("SELECT n FROM seen")) == [(n,) for n in range(120)]
    assert local.documents("copied") == orders(range(120))


def test_a_backlog_is_not_late_after_a_split(mock, server):
    local = Account(mock.endpoint, KEY)
    timed = ", ts AS timestamp_seconds(n), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)"
    pages = ", 'changeFeed.itemCountPerTriggerHint' = '4'"
    create(server, local, "t", columns=COLUMNS.replace(")", timed), more=pages)
    mock.merge("t", "0", "1")
    server.run(
        "CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM t GROUP BY window(ts, '1 second')",
        "ALTER QUERY v PAUSE",
    )
    # The first half of the keys has a long backlog, and the second only one, younger change.
    local.put("t", *({"id": str(n), "city": FIRST_HALF, "n": n} for n in range(40)))
    local.put("t", {"id": "40", "city": SECOND_HALF, "n": 40})
    mock.split("t", "2")
    server.run("ALTER QUERY v RESUME", "FLUSH")
    assert (server.value("SELECT sum(n) FROM v"), server.status("v")["rows_late"]) == (41, 0)


def test_flush_reads_every_part_of_a_range_that_was_split_and_merged(mock, server):
    local = Account(mock.endpoint, KEY)
    create(server, local, "t", more=", 'changeFeed.itemCountPerTriggerHint' = '4'")
    mock.merge("t", "0", "1")
    server.run("CREATE MATERIALIZED VIEW v AS SELECT n FROM t")
    mock.split("t", "2")
    server.run("FLUSH")
    for round, city in enumerate([FIRST_HALF, SECOND_HALF]):
        server.run("ALTER QUERY v PAUSE")
        if round == 0:
            mock.merge("t", "3", "4")
        local.put("t", *({"id": str(n), "city": city, "n": round * 40 + n} for n in range(40)))
        server.crash()
        server.run("ALTER QUERY v RESUME", "FLUSH")
        assert sorted(server.rows("SELECT n FROM v")) == [(n,) for n in range(round * 40 + 40)]


def test_writes_wait_for_the_containers_throughput(emulator, server):
    local = Account(emulator.endpoint, KEY)
    local.create("t", request_units=400)
    server.run(
        f"CREATE TABLE t {COLUMNS} {local.options('t')}",
        "INSERT INTO t SELECT CAST(id AS STRING), 'x', 1 FROM range(60)",
    )
    assert len(local.documents("t")) == 60
    assert emulator.throttled() > 0


def test_long_throttling_is_waited_out(emulator, server):
    create(server, Account(emulator.endpoint, KEY), "t")
    emulator.throttle(40)
    server.run("INSERT INTO t VALUES ('a', 'x', 1)")
    assert emulator.throttled() == 40
    assert server.rows("SELECT * FROM t") == [("a", "x", 1)]


class CosmosSink(Sink):
    stages = (*TRANSACTION_STAGES, "cosmos.stored")

    def __init__(self, account, mode="APPEND", strategy="ItemOverwrite"):
        self.account, self.mode, self.strategy = account, mode, strategy
        self.name = f"to_cosmos_{mode}_{strategy}".lower()

    def create(self, server):
        key = "" if self.mode == "APPEND" else ", PRIMARY KEY (id, city)"
        columns = f"(id STRING, city INT, ends BIGINT, n BIGINT, total BIGINT{key})"
        options = self.account.options(self.name, f", 'write.strategy' = '{self.strategy}'")
        self.account.create(self.name)
        server.run(
            f"CREATE TABLE {self.name}_out {columns} {options}",
            f"CREATE QUERY {self.name} AS INSERT INTO {self.name}_out"
            f" SELECT CAST(ends AS STRING), device, ends, n, total FROM peaks EMIT {self.mode}",
        )

    def rows(self, server):
        documents = self.account.documents(self.name)
        return [(each["ends"], each["city"], each["n"], each["total"]) for each in documents]


def test_kills(account, tmp_path):
    appending = CosmosSink(account, strategy="ItemAppend")
    sinks = CosmosSink(account), CosmosSink(account, "CHANGES"), appending
    survives_kills(tmp_path, *sinks)


def test_crash_at_each_stage(account, tmp_path):
    survives_each_stage(tmp_path, CosmosSink(account))


@pytest.mark.parametrize("stage", ["cosmos.stored", "commit.sent"])
def test_a_result_that_is_gone_after_a_crash_leaves_no_document(account, tmp_path, stage):
    with FaultyServer(tmp_path) as server:
        create(server, account, "t")
        create(server, account, "ones", columns=COLUMNS.replace(")", ", PRIMARY KEY (id, city))"))
        server.run(
            f"CREATE TABLE keyed {COLUMNS[:-1]}, PRIMARY KEY (id, city)) {account.options('t')}",
            "CREATE QUERY q AS INSERT INTO ones SELECT * FROM keyed WHERE n = 1",
            "FLUSH",
        )
        server.arm(stage, "crash")
        account.put("t", {"id": "a", "city": "x", "n": 1})
        server.wait_for_crash()
        account.put("t", {"id": "a", "city": "x", "n": 2})
        server.start()
        server.run("FLUSH")
        assert server.status("q")["rows_out"] == 2
        assert account.documents("ones") == []


def test_write_strategies(account, server):
    create(server, account, "t")
    for name in "Append", "Delete":
        options = account.options("t", f", 'write.strategy' = 'Item{name}'")
        server.run(f"CREATE TABLE t_{name} {COLUMNS} {options}")
    server.run(
        "INSERT INTO t VALUES ('a', 'x', 1), ('b', 'x', 2), ('a', 'x', 3), ('e', NULL, 9)",
        "INSERT INTO t_append VALUES ('a', 'x', 4), ('c', 'y', 5), ('c', 'y', 6)",
        "INSERT INTO t_delete VALUES ('b', 'x', NULL), ('never there', 'x', NULL)",
    )
    assert [(d["id"], d["n"]) for d in account.documents("t")] == [("a", 3), ("c", 5), ("e", 9)]


def test_bad_documents_follow_on_error(account, server):
    create(server, account, "t")
    create(server, account, "notes", columns="(id STRING, city STRING, note STRING)")
    account.put("t", *orders([1, 2, 3]), {"id": "odd", "city": "x", "n": "many"})
    server.run(
        "CREATE QUERY q WITH (on_error = 'dead_letter') AS INSERT INTO notes "
        "SELECT IF(n = 2, 'a/b', id), city, repeat('x', IF(n = 3, 3000000, 1)) FROM t",
        "FLUSH",
    )
    assert [document["id"] for document in account.documents("notes")] == ["001"]
    rejected = str(server.rows("SELECT position, reason FROM rillway.rejected_rows"))
    assert server.status("q")["rows_rejected"] == 3
    assert all(part in rejected for part in ['["x","odd"] at LSN', "needs an id", "too large"])


def test_a_wrong_key_is_named(full_account, server):
    full_account.create("t")
    options = full_account.options("t").replace(full_account.key, "d3Jvbmc=")
    with pytest.raises(Exception, match="check accountKey"):
        server.run(f"CREATE TABLE t {options}")


def test_mistakes_are_named(account, server):
    create(server, account, "t")
    for options, cause in [
        (account.options("absent"), "check database and container"),
        (account.options("t", f"{EVERY_VERSION}, 'changeFeed.startFrom' = 'Beginning'"), "'Now'"),
        (account.options("t", ", 'changeFeed.startFrom' = 'soon'"), "ISO 8601"),
    ]:
        with pytest.raises(Exception, match=cause):
            server.run(f"CREATE TABLE wrong {options}")
    assert account.key not in str(server.rows("SHOW CREATE t"))


@pytest.mark.parametrize("state", ["paused", "running"])
def test_a_container_that_is_made_again_fails_its_query(account, server, state):
    create(server, account, "t")
    account.put("t", *orders(range(9)))
    server.run("CREATE MATERIALIZED VIEW v AS SELECT n FROM t", "FLUSH")
    if state == "paused":
        server.run("ALTER QUERY v PAUSE")
    account.drop("t")
    account.create("t")
    account.put("t", *orders([20]))
    if state == "paused":
        server.run("ALTER QUERY v RESUME")
    # A poll may fall between the deletion and the creation.
    error = wait_for(lambda: server.status("v")["error"])
    assert "made again" in error or (state == "running" and "check database and" in error)

    server.run("CREATE MATERIALIZED VIEW w AS SELECT n FROM t", "FLUSH w")
    server.crash()
    account.put("t", *orders([21]))
    server.run("FLUSH w")
    assert sorted(server.rows("SELECT n FROM w")) == [(20,), (21,)]
