//! A part's sources, and the chunks that it holds for the next step.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crossbeam_channel::Sender;
use rillway_connectors::wire::Raw;
use rillway_connectors::{Borrower, Chunk, Share, Source, SourceRequest};

use crate::cluster::protocol::{Charge, Notice, Polled, Reply, SourceCall, Ticket, out_of_turn};
use crate::dataflow::{ScanChunk, Topology};
use crate::{Endpoint, Job, Memory, Result};

enum Supply {
    /// With whether the coordinator has been woken since its last call.
    Share(Box<dyn Source>, Arc<AtomicBool>),
    Loans(Box<dyn Borrower>),
    /// The coordinator reads it.
    None,
}

pub(super) struct Chunks {
    /// By scan.
    supplies: Vec<Supply>,
    last_ticket: Ticket,
    waiting: HashMap<Ticket, ScanChunk>,
    /// Those of the last step, whose records the coordinator may ask for.
    stepped: HashMap<Ticket, Arc<dyn Chunk>>,
}

impl Chunks {
    pub fn open(
        memory: &Memory,
        job: &Job,
        topology: &Topology,
        charge: &Charge,
        notices: &Sender<Notice>,
    ) -> Result<Self> {
        let mut supplies = Vec::new();
        for (scan, (input, position)) in job.inputs.iter().zip(&charge.positions).enumerate() {
            let projection = &topology.scan(scan).projection;
            supplies.push(match (&input.endpoint, position) {
                (endpoint, Some(position)) => {
                    let is_woken = Arc::<AtomicBool>::default();
                    let (told, notices) = (is_woken.clone(), notices.clone());
                    let source = endpoint.source(SourceRequest {
                        projection: projection.clone(),
                        position: position.clone(),
                        idle_timeout: input.policy.idle_timeout,
                        buffer_bytes: memory.source_buffer() / job.inputs.len(),
                        wake: Arc::new(move || {
                            if !told.swap(true, SeqCst) {
                                notices.send(Notice::Woken).ok();
                            }
                        }),
                        share: Share {
                            index: charge.process,
                            of: charge.layout.processes(),
                        },
                    })?;
                    Supply::Share(source, is_woken)
                }
                (Endpoint::External(connector), None) => {
                    (connector.borrower(projection)).map_or(Supply::None, Supply::Loans)
                }
                (Endpoint::Inner(_), None) => Supply::None,
            });
        }
        Ok(Self {
            supplies,
            last_ticket: 0,
            waiting: HashMap::new(),
            stepped: HashMap::new(),
        })
    }

    pub fn call(&mut self, scan: usize, call: &SourceCall) -> Result<Reply> {
        self.stepped.clear();
        let Supply::Share(source, is_woken) = &mut self.supplies[scan] else {
            return Err(out_of_turn());
        };
        is_woken.store(false, SeqCst);
        let (chunks, view) = call.make(&mut **source);
        let hold = |chunk: Arc<dyn Chunk>| Polled {
            partition: chunk.partition(),
            bytes: chunk.bytes(),
            ticket: self.hold(scan, chunk),
        };
        let polled = chunks.map(|chunks| chunks.into_iter().map(hold).collect());
        Ok(Reply::Source(polled, view))
    }

    pub fn borrow(&mut self, loans: Vec<(usize, Raw)>) -> Reply {
        let borrow = |(scan, Raw(loan))| {
            let Supply::Loans(borrower) = &mut self.supplies[scan] else {
                return None;
            };
            let chunk = borrower.borrow(&loan)?;
            Some(self.hold(scan, chunk))
        };
        Reply::Borrowed(loans.into_iter().map(borrow).collect())
    }

    fn hold(&mut self, scan: usize, chunk: Arc<dyn Chunk>) -> Ticket {
        self.last_ticket += 1;
        (self.waiting).insert(self.last_ticket, ScanChunk { scan, chunk });
        self.last_ticket
    }

    pub fn take(&mut self, tickets: Vec<(usize, Ticket)>) -> Result<Vec<(usize, ScanChunk)>> {
        self.stepped.clear();
        let take = |(place, ticket)| {
            let held = self.waiting.remove(&ticket).ok_or_else(out_of_turn)?;
            // The coordinator has those that it lent.
            if let Supply::Share(..) = self.supplies[held.scan] {
                self.stepped.insert(ticket, held.chunk.clone());
            }
            Ok((place, held))
        };
        tickets.into_iter().map(take).collect()
    }

    pub fn originals(&self, ticket: Ticket, rows: &[u32]) -> Result<Reply> {
        let chunk = self.stepped.get(&ticket).ok_or_else(out_of_turn)?;
        Ok(Reply::Originals(chunk.originals(rows)))
    }
}
