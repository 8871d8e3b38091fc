"""Spark's recorded expressions with their literals damaged: an answer or a refusal, never a panic.

This reaches the small parsers inside functions: types, JSON paths, regular expressions, intervals.
"""

import json
import re
from random import Random

import pyarrow as pa
import pytest

from harness.client import is_refusal
from harness.process import ROOT, Server

CORPORA = ("tests/conformance/expressions.jsonl", "crates/functions/src/tests/recorded.jsonl")
LITERAL = re.compile(r"'[^']*'|\b\d+\b")
NUMBERS = ("0", "-1", "39", "2147483647", "-2147483648", "9223372036854775807L", "NULL")
FRAGMENTS = (*"$%*+-.:<>?[]{}()^|,é😀 ", "\\\\", "", "99999999999999999999", "2147483647")


def damage(literal: str, random: Random) -> str:
    if not literal.startswith("'"):
        return random.choice(NUMBERS)
    start = random.randrange(1, len(literal))
    end = min(start + random.choice([0, 1, 3, 100]), len(literal) - 1)
    return literal[:start] + random.choice(FRAGMENTS) + literal[end:]


def test_damaged_literals(server: Server, pytestconfig: pytest.Config) -> None:
    lines = [line for corpus in CORPORA for line in (ROOT / corpus).read_text().splitlines()]
    expressions = [text for line in lines if LITERAL.search(text := json.loads(line)["expr"])]
    random = Random(pytestconfig.getoption("--fuzz-seed"))
    faults = []
    for _ in range(3 * pytestconfig.getoption("--fuzz-cases")):
        text = random.choice(expressions)
        found = random.choice(list(LITERAL.finditer(text)))
        sql = f"SELECT {text[: found.start()]}{damage(found[0], random)}{text[found.end() :]}"
        try:
            server.table(sql)
        except pa.ArrowException as error:
            if not (is_refusal(error) or "--memory" in str(error)):
                faults.append(f"{sql}: {error}"[:400])
    assert not faults, "\n".join(faults)
