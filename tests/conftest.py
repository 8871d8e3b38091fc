from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "fuzz")

from harness.cluster import Cluster  # noqa: E402
from harness.database import Database  # noqa: E402
from harness.kafka import Broker  # noqa: E402
from harness.mariadb import MariaDb  # noqa: E402
from harness.postgres import Postgres  # noqa: E402
from harness.process import Server  # noqa: E402
from harness.registry import Registry  # noqa: E402
from harness.s3 import S3Server  # noqa: E402


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--fuzz-seed", type=int, default=0, help="the first seed of the random queries"
    )
    parser.addoption("--fuzz-cases", type=int, default=120, help="how many random queries to run")


@pytest.fixture(scope="session", params=[1, 3], ids=["1-worker", "3-workers"])
def workers(request: pytest.FixtureRequest) -> int:
    return int(request.param)


@pytest.fixture
def server(tmp_path: Path) -> Iterator[Server]:
    with Server(tmp_path, workers=2) as server:
        yield server


@pytest.fixture
def each_server(tmp_path: Path, workers: int) -> Iterator[Server]:
    """Runs the test twice: on one worker and on several."""
    with Server(tmp_path, workers) as server:
        yield server


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[Cluster]:
    """Three processes of one thread each."""
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    broker = Broker(tmp_path_factory.mktemp("kafka"))
    try:
        broker.start()
        yield broker
    finally:
        broker.stop()


@pytest.fixture(scope="session")
def s3(tmp_path_factory: pytest.TempPathFactory) -> Iterator[S3Server]:
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with Postgres() as database:
        yield database


@pytest.fixture(scope="session")
def mariadb() -> Iterator[MariaDb]:
    with MariaDb() as database:
        yield database


@pytest.fixture(params=["postgres", "mariadb"])
def database(request: pytest.FixtureRequest) -> Database:
    """Runs the test twice: on PostgreSQL and on MariaDB."""
    chosen: Database = request.getfixturevalue(request.param)
    return chosen


@pytest.fixture(scope="session")
def registry(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Registry]:
    with Registry(tmp_path_factory.mktemp("registry") / "log") as registry:
        registry.wait_until_ready()
        yield registry
