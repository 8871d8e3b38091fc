//! A query's sources, read together.

use std::sync::Arc;

use rillway_connectors::{Limit, Position, Share, Source, SourceRequest, Waker};

use crate::clock::Clocks;
use crate::cluster::Crew;
use crate::dataflow::{ScanChunk, Slice, Topology};
use crate::memory::{Memory, StepRoom};
use crate::{Job, Result};

struct Scan {
    source: Box<dyn Source>,
    preload: bool,
}

pub(super) struct Inputs {
    scans: Vec<Scan>,
    memory: Arc<Memory>,
    step_bytes: usize,
    /// Held from a read to the end of its step.
    room: Option<StepRoom>,
    /// Each scan's part of the room.
    share: usize,
    /// Tables are being read to their ends before the streams that join them.
    preloading: bool,
    /// Polled, but not yet in a step because another source failed.
    polled: Vec<ScanChunk>,
    /// The last poll found that a partition which is not paused has more to come.
    is_fetching: bool,
    /// The last slice left more to read.
    pub backlog: bool,
}

impl Inputs {
    pub fn open(
        memory: &Arc<Memory>,
        job: &Job,
        crew: &Crew,
        topology: &Topology,
        positions: &[Position],
        wake: &Waker,
    ) -> Result<Self> {
        let mut scans = Vec::new();
        for (index, (input, position)) in job.inputs.iter().zip(positions).enumerate() {
            let scan = topology.scan(index);
            let mut source = crew.source(
                index,
                &input.endpoint,
                SourceRequest {
                    share: Share::WHOLE,
                    projection: scan.projection.clone(),
                    position: position.clone(),
                    idle_timeout: input.policy.idle_timeout,
                    buffer_bytes: memory.source_buffer() / job.inputs.len(),
                    wake: wake.clone(),
                },
            )?;
            if job.is_durable() {
                source.name_reader(&job.name);
            }
            if scan.preload {
                source.mark()?;
            }
            scans.push(Scan {
                source,
                preload: scan.preload,
            });
        }
        // Barriers cost more between processes, so steps are larger there.
        let step_shares = crew.layout.workers() * crew.layout.processes().min(2);
        Ok(Self {
            memory: memory.clone(),
            step_bytes: memory.budget.step(step_shares),
            room: None,
            share: 0,
            preloading: scans.iter().any(|scan| scan.preload),
            scans,
            polled: Vec::new(),
            is_fetching: false,
            backlog: false,
        })
    }

    pub fn read(&mut self, stop_at_mark: bool, clocks: &Clocks) -> Result<Slice> {
        let mut room = self.memory.room_for_step(self.step_bytes, self.backlog);
        self.share = room.bytes / self.scans.len().max(1);
        let pace = (self.backlog || self.is_fetching).then_some(clocks);
        self.poll(stop_at_mark, pace)?;
        if self.polled.is_empty() && pace.is_some() && !self.is_fetching {
            self.poll(stop_at_mark, None)?;
        }
        let chunks = std::mem::take(&mut self.polled);
        let bytes: usize = chunks.iter().map(|polled| polled.chunk.bytes()).sum();
        self.backlog = bytes >= self.share / 2;
        room.shrink(bytes);
        self.room = Some(room);
        Ok(Slice {
            chunks,
            ..self.nothing()
        })
    }

    /// The last slice has been worked on and dropped.
    pub fn stepped(&mut self) {
        self.room = None;
    }

    /// What a failed read had already polled, without polling again.
    pub fn leftovers(&mut self) -> Slice {
        self.backlog = false;
        Slice {
            chunks: std::mem::take(&mut self.polled),
            ..self.nothing()
        }
    }

    fn nothing(&self) -> Slice {
        let partitions = self.scans.iter().map(|scan| scan.source.partitions());
        Slice {
            chunks: Vec::new(),
            partitions: partitions.collect(),
        }
    }

    /// Tables are polled after streams, so a row never misses a table row written before it.
    fn poll(&mut self, stop_at_mark: bool, pace: Option<&Clocks>) -> Result<()> {
        if self.preloading && self.polled.is_empty() {
            self.preloading = self
                .scans
                .iter()
                .any(|s| s.preload && !s.source.reached_mark());
        }
        self.is_fetching = false;
        for tables in [false, true] {
            for (index, scan) in self.scans.iter_mut().enumerate() {
                if scan.preload != tables || self.preloading && !tables {
                    continue;
                }
                let paused = pace.map_or_else(Vec::new, |clocks| clocks.far_ahead(index));
                let limit = Limit {
                    bytes: self.share,
                    stop_at_mark,
                    paused: &paused,
                };
                let chunks = scan.source.poll(&limit)?;
                self.is_fetching |= scan.source.is_fetching(&limit);
                self.polled.extend(
                    chunks
                        .into_iter()
                        .map(|chunk| ScanChunk { scan: index, chunk }),
                );
            }
        }
        let loaded = self
            .scans
            .iter()
            .all(|scan| !scan.preload || scan.source.reached_mark());
        if self.preloading && loaded && self.polled.is_empty() {
            return self.poll(stop_at_mark, pace);
        }
        Ok(())
    }

    /// A timed trigger marks no further than each table's limit per trigger.
    pub fn mark(&mut self, timed: bool) -> Result<()> {
        for Scan { source, preload } in &mut self.scans {
            if timed && !*preload {
                source.mark_trigger()?
            } else {
                source.mark()?
            }
        }
        Ok(())
    }

    pub fn committed(&mut self, positions: &[Position]) {
        for (scan, position) in self.scans.iter_mut().zip(positions) {
            scan.source.committed(position);
        }
    }

    pub fn reached_mark(&self) -> bool {
        self.scans.iter().all(|scan| scan.source.reached_mark())
    }

    pub fn is_resumable(&self) -> bool {
        self.scans.iter().all(|scan| scan.source.is_resumable())
    }

    pub fn is_mid_batch(&self) -> bool {
        self.scans.iter().any(|scan| scan.source.is_mid_batch())
    }

    pub fn positions(&self) -> Vec<Position> {
        self.scans
            .iter()
            .map(|scan| scan.source.position())
            .collect()
    }

    pub fn lag(&self) -> Option<u64> {
        self.scans.iter().map(|scan| scan.source.lag()).sum()
    }
}
