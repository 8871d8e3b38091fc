//! A query's results, from the end of a step until a sink has them.

use std::sync::Arc;

use rillway_connectors::{Encoder, Marker, Payload, Rejected, Sink};
use rillway_failpoint::reach;
use rillway_plan::EmitMode;

use crate::client::ClientSink;
use crate::commit::Target;
use crate::rejections::Rejections;
use crate::relation::Relation;
use crate::sinks::OpenSink;
use crate::{Checkpoint, Destination, Endpoint, Job, Result, Runtime};

/// Sources wait while this much is gathered and the commit before it has not ended.
const MAX_UNSENT_BYTES: usize = 32 << 20;

pub(super) struct Outputs {
    pub encoder: Arc<dyn Encoder>,
    /// A sink that takes results without waiting for a commit.
    eager: Option<Box<dyn Sink>>,
    rejections: Rejections,
    relation: Option<Arc<Relation>>,
    overwrite: bool,
    unsent: Vec<Payload>,
    unsent_bytes: usize,
}

impl Outputs {
    pub fn open(runtime: &Runtime, job: &Job, checkpoint: &Checkpoint) -> Result<(Self, Target)> {
        let overwrite = job.plan.mode == EmitMode::Complete;
        let (mut eager, mut relation) = (None::<Box<dyn Sink>>, None);
        let mut rejections = Rejections::default();
        let (encoder, target) = match &job.destination {
            Destination::Client(events) => {
                let sink = ClientSink {
                    plan: job.plan.clone(),
                    events: events.clone(),
                    batches: 0,
                };
                (eager.insert(Box::new(sink)).encoder(), Target::Scratch)
            }
            Destination::Table {
                endpoint: Endpoint::Inner(inner),
                ..
            } => {
                relation = Some(inner.clone());
                (
                    inner.encoder(),
                    Target::Inner {
                        relation: inner.clone(),
                        overwrite,
                    },
                )
            }
            Destination::Table { .. } => {
                let open = OpenSink::open(runtime, job, checkpoint)?;
                if open.sink.is_transactional() {
                    (open.sink.encoder(), Target::Transactional(open))
                } else {
                    rejections = open.rejections;
                    (eager.insert(open.sink).encoder(), Target::Delivered)
                }
            }
        };
        let outputs = Self {
            encoder,
            eager,
            rejections,
            relation,
            overwrite,
            unsent: Vec::new(),
            unsent_bytes: 0,
        };
        Ok((outputs, target))
    }

    pub fn is_eager(&self) -> bool {
        self.eager.is_some()
    }

    pub fn relation(&self) -> Option<&Relation> {
        self.relation.as_deref()
    }

    pub fn is_overfull(&self) -> bool {
        self.unsent_bytes >= MAX_UNSENT_BYTES
    }

    pub fn gather(&mut self, payloads: impl ExactSizeIterator<Item = Payload>) {
        if self.overwrite && payloads.len() > 0 {
            self.take();
        }
        for payload in payloads {
            self.unsent_bytes += payload.bytes;
            self.unsent.push(payload);
        }
    }

    /// Gives an eager sink what has gathered, and returns the rows that it rejected.
    pub fn deliver(&mut self, epoch: u64) -> Result<Vec<Rejected>> {
        if let Some(sink) = &mut self.eager
            && !self.unsent.is_empty()
        {
            self.unsent_bytes = 0;
            reach("deliver.before")?;
            sink.commit(std::mem::take(&mut self.unsent), Marker { epoch, token: 0 })?;
            reach("deliver.after")?;
        }
        Ok(self.rejections.take_unjudged())
    }

    pub fn take(&mut self) -> Vec<Payload> {
        self.unsent_bytes = 0;
        std::mem::take(&mut self.unsent)
    }
}
