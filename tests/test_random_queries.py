"""However its input is cut, shuffled or interrupted, a stream gives the bounded query's rows."""

from pathlib import Path
from random import Random

import pytest

from fuzz.inputs import Input, twin
from fuzz.queries import FAMILIES, never_late
from harness.process import Server
from harness.values import bag, type_name


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    first, count = (metafunc.config.getoption(name) for name in ("--fuzz-seed", "--fuzz-cases"))
    seeds = range(first, first + count)
    names = [f"{FAMILIES[seed % len(FAMILIES)].__name__}-{seed}" for seed in seeds]
    metafunc.parametrize("seed", seeds, ids=names)


class Trial:
    """One query on one server. It prints what it runs, which pytest shows if it fails."""

    def __init__(self, server: Server, seed: int) -> None:
        self.server = server
        self.random = Random(seed)
        self.query = FAMILIES[seed % len(FAMILIES)](self.random)
        self.mode = self.random.choice(self.query.modes)
        rule = never_late if self.mode == "COMPLETE" else self.query.rule
        self.input = Input(self.random, self.query, rule)
        self.bounded = self.query.sql.format(a=twin("a"), b=twin("b"))
        self.name = "fill" if self.mode else "result"

    def run(self, *statements: str) -> None:
        for statement in statements:
            print(f"{statement};")
            self.server.run(statement)

    def create(self, empty_cache: bool) -> None:
        self.run(*self.input.create_tables())
        options = " WITH (cache = '0')" if empty_cache else ""
        sql = self.query.sql.format(a="a", b="b")
        if not self.mode:
            self.run(f"CREATE MATERIALIZED VIEW result{options} AS {sql}")
            return
        kinds = self.server.table(self.bounded).schema.types
        columns = ", ".join(f"c{number} {type_name(kind)}" for number, kind in enumerate(kinds))
        self.run(
            f"CREATE TABLE result ({columns})",
            f"CREATE QUERY fill{options} AS INSERT INTO result {sql} EMIT {self.mode}",
        )

    def flush(self) -> None:
        self.run("FLUSH")
        self.input.note_flush()

    def step(self) -> None:
        write = self.input.write()
        self.run(write.streamed)
        if write.on_time:
            self.server.run(write.on_time)
        if self.random.random() < 0.6:
            self.flush()
            if self.mode != "APPEND":
                self.compare()
        if self.random.random() < 0.1:
            interrupt = self.random.choice([self.server.restart, self.server.crash])
            self.server.workers = self.random.choice([self.server.workers, 2])
            print(f"-- {interrupt.__name__}, on {self.server.workers} workers")
            interrupt()

    def compare(self) -> None:
        streamed, bounded = (
            bag(self.server.rows(s)) for s in ("SELECT * FROM result", self.bounded)
        )
        assert streamed == bounded, f"extra {streamed - bounded}, missing {bounded - streamed}"

    def finish(self) -> None:
        if self.mode == "APPEND":
            self.run(*self.input.close_all_windows())
        self.flush()
        self.compare()
        counted = self.server.status(self.name)["rows_late"]
        assert counted == self.server.value("SELECT count(*) FROM rillway.late_rows")
        # A filter may drop a late row before anything notices that it is late.
        may_filter = " WHERE " in self.query.sql or " JOIN " in self.query.sql
        assert counted <= self.input.late_rows if may_filter else counted == self.input.late_rows


def test_stream_equals_bounded_query(tmp_path: Path, seed: int) -> None:
    # Successive rounds of the families take each pairing of workers and cache in turn.
    variant = seed // len(FAMILIES)
    with Server(tmp_path, workers=3 if variant % 2 else 1) as server:
        print(f"-- on {server.workers} workers")
        trial = Trial(server, seed)
        trial.create(empty_cache=variant % 4 >= 2)
        for _ in range(trial.random.randint(6, 16)):
            trial.step()
        trial.finish()
