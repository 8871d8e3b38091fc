"""A server's /metrics, as Prometheus parses them."""

from prometheus_client.openmetrics.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from harness.process import Server
from harness.secured import FULL, bearer, fetch


def read(server: Server, path: str) -> str:
    """A page that must be there. A server with TLS is shown the full token."""
    answer = fetch(server, path, bearer(FULL) if server.certificate else None)
    assert answer.status == 200, answer.text
    return answer.text


def samples(server: Server) -> list[Sample]:
    families = text_string_to_metric_families(read(server, "/metrics"))  # type: ignore[no-untyped-call]
    return [sample for family in families for sample in family.samples]


def query_metrics(server: Server, query: str) -> dict[str, float]:
    """One query's samples, by the rest of their names and by any status."""
    return {
        sample.labels.get("status", sample.name.removeprefix("rillway_query_")): sample.value
        for sample in samples(server)
        if sample.labels.get("query") == query
    }


def worker_metric(server: Server, name: str) -> dict[int, float]:
    """The samples of `rillway_worker_NAME`, by the worker's id."""
    return {
        int(sample.labels["worker"]): sample.value
        for sample in samples(server)
        if sample.name == f"rillway_worker_{name}"
    }
