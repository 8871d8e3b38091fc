//! The `rate` source: numbered rows at a steady pace, a function of the time since its start.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, SchemaRef};
use rillway_text::micros_since_epoch;

use crate::open::Definition;
use crate::records::{CHUNK_BYTES, RecordChunk, Records, RowLayout, timestamp_type};
use crate::ticker::Ticker;
use crate::{
    Chunk, Connector, ConnectorError, Limit, Partition, PartitionState, Position, Result, Sink,
    SinkRequest, Source, SourceRequest, WriteTarget,
};

const ROW_BYTES: usize = 16;
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);

pub fn open(definition: &mut Definition) -> Result<Arc<dyn Connector>> {
    definition.refuse_primary_key()?;
    definition.take_needless(&["numPartitions"]);
    let rows_per_second = definition
        .options
        .take_positive("rowsPerSecond")?
        .unwrap_or(1);
    let fields = [
        Field::new("timestamp", timestamp_type(), true),
        Field::new("value", DataType::Int64, true),
    ];
    Ok(Arc::new(Rate {
        layout: RowLayout::new(definition, None, &fields)?,
        rows_per_second,
    }))
}

struct Rate {
    layout: Arc<RowLayout>,
    rows_per_second: u32,
}

impl Connector for Rate {
    fn schema(&self) -> SchemaRef {
        self.layout.schema.clone()
    }

    fn write_target(&self) -> Result<WriteTarget> {
        Err(ConnectorError::not_writable(&self.layout.owner, "rate"))
    }

    fn start_position(&self, _bounded: bool) -> Result<Position> {
        Ok(position(now(), 0))
    }

    fn source(&self, request: SourceRequest) -> Result<Box<dyn Source>> {
        let (&[start, next], []) = request.position.as_chunks() else {
            return Err(ConnectorError::damaged_position(&self.layout.owner));
        };
        let pace = Pace {
            start: i64::from_le_bytes(start),
            rows_per_second: self.rows_per_second.into(),
        };
        let ticker = Ticker::start("rate", move || {
            let now = now();
            (request.wake)();
            Duration::from_micros(pace.time_of(pace.due(now)).abs_diff(now)).max(SHORTEST_PAUSE)
        })?;
        Ok(Box::new(RateSource {
            layout: self.layout.clone(),
            projection: request.projection.into(),
            pace,
            next: i64::from_le_bytes(next),
            mark: 0,
            _ticker: ticker,
        }))
    }

    fn sink(&self, _request: SinkRequest) -> Result<Box<dyn Sink>> {
        Err(ConnectorError::not_writable(&self.layout.owner, "rate"))
    }
}

fn now() -> i64 {
    micros_since_epoch(SystemTime::now())
}

fn position(start: i64, next: i64) -> Position {
    [start.to_le_bytes(), next.to_le_bytes()].concat()
}

#[derive(Clone, Copy)]
struct Pace {
    start: i64,
    rows_per_second: i128,
}

impl Pace {
    fn time_of(self, row: i64) -> i64 {
        self.start + (i128::from(row) * 1_000_000 / self.rows_per_second) as i64
    }

    /// How many rows have a time of `now` or earlier.
    fn due(self, now: i64) -> i64 {
        let elapsed = i128::from(now - self.start + 1).max(0);
        ((elapsed * self.rows_per_second + 999_999) / 1_000_000) as i64
    }
}

struct RateSource {
    layout: Arc<RowLayout>,
    projection: Arc<[usize]>,
    pace: Pace,
    next: i64,
    mark: i64,
    _ticker: Ticker,
}

impl Source for RateSource {
    fn poll(&mut self, limit: &Limit) -> Result<Vec<Arc<dyn Chunk>>> {
        let due = if limit.stop_at_mark {
            self.mark
        } else {
            self.pace.due(now())
        };
        let end = due.min(
            self.next
                .saturating_add(limit.bytes.div_ceil(ROW_BYTES) as i64),
        );
        let mut chunks = Vec::new();
        while self.next < end && limit.paused.is_empty() {
            let rows = self.next..end.min(self.next + (CHUNK_BYTES / ROW_BYTES) as i64);
            self.next = rows.end;
            chunks.push(RecordChunk::shared(
                &self.layout,
                &self.projection,
                0,
                Numbers {
                    pace: self.pace,
                    rows,
                },
            ));
        }
        Ok(chunks)
    }

    fn partitions(&self) -> Vec<Partition> {
        vec![Partition {
            id: 0,
            name: "rate".into(),
            state: PartitionState::Active,
        }]
    }

    fn mark(&mut self) -> Result<()> {
        self.mark = self.pace.due(now());
        Ok(())
    }

    fn reached_mark(&self) -> bool {
        self.next >= self.mark
    }

    fn position(&self) -> Position {
        position(self.pace.start, self.next)
    }

    fn lag(&self) -> Option<u64> {
        (self.pace.due(now()) - self.next).try_into().ok()
    }
}

struct Numbers {
    pace: Pace,
    rows: Range<i64>,
}

impl Records for Numbers {
    fn bytes(&self) -> usize {
        (self.rows.end - self.rows.start) as usize * ROW_BYTES
    }

    fn each(&self, mut visit: impl FnMut(Option<&[u8]>)) -> Result<()> {
        self.rows.clone().for_each(|_| visit(None));
        Ok(())
    }

    fn metadata(&self, key: &str, _count: usize) -> ArrayRef {
        let rows = self.rows.clone();
        match key {
            "value" => Arc::new(Int64Array::from_iter_values(rows)),
            _ => Arc::new(
                TimestampMicrosecondArray::from_iter_values(rows.map(|row| self.pace.time_of(row)))
                    .with_timezone("UTC"),
            ),
        }
    }

    fn position(&self, record: usize) -> String {
        format!("row {}", self.rows.start + record as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::Pace;

    #[test]
    fn a_row_is_due_exactly_at_its_time() {
        let pace = Pace {
            start: 500,
            rows_per_second: 7,
        };
        for row in 0..30 {
            assert_eq!(pace.due(pace.time_of(row) - 1), row);
            assert_eq!(pace.due(pace.time_of(row)), row + 1);
        }
    }
}
