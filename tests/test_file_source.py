"""The files connector as a source of text: packing, folders, old files and cleaning."""

import csv
import gzip
import io
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pytest

from harness.files import files, visible, write
from harness.process import Server
from harness.waiting import wait_until_equal

DAY_SECONDS = 24 * 3600
ORDERS = "order_id INT, item STRING, day DATE"
CLEAN = 'order_id,item,day\n1,"thé, ""green""",2026-01-31\n2,"two\nlines",2026-02-01\n'
ROWS = [(1, 'thé, "green"', "2026-01-31"), (2, "two\nlines", "2026-02-01")]


def zstd(content: bytes) -> bytes:
    return bytes(pa.compress(content, "zstd", asbytes=True))


def separated(separator: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(csv.reader(io.StringIO(CLEAN)))
    return text.getvalue()


SAVED_AS: dict[str, str | bytes] = {
    "semicolons": separated(";"),
    "tabs": separated("\t"),
    "excel": "\ufeffsep=;\r\n" + separated(";") + ";;\r\n",
    "utf-16": CLEAN.encode("utf-16"),
    "title": "Orders,,\nExported today\n\n" + CLEAN,
    "typed": CLEAN.replace("order_id,item", "Order ID, ITEM").replace("2026-01-31", "31.01.2026"),
    "spaced": CLEAN.replace(",", ", ").replace(",  ", ", "),
    "spark": CLEAN.replace('""green""', '\\"green\\"'),
    "gzip": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "zstd": zstd(CLEAN.rstrip().encode("utf-16")),
}


def test_csv_as_people_save_it(server: Server) -> None:
    for name, content in SAVED_AS.items():
        write(server.home / "in" / name, content)
    server.run(
        f"CREATE TABLE t ({ORDERS}, file STRING METADATA FROM 'file_name')"
        f" {files('in', 'csv', 'header = true')}"
    )
    assert sorted(server.rows("SELECT * FROM t")) == sorted(
        (*row, name) for row in ROWS for name in SAVED_AS
    )


def test_what_cannot_be_read_names_its_cause(server: Server) -> None:
    server.run(f"CREATE TABLE t ({ORDERS}) {files('in', 'csv', 'header = true')}")
    for content, fragments in [
        (CLEAN + "3,x,01/02/2026\n", ["a.csv, line 5", "01/02/2026", "dateFormat"]),
        (gzip.compress(CLEAN.encode() + b"x,y,\n"), ["a.csv, line 5", "expected an INT"]),
        (CLEAN + '3,"open,\n4,y,\n', ["line 5", "never closed"]),
        (CLEAN.encode("cp1252"), ["line 2", "option encoding"]),
        (CLEAN.encode("utf-16-le"), ["UTF-16LE"]),
        (gzip.compress(CLEAN.encode())[:-9], ["a.csv", "cut short"]),
        (b"PK\x03\x04...", ["Excel"]),
        ("a,b,c\n1,2,3\n", ["names none of the table's columns"]),
        ("item,order_id,Item\na,1,b\n", ['"item" twice']),
    ]:
        write(server.home / "in/a.csv", content)
        message = str(server.error("SELECT * FROM t"))
        assert all(fragment in message for fragment in fragments), message


@pytest.mark.parametrize(
    ("options", "content", "rows"),
    [
        ("encoding = 'windows-1252'", "1,é\r".encode("cp1252") * 2, [(1, "é")] * 2),
        ("sep = '||', comment = '#'", '#"\n1||a|b\n', [(1, "a|b")]),
        ("quote = ''", '1,"a\n', [(1, '"a')]),
        ("nullValue = 'NA'", 'NA,""\n1,\n', [(None, ""), (1, None)]),
        ("ignoreLeadingWhiteSpace = true", "1, a \n", [(1, "a ")]),
        ("header = true, enforceSchema = true", "s,x\n1,a\n", [(1, "a")]),
        ("sep = ';', decimalSeparator = ','", "1.234,5;a\n", [(1234.5, "a")]),
        ("skipEmptyRows = false", "1,a\n,\n\n", [(1, "a"), (None, None)]),
        ("multiLine = false, mode = 'PERMISSIVE'", '1,"a\n2,b"\n', [(None, None), (2, 'b"')]),
    ],
)
def test_csv_options(server: Server, options: str, content: str | bytes, rows: object) -> None:
    write(server.home / "a.csv", content)
    server.run(f"CREATE TABLE t (x DOUBLE, s STRING) {files('a.csv', 'csv', options)}")
    assert server.rows("SELECT * FROM t") == rows


def test_json_documents(server: Server) -> None:
    records = [{"n": 1, "s": "}"}, {"n": 2}]
    write(server.home / "in/array.json", json.dumps(records))
    write(server.home / "in/pretty.json.gz", gzip.compress(json.dumps(records, indent=2).encode()))
    write(server.home / "in/single.json", json.dumps(records[0], indent=2))
    server.run(f"CREATE TABLE t {files('in', 'json')}")
    assert server.rows("SELECT sum(n), count(s) FROM t") == [(7, 3)]
    write(server.home / "in/wrong.json", json.dumps([{"n": 1}, {"n": "x"}], indent=2))
    assert "wrong.json, line 5" in str(server.error("SELECT n FROM t"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd])
def test_a_large_file_resumes_in_its_middle(server: Server, pack: Callable[[bytes], bytes]) -> None:
    """A bad row far into the file stops the query after it has committed what came before."""
    count, padding = 30_000, "x" * 500
    rows = [f'{n},"{padding}\n{padding}"\n' for n in range(count)]
    write(server.home / "in/a", pack("".join([*rows, "bad,\n", *rows[:10]]).encode()))
    server.run(
        f"CREATE TABLE t (n INT, s STRING) {files('in', 'csv')}",
        "CREATE MATERIALIZED VIEW v WITH (parallelism = 1) AS SELECT count(*), sum(n) FROM t",
    )
    assert f"line {2 * count + 1}" in server.wait_for_status("v", status="failed")["error"]
    server.crash()
    server.wait_for_status("v", status="failed")
    server.run("ALTER QUERY v RESUME SKIP", "FLUSH")
    assert server.rows("SELECT * FROM v") == [(count + 10, sum(range(count)) + 45)]


def test_patterns(server: Server) -> None:
    names = ["a/1.json", "a/2.txt", "a/deep/3.json", "b/4.json", "c/k=1/5.json", "c/_tmp/6.json"]
    for number, name in enumerate(names, 1):
        write(server.home / "in" / name, f'{{"n": {number}}}')
    server.run(f"CREATE TABLE t (n INT) {files('in', 'json')}")
    for pattern, numbers in [
        ("in/*/*.json", [1, 4, 5]),
        ("in/{a,b}", [1, 2, 4]),
        ("in/[bc]", [4, 5]),
        ("in/**/*.json", [1, 3, 4, 5]),
        ("in/a/?.{txt,csv}", [2]),
    ]:
        found = server.rows(f"SELECT n FROM t WITH (path = '{pattern}') ORDER BY n")
        assert found == [(n,) for n in numbers], pattern


def test_columns_are_inferred_from_cells_and_folders(server: Server) -> None:
    write(
        server.home / "in/day=2026-01-31/shop=a%2Fb/1.csv",
        "Title\nid;zip;price;at;ok\n1;01234;2;2026-01-31 10:00;true\n2;;2.5;;false\n",
    )
    server.run(
        f"CREATE TABLE t {files('in', 'csv', 'header = true')}",
        f"CREATE TABLE texts {files('in', 'csv', 'header = true', 'inferSchema = false')}",
    )
    assert server.table("SELECT * FROM t").column_names == [
        *("id", "zip", "price", "at", "ok", "day", "shop")
    ]
    assert server.rows("SELECT *, year(day) FROM t WHERE ok") == [
        (1, "01234", 2.0, "2026-01-31 10:00:00", True, "2026-01-31", "a/b", 2026)
    ]
    assert server.rows("SELECT id FROM texts") == [("1",), ("2",)]
    write(server.home / "in/day=soon/shop=c/1.csv", "id\n3\n")
    assert "folder's name" in str(server.error("SELECT * FROM t"))


def write_aged(path: Path, n: int, days: float) -> None:
    hidden = write(path.with_name("_new"), f'{{"n": {n}}}\n')
    os.utime(hidden, (time.time() - days * DAY_SECONDS,) * 2)
    hidden.rename(path)


def test_a_file_that_is_too_old_is_reported(server: Server) -> None:
    folder = server.home / "in"
    write_aged(folder / "first-old", 1, days=30)
    write_aged(folder / "first-new", 2, days=0)
    options = files("in", "json", "maxFileAge = '1d'", "latestFirst = true")
    server.run(
        f"CREATE TABLE t (n INT) {options}",
        "CREATE MATERIALIZED VIEW v AS SELECT n FROM t",
        "FLUSH",
    )
    write_aged(folder / "recent", 3, days=0.5)
    write_aged(folder / "old", 4, days=2)
    server.run("FLUSH")
    server.restart()
    server.run("FLUSH")
    assert sorted(server.rows("SELECT n FROM v")) == [(1,), (2,), (3,)]
    [(position, reason)] = server.rows("SELECT position, reason FROM rillway.rejected_rows")
    assert position == "in/old" and "maxFileAge" in reason

    (folder / "old").touch()
    server.run("FLUSH")
    assert server.value("SELECT sum(n) FROM v") == 10


def test_a_packed_file_that_changes_is_reported(server: Server) -> None:
    file = write(server.home / "in/a.gz", gzip.compress(b'{"n": 1}\n'))
    server.run(
        f"CREATE TABLE t (n INT) {files('in', 'json')}",
        "CREATE MATERIALIZED VIEW v AS SELECT n FROM t",
        "FLUSH",
    )
    write(file, file.read_bytes() + gzip.compress(b'{"n": 2}\n'))
    assert "a.gz: it changed" in str(server.error("FLUSH"))


def test_files_are_deleted_only_after_their_commit(server: Server) -> None:
    folder = server.home / "in"
    write(folder / "a", '{"n": 1}\n')
    server.run(f"CREATE TABLE t (n INT) {files('in', 'json', 'cleanSource = delete')}")
    assert server.rows("SELECT n FROM t") == [(1,)]
    assert server.rows("SELECT n FROM t EMIT APPEND TRIGGER AVAILABLE NOW") == [(1,)]
    assert visible(folder) == [folder / "a"]

    twice = "SELECT n FROM t UNION ALL SELECT n FROM t WITH (latestFirst = true)"
    assert "would miss rows" in server.refusal(f"CREATE MATERIALIZED VIEW v AS {twice}")
    server.run("CREATE MATERIALIZED VIEW v AS SELECT n FROM t")
    assert "would miss rows" in server.refusal("CREATE QUERY q AS SELECT n FROM t EMIT APPEND")
    wait_until_equal(lambda: visible(folder), [])
    write(folder / "a", '{"n": 1}\n{"n": "bad"}\n')
    server.wait_for_status("v", status="failed")
    assert visible(folder) == [folder / "a"]
    server.run("ALTER QUERY v RESUME SKIP")
    wait_until_equal(lambda: visible(folder), [])
    assert server.rows("SELECT n FROM v") == [(1,), (1,)]


def test_an_export_of_the_same_name_is_read_and_archived_each_time(server: Server) -> None:
    options = files("in", "json", "cleanSource = archive", "sourceArchiveDir = 'done'")
    script = [
        f"CREATE TABLE t (n INT) {options}",
        "CREATE TABLE kept (n INT)",
        "CREATE QUERY q AS INSERT INTO kept SELECT n FROM t EMIT APPEND TRIGGER AVAILABLE NOW",
        "AWAIT q",
    ]
    for n in (1, 1, 2):
        write(server.home / "in/export", f'{{"n": {n}}}\n')
        server.run(*script)
        assert visible(server.home / "in") == []
    assert sorted(server.rows("SELECT n FROM kept")) == [(1,), (1,), (2,)]
    archived = visible(server.home / "done")
    assert [path.name for path in archived] == ["export", "export.1", "export.2"]
    assert str(archived[0]).endswith(str(server.home.resolve() / "in/export"))

    inside = files("in", "json", "cleanSource = archive", "sourceArchiveDir = 'in/k=done'")
    assert "read again" in server.refusal(f"CREATE TABLE u (n INT) {inside}")


@pytest.mark.parametrize("format", ["csv", "text"])
def test_a_line_that_goes_on_after_it_was_read_is_reported(server: Server, format: str) -> None:
    file = write(server.home / "in/log", "1")
    server.run(
        f"CREATE TABLE t (value STRING) {files('in', format)}",
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM t",
        "FLUSH",
    )

    def append(text: str) -> None:
        with file.open("a") as out:
            out.write(text)

    append("\n2")
    server.run("FLUSH")
    assert sorted(server.rows("SELECT * FROM v")) == [("1",), ("2",)]
    append("3\n4\n")
    error = server.wait_for_status("v", status="failed")["error"]
    assert "in/log, byte 3" in error and "cut short" in error
    server.run("ALTER QUERY v RESUME SKIP", "FLUSH")
    assert sorted(server.rows("SELECT * FROM v")) == [("1",), ("2",), ("4",)]


@pytest.mark.parametrize("header", ["true", "auto"])
def test_empty_columns_do_not_make_the_header_a_title(server: Server, header: str) -> None:
    write(server.home / "in.csv", "name,city,,,\nann,Oslo,,,\nbo,Rome,moved,,\ncy,Bern,,,\n")
    found = server.rows(f"SELECT name FROM 'in.csv' WITH (header = '{header}') ORDER BY name")
    assert found == [("ann",), ("bo",), ("cy",)]
