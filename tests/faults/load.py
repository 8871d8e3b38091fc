"""Readings, fed a tick at a time, and the windows that they must give, worked out in Python."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from random import Random

import pyarrow as pa

from harness.kafka import Broker
from harness.process import Server
from harness.values import Row
from harness.waiting import PATIENCE_SECONDS

FIRST_SECOND = 1_700_000_000
SLIDE = 5
PARTITIONS = 4

TABLE = (
    "CREATE TABLE readings (second BIGINT, device INT, priority INT,"
    f" ts AS timestamp_seconds(second), WATERMARK FOR ts AS ts - INTERVAL '{SLIDE}' SECOND)"
)
VIEW = (
    "CREATE VIEW peaks AS SELECT unix_seconds(window.end) AS ends, device, count(*) AS n,"
    " sum(priority) AS total FROM readings"
    f" GROUP BY window(ts, '{2 * SLIDE} seconds', '{SLIDE} seconds'), device"
)

Reading = tuple[int | None, int, int]


class Load(ABC):
    """Each tick closes one window, and has one reading with no time. None is ever late."""

    def __init__(self, readings_per_tick: int = 40, devices: int = 10) -> None:
        self.readings_per_tick = readings_per_tick
        self.devices = devices
        self.ticks = 0
        self.windows: defaultdict[tuple[int, int], list[int]] = defaultdict(lambda: [0, 0])

    def create(self, server: Server) -> None:
        server.run(f"{TABLE} {self.options()}", VIEW)

    def feed(self, server: Server) -> None:
        self.send(server, self._next_readings())
        self._count_next_readings()

    def recover(self, server: Server) -> None:
        """Finds out what became of a tick whose `feed` failed."""
        return

    def expected(self, with_open_windows: bool = False) -> list[Row]:
        watermark = FIRST_SECOND + (self.ticks - 1) * SLIDE - 1
        return [
            (*key, *totals)
            for key, totals in self.windows.items()
            if with_open_windows or key[0] <= watermark
        ]

    @abstractmethod
    def options(self) -> str: ...

    @abstractmethod
    def send(self, server: Server, readings: list[Reading]) -> None: ...

    def _next_readings(self) -> list[Reading]:
        random, start = Random(self.ticks), FIRST_SECOND + self.ticks * SLIDE
        # Every partition gets the tick's last second, so that all have the same watermark.
        seconds: list[int | None] = [None, *[start + SLIDE - 1] * PARTITIONS]
        seconds += [start + random.randrange(SLIDE) for _ in range(self.readings_per_tick)]
        return [
            (second, random.randrange(self.devices), random.randrange(1000))
            for second in seconds[: self.readings_per_tick]
        ]

    def _count_next_readings(self) -> None:
        start = FIRST_SECOND + self.ticks * SLIDE
        for second, device, priority in self._next_readings():
            for end in () if second is None else (start + SLIDE, start + 2 * SLIDE):
                self.windows[end, device][0] += 1
                self.windows[end, device][1] += priority
        self.ticks += 1


class TableLoad(Load):
    """Into an inner table, where a tick is whole or absent, and there if it was acknowledged."""

    def options(self) -> str:
        return ""

    def send(self, server: Server, readings: list[Reading]) -> None:
        columns = [pa.array(column) for column in zip(*readings, strict=True)]
        server.put("readings", pa.table(columns, names=["second", "device", "priority"]))

    def recover(self, server: Server) -> None:
        stored = server.value("SELECT count(*) FROM readings")
        if stored == (self.ticks + 1) * self.readings_per_tick:
            self._count_next_readings()
        assert stored == self.ticks * self.readings_per_tick


class KafkaLoad(Load):
    def __init__(self, broker: Broker, readings_per_tick: int = 40, devices: int = 10) -> None:
        super().__init__(readings_per_tick, devices)
        self.topic = broker.topic(PARTITIONS)
        self.producer = broker.producer()

    def options(self) -> str:
        # On a stalled machine the load may pause, and a partition must not then be taken for idle.
        return self.topic.options("idle_timeout = '10 minutes'")

    def send(self, server: Server, readings: list[Reading]) -> None:
        for index, (second, device, priority) in enumerate(readings):
            value = json.dumps({"second": second, "device": device, "priority": priority})
            self.producer.produce(self.topic.name, value.encode(), partition=index % PARTITIONS)
        assert self.producer.flush(PATIENCE_SECONDS) == 0
