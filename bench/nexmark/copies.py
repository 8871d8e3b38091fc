"""The same events in other layouts, each made on first use."""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from nexmark.dataset import ALL_TABLES, CHECKPOINTS, SIDE_TABLE, TABLES, file_format, lane_paths
from nexmark.references import connect, read_json


def made_once(folder: Path, make: Callable[[Path], None]) -> Path:
    if not folder.exists():
        unfinished = folder.with_name(f"{folder.name}.unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        for table in ALL_TABLES:
            (unfinished / table).mkdir(parents=True)
        make(unfinished)
        unfinished.rename(folder)
    return folder


def write_parquet(data: Path, copy: Path) -> None:
    with connect(data) as db:
        for table in ALL_TABLES:
            for file in (data / table).iterdir():
                target = copy / table / f"{file.stem}.parquet"
                db.execute(f"COPY (FROM {read_json(table, file)}) TO '{target}'")
                shutil.copystat(file, target)


def write_slices(data: Path, copy: Path) -> None:
    shutil.copytree(data / SIDE_TABLE, copy / SIDE_TABLE, dirs_exist_ok=True)
    for table in TABLES:
        for lane in lane_paths(data, table):
            with lane.open("rb") as whole:
                start = 0
                for number in range(1, CHECKPOINTS + 1):
                    whole.seek(lane.stat().st_size * number // CHECKPOINTS)
                    whole.readline()
                    piece = copy / table / f"{number}-{lane.name}"
                    with piece.open("wb") as out:
                        while left := whole.tell() - start:
                            start += os.sendfile(out.fileno(), whole.fileno(), start, left)
                    os.utime(piece, (number, number))  # Spark takes the oldest files first.


def as_parquet(data: Path) -> Path:
    return made_once(data.with_suffix(".parquet"), partial(write_parquet, data))


def as_slices(data: Path) -> Path:
    """Each lane cut into a file for each of Spark's micro-batches."""
    whole = data.with_suffix("")
    slices = made_once(Path(f"{whole}-sliced"), partial(write_slices, whole))
    return as_parquet(slices) if file_format(data) == "parquet" else slices
