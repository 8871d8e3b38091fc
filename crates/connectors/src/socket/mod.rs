//! The `socket` source: lines from a TCP server. What it has read cannot be read again.

mod receiver;

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, SchemaRef};
use rillway_formats::{Format, lines};

use crate::open::Definition;
use crate::records::{Encoding, RecordChunk, Records, RowLayout, timestamp_type};
use crate::{
    Chunk, ColumnSpec, Connector, ConnectorError, Limit, Partition, PartitionState, Position,
    Result, Sink, SinkRequest, Source, SourceRequest, WriteTarget,
};
use receiver::{Received, Receiver};

/// Small reads share a chunk up to this size, since a chunk costs more than a few lines do.
const GATHERED_BYTES: usize = 64 << 10;

pub fn open(definition: &mut Definition) -> Result<Arc<dyn Connector>> {
    definition.refuse_primary_key()?;
    let Definition { spec, options, .. } = definition;
    let host = options.require("host")?;
    let port = options.take_with("port", "a number from 1 to 65535", |port| {
        port.parse().ok().filter(|&port| port > 0)
    })?;
    let port = port.ok_or_else(|| options.missing("port"))?;
    let encoding = Encoding::take(options, spec.timezone, Some(Format::Text))?;
    let timestamp = Field::new("timestamp", timestamp_type(), true);
    if options.take_bool("includeTimestamp")?.unwrap_or(false) {
        let key = Some(timestamp.name().clone());
        if spec.columns.is_empty() {
            spec.columns.push(ColumnSpec {
                field: Field::new("value", DataType::Utf8, true).into(),
                metadata: None,
            });
        }
        match spec
            .columns
            .iter_mut()
            .find(|column| column.field.name().eq_ignore_ascii_case("timestamp"))
        {
            Some(declared) => declared.metadata = key,
            None => spec.columns.push(ColumnSpec {
                field: timestamp.clone().into(),
                metadata: key,
            }),
        }
    }
    Ok(Arc::new(Socket {
        layout: RowLayout::new(definition, encoding, &[timestamp])?,
        host,
        port,
    }))
}

struct Socket {
    layout: Arc<RowLayout>,
    host: String,
    port: u16,
}

impl Connector for Socket {
    fn schema(&self) -> SchemaRef {
        self.layout.schema.clone()
    }

    fn write_target(&self) -> Result<WriteTarget> {
        Err(ConnectorError::not_writable(&self.layout.owner, "socket"))
    }

    fn can_replay(&self) -> bool {
        false
    }

    fn start_position(&self, bounded: bool) -> Result<Position> {
        if bounded {
            return Err(ConnectorError::Invalid(format!(
                "{} is a socket, which has no rows to look back on; add EMIT APPEND to read lines as they come",
                self.layout.owner
            )));
        }
        Ok(0u64.to_le_bytes().into())
    }

    fn source(&self, request: SourceRequest) -> Result<Box<dyn Source>> {
        let lines = request
            .position
            .try_into()
            .map_err(|_| ConnectorError::damaged_position(&self.layout.owner))?;
        Ok(Box::new(SocketSource {
            layout: self.layout.clone(),
            projection: request.projection.into(),
            name: format!("{}:{}", self.host, self.port).into(),
            receiver: Receiver::connect(&self.layout.owner, &self.host, self.port, request.wake)?,
            lines: u64::from_le_bytes(lines),
            before_mark: 0,
        }))
    }

    fn sink(&self, _request: SinkRequest) -> Result<Box<dyn Sink>> {
        Err(ConnectorError::not_writable(&self.layout.owner, "socket"))
    }
}

struct SocketSource {
    layout: Arc<RowLayout>,
    projection: Arc<[usize]>,
    name: Arc<str>,
    receiver: Receiver,
    /// How many lines were polled.
    lines: u64,
    /// How many of the receiver's pieces lie before the mark.
    before_mark: usize,
}

impl SocketSource {
    /// What is waiting, until that is `bytes` or more.
    fn take(&mut self, bytes: usize, stop_at_mark: bool) -> Vec<Received> {
        let (mut pieces, mut taken) = (Vec::new(), 0);
        while taken < bytes
            && !(stop_at_mark && self.reached_mark())
            && let Some(piece) = self.receiver.take()
        {
            self.before_mark = self.before_mark.saturating_sub(1);
            self.lines += lines(&piece.text).count() as u64;
            taken += piece.text.len();
            pieces.push(piece);
        }
        pieces
    }
}

impl Source for SocketSource {
    fn poll(&mut self, limit: &Limit) -> Result<Vec<Arc<dyn Chunk>>> {
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        while bytes < limit.bytes && limit.paused.is_empty() {
            let first = self.lines;
            let pieces = self.take(GATHERED_BYTES.min(limit.bytes - bytes), limit.stop_at_mark);
            if pieces.is_empty() {
                break;
            }
            let keeps_blanks = matches!(
                &self.layout.encoding,
                Some(Encoding {
                    format: Format::Text,
                    ..
                })
            );
            let records = Lines {
                pieces,
                first,
                keeps_blanks,
            };
            bytes += records.bytes();
            chunks.push(RecordChunk::shared(
                &self.layout,
                &self.projection,
                0,
                records,
            ));
        }
        if chunks.is_empty() {
            self.receiver.check_outage()?;
        }
        Ok(chunks)
    }

