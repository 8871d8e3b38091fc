"""A case, and how it is measured and checked."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from pyarrow import flight

from harness.process import Server
from harness.values import Row, bag
from wide_cases.datasets import Dataset
from wide_cases.rig import Cost, Rig, Services

Side = Callable[[Rig], list[Row]]
"""Sets up, does its work within `rig.timed()`, and returns the rows to check."""

# A side that has taken this long is not repeated.
ENOUGH_SECONDS = 1.0
LEAST_ROWS = 20


@dataclass(frozen=True)
class Case:
    name: str
    ours: Side
    reference: Side
    against: str = "DuckDB"
    truth: Side | None = None
    """Gives the right rows, where the reference is rillway too."""
    scale: float = 1
    """Its rows, as a multiple of the size's."""


@dataclass(frozen=True)
class Result:
    case: Case
    rows: int
    ours: Cost
    reference: Cost


class WrongAnswer(Exception):
    pass


def batch(data: Dataset, sql: str) -> Side:
    """DuckDB's answer, with `data` as the table `t`."""

    def side(rig: Rig) -> list[Row]:
        rig.duckdb_source(data)
        with rig.timed():
            return rig.duckdb_rows(sql)

    return side


@dataclass(frozen=True)
class Bench:
    services: Services
    cache: Path
    cores: int
    repeat: int

    def measure(self, case: Case, size: int) -> Result:
        """The fastest run of each side. They take turns, so a busy spell touches both."""
        rows = max(LEAST_ROWS, round(size * case.scale))
        ours: list[Cost] = []
        theirs: list[Cost] = []
        flags = ["--allow-path", self.cache, "--log", "error"]
        with (
            TemporaryDirectory(dir=self.services.folder) as home,
            Server(Path(home), self.cores, "--allow-path", home, *flags) as server,
        ):
            server.options = flight.FlightCallOptions()  # No time limit.

            def run(side: Side, costs: list[Cost]) -> list[Row]:
                with Rig(server, self.services, self.cache, rows) as rig:
                    answer = side(rig)
                    costs.append(rig.cost)
                    return answer

            answers = [run(case.truth, [])] if case.truth else []
            for _ in range(self.repeat):
                for side, costs in (case.reference, theirs), (case.ours, ours):
                    if sum(cost.seconds for cost in costs) < ENOUGH_SECONDS:
                        answers.append(run(side, costs))
        check(answers)
        return Result(case, rows, least(ours), least(theirs))


def least(costs: list[Cost]) -> Cost:
    return Cost(min(cost.seconds for cost in costs), min(cost.cpu_seconds for cost in costs))


def check(answers: list[list[Row]]) -> None:
    expected, *others = map(bag, answers)
    if not expected:
        raise WrongAnswer("there are no rows to compare")
    for answer in others:
        if answer != expected:
            extra, missing = list(answer - expected), list(expected - answer)
            raise WrongAnswer(f"gave {extra[:2]} and lacks {missing[:2]}")
