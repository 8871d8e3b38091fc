"""The input: every key places one wide order, and then half of them pay, in another order."""

import base64
import json
import random
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from nexmark.dataset import LANES, MANIFEST, lane_paths
from nexmark.generate import format_time

TABLE = "events"
COLUMNS = "kind STRING, k STRING, amount BIGINT, note STRING, ts TIMESTAMP"
KEY_BYTES, NOTE_BYTES = 32, 480
# Events are a millisecond apart, so every session is open until a day has passed.
DAY_MS = 86_400_000
POOL_BYTES = 12 << 20
# Multiplying by this prime shuffles the payments.
STRIDE = 2_654_435_761


def key(index: int) -> str:
    return f"{(index + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % (1 << 128):032x}"


def line(kind: str, k: str, amount: int, note: str, ms: int) -> str:
    return (
        f'{{"kind":"{kind}","k":"{k}","amount":{amount},"note":"{note}",'
        f'"ts":"{format_time(ms)}"}}\n'
    )


def checksum(k: str, n: int, total: int, sample: str) -> int:
    return zlib.crc32(f"{k}:{n}:{total}:{sample}".encode())


@dataclass(frozen=True)
class Digest:
    """Stands for a set of result rows."""

    rows: int
    checksum: int

    @staticmethod
    def of(checksums: Iterable[int]) -> "Digest":
        rows = total = 0
        for each in checksums:
            rows, total = rows + 1, total + each
        return Digest(rows, total)


@dataclass(frozen=True)
class Events:
    folder: Path
    keys: int
    # The last row of every key, and of those that paid.
    of_all: Digest
    of_paid: Digest

    @property
    def count(self) -> int:
        return self.of_all.rows + self.of_paid.rows


def generate(folder: Path, keys: int, closed: bool) -> None:
    """An odd key pays. Both of its amounts are odd, so only a key's final total is even."""
    pool = base64.b64encode(random.Random(1).randbytes(POOL_BYTES)).decode()

    def note(index: int) -> str:
        start = index * STRIDE % (len(pool) - NOTE_BYTES)
        return pool[start : start + NOTE_BYTES]

    def final_checksum(index: int) -> int:
        paid = index % 2
        total = index % 1000 + paid * (index % 50)
        start = total % 400
        return checksum(key(index), 1 + paid, total, note(index)[start : start + 8])

    (folder / TABLE).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        lanes = [stack.enter_context(path.open("w")) for path in lane_paths(folder, TABLE)]
        for index in range(keys):
            lanes[index % LANES].write(line("order", key(index), index % 1000, note(index), index))
        for turn in range(keys // 2):
            index = turn * STRIDE % (keys // 2) * 2 + 1
            lanes[turn % LANES].write(line("payment", key(index), index % 50, "", keys + turn))
        for number, lane in enumerate(lanes if closed else []):
            lane.write(line("tick", f"tick {number}", 1, "", 3 * DAY_MS))
    sums = [sum(map(final_checksum, range(first, keys, 2))) for first in (0, 1)]
    (folder / MANIFEST).write_text(json.dumps(sums))


def events(parent: Path, state_bytes: int, closed: bool = True) -> Events:
    """Generates, on first use, keys and notes of this size. If `closed`, every session ends."""
    keys = state_bytes // (KEY_BYTES + NOTE_BYTES)
    folder = parent / f"{keys}-keys{'' if closed else '-open'}"
    if not (folder / MANIFEST).exists():
        generate(folder, keys, closed)
    unpaid, paid = json.loads((folder / MANIFEST).read_text())
    return Events(folder, keys, Digest(keys, unpaid + paid), Digest(keys // 2, paid))
