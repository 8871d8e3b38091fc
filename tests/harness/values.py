"""Arrow results as plain values, in the notation of the conformance corpus."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa
from pyarrow import types

Row = tuple[Any, ...]

TYPE_NAMES = {
    "bool": "boolean",
    "int8": "tinyint",
    "int16": "smallint",
    "int32": "int",
    "int64": "bigint",
    "date32[day]": "date",
    "null": "void",
}


def at(seconds: float) -> str:
    """A timestamp that many seconds into 2024, as SQL takes it and as `rows_of` gives it."""
    return str(datetime(2024, 1, 1) + timedelta(seconds=seconds))


def type_name(kind: pa.DataType) -> str:
    """The SQL name of an Arrow type."""
    if types.is_timestamp(kind):
        return "timestamp_ntz" if kind.tz is None else "timestamp"
    if types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if types.is_struct(kind):
        members = ",".join(f"{member.name}:{type_name(member.type)}" for member in kind)
        return f"struct<{members}>"
    if types.is_map(kind):
        return f"map<{type_name(kind.key_type)},{type_name(kind.item_type)}>"
    if types.is_list(kind):
        return f"array<{type_name(kind.value_type)}>"
    return TYPE_NAMES.get(str(kind), str(kind))


def plain(scalar: pa.Scalar) -> Any:
    """Times, decimals and non-finite floats become text, binary hex, maps and structs dicts."""
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if types.is_struct(kind):
        return {member.name: plain(scalar[index]) for index, member in enumerate(kind)}
    if types.is_map(kind):
        entries = (plain(entry).values() for entry in scalar.values)
        return {key if isinstance(key, str) else json.dumps(key): item for key, item in entries}
    if types.is_list(kind):
        return [plain(item) for item in scalar.values]
    value = scalar.as_py()
    if types.is_timestamp(kind) and kind.tz is not None:
        return str(value.astimezone(UTC).replace(tzinfo=None))
    if types.is_temporal(kind):
        return str(value)
    if types.is_decimal(kind):
        return format(value, f".{kind.scale}f")
    if types.is_binary(kind):
        return value.hex()
    if types.is_floating(kind) and not math.isfinite(value):
        return json.dumps(value)
    return value


def rows_of(data: pa.Table | pa.RecordBatch) -> list[Row]:
    return list(
        zip(*([plain(scalar) for scalar in column] for column in data.columns), strict=True)
    )


def rounded(value: Any) -> Any:
    """Cuts floats to ten digits, since the order of additions changes the last ones."""
    if isinstance(value, float):
        return float(f"{value:.10g}") + 0.0
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [rounded(item) for item in value]
    return value


def bag(rows: Iterable[Sequence[Any]]) -> Counter[str]:
    """Rows as a multiset, to compare in any order."""
    return Counter(json.dumps(rounded(row), sort_keys=True, ensure_ascii=False) for row in rows)


def net(changes: Iterable[Row]) -> Counter[str]:
    """The rows left by changes whose last column is 1 or -1."""
    added: list[Row] = []
    removed: list[Row] = []
    for change in changes:
        {1: added, -1: removed}[change[-1]].append(change[:-1])
    never_added = bag(removed) - bag(added)
    assert not never_added, f"retracted, but never inserted: {list(never_added)}"
    return bag(added) - bag(removed)


def literal(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
    return str(value)


def insert_statement(table: str, rows: Iterable[Row]) -> str:
    values = ", ".join(f"({', '.join(map(literal, row))})" for row in rows)
    return f"INSERT INTO {table} VALUES {values}"
