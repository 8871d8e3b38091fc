"""Spark's recorded answers. conformance/README.md describes the corpus."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from harness.cluster import Cluster
from harness.process import Server
from harness.values import bag, rows_of, type_name

Case = dict[str, Any]

CORPUS = Path(__file__).parent / "conformance"
EXPRESSIONS = [
    json.loads(line) for line in (CORPUS / "expressions.jsonl").read_bytes().splitlines()
]
STREAMS = {path.stem: json.loads(path.read_bytes()) for path in sorted(CORPUS.glob("streams/*"))}
PINNED = json.loads((CORPUS / "pinned.json").read_bytes())


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory: pytest.TempPathFactory, workers: int) -> Iterator[Server]:
    with Server(tmp_path_factory.mktemp("conformance"), workers) as server:
        yield server


@pytest.fixture(
    scope="module",
    params=[partial(Server, workers=1), partial(Server, workers=3), Cluster],
    ids=["1-worker", "3-workers", "3-processes"],
)
def streamer(
    tmp_path_factory: pytest.TempPathFactory, request: pytest.FixtureRequest
) -> Iterator[Server]:
    with request.param(tmp_path_factory.mktemp("streams")) as server:
        yield server


@pytest.mark.parametrize("case", EXPRESSIONS, ids=lambda case: case["expr"][:60])
def test_expression(shared_server: Server, case: Case) -> None:
    sql = f"SELECT {case['expr']} AS c"
    if "error" in case:
        shared_server.refusal(sql)
        return
    result = shared_server.table(sql)
    assert type_name(result.schema[0].type) == case["type"]
    assert bag(rows_of(result)) == bag([[case["value"]]])


def test_only_unbinding_cases_are_pinned() -> None:
    for name in PINNED:
        case = STREAMS[name]
        assert "unpromised" in case or ("error" in case and not case.get("must_refuse")), name


def check_steps(server: Server, case: Case, outputs: list[list[list[Any]]]) -> None:
    query, mode = case["query"], case["mode"]
    schema = server.table(f"SELECT * FROM ({query}) AS q LIMIT 0").schema
    columns = [[column.name, type_name(column.type)] for column in schema]
    if "error" not in case:
        assert columns == case["columns"]
    server.run(
        f"CREATE TABLE result ({', '.join(f'`{name}` {kind}' for name, kind in columns)})",
        f"CREATE QUERY fill AS INSERT INTO result {query} EMIT {mode}",
    )
    repeats_are_optional = mode == "update" and ("GROUP BY" in query or "DISTINCT" in query)
    before: Counter[str] = Counter()
    for number, (step, output) in enumerate(zip(case["steps"], outputs, strict=True), 1):
        server.run(step["insert"], "FLUSH")
        after = bag(server.rows("SELECT * FROM result"))
        emitted, expected = after.copy(), bag(output)
        if mode != "complete":
            emitted.subtract(before)
        if repeats_are_optional:
            expected -= Counter({row: expected[row] for row in before if not emitted[row]})
        extra, missing = emitted - expected, expected - emitted
        assert emitted == expected, f"step {number}: extra {list(extra)}, missing {list(missing)}"
        before = after
    if isinstance(server, Cluster):
        server.wait_until_spread()


@pytest.mark.parametrize("name", STREAMS)
def test_stream(streamer: Server, name: str) -> None:
    case = STREAMS[name]
    try:
        streamer.run(*case["tables"])
        if name in PINNED:
            check_steps(streamer, case, PINNED[name]["outputs"])
        elif "error" in case:
            streamer.refusal(f"CREATE QUERY fill AS {case['query']} EMIT {case['mode']}")
        else:
            check_steps(streamer, case, [step["output"] for step in case["steps"]])
    finally:
        streamer.run("DROP QUERY IF EXISTS fill")
        for table in ["result", *(create.split()[2] for create in case["tables"])]:
            streamer.run(f"DROP TABLE IF EXISTS {table} CASCADE")
