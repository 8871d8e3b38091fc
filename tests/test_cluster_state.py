"""State that moves: between threads and processes, into the store, and into a backup."""

import re
import shutil
from pathlib import Path

from faults.keyed import VIEWS, check_views, create_views, feed, feed_and_check, rescale_views
from harness.cluster import Cluster
from harness.files import write
from harness.process import Server, rillway
from harness.relay import Relay
from harness.s3 import SECRET_KEY, S3Server
from harness.stores import FolderStore, S3Store
from harness.waiting import wait_for, wait_until_equal


def test_rescaling_a_cluster(cluster: Cluster) -> None:
    create_views(cluster)
    for processes in (1, 3, 2):
        feed(cluster)
        rescale_views(cluster, processes)
        cluster.wait_until_spread(processes)
        feed_and_check(cluster)
    cluster.crash()
    cluster.wait_until_spread(2)
    feed_and_check(cluster)


def test_rescaling_a_single_server(tmp_path: Path) -> None:
    with Server(tmp_path, workers=1) as server:
        create_views(server)
        server.workers = 3
        server.restart()
        feed_and_check(server)
        for threads in (1, 3, 2):
            rescale_views(server, threads)
            feed_and_check(server)


def test_a_single_servers_directory_becomes_a_clusters_and_back(tmp_path: Path) -> None:
    with Server(tmp_path, workers=2) as server:
        create_views(server)
    with Cluster(tmp_path) as cluster:
        cluster.wait_until_spread()
        feed_and_check(cluster)
        cluster.kill()
        for worker in cluster.members:
            worker.kill()

        store, cluster.store = cluster.store, None
        cluster.start()
        for view in VIEWS:
            assert "--checkpoint-store" in cluster.wait_for_status(view, status="failed")["error"]
        feed(cluster)

        cluster.store = store
        cluster.restart()
        for view in VIEWS:
            cluster.wait_for_status(view, status="running")
        cluster.wait_until_spread(1)
        feed_and_check(cluster)
    shutil.rmtree(tmp_path / "store")
    with Server(tmp_path, workers=2) as server:
        feed_and_check(server)


def test_a_backup_needs_neither_the_workers_nor_the_store(tmp_path: Path) -> None:
    with Cluster(tmp_path / "original") as cluster:
        create_views(cluster)
        cluster.wait_until_spread()
        feed(cluster)
        cluster.run("BACKUP TO 'backup'")
    backup = (cluster.home / "backup").rename(tmp_path / "backup")
    shutil.rmtree(cluster.home)

    def restored(name: str) -> Path:
        (tmp_path / name).mkdir()
        for command in (["check", backup], ["restore", backup, "--data-dir", f"{name}/data"]):
            ended = rillway(*command, cwd=tmp_path)
            assert ended.returncode == 0, ended.stdout + ended.stderr
        return tmp_path / name

    with Server(restored("single"), workers=2) as server:
        feed_and_check(server)
    with Cluster(restored("again")) as cluster:
        cluster.wait_until_spread()
        feed_and_check(cluster)


def test_a_store_that_is_down_makes_queries_wait(tmp_path: Path, s3: S3Server) -> None:
    def wait_for_complaints() -> None:
        def complaints() -> list[tuple[str, bool]]:
            rows = cluster.rows("SELECT status, error FROM rillway.queries")
            return [(status, "checkpoint store" in str(error)) for status, error in rows]

        wait_until_equal(complaints, [("retrying", True)] * len(VIEWS))

    with Relay(("127.0.0.1", s3.port)) as way:
        store = S3Store(s3, endpoint=f"http://127.0.0.1:{way.port}")
        with Cluster(tmp_path, store=store) as cluster:
            create_views(cluster)
            cluster.wait_until_spread()
            way.close()
            feed(cluster)
            wait_for_complaints()
            cluster.crash()
            feed(cluster)
            wait_for_complaints()

            way.open()
            cluster.wait_until_spread()
            check_views(cluster)


def test_the_store_is_swept_and_a_dropped_query_leaves_nothing(
    tmp_path: Path, s3: S3Server
) -> None:
    store = S3Store(s3, keys_in_url=True)
    with Cluster(tmp_path, store=store) as cluster:
        cluster.run(
            "CREATE TABLE t (k INT)",
            "CREATE MATERIALIZED VIEW v AS SELECT k, count(*) AS n FROM t GROUP BY k",
        )
        cluster.wait_until_spread()
        seen: set[str] = set()

        def swept_after_a_commit() -> set[str]:
            cluster.run("INSERT INTO t SELECT explode(sequence(1, 100))", "FLUSH")
            present = store.objects()
            seen.update(present)
            return seen - present

        wait_for(swept_after_a_commit)
        # The coordinator takes the workers' state from what the sweep has left.
        for worker in cluster.members:
            worker.kill()
        cluster.wait_until_spread(1)
        cluster.run("INSERT INTO t SELECT explode(sequence(1, 100))", "FLUSH")
        assert cluster.value("SELECT sum(n) FROM v") == cluster.value("SELECT count(*) FROM t")

        cluster.members[0].start()
        cluster.wait_until_spread(2)
        cluster.run("INSERT INTO t SELECT explode(sequence(1, 100))", "FLUSH")
        assert store.objects()
        cluster.run("DROP MATERIALIZED VIEW v")
        wait_until_equal(store.objects, set())
    assert not [log for log in tmp_path.rglob("stderr") if SECRET_KEY in log.read_text()]


def test_a_store_that_lacks_the_state_is_not_used(cluster: Cluster) -> None:
    """The workers have the state at hand, so only the coordinator can notice."""
    create_views(cluster)
    cluster.wait_until_spread()
    feed_and_check(cluster)
    store, cluster.store = cluster.store, FolderStore(cluster.home / "mistyped")
    cluster.restart()
    wait_for(
        lambda: cluster.rows("SELECT error FROM rillway.queries"),
        lambda errors: all("same --checkpoint-store" in str(error) for error in errors),
    )
    cluster.store = store
    cluster.restart()
    cluster.wait_until_spread()
    feed_and_check(cluster)


def test_attempts_that_never_commit_leave_nothing_in_the_store(tmp_path: Path) -> None:
    failpoints, store = tmp_path / "failpoints", FolderStore(tmp_path / "store")
    armed = "env", f"RILLWAY_FAILPOINTS={failpoints}"
    with Cluster(tmp_path, (1, 1), store=store, launchers=[(), armed]) as cluster:
        cluster.run(
            "CREATE TABLE t (k INT)",
            "CREATE MATERIALIZED VIEW v AS SELECT k, count(*) AS n FROM t GROUP BY k",
            "FLUSH",
        )
        cluster.wait_until_spread()
        before, seen = store.objects(), set[str]()
        fault = write(failpoints / "part.sealed", "full")
        cluster.run("INSERT INTO t SELECT explode(sequence(1, 100))")

        def swept() -> set[str]:
            # A file that is still being written has another name.
            present = {name for name in store.objects() if re.search(r"/\d+-\w{32}$", name)}
            seen.update(present - before)
            return seen - present

        wait_for(swept)
        fault.unlink()
        cluster.run("FLUSH")
        assert cluster.rows("SELECT count(*), sum(n) FROM v") == [(100, 100)]
