"""The Cosmos DB SDK's own emulator, as tests/cosmos-emulator serves it."""

import subprocess
import urllib.request

from harness.process import ROOT

PROGRAM = ROOT / ".cache" / "cosmos-emulator" / "debug" / "cosmos-emulator"


class Emulator:
    """A container starts with the ranges 0 to 3, and each split takes the next two numbers."""

    def __init__(self):
        assert PROGRAM.exists(), f"{PROGRAM} is missing; scripts/test builds it"
        self.process = subprocess.Popen([PROGRAM], stdout=subprocess.PIPE, text=True)
        self.endpoint = self.process.stdout.readline().strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()

    def _ask(self, verb, path):
        request = urllib.request.Request(f"{self.endpoint}test/{path}", method=verb)
        with urllib.request.urlopen(request) as response:
            return response.read()

    def split(self, database, container, range_id):
        self._ask("POST", f"split/{database}/{container}/{range_id}")

    def throttle(self, requests):
        """Answers the next requests for documents with 429."""
        self._ask("POST", f"throttle/{requests}")

    def throttled(self):
        """How many requests have got 429, for any cause."""
        return int(self._ask("GET", "throttled"))
