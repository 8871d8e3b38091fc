"""The Cosmos DB change feed and sink. Tests that take `service` need the local server."""

import os

import pytest

from harness.cosmos import KEY, Account, local_service
from harness.process import ROOT, rillway
from harness.waiting import wait_for, wait_until_equal

COLUMNS = "(id STRING, city STRING, n INT)"
EVERY_VERSION = ", 'changeFeed.mode' = 'AllVersionsAndDeletes'"


@pytest.fixture
def service():
    with local_service() as service:
        yield service


@pytest.fixture
def local(service):
    return Account(service.endpoint, KEY)


@pytest.fixture
def account(local):
    endpoint = os.environ.get("RILLWAY_TEST_COSMOS_ENDPOINT")
    account = Account(endpoint, os.environ["RILLWAY_TEST_COSMOS_KEY"]) if endpoint else local
    yield account
    account.request("DELETE", f"dbs/{account.database}")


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


def test_bounded_reads_from_the_beginning_or_a_time(account, server):
    create(server, account, "t")
    account.put("t", *orders(range(30)), {"id": "000", "city": "city 0", "n": 100})
    assert server.rows("SELECT count(*), sum(n) FROM t") == [(30, 535)]
    for start, count in ("2020-01-01T00:00:00Z", 30), ("2099-01-01T00:00:00Z", 0):
        sql = f"SELECT count(*) FROM t WITH ('changeFeed.startFrom' = '{start}')"
        assert server.value(sql) == count


def test_all_versions_are_a_changing_table(account, server):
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


def test_splits_throttling_and_kills_lose_and_repeat_nothing(service, local, server):
    create(server, local, "t", more=", 'changeFeed.itemCountPerTriggerHint' = '6'")
    create(server, local, "copied")
    server.run(
        "CREATE MATERIALIZED VIEW seen AS SELECT n FROM t",
        "CREATE QUERY q AS INSERT INTO copied SELECT * FROM t",
    )
    for round, range_id in enumerate(["0", "2", "1"]):
        local.put("t", *orders(range(round * 40, round * 40 + 20)))
        wait_for(lambda first=round * 40: server.value("SELECT count(*) FROM seen") > first)
        service.split("t", range_id)
        local.put("t", *orders(range(round * 40 + 20, round * 40 + 40)))
        service.throttle = 12
        wait_until_equal(lambda: service.throttle, 0)
        server.crash()
    server.run("FLUSH")
    assert sorted(server.rows("SELECT n FROM seen")) == [(n,) for n in range(120)]
    assert local.documents("copied") == orders(range(120))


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


def test_mistakes_are_named(account, server):
    create(server, account, "t")
    good = account.options("t")
    for options, cause in [
        (good.replace(account.key, "d3Jvbmc="), "check accountKey"),
        (account.options("absent"), "check database and container"),
        (account.options("t", f"{EVERY_VERSION}, 'changeFeed.startFrom' = 'Beginning'"), "'Now'"),
        (account.options("t", ", 'changeFeed.startFrom' = 'soon'"), "ISO 8601"),
    ]:
        with pytest.raises(Exception, match=cause):
            server.run(f"CREATE TABLE wrong {options}")
    assert account.key not in str(server.rows("SHOW CREATE t"))

    server.run("CREATE MATERIALIZED VIEW v AS SELECT n FROM t", "ALTER QUERY v PAUSE")
    account.drop("t")
    account.create("t")
    server.run("ALTER QUERY v RESUME")
    assert "made again" in wait_for(lambda: server.status("v")["error"])
