"""Runs the .slt scripts of tests/sql. tests/README.md describes the format."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.process import Server
from harness.values import rounded
from harness.waiting import wait_until_equal

TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?")


@dataclass(frozen=True)
class Record:
    line: int
    directive: list[str]
    body: str
    expected: list[str]


def parse(text: str) -> Iterator[Record]:
    for paragraph in re.finditer(r"^(?!#).+(\n.+)*", text, re.MULTILINE):
        directive, *lines = paragraph[0].split("\n")
        rule = lines.index("----") if "----" in lines else len(lines)
        line = text.count("\n", 0, paragraph.start()) + 1
        yield Record(line, directive.split(), "\n".join(lines[:rule]), lines[rule + 1 :])


def cell(value: Any) -> str:
    if value is None:
        return "NULL"
    if not isinstance(value, str):
        return json.dumps(rounded(value), separators=(",", ":"), ensure_ascii=False)
    return value.replace(" ", "T") if TIMESTAMP.fullmatch(value) else value or "(empty)"


def assert_holds(text: str, fragments: list[str]) -> None:
    missing = [fragment for fragment in fragments if fragment not in text]
    assert not missing, f"{missing} not in: {text}"


def run_record(server: Server, record: Record) -> None:
    def lines() -> list[str]:
        return [" ".join(map(cell, row)) for row in server.rows(record.body)]

    match record.directive:
        case ["statement", "ok"]:
            assert not record.expected, "a statement has no result: use `query`"
            server.run(*re.split(r";\n", record.body))
        case ["statement", "error"]:
            assert_holds(server.refusal(record.body), record.expected)
        case ["statement", "fails"]:
            assert_holds(str(server.error(record.body)), record.expected)
        case ["query"]:
            assert sorted(lines()) == sorted(record.expected)
        case ["query", "ordered"]:
            assert lines() == record.expected
        case ["query", "contains"]:
            assert_holds("\n".join(lines()), record.expected)
        case ["query", "eventually"]:
            wait_until_equal(lambda: sorted(lines()), sorted(record.expected))
        case ["file", name]:
            write_atomically(server.home / name, record.body + "\n")
        case ["restart"]:
            server.restart()
        case ["crash"]:
            server.crash()
        case _:
            raise AssertionError(f"unknown directive {record.directive}")


def write_atomically(path: Path, text: str) -> None:
    """A running query must not list a file that is half written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(f".{path.name}")
    hidden.write_text(text)
    hidden.rename(path)


def run_script(server: Server, path: Path) -> None:
    for record in parse(path.read_text()):
        try:
            run_record(server, record)
        except BaseException as error:
            error.add_note(f"{path.name}:{record.line}: {record.body}")
            raise