    fn partitions(&self) -> Vec<Partition> {
        vec![Partition {
            id: 0,
            name: self.name.clone(),
            state: PartitionState::Active,
        }]
    }

    fn mark(&mut self) -> Result<()> {
        self.before_mark = self.receiver.waiting();
        Ok(())
    }

    fn reached_mark(&self) -> bool {
        self.before_mark == 0
    }

    fn position(&self) -> Position {
        self.lines.to_le_bytes().into()
    }

    fn lag(&self) -> Option<u64> {
        (self.receiver.waiting() == 0).then_some(0)
    }
}

struct Lines {
    pieces: Vec<Received>,
    first: u64,
    keeps_blanks: bool,
}

impl Records for Lines {
    fn bytes(&self) -> usize {
        self.pieces.iter().map(|piece| piece.text.len()).sum()
    }

    fn each(&self, mut visit: impl FnMut(Option<&[u8]>)) -> Result<()> {
        let all = self.pieces.iter().flat_map(|piece| lines(&piece.text));
        all.for_each(|(_, line)| {
            visit(
                Some(line).filter(|line| self.keeps_blanks || !line.trim_ascii_start().is_empty()),
            )
        });
        Ok(())
    }

    fn metadata(&self, _key: &str, count: usize) -> ArrayRef {
        let mut times = Vec::with_capacity(count);
        for piece in &self.pieces {
            times.extend(lines(&piece.text).map(|_| piece.at));
        }
        Arc::new(TimestampMicrosecondArray::from(times).with_timezone("UTC"))
    }

    fn position(&self, record: usize) -> String {
        format!("line {}", self.first + record as u64 + 1)
    }

    /// Blank lines are not records.
    fn skipped(&self, _absent: u64) -> u64 {
        0
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use arrow::array::AsArray;
    use arrow::datatypes::TimestampMicrosecondType;

    use super::*;

    const LIMIT: Limit<'static> = Limit {
        bytes: 1000,
        stop_at_mark: false,
        paused: &[],
    };

    /// A source of lines and their times, its wake-ups, and the other end of its connection.
    fn connected() -> (
        Box<dyn Source>,
        std::sync::mpsc::Receiver<()>,
        std::net::TcpStream,
    ) {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = server.local_addr().unwrap().port().to_string();
        let options = [
            ("connector", "socket"),
            ("host", "127.0.0.1"),
            ("port", &port),
            ("includeTimestamp", "true"),
        ];
        let table = crate::open(crate::TableSpec {
            name: "t".into(),
            columns: Vec::new(),
            primary_key: Vec::new(),
            options: options
                .iter()
                .map(|&(key, value)| (key.into(), value.into()))
                .collect(),
            timezone: chrono_tz::UTC,
            paths: Default::default(),
        });
        let table = table.unwrap().connector;
        let (wake, woken) = std::sync::mpsc::channel();
        let request = SourceRequest {
            share: crate::Share::WHOLE,
            projection: vec![0, 1],
            position: table.start_position(false).unwrap(),
            idle_timeout: Default::default(),
            buffer_bytes: 1 << 20,
            wake: Arc::new(move || _ = wake.send(())),
        };
        let source = table.source(request).unwrap();
        (source, woken, server.accept().unwrap().0)
    }

    #[test]
    fn reads_that_wait_share_a_chunk_and_keep_their_times() {
        let (mut source, woken, mut client) = connected();
        for text in ["one\ntwo\n", "three\n"] {
            client.write_all(text.as_bytes()).unwrap();
            woken.recv().unwrap();
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        let chunks = source.poll(&LIMIT).unwrap();
        assert_eq!(chunks.len(), 1);
        let batch = chunks[0].decode().unwrap().batch;
        assert_eq!(batch.column(0).as_string::<i32>().value(2), "three");
        let times = batch.column(1).as_primitive::<TimestampMicrosecondType>();
        assert_eq!(times.value(0), times.value(1));
        assert!(times.value(1) < times.value(2));
    }

    #[test]
    fn lines_are_whole_however_they_arrive() {
        let (mut source, woken, mut client) = connected();
        let mut next_lines = || loop {
            woken.recv().unwrap();
            let chunks = source.poll(&LIMIT).unwrap();
            if let Some(chunk) = chunks.first() {
                let batch = chunk.decode().unwrap().batch;
                return batch
                    .column(0)
                    .as_string::<i32>()
                    .iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join("|");
            }
        };
        client.write_all(b"one\r\n\ntw").unwrap();
        assert_eq!(next_lines(), "one|");
        client.write_all(b"o").unwrap();
        drop(client);
        assert_eq!(next_lines(), "two");
    }
}
