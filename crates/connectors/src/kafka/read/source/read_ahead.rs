//! Divides what a source may fetch ahead between its partitions.

use std::sync::Arc;

use super::KafkaSource;
use crate::Result;
use crate::kafka::KafkaTable;
use crate::kafka::cluster::Cluster;
use crate::records::CHUNK_BYTES;

#[derive(Clone, Copy)]
pub struct ReadAhead {
    buffer_bytes: usize,
    /// For each partition.
    queue_kib: usize,
}

impl ReadAhead {
    pub fn new(buffer_bytes: usize, partitions: usize) -> Self {
        Self {
            buffer_bytes,
            queue_kib: ((buffer_bytes >> 10) / partitions.max(1)).clamp(64, 8 << 10),
        }
    }

    /// Smaller queues, once these would take twice the buffer.
    fn shrunk_for(self, partitions: usize) -> Option<Self> {
        let shrunk = Self::new(self.buffer_bytes, partitions);
        (shrunk.queue_kib <= self.queue_kib / 2).then_some(shrunk)
    }

    pub fn fetcher(self, table: &Arc<KafkaTable>) -> Result<Cluster> {
        let kib = self.queue_kib;
        let (queue_kib, queue_records) = (kib.to_string(), (kib * 4).to_string());
        let partition_bytes = (kib << 10).min(CHUNK_BYTES).to_string();
        // librdkafka refuses a fetch that could not hold its largest record.
        let largest = table.client.number("message.max.bytes").unwrap_or(0);
        let fetch_bytes = (self.buffer_bytes / 2)
            .clamp(CHUNK_BYTES, 16 * CHUNK_BYTES)
            .max(largest)
            .to_string();
        let bounds = [
            ("queued.max.messages.kbytes", queue_kib.as_str()),
            ("queued.min.messages", &queue_records),
            ("max.partition.fetch.bytes", &partition_bytes),
            ("fetch.max.bytes", &fetch_bytes),
        ];
        Cluster::new(table, &bounds, &[])
    }
}

impl KafkaSource {
    /// A client's queues have a fixed size, so many more partitions need another client.
    pub(super) fn make_room_for(&mut self, partitions: usize) -> Result<()> {
        let Some(shrunk) = self.read_ahead.shrunk_for(partitions) else {
            return Ok(());
        };
        self.read_ahead = shrunk;
        self.fetch_anew().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_stay_within_twice_the_buffer_as_partitions_are_found() {
        const BUFFER_KIB: usize = 32 << 10;
        let (mut read_ahead, mut clients) = (ReadAhead::new(BUFFER_KIB << 10, 0), 1);
        for partitions in 1..=500 {
            if let Some(shrunk) = read_ahead.shrunk_for(partitions) {
                (read_ahead, clients) = (shrunk, clients + 1);
            }
            assert!(read_ahead.queue_kib * partitions <= 2 * BUFFER_KIB);
        }
        assert!(clients < 10);
    }
}
