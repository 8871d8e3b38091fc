"""A server of the Cosmos DB REST protocol, for what the SDK's emulator lacks.

It checks signatures. Its feed has history, deletions and start times, and survives a merge.
"""

import base64
import json
import threading
import time
import uuid
import zlib
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import unquote

from harness.cosmos import KEY, signature


@dataclass
class Container:
    number: int
    properties: dict
    # By id: the bounds in the space of hashed keys, and the ranges that it came from.
    ranges: dict = field(default_factory=lambda: {"0": (0, 128, []), "1": (128, 255, [])})
    documents: dict = field(default_factory=dict)
    # Each write and deletion: its key, operation and document. Its place is its LSN less one.
    log: list = field(default_factory=list)

    @property
    def rid(self):
        return base64.b64encode(bytes([1, 2, 3, 4, 128, 0, 0, self.number])).decode()

    def record(self, key, operation, document):
        stamp = {"_ts": int(time.time()), "_etag": f'"{uuid.uuid4()}"', "_rid": "AA=="}
        self.log.append((key, operation, document | stamp))
        if operation == "delete":
            del self.documents[key]
        else:
            self.documents[key] = len(self.log)
        return self.log[-1][2]


class Mock(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}/"
        self.lock = threading.Lock()
        self.containers = {}
        self.numbers = count(1)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Tests kill the client in the middle of requests."""

    def split(self, name, range_id):
        with self.lock:
            ranges = self.containers[name].ranges
            low, high, parents = ranges[range_id]
            first, middle = max(map(int, ranges)) + 1, (low + high) // 2
            ranges[str(first)] = (low, middle, [*parents, range_id])
            ranges[str(first + 1)] = (middle, high, [*parents, range_id])
            del ranges[range_id]

    def merge(self, name, left_id, right_id):
        with self.lock:
            ranges = self.containers[name].ranges
            merged = str(max(map(int, ranges)) + 1)
            left, right = ranges.pop(left_id), ranges.pop(right_id)
            ranges[merged] = (left[0], right[1], [*left[2], *right[2], left_id, right_id])


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self):
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        with self.server.lock:
            status, body, headers = self.route(json.loads(sent) if sent else None)
        data = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        usual = {"content-type": "application/json", "content-length": len(data)}
        for name, value in (usual | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_DELETE = answer

    def route(self, body):
        service, path = self.server, [unquote(p) for p in self.path.split("/") if p]
        expected = signature(KEY, self.command, self.path, self.headers.get("x-ms-date", ""))
        if unquote(self.headers.get("authorization", "")) != expected:
            return error(401, "The input authorization token can't serve the request.")
        match self.command, path:
            case "GET", []:
                return 200, account(service.endpoint), {}
            case _, ["dbs"] | ["dbs", _]:
                return 200, {"id": path[-1], "_rid": "AQIDBA=="}, {}
            case "POST", ["dbs", _, "colls"]:
                service.containers[body["id"]] = Container(next(service.numbers), body)
                return 201, body, {}
            case _, ["dbs", _, "colls", name, *rest] if name in service.containers:
                container = service.containers[name]
            case _:
                return error(404, "Resource Not Found")
        match self.command, rest:
            case "GET", []:
                link = f"dbs/AQIDBA==/colls/{container.rid}/"
                return 200, container.properties | {"_rid": container.rid, "_self": link}, {}
            case "DELETE", []:
                del service.containers[name]
                return 204, None, {}
            case "GET", ["pkranges"]:
                return self.ranges(container)
            case "GET", ["docs"] if "a-im" in self.headers:
                return self.changes(container)
            case "GET", ["docs"]:
                documents = [container.log[lsn - 1][2] for lsn in container.documents.values()]
                return 200, {"Documents": documents}, {}
            case "POST", ["docs"]:
                return self.write(container, body)
            case "DELETE", ["docs", id] if (key := self.key(id)) in container.documents:
                container.record(key, "delete", {})
                return 204, None, {}
        return error(404, "Resource Not Found")

    def key(self, id):
        (value,) = json.loads(self.headers["x-ms-documentdb-partitionkey"])
        return json.dumps(value), id

    def ranges(self, container):
        etag = {"etag": f'"{max(map(int, container.ranges))}"'}
        if self.headers.get("if-none-match") == etag["etag"]:
            return 304, None, etag
        ranges = [
            {
                "id": id,
                "minInclusive": f"{low:02X}" if low else "",
                "maxExclusive": f"{high:02X}",
                "parents": parents,
                "status": "online",
            }
            for id, (low, high, parents) in container.ranges.items()
        ]
        return 200, {"PartitionKeyRanges": ranges, "_count": len(ranges)}, etag

    def write(self, container, document):
        key = self.key(document["id"])
        (path,) = container.properties["partitionKey"]["paths"]
        if json.loads(key[0]) != document.get(path[1:], {}):
            return error(400, "PartitionKey extracted from document doesn't match the header")
        if len(json.dumps(document)) > 2 << 20:
            return error(413, "Request size is too large")
        exists = key in container.documents
        if exists and self.headers.get("x-ms-documentdb-is-upsert", "").lower() != "true":
            return error(409, "Entity with the specified id already exists in the system.")
        return 201, container.record(key, "replace" if exists else "create", document), {}

    def changes(self, container):
        bounds = container.ranges.get(self.headers["x-ms-documentdb-partitionkeyrangeid"])
        if bounds is None:
            return error(410, "The partition key range is gone.", {"x-ms-substatus": 1002})
        low = int(self.headers.get("x-ms-start-epk") or "0", 16)
        high = int(self.headers.get("x-ms-end-epk", "FF"), 16)
        keys = range(max(low, bounds[0]), min(high, bounds[1]))
        every_version = self.headers["a-im"].lower() != "incremental feed"
        etag, since = self.headers.get("if-none-match"), self.headers.get("if-modified-since")
        last = len(container.log) if etag == "*" else int((etag or "0").strip('"'))
        earliest = parsedate_to_datetime(since).timestamp() if since else 0
        items, most = [], int(self.headers.get("x-ms-max-item-count", 100))
        while last < len(container.log) and len(items) < most:
            key, operation, document = container.log[last]
            last += 1
            is_wanted = every_version or container.documents.get(key) == last
            is_here = zlib.crc32(key[0].encode()) % 255 in keys
            if is_wanted and is_here and document["_ts"] >= earliest:
                facts = {"lsn": last, "crts": document["_ts"]}
                if every_version:
                    facts["operationType"] = operation
                if operation == "delete":
                    name = container.properties["partitionKey"]["paths"][0][1:]
                    facts |= {"id": key[1], "partitionKey": {name: json.loads(key[0])}}
                    document = {}
                items.append({"current": document, "metadata": facts})
        headers = {"etag": f'"{last}"'}
        return (200, {"Documents": items}, headers) if items else (304, None, headers)


def error(status, message, headers=None):
    return status, {"code": str(status), "message": message}, headers or {}


def account(endpoint):
    regions = [{"name": "West Europe", "databaseAccountEndpoint": endpoint}]
    replicas = {"minReplicaSetSize": 1, "maxReplicasetSize": 1}
    return {
        "id": "local",
        "_rid": "local",
        "_self": "",
        "media": "//media/",
        "addresses": "//addresses/",
        "_dbs": "//dbs/",
        "readableLocations": regions,
        "writableLocations": regions,
        "enableMultipleWriteLocations": False,
        "userReplicationPolicy": replicas | {"asyncReplication": False},
        "systemReplicationPolicy": replicas,
        "userConsistencyPolicy": {"defaultConsistencyLevel": "Eventual"},
        "readPolicy": {"primaryReadCoefficient": 1, "secondaryReadCoefficient": 1},
        "queryEngineConfiguration": "{}",
    }
