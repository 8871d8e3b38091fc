//! A query's results, from the end of a step until a sink has them.

use std::sync::Arc;

use rillway_connectors::{Encoder, Marker, Payload, Sink, SinkRequest};
use rillway_plan::EmitMode;

use crate::client::ClientSink;
use crate::commit::Target;
use crate::relation::Relation;
use crate::{Destination, Endpoint, Job, Result};

/// Sources wait while this much is gathered and the commit before it has not ended.
const MAX_UNSENT_BYTES: usize = 32 << 20;

pub(super) struct Outputs {
    pub encoder: Arc<dyn Encoder>,
    /// A sink that takes results without waiting for a commit.
    eager: Option<Box<dyn Sink>>,
    relation: Option<Arc<Relation>>,
    overwrite: bool,
    unsent: Vec<Payload>,
    unsent_bytes: usize,
}

impl Outputs {
    pub fn open(job: &Job, writer: u128) -> Result<(Self, Target)> {
        let overwrite = job.plan.mode == EmitMode::Complete;
        let (mut eager, mut relation) = (None::<Box<dyn Sink>>, None);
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
            Destination::Table {
                endpoint: Endpoint::External(connector),
                console,
            } => {
                let sink = connector.sink(SinkRequest {
                    schema: job.plan.schema.clone(),
                    writer: Some(format!("{writer:032x}")),
                    overwrite,
                    console: console.clone(),
                })?;
                if sink.is_transactional() {
                    (sink.encoder(), Target::Transactional(sink))
                } else {
                    (eager.insert(sink).encoder(), Target::Delivered)
                }
            }
        };
        let outputs = Self {
            encoder,
            eager,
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

    /// Gives an eager sink what has gathered.
    pub fn deliver(&mut self, epoch: u64) -> Result<()> {
        if let Some(sink) = &mut self.eager
            && !self.unsent.is_empty()
        {
            self.unsent_bytes = 0;
            sink.commit(std::mem::take(&mut self.unsent), Marker { epoch, token: 0 })?;
        }
        Ok(())
    }

    pub fn take(&mut self) -> Vec<Payload> {
        self.unsent_bytes = 0;
        std::mem::take(&mut self.unsent)
    }
}
