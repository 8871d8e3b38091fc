"""The short form of `bench/wide`. It checks results, and never a time."""

from dataclasses import replace

import pytest

from wide_cases.case import Bench, WrongAnswer, batch
from wide_cases.datasets import READINGS
from wide_cases.rig import Services
from wide_cases.table import CASES

ROWS = 500


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("wide")) as services:
        yield Bench(services, tmp_path_factory.mktemp("wide-data"), cores=2, repeat=1)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_case_gives_duckdbs_answer(bench, case, request):
    for service in "kafka", "postgres", "mariadb":
        if service in case.name:
            setattr(bench.services, service, request.getfixturevalue(service))
    result = bench.measure(case, ROWS)
    assert result.ours.cpu_seconds > 0
    assert result.reference.cpu_seconds > 0


def test_a_wrong_answer_fails_its_case(bench):
    case = replace(CASES[0], reference=batch(READINGS, "SELECT count(*) FROM t"))
    with pytest.raises(WrongAnswer, match=rf"lacks \['\[{ROWS}\]'\]"):
        bench.measure(case, ROWS)
