"""Who may join a cluster, and where its queries then run."""

import json
import socket
import struct
from pathlib import Path

import pytest

from faults.keyed import VIEWS, create_views, feed_and_check
from harness.cluster import KEY_GROUPS, Cluster, NetworkCluster, Worker, blind_to
from harness.kafka import free_ports
from harness.metrics import samples, worker_metric
from harness.network import Network
from harness.process import BINARY, Program, Server, rillway
from harness.secured import FULL, READ_ONLY, SecuredServer
from harness.waiting import PATIENCE_SECONDS, wait_for, wait_until_equal

WORDS = "CREATE TABLE words (word STRING)"
COUNTS = "SELECT word, count(*) AS n FROM words GROUP BY word"


def refusal(home: Path, *arguments: object, program: Program = (BINARY,)) -> str:
    ended = rillway("worker", "--data-dir", "refused", *arguments, cwd=home, program=program)
    assert (ended.returncode, ended.stdout) == (1, ""), ended.stderr
    return ended.stderr


def logged_refusal(server: Server, cause: str) -> str:
    def lines() -> list[str]:
        logged = server.serve.stderr().splitlines()
        return [line for line in logged if "refused a worker" in line and cause in line]

    return wait_for(lines)[0]


def test_a_single_server_is_its_own_one_worker(server: Server) -> None:
    server.run(WORDS, f"CREATE MATERIALIZED VIEW v AS {COUNTS}", "FLUSH")
    listed = server.table("SELECT * FROM rillway.workers")
    assert [(column.name, str(column.type)) for column in listed.schema] == [
        *(("id", "int64"), ("address", "string"), ("status", "string")),
        *(("key_groups", "int64"), ("threads", "int64"), ("error", "string")),
    ]
    assert server.rows("SELECT * FROM rillway.workers") == [
        (0, server.address, "running", KEY_GROUPS, 2, None)
    ]


def test_a_server_with_no_store_takes_no_worker(server: Server) -> None:
    assert "--checkpoint-store" in refusal(server.home, "--join", server.address)
    assert "127.0.0.1" in logged_refusal(server, "--checkpoint-store")


def test_a_worker_needs_a_full_token(tmp_path: Path) -> None:
    with SecuredServer(tmp_path, RILLWAY_CHECKPOINT_STORE=(tmp_path / "store").as_uri()) as server:
        joining = "--join", server.address, "--tls-ca", server.certificate
        for token, cause in [
            (["--token", "mistyped-4c1d"], "the token is wrong"),
            ([], "needs a token"),
            (["--token", READ_ONLY], "read-only"),
        ]:
            assert cause in refusal(tmp_path, *joining, *token)
            assert "127.0.0.1" in logged_refusal(server, cause)
        assert "mistyped-4c1d" not in server.serve.stderr()
        assert server.value("SELECT count(*) FROM rillway.workers") == 1

        (tmp_path / "token").write_text(f"{FULL}\n")
        worker = Worker(tmp_path / "worker", [BINARY], *joining, "--token-file", tmp_path / "token")
        with worker.command:
            joined = worker.wait_until_joined()
            assert worker.command.stdout() == f"joined {server.address} as worker {joined}\n"
            worker.stop()


def test_a_worker_of_another_version_is_refused_by_name(tmp_path: Path) -> None:
    version = rillway("--version", cwd=tmp_path).stdout.split()[1]
    hello = json.dumps({"version": "0.0.1"}).encode()
    with Cluster(tmp_path, threads=[1]) as cluster:
        with (
            socket.create_connection((cluster.host, cluster.port), PATIENCE_SECONDS) as link,
            link.makefile("rb") as answer,
        ):
            link.sendall(b"\0rillway" + struct.pack("<I", len(hello)) + hello)
            [length] = struct.unpack("<I", answer.read(4))
            message = json.loads(answer.read(length))["Err"]
        assert "0.0.1" in message and version in message
        assert "127.0.0.1" in logged_refusal(cluster, "0.0.1")
        assert cluster.value("SELECT count(*) FROM rillway.workers") == 1


def test_a_worker_waits_for_its_coordinator(tmp_path: Path) -> None:
    with Cluster(tmp_path, threads=[1]) as cluster:
        cluster.stop()
        listen = f"127.0.0.1:{free_ports(1)[0]}"
        worker = cluster.add_worker(2, "--listen", listen, "--memory", "256MiB")
        cluster.start()
        joined = worker.wait_until_joined()
        row = cluster.wait_for_processes(2)[1]
        assert (row["id"], row["address"], row["threads"]) == (joined, listen, 2)
        cluster.restart()
        wait_for(lambda: len(worker.joins()) == 2)

        cluster.stop()
        worker.stop()


def test_running_queries_move_onto_a_new_worker(tmp_path: Path) -> None:
    with Cluster(tmp_path, threads=[1]) as cluster:
        create_views(cluster)
        for processes in (2, 3):
            cluster.add_worker()
            cluster.wait_until_spread(processes)
            feed_and_check(cluster)
        assert "retrying" not in cluster.serve.stderr()

        cluster.members[0].stop()
        cluster.wait_until_spread(2)
        feed_and_check(cluster)


