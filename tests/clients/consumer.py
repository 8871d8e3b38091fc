"""A foreach_batch consumer that writes each batch once to PostgreSQL, and can kill itself."""

import os
import signal
import sys

import psycopg
import pyarrow as pa

import rillway

address, uri, table, dies_at = sys.argv[1:]
postgres = psycopg.connect(uri, autocommit=True)
calls = 0


def reach(stage: str) -> None:
    if stage == dies_at and calls == 3:
        os.kill(os.getpid(), signal.SIGKILL)


def write(batch: pa.Table, batch_id: int) -> None:
    global calls
    calls += 1
    numbers = batch["n"].to_pylist()
    postgres.execute(f"INSERT INTO {table}_deliveries VALUES (%s, %s)", (batch_id, str(numbers)))
    with postgres.transaction():
        claim = f"INSERT INTO {table}_batches VALUES (%s) ON CONFLICT DO NOTHING"
        if postgres.execute(claim, (batch_id,)).rowcount:
            insert = f"INSERT INTO {table} SELECT %s, unnest(%s::bigint[])"
            postgres.execute(insert, (batch_id, numbers))
        reach("before-commit")
    reach("after-commit")


rillway.connect(address).foreach_batch("q", write)
