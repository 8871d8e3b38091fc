//! `\copy`: rows between a table and a file on the client's side, as the `files` connector spells them.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Fields};
use futures::TryStreamExt;
use rillway_engine::Event;
use rillway_formats::json::{DecodeOptions, EncodeOptions};
use rillway_formats::{BYTE_ORDER_MARK, Format, Framing, RecordDecoder, RecordEncoder, csv};
use rillway_sql::{lex, quote_name};

use super::Shell;
use super::backslash::{create, unquoted};
use crate::client::Reply;
use crate::output::{csv_line, say};

/// How much of a file goes into one commit.
const BATCH_BYTES: usize = 8 << 20;

impl Shell {
    pub(super) async fn copy(&mut self, arguments: &str) -> Result<()> {
        let mut depth = 0;
        let direction = lex(arguments).find(|lexeme| {
            depth += i32::from(lexeme.text == "(") - i32::from(lexeme.text == ")");
            depth == 0 && (lexeme.is_word("FROM") || lexeme.is_word("TO"))
        });
        let direction = direction.context(
            "write \\copy TABLE FROM FILE, \\copy TABLE TO FILE or \\copy (QUERY) TO FILE",
        )?;
        let relation = arguments[..direction.offset].trim();
        let path = unquoted(arguments[direction.range().end..].trim());
        let format = match path.extension().and_then(|extension| extension.to_str()) {
            Some("csv") => Format::Csv(csv::Dialect::default()),
            Some("json" | "jsonl" | "ndjson") => Format::Json,
            _ => {
                bail!("\\copy ends with a file's name, and .csv, .json or .jsonl gives its format")
            }
        };
        let rows = match direction.is_word("TO") {
            true => self.export(relation, path, &format).await?,
            false => self.import(relation, path, &format).await?,
        };
        say(format_args!("COPY {rows}"));
        Ok(())
    }

    async fn export(&self, relation: &str, path: &Path, format: &Format) -> Result<usize> {
        let mut reply = self
            .client
            .execute(&format!("SELECT * FROM {relation}"))
            .await?;
        let mut file = BufWriter::new(create(path)?);
        let (mut text, mut count) = (Vec::new(), 0);
        if let Format::Csv(_) = format {
            csv_line(
                reply
                    .schema
                    .fields()
                    .iter()
                    .map(|field| Some(field.name().as_str())),
                &mut text,
            );
            file.write_all(&text)?;
        }
        while let Some(event) = reply.events.try_next().await? {
            let rows = match event {
                Event::Rows(rows) => rows,
                Event::Notice(notice) => {
                    say(format_args!("notice: {notice}"));
                    continue;
                }
                Event::EndOfBatch(_) => continue,
            };
            let encoder =
                RecordEncoder::new(format, &rows, &EncodeOptions::for_table(reply.timezone))?;
            for row in 0..rows.num_rows() {
                text.clear();
                encoder.write(row, &mut text)?;
                text.push(b'\n');
                file.write_all(&text)?;
            }
            count += rows.num_rows();
        }
        file.flush()?;
        Ok(count)
    }

    /// Decodes the whole file first, so that a bad line changes nothing.
    async fn import(&self, table: &str, path: &Path, format: &Format) -> Result<usize> {
        let table = table.trim_matches(['"', '`']).to_lowercase();
        let reply = self
            .client
            .execute(&format!("SELECT * FROM {} LIMIT 0", quote_name(&table)))
            .await?;
        let text =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text);
        let batches = decode(text, format, &reply).with_context(|| path.display().to_string())?;
        let mut written = 0;
        for rows in &batches {
            let filled = without_empty_columns(rows)?;
            match self.client.append(&table, filled).await {
                Ok(()) => written += rows.num_rows(),
                Err(error) if written == 0 => return Err(error),
                Err(error) => bail!("after the first {written} rows were written: {error}"),
            }
        }
        Ok(written)
    }
}

fn decode(text: &[u8], format: &Format, table: &Reply) -> Result<Vec<RecordBatch>> {
    let nullable = |field: &Field| field.clone().with_nullable(true);
    let fields: Fields = table
        .schema
        .fields()
        .iter()
        .map(|field| nullable(field))
        .collect();
    let mut records = records(text, format).into_iter();
    let mut header = Vec::new();
    if let Format::Csv(dialect) = format {
        header = csv::header(
            records.next().context("the file has no header line")?.1,
            dialect,
        )?;
        for name in &header {
            let is_column = fields
                .iter()
                .any(|field| field.name().eq_ignore_ascii_case(name));
            ensure!(
                is_column,
                "the header has \"{name}\", which is no column of the table"
            );
        }
    }
    let options = DecodeOptions::for_table(table.timezone);
    let mut batches = Vec::new();
    while records.len() > 0 {
        let mut decoder = RecordDecoder::new(format, fields.clone(), &header, &options)?;
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some((line, record)) = records.next()
        {
            decoder
                .push(record, false)
                .map_err(|cause| anyhow!("line {line}: {cause}"))?;
            bytes += record.len();
        }
        batches.push(decoder.finish()?.into());
    }
    Ok(batches)
}

/// Each record with the number of its first line. In CSV a quoted value may span lines.
fn records<'a>(text: &'a [u8], format: &Format) -> Vec<(usize, &'a [u8])> {
    let framing = match format {
        Format::Csv(dialect) => Framing::Csv(dialect.clone()),
        _ => Framing::Lines,
    };
    let (mut line, mut counted) = (1, 0);
    let records = framing
        .records(text)
        .filter(|(_, record)| !record.is_empty());
    let numbered = records.map(|(offset, record)| {
        line += text[counted..offset]
            .iter()
            .filter(|byte| **byte == b'\n')
            .count();
        counted = offset;
        (line, &text[offset..offset + record.len()])
    });
    numbered.collect()
}

/// A column that the file never fills is left to the table, which may compute it.
fn without_empty_columns(rows: &RecordBatch) -> Result<RecordBatch> {
    let is_filled = |column: &usize| rows.column(*column).null_count() < rows.num_rows();
    Ok(rows.project(
        &(0..rows.num_columns())
            .filter(is_filled)
            .collect::<Vec<_>>(),
    )?)
}
