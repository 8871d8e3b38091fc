"""Python's values as Arrow."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import pyarrow as pa

# The server commits each message whole, so a table up to this size goes in all or not at all.
ATOMIC_BYTES = 32 << 20
# Larger ones are cut so that sending overlaps committing.
PIECE_BYTES = 4 << 20
LARGEST_PIECE_BYTES = 128 << 20


class ArrowStream(Protocol):
    """A pyarrow table, batch or reader, or a pandas or Polars frame."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Data = ArrowStream | Sequence[Mapping[str, object]] | Mapping[str, Sequence[object]]


def messages(data: Data) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """The schema of `data`, and its rows in batches of a size to send."""
    tables: Iterable[pa.Table]
    if isinstance(data, pa.RecordBatchReader):
        given, tables = data.schema, map(pa.table, data)
    else:
        whole = _table(data)
        given, tables = whole.schema, [whole]
    schema = pa.schema(map(_plain_field, given))
    plain = (table if given == schema else table.cast(schema) for table in tables)
    return schema, (piece for table in plain for piece in _pieces(table))


def _table(data: Data) -> pa.Table:
    if any(base.__module__.partition(".")[0] == "pandas" for base in type(data).__mro__):
        # A named index is data, as after a groupby. Any other only numbers the rows.
        frame: Any = data
        return pa.Table.from_pandas(frame, preserve_index=all(frame.index.names))
    if isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data):
        # pyarrow's `from_pylist` would drop the keys that the first row lacks.
        names = dict.fromkeys(name for row in data for name in row)
        return pa.table({name: [row.get(name) for row in data] for name in names})
    if isinstance(data, Mapping):
        return pa.table(dict(data))
    if hasattr(data, "__arrow_c_stream__"):
        return pa.table(data)
    raise TypeError(
        f"cannot insert this {type(data).__name__}; give an Arrow table or reader, a pandas or "
        "Polars frame, a list of dicts or a dict of lists"
    )


def _pieces(table: pa.Table) -> Iterator[pa.RecordBatch]:
    if table.nbytes <= ATOMIC_BYTES:
        yield from table.combine_chunks().to_batches()
        return
    length = max(1, table.num_rows * PIECE_BYTES // table.nbytes)
    for start in range(0, table.num_rows, length):
        piece = table.slice(start, length)
        # Rows of uneven size can leave a piece too large for one message.
        is_too_large = piece.nbytes > LARGEST_PIECE_BYTES and length > 1
        yield from _pieces(piece) if is_too_large else piece.combine_chunks().to_batches()


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Each slice of a view column, which Polars gives, would be sent with all of its text."""
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_large_list(kind):
        return pa.large_list(_plain_field(kind.value_field))
    if pa.types.is_struct(kind):
        return pa.struct(map(_plain_field, kind))
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    return kind


def _plain_field(field: pa.Field) -> pa.Field:
    return field.with_type(_without_views(field.type))


def parameter_row(values: Sequence[object]) -> pa.RecordBatch:
    if isinstance(values, str | bytes | Mapping):
        raise TypeError("parameters are a list or a tuple, with a value for each ? or $1")
    columns = [pa.repeat(v, 1) if isinstance(v, pa.Scalar) else pa.array([v]) for v in values]
    return pa.record_batch(columns, names=[f"${n + 1}" for n in range(len(columns))])