def test_a_worker_that_lacks_the_shared_folder_is_kept_out(tmp_path: Path) -> None:
    with Cluster(tmp_path, (1, 1), launchers=[(), (), blind_to(tmp_path / "store")]) as cluster:
        create_views(cluster)
        cluster.wait_until_spread()
        cluster.add_worker()
        [unfit] = wait_for(lambda: cluster.processes("lost"))
        assert "share it between the machines" in unfit["error"]
        feed_and_check(cluster)
        assert cluster.is_spread(2)


def test_unequal_processes_in_the_table_the_metrics_and_the_overview(tmp_path: Path) -> None:
    threads = [2, 1, 3]
    with Cluster(tmp_path, threads) as cluster:
        create_views(cluster)
        cluster.wait_until_spread()
        feed_and_check(cluster)
        for shares in cluster.placement().values():
            assert shares == pytest.approx([KEY_GROUPS * n / sum(threads) for n in threads], abs=3)
        wait_for(cluster.exchanged_bytes, all)

        rows = cluster.processes()
        assert [row["id"] for row in rows] == [0, *(each.joins()[-1] for each in cluster.members)]
        assert [row["threads"] for row in rows] == threads
        assert sum(row["key_groups"] for row in rows) == KEY_GROUPS * len(VIEWS)
        assert worker_metric(cluster, "up") == {row["id"]: 1 for row in rows}
        for name in ("key_groups", "threads"):
            assert worker_metric(cluster, name) == {row["id"]: row[name] for row in rows}
        labels = [each.labels for each in samples(cluster) if "worker" in each.labels]
        assert {(int(each["worker"]), each["address"]) for each in labels} == {
            (row["id"], row["address"]) for row in rows
        }
        for row, shown in zip(rows, cluster.overview()["workers"], strict=True):
            assert row.items() <= shown.items() and shown["exchanged_bytes"] > 0
            assert sum(query["key_groups"] for query in shown["queries"]) == row["key_groups"]


def test_parallelism_shares_workers_out_by_threads(tmp_path: Path) -> None:
    with Cluster(tmp_path, threads=[2, 1, 3]) as cluster:
        cluster.run(
            WORDS,
            f"CREATE MATERIALIZED VIEW one WITH (parallelism = 1) AS {COUNTS}",
            f"CREATE QUERY two WITH (parallelism = 2) AS {COUNTS} EMIT UPDATE",
            f"CREATE MATERIALIZED VIEW four WITH (parallelism = 4) AS {COUNTS}",
        )
        expected = {"one": [256], "two": [128, 128], "four": [64, 64, 128]}
        wait_until_equal(cluster.placement, expected)
        assert cluster.processes()[0]["key_groups"] == 256 + 128 + 64

        cluster.run("ALTER QUERY one PAUSE", "ALTER QUERY two PAUSE")
        wait_until_equal(lambda: [row["key_groups"] for row in cluster.processes()], [64, 64, 128])


def test_streams_bounded_queries_and_sockets_stay_on_the_coordinator(cluster: Cluster) -> None:
    cluster.run(WORDS, "INSERT INTO words VALUES ('a'), ('b'), ('a')")
    assert sorted(cluster.rows(COUNTS)) == [("a", 2), ("b", 1)]
    with cluster.stream(f"{COUNTS} EMIT COMPLETE") as stream:
        assert sorted(stream.batch().rows) == [("a", 2), ("b", 1)]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_SECONDS)
        place = f"host = '127.0.0.1', port = {listener.getsockname()[1]}"
        cluster.run(
            f"CREATE TABLE lines WITH (connector = 'socket', {place})",
            "CREATE MATERIALIZED VIEW v AS SELECT value, count(*) FROM lines GROUP BY value",
        )
        with listener.accept()[0] as connection:
            connection.sendall(b"a\na\n")
            wait_until_equal(lambda: cluster.rows("SELECT * FROM v"), [("a", 2)])
            assert [row["key_groups"] for row in cluster.processes()] == [KEY_GROUPS, 0, 0]
    assert not any(cluster.exchanged_bytes())


@pytest.mark.parametrize("tls", [True, False], ids=["tls", "insecure"])
def test_links_off_loopback_are_encrypted_unless_told_not_to_be(tmp_path: Path, tls: bool) -> None:
    marker = "plain-for-all-to-see"
    with (
        Network(3) as network,
        network.hosts[1].captured() as packets,
        NetworkCluster(tmp_path, network, tls) as cluster,
    ):
        addresses = [row["address"].rpartition(":")[0] for row in cluster.processes()]
        assert addresses == [host.address for host in network.hosts]
        # The second grouping sends rows from each worker to the other.
        regrouped = (
            f"SELECT reverse(word) AS back, max(word) FROM ({COUNTS}) WHERE n > 0 GROUP BY 1"
        )
        cluster.run(WORDS, f"CREATE MATERIALIZED VIEW v AS {regrouped}")
        cluster.wait_until_spread()
        cluster.insert("words", *((f"{marker}-{n}",) for n in range(500)))
        cluster.run("FLUSH")
        assert cluster.value("SELECT count(*) FROM v") == 500

        joining = "--join", f"{cluster.host}:{cluster.port}"
        for too_little in ([], ["--token", FULL]):
            refused = refusal(tmp_path, *joining, *too_little, program=cluster.program(1))
            assert "--insecure" in refused
    assert len(packets) > 100 * len(marker)
    assert (marker.encode() in packets) == (not tls)
    assert FULL.encode() not in packets
