"""The rillway.v1 service, from a client that learns it by reflection."""

from collections.abc import Iterator
from typing import Any

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from harness.process import Server
from harness.waiting import PATIENCE_SECONDS


def call(
    server: Server, name: str, service: str = "rillway.v1.Rillway", /, **fields: object
) -> Iterator[dict[str, Any]]:
    with grpc.insecure_channel(server.address) as channel:
        pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        method = pool.FindServiceByName(service).methods_by_name[name]
        request, answer = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        invoke = channel.unary_stream(
            f"/{service}/{name}", request.SerializeToString, answer.FromString
        )
        yield from map(MessageToDict, invoke(request(**fields), timeout=PATIENCE_SECONDS))


def test_health(server: Server) -> None:
    assert list(call(server, "Check", "grpc.health.v1.Health")) == [{"status": "SERVING"}]


def test_execute_gives_typed_values(server: Server) -> None:
    sql = "SELECT 1 AS n, 'a' AS s, NULL AS x, DATE '2024-03-05' AS d, array(1, 2) AS a"
    [answer] = call(server, "Execute", sql=sql)
    assert answer["header"]["columns"][0] == {"name": "n", "type": "INT"}
    values = [{"integer": "1"}, {"text": "a"}, {}, {"text": "2024-03-05"}, {"json": "[1,2]"}]
    assert answer["rows"] == [{"values": values}]


def test_execute_refuses_an_endless_statement(server: Server) -> None:
    server.run("CREATE TABLE t (n INT)")
    with pytest.raises(grpc.RpcError, match="call Stream") as caught:
        list(call(server, "Execute", sql="SELECT * FROM t EMIT APPEND"))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_stream_sends_a_header_then_batches(server: Server) -> None:
    server.run("CREATE TABLE t (n INT)")
    events = call(server, "Stream", sql="SELECT * FROM t EMIT APPEND")
    assert "header" in next(events)
    server.insert("t", (7,))
    rows = next(event["rows"] for event in events if "rows" in event)
    assert rows == {"rows": [{"values": [{"integer": "7"}]}]}
    assert "endOfBatch" in next(events)


def test_query_status(server: Server) -> None:
    server.run("CREATE TABLE t (n INT)", "CREATE QUERY q AS SELECT 1 DIV n FROM t EMIT APPEND")
    server.insert("t", (0,))
    server.wait_for_status("q", status="failed")
    [answer] = call(server, "QueryStatus")
    [query] = answer["queries"]
    assert (query["name"], query["status"]) == ("q", "failed") and "zero" in query["error"]
    with pytest.raises(grpc.RpcError) as caught:
        list(call(server, "QueryStatus", name="absent"))
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND
