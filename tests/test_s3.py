"""The files connector on a real S3 server."""

import gzip
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import orc

from faults.crashes import survives_each_stage, survives_kills
from faults.sinks import ROLL_STAGES, TRANSACTION_STAGES, Sink
from harness.process import Server
from harness.s3 import Folder, S3Server
from harness.values import Row, rows_of
from harness.waiting import wait_until_equal


def parquet_rows(folder: Folder) -> list[Row]:
    return rows_of(pq.read_table(folder.path, filesystem=folder.server.client))


class Bucket(Sink):
    stages = (*TRANSACTION_STAGES, *ROLL_STAGES)

    def __init__(self, s3: S3Server) -> None:
        self.folder = s3.folder()

    def options(self) -> str:
        return self.folder.options("format = 'parquet'", "rollInterval = '100 ms'")

    def rows(self, server: Server) -> list[Row]:
        return parquet_rows(self.folder)


def test_kill_9_leaves_every_row_once(tmp_path: Path, s3: S3Server) -> None:
    survives_kills(tmp_path / "kills", Bucket(s3), kills=4)
    survives_each_stage(tmp_path / "stages", Bucket(s3))


def test_each_format_is_read_in_ranges(server: Server, s3: S3Server) -> None:
    texts = [random.Random(n).randbytes(300).hex() for n in range(6000)]
    table = pa.table({"n": range(len(texts)), "s": texts})
    lines = "".join(f'{n},"{text}"\n' for n, text in enumerate(texts)).encode()
    parquet, stripes = pa.BufferOutputStream(), pa.BufferOutputStream()
    pq.write_table(table, parquet, row_group_size=2500)
    orc.write_table(table, stripes, stripe_size=1 << 20)
    folder = s3.folder()
    for name, content in {
        "a.csv": lines,
        "b.gz.csv": gzip.compress(lines, 1),
        "c.json": "".join(f'{{"n":{n},"s":"{s}"}}\n' for n, s in enumerate(texts)).encode(),
        "d e+%.parquet": bytes(parquet.getvalue()),
        "f.orc": bytes(stripes.getvalue()),
    }.items():
        folder.put(name, content)
        options = s3.options(f"{folder.path}/{name}", f"format = '{name.split('.')[-1]}'")
        server.run(f"CREATE TABLE t (n INT, s STRING) {options}")
        assert server.rows("SELECT count(DISTINCT s), sum(n), sum(length(s)) FROM t") == [
            (6000, sum(range(6000)), 6000 * 600)
        ], name
        server.run("DROP TABLE t")


def test_a_stream_follows_a_folder_and_reports_a_change(server: Server, s3: S3Server) -> None:
    folder = s3.folder()
    folder.put("k=a%2Fb/1.json", b'{"n": 1}')
    folder.put("_temporary/2.json", b"no")
    server.run(
        f"CREATE TABLE t {folder.options('format = json')}",
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM t",
        "FLUSH",
    )
    server.crash()
    folder.put("k=c/1.json", b'{"n": 2}')
    wait_until_equal(lambda: sorted(server.rows("SELECT * FROM v")), [(1, "a/b"), (2, "c")])
    folder.put("k=c/1.json", b'{"n": 3}')
    assert f"s3://{folder.path}/k=c/1.json: it changed" in str(server.error("FLUSH"))


def test_objects_are_archived(server: Server, s3: S3Server) -> None:
    folder, archive = s3.folder(), s3.folder()
    folder.put("1.json", b'{"n": 1}')
    cleaning = f"cleanSource = archive, sourceArchiveDir = 's3://{archive.path}'"
    server.run(
        f"CREATE TABLE t (n INT) {folder.options('format = json', cleaning)}",
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM t",
    )
    wait_until_equal(folder.names, [])
    assert archive.names() == [folder.path.removeprefix("private/") + "/1.json"]
    assert server.rows("SELECT * FROM v") == [(1,)]


def test_a_large_file_is_uploaded_in_parts(server: Server, s3: S3Server) -> None:
    folder = s3.folder()
    options = folder.options("format = 'text'")
    server.run(f"CREATE TABLE t (value STRING) PARTITIONED BY (k STRING) {options}")
    server.run(
        "INSERT INTO t SELECT repeat('x', 999999), 'a:b' FROM (SELECT explode(sequence(1, 20)))"
    )
    [name] = folder.names()
    assert name.startswith("k=a%3Ab/part-")
    assert server.rows("SELECT k, sum(length(value)) FROM t GROUP BY k") == [("a:b", 19_999_980)]


def test_an_outage_is_waited_out(server: Server, s3: S3Server) -> None:
    source, sink = s3.folder(), s3.folder()
    source.put("1.json", b'{"n": 1}')
    server.run(
        f"CREATE TABLE source (n INT) {source.options('format = json')}",
        f"CREATE TABLE sink (n INT) {sink.options('format = parquet', 'rollSize = 1')}",
        "CREATE TABLE inner_rows (n INT)",
        "CREATE QUERY writing AS INSERT INTO sink SELECT * FROM inner_rows",
        "CREATE QUERY reading AS INSERT INTO inner_rows SELECT * FROM source",
        "FLUSH",
    )
    s3.stop()
    try:
        server.insert("inner_rows", (2,))
        for query in ("reading", "writing"):
            server.wait_for_status(query, status="retrying")
    finally:
        s3.start()
    source.put("3.json", b'{"n": 3}')
    server.wait_for_status("writing", rows_out=3)
    server.run("FLUSH")
    assert sorted(parquet_rows(sink)) == [(1,), (2,), (3,)]


def test_access(server: Server, s3: S3Server) -> None:
    def read(options: str) -> str:
        server.run("DROP TABLE IF EXISTS t", f"CREATE TABLE t (n INT) {options}")
        return "SELECT * FROM t"

    def without_keys(path: str, *more: str) -> str:
        options = [f"path = 's3://{path}'", f"endpoint = '{s3.endpoint}'", *more]
        return f"WITH (connector = 'files', format = 'json', {', '.join(options)})"

    public = s3.folder("public")
    public.put("1.json", b'{"n": 1}')
    assert server.rows(read(without_keys(public.path, "auth = 'anonymous'"))) == [(1,)]
    assert "refused access" in server.refusal(read(without_keys("private", "auth = 'anonymous'")))
    wrong = server.refusal(read(s3.options("private", "format = json", secret_key="guessed")))
    assert "SignatureDoesNotMatch" in wrong and "guessed" not in wrong
    assert "guessed" not in str(server.rows("SHOW CREATE t"))
    assert "does not exist" in server.refusal(read(s3.options("absent/x", "format = json")))

    create = "CREATE TABLE u (n INT) "
    assert "needs accessKey" in server.refusal(create + without_keys("private"))
    own = without_keys("private", "auth = 'environment'")
    assert "server's own endpoint" in server.refusal(create + own)
