"""Tables on local folders, and a plain reader of them."""

from pathlib import Path

import duckdb

from harness.values import Row


def files(path: str, format: str, *more: str) -> str:
    """The WITH clause of a table."""
    options = ["connector = 'files'", f"path = '{path}'", f"format = '{format}'", *more]
    return f"WITH ({', '.join(options)})"


def write(path: Path, content: str | bytes) -> Path:
    """The file appears whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(f".{path.name}")
    hidden.write_bytes(content.encode() if isinstance(content, str) else content)
    return hidden.rename(path)


def visible(folder: Path) -> list[Path]:
    """Every file under `folder` but the sink's records of its progress."""
    found = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in found if path.parent.name != "_rillway")


def duckdb_rows(folder: Path, format: str, columns: str = "*") -> list[Row]:
    paths = [str(path) for path in visible(folder)]
    if not paths:
        return []
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        return db.sql(f"SELECT {columns} FROM read_{format}({paths})").fetchall()
