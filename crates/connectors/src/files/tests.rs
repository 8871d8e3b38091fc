use std::fs;
use std::io::Write;
use std::path::Path;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Int64Type};

use super::*;
use crate::{ColumnSpec, Limit, PathPolicy, TableSpec};

fn table(path: &Path, extra: &[(&str, &str)]) -> Result<Arc<dyn Connector>> {
    Ok(crate::open(spec(path, extra))?.connector)
}

fn spec(path: &Path, extra: &[(&str, &str)]) -> TableSpec {
    let options = [("connector", "files"), ("path", path.to_str().unwrap())];
    let format = extra
        .iter()
        .all(|(key, _)| *key != "format")
        .then_some(&("format", "json"));
    TableSpec {
        name: "t".into(),
        columns: vec![ColumnSpec {
            field: Field::new("n", DataType::Int64, false).into(),
            metadata: None,
        }],
        primary_key: Vec::new(),
        options: options
            .iter()
            .chain(extra)
            .chain(format)
            .map(|&(key, value)| (key.into(), value.into()))
            .collect(),
        timezone: chrono_tz::UTC,
        paths: PathPolicy {
            base: Default::default(),
            allowed: Some(vec![path.into()]),
            denied: vec![path.join("data")],
        },
    }
}

fn source(table: &Arc<dyn Connector>, position: Position) -> Result<Box<dyn Source>> {
    table.source(SourceRequest {
        share: crate::Share::WHOLE,
        projection: vec![0],
        position,
        idle_timeout: Default::default(),
        buffer_bytes: 1 << 20,
        wake: Arc::new(|| ()),
    })
}

/// The rows of one poll, and its malformed records.
fn poll(source: &mut dyn Source, bytes: usize, stop_at_mark: bool) -> Result<Vec<String>> {
    let mut seen = Vec::new();
    for chunk in source.poll(&Limit {
        bytes,
        stop_at_mark,
        paused: &[],
    })? {
        let decoded = chunk.decode()?;
        seen.extend(
            decoded
                .batch
                .column(0)
                .as_primitive::<Int64Type>()
                .values()
                .iter()
                .map(i64::to_string),
        );
        for (original, cause) in decoded.malformed {
            seen.push(format!(
                "{}: {cause}",
                original.position.rsplit('/').next().unwrap()
            ));
        }
    }
    Ok(seen)
}

/// Reads all there is, with a new source for each poll.
fn read_on(
    table: &Arc<dyn Connector>,
    position: &mut Position,
    bytes: usize,
) -> Result<Vec<String>> {
    let mut seen = Vec::new();
    loop {
        let mut source = source(table, position.clone())?;
        source.mark()?;
        if source.reached_mark() {
            return Ok(seen);
        }
        seen.extend(poll(&mut *source, bytes, true)?);
        *position = source.position();
    }
}

