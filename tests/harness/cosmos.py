"""A client of the Cosmos DB REST protocol, for the emulator, the mock or a real account."""

import base64
import hashlib
import hmac
import json
import urllib.request
import uuid
from email.utils import formatdate
from urllib.parse import quote, unquote

KEY = base64.b64encode(b"not a real key" * 4).decode()


def signature(key, verb, path, date):
    parts = [unquote(part) for part in path.strip("/").split("/") if part]
    kind, link = (parts[-1], parts[:-1]) if len(parts) % 2 else (parts and parts[-2] or "", parts)
    text = f"{verb.lower()}\n{kind}\n{'/'.join(link)}\n{date.lower()}\n\n"
    digest = hmac.digest(base64.b64decode(key), text.encode(), hashlib.sha256)
    return f"type=master&ver=1.0&sig={base64.b64encode(digest).decode()}"


class Account:
    """One new database, whose containers are partitioned by `/city`."""

    def __init__(self, endpoint, key):
        self.endpoint, self.key = endpoint, key
        self.database = f"rillway-{uuid.uuid4().hex[:8]}"
        self.request("POST", "dbs", {"id": self.database})

    def request(self, verb, path, body=None, headers=None):
        date = formatdate(usegmt=True)
        signed = {
            "authorization": quote(signature(self.key, verb, path, date), safe=""),
            "x-ms-date": date,
            "x-ms-version": "2018-12-31",
            "content-type": "application/json",
        }
        data = None if body is None else json.dumps(body).encode()
        url = f"{self.endpoint.rstrip('/')}/{path}"
        request = urllib.request.Request(url, data, signed | (headers or {}), method=verb)
        with urllib.request.urlopen(request) as response:
            return json.loads(response.read() or "null")

    def create(self, name, request_units=None):
        key = {"paths": ["/city"], "kind": "Hash", "version": 2}
        offer = {"x-ms-offer-throughput": str(request_units)} if request_units else {}
        self.request("POST", f"dbs/{self.database}/colls", {"id": name, "partitionKey": key}, offer)

    def drop(self, name):
        self.request("DELETE", f"dbs/{self.database}/colls/{name}")

    def _documents(self, verb, name, city, body=None, suffix=""):
        key = {"x-ms-documentdb-partitionkey": json.dumps([city])}
        upsert = {"x-ms-documentdb-is-upsert": "true"} if body else {}
        self.request(verb, f"dbs/{self.database}/colls/{name}/docs{suffix}", body, key | upsert)

    def put(self, name, *documents):
        for document in documents:
            self._documents("POST", name, document["city"], document)

    def delete(self, name, city, id):
        self._documents("DELETE", name, city, suffix=f"/{id}")

    def documents(self, name):
        """By id, without the properties that the service sets."""
        path, all_at_once = f"dbs/{self.database}/colls/{name}/docs", {"x-ms-max-item-count": "-1"}
        found = self.request("GET", path, headers=all_at_once)["Documents"]
        own = [{k: v for k, v in each.items() if not k.startswith("_")} for each in found]
        return sorted(own, key=lambda document: document["id"])

    def options(self, name, more=""):
        return (
            f"WITH (connector = 'cosmos', 'spark.cosmos.accountEndpoint' = '{self.endpoint}', "
            f"accountKey = '{self.key}', database = '{self.database}', container = '{name}'{more})"
        )
