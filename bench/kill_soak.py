"""Kills a server at random under load. No sink may lose a row, nor an exact one repeat one."""

import argparse
import math
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

from faults.broker import ImpatientKafka, crash, silenced
from faults.crashes import Killer, assert_sound, create, verify
from faults.load import KafkaLoad, Load, TableLoad
from faults.server import FaultyServer
from faults.sinks import Console, InnerTable, Kafka, KafkaAtLeastOnce, Subscriber, View
from harness.kafka import Broker

READINGS_PER_TICK, DEVICES = 200, 50
# Past the transaction timeout, and past the broker's search for transactions that have timed out.
SILENCE_SECONDS = 15


def upset_broker(broker: Broker, server: FaultyServer, load: Load, number: int) -> None:
    """Silences the broker, or kills it, while transactions are under way."""

    def upset() -> None:
        time.sleep(1)
        if number % 2:
            return crash(broker)
        with silenced(broker):
            return time.sleep(SILENCE_SECONDS)

    with ThreadPoolExecutor(1) as pool:
        upsetting = pool.submit(upset)
        while not upsetting.done():
            load.feed(server)
            time.sleep(Killer.TICK_SECONDS)
        upsetting.result()


def soak(options: argparse.Namespace, home: Path, broker: Broker) -> str:
    load: Load = TableLoad(READINGS_PER_TICK, DEVICES)
    if options.source == "kafka":
        load = KafkaLoad(broker, READINGS_PER_TICK, DEVICES)
    outside = [Kafka(broker), ImpatientKafka(broker), KafkaAtLeastOnce(broker), Console()]
    sinks = [*outside, InnerTable(), View(), Subscriber()]
    with FaultyServer(home, memory=options.memory) as server:
        create(server, load, sinks)
        killer = Killer(server, load, sinks, options.seed)
        started = time.monotonic()

        def done() -> float:
            minutes = (time.monotonic() - started) / 60
            return float(max(killer.kills.total() / options.kills, minutes / options.minutes))

        for part in range(options.broker_faults + 1):
            if part:
                upset_broker(broker, server, load, part)
            while done() < (part + 1) / (options.broker_faults + 1):
                killer.round()
        verify(server, load, sinks)
        assert_sound(server)
    moments = ", ".join(f"{count} during {moment}" for moment, count in killer.kills.items())
    return (
        f"{killer.kills.total()} kills ({moments}), {options.broker_faults} broker faults:"
        f" {load.ticks * READINGS_PER_TICK:,} readings gave {len(load.expected()):,} results in"
        f" each of {len(sinks)} sinks, none lost, and none repeated in an exactly-once sink"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop killing after this")
    parser.add_argument("--broker-faults", type=int, default=4, help="kills and silences in turn")
    parser.add_argument("--source", choices=["kafka", "table"], default="kafka")
    parser.add_argument("--memory", default="256MiB", help="the server's --memory")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    home = Path(tempfile.mkdtemp(prefix="rillway-kills-"))
    print(f"working in {home}, which is kept if the soak fails", flush=True)
    broker, started = Broker(home / "kafka"), time.monotonic()
    try:
        broker.start()
        with open(home / "servers.log", "w") as log, redirect_stdout(log):
            summary = soak(options, home, broker)
    finally:
        broker.stop()
    print(f"{summary}, in {time.monotonic() - started:.0f} s")
    shutil.rmtree(home)


if __name__ == "__main__":
    main()