fn append(path: &Path, text: &str) {
    let mut file = fs::File::options()
        .append(true)
        .create(true)
        .open(path)
        .unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

#[test]
fn every_line_is_read_once_wherever_the_cuts_fall() {
    let folder = tempfile::tempdir().unwrap();
    append(
        &folder.path().join("a.json"),
        "\u{feff}{\"n\":1}\r\n\r\n{\"n\":2}\n  \n{\"n\":\"x\"}\n{}\n{\"N\":3}",
    );
    append(&folder.path().join("_SUCCESS"), "no");
    append(&folder.path().join(".a.crc"), "no");
    let table = table(folder.path(), &[]).unwrap();
    for bytes in 1..60 {
        let mut seen = read_on(&table, &mut Position::new(), bytes).unwrap();
        seen.sort();
        assert_eq!(
            seen,
            [
                "1",
                "2",
                "3",
                "a.json, line 5: column \"n\": expected a BIGINT, found \"x\"",
                "a.json, line 6: column \"n\": the value is missing, but the column is NOT NULL"
            ]
        );
    }
}

#[test]
fn a_large_file_is_cut_into_chunks_that_know_their_lines() {
    let folder = tempfile::tempdir().unwrap();
    let padding = "x".repeat(1000);
    let text: String = (0..2500)
        .map(|n| format!("{{\"n\":{n},\"padding\":\"{padding}\"}}\n"))
        .collect();
    append(&folder.path().join("a.json"), &text);
    let mut source = source(&table(folder.path(), &[]).unwrap(), Position::new()).unwrap();
    let chunks = source
        .poll(&Limit {
            bytes: 8 << 20,
            stop_at_mark: false,
            paused: &[],
        })
        .unwrap();
    let rows: Vec<_> = chunks
        .iter()
        .map(|chunk| chunk.decode().unwrap().batch.num_rows())
        .collect();
    assert_eq!((rows.len(), rows.iter().sum::<usize>()), (3, 2500));
    let last = chunks[2]
        .originals(&[rows[2] as u32 - 1])
        .unwrap()
        .remove(0);
    assert!(
        last.position.ends_with("a.json, line 2500"),
        "{}",
        last.position
    );
    assert_eq!(last.row.unwrap(), "{\"n\":2499}");
    assert!(source.partitions().is_empty());
}

#[test]
fn a_file_may_grow_but_not_change() {
    let folder = tempfile::tempdir().unwrap();
    let (table, file) = (
        table(folder.path(), &[]).unwrap(),
        folder.path().join("a.json"),
    );
    let mut position = Position::new();
    append(&file, "{\"n\":1}");
    assert_eq!(read_on(&table, &mut position, 100).unwrap(), ["1"]);
    append(&file, "\n{\"n\":2}\n");
    assert_eq!(read_on(&table, &mut position, 100).unwrap(), ["2"]);
    fs::write(&file, "{\"n\":7}\n{\"n\":8}\n{\"n\":9}\n").unwrap();
    let error = read_on(&table, &mut position, 100).unwrap_err();
    assert!(
        matches!(&error, ConnectorError::Fatal(cause) if cause.contains("changed after 16 bytes")),
        "{error}"
    );
}

#[test]
fn each_trigger_takes_its_share_of_files() {
    let folder = tempfile::tempdir().unwrap();
    (1..=5).for_each(|n| {
        append(
            &folder.path().join(format!("{n}.json")),
            &format!("{{\"n\":{n}}}\n"),
        )
    });
    let mut source = source(
        &table(folder.path(), &[("maxFilesPerTrigger", "2")]).unwrap(),
        Position::new(),
    )
    .unwrap();
    source.mark_trigger().unwrap();
    assert_eq!(source.partitions().len(), 2);
    assert_eq!(poll(&mut *source, 1000, true).unwrap(), ["1", "2"]);
    assert!(source.reached_mark() && poll(&mut *source, 1000, true).unwrap().is_empty());
    source.mark().unwrap();
    assert_eq!(poll(&mut *source, 1000, true).unwrap(), ["3", "4"]);
    assert!(!source.reached_mark());
    assert_eq!(poll(&mut *source, 1000, true).unwrap(), ["5"]);
}

#[test]
fn each_csv_file_has_its_own_header() {
    let folder = tempfile::tempdir().unwrap();
    append(&folder.path().join("a.csv"), "\n\nother,N\nx,1\ny,2\n");
    append(&folder.path().join("b.csv"), "\u{feff}n\r\n3");
    let table = table(folder.path(), &[("format", "csv"), ("header", "true")]).unwrap();
    for bytes in 1..20 {
        // The files are read side by side.
        let mut seen = read_on(&table, &mut Position::new(), bytes).unwrap();
        seen.sort();
        assert_eq!(seen, ["1", "2", "3"]);
    }
}

#[test]
fn links_do_not_lead_past_the_policy() {
    let (folder, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::create_dir(folder.path().join("data")).unwrap();
    append(&folder.path().join("data/a.json"), "{\"n\":1}");
    append(&outside.path().join("b.json"), "{\"n\":2}");
    let table = table(folder.path(), &[("recursiveFileLookup", "true")]).unwrap();
    assert!(
        read_on(&table, &mut Position::new(), 100)
            .unwrap()
            .is_empty()
    );
    std::os::unix::fs::symlink(outside.path().join("b.json"), folder.path().join("b.json"))
        .unwrap();
    let error = read_on(&table, &mut Position::new(), 100).unwrap_err();
    assert!(error.to_string().contains("--allow-path"), "{error}");
}

#[test]
fn columns_are_inferred_from_a_sample() {
    let folder = tempfile::tempdir().unwrap();
    append(
        &folder.path().join("a.json"),
        "{\"n\":1,\"s\":null}\nbroken\n{\"n\":1.5,\"S\":null,\"tags\":[1]}",
    );
    let spec = TableSpec {
        columns: Vec::new(),
        ..spec(folder.path(), &[])
    };
    let columns = crate::infer_columns(&spec).unwrap().unwrap();
    let columns: Vec<_> = columns
        .iter()
        .map(|field| (field.name().as_str(), field.data_type().clone()))
        .collect();
    assert_eq!(
        columns,
        [
            ("n", DataType::Float64),
            ("s", DataType::Utf8),
            ("tags", DataType::new_list(DataType::Int64, true))
        ]
    );
}

#[test]
fn half_a_line_waits_for_its_other_half() {
    let folder = tempfile::tempdir().unwrap();
    let (table, file) = (
        table(folder.path(), &[]).unwrap(),
        folder.path().join("a.json"),
    );
    let mut position = Position::new();
    for (written, expected) in [("{\"n\":1}\n{\"n\":2", "1"), ("3}", "23")] {
        append(&file, written);
        let mut source = source(&table, position).unwrap();
        assert_eq!(poll(&mut *source, 100, false).unwrap(), [expected]);
        position = source.position();
    }
}

#[test]
fn a_position_from_before_stages_opens() {
    use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
    let folder = tempfile::tempdir().unwrap();
    append(&folder.path().join("a.json"), "{\"n\":1}\n{\"n\":2}\n");
    let fingerprint = xxh3_64_with_seed(b"", xxh3_64(b"{\"n\":1}\n"));
    let entry = [xxh3_64(b"a.json"), 8, 0, fingerprint];
    let mut position = entry.map(u64::to_le_bytes).concat();
    let table = table(folder.path(), &[]).unwrap();
    assert_eq!(read_on(&table, &mut position, 100).unwrap(), ["2"]);
}

#[test]
fn packed_text_resumes_wherever_the_cuts_fall() {
    let folder = tempfile::tempdir().unwrap();
    let text = "\u{feff}Title\ns;n\n\"a\nb\";1\n\"c;2\nd;3\n;;\n\"e\";x\n\"\n\";4";
    let packed = zstd::encode_all(text.as_bytes(), 0).unwrap();
    for content in [text.as_bytes(), &packed] {
        fs::write(folder.path().join("a"), content).unwrap();
        let table = table(folder.path(), &[("format", "csv"), ("header", "true")]).unwrap();
        for bytes in 1..50 {
            let mut seen = read_on(&table, &mut Position::new(), bytes).unwrap();
            seen.sort();
            let starts = seen.iter().map(|said| said.split(':').next().unwrap());
            assert_eq!(
                Vec::from_iter(starts),
                ["1", "3", "4", "a, line 5", "a, line 8"]
            );
        }
    }
}

#[test]
fn parquet_resumes_between_its_groups() {
    use parquet::file::properties::WriterProperties;
    let folder = tempfile::tempdir().unwrap();
    let numbers = Arc::new(arrow::array::Int64Array::from_iter_values(1..=5)) as _;
    let batch = arrow::array::RecordBatch::try_from_iter([("n", numbers)]).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(2));
    let file = fs::File::create(folder.path().join("a")).unwrap();
    let writer =
        parquet::arrow::ArrowWriter::try_new(file, batch.schema(), Some(properties.build()));
    let mut writer = writer.unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    let table = table(folder.path(), &[("format", "parquet")]).unwrap();
    let seen = read_on(&table, &mut Position::new(), 1).unwrap();
    assert_eq!(seen, ["1", "2", "3", "4", "5"]);
}

#[test]
fn a_journal_that_is_cut_anywhere_keeps_its_whole_commits() {
    let (folder, spool) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let table = table(folder.path(), &[]).unwrap();
    let open = || {
        let request = SinkRequest {
            schema: table.schema(),
            writer: Some("id".into()),
            overwrite: false,
            console: Arc::new(drop),
            spool: spool.path().into(),
            on_rejected: Arc::new(|_| Ok(())),
        };
        let mut sink = table.sink(request).unwrap();
        (sink.recover().unwrap().map(|marker| marker.epoch), sink)
    };
    let (journal, (_, mut sink)) = (spool.path().join("journal"), open());
    let ends = [1, 2].map(|epoch| {
        let numbers = Arc::new(arrow::array::Int64Array::from(vec![epoch as i64]));
        let batch = arrow::array::RecordBatch::try_new(table.schema(), vec![numbers]).unwrap();
        let payload = sink.encoder().encode(&batch, None).unwrap().payload;
        sink.commit(vec![payload], crate::Marker { epoch, token: 7 })
            .unwrap();
        fs::metadata(&journal).unwrap().len() as usize
    });
    let whole = fs::read(&journal).unwrap();
    for cut in (0..ends[1]).step_by(13).chain(ends).chain([ends[1] - 1]) {
        fs::remove_dir_all(folder.path()).unwrap();
        fs::write(&journal, &whole[..cut]).unwrap();
        let commits = ends.iter().filter(|&&end| end <= cut).count();
        assert_eq!(open().0.unwrap_or(0), commits as u64);
        let seen = read_on(&table, &mut Position::new(), 100).unwrap();
        assert_eq!(seen, ["1", "2"][..commits]);
    }
}
