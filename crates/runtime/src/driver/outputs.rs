//! A query's results, from the end of a step until a sink has them.

use std::sync::Arc;

use rillway_connectors::{Encoder, Marker, Payload, Rejected, Sink, Waker};
use rillway_failpoint::reach;
use rillway_plan::EmitMode;
use tokio::sync::watch;

use crate::client::ClientSink;
use crate::commit::Target;
use crate::memory::Share;
use crate::rejections::Rejections;
use crate::relation::Relation;
use crate::sinks::OpenSink;
use crate::status::{Status, waiting_for_sink};
use crate::{Checkpoint, Destination, Endpoint, Failure, Job, Result, Runtime};

pub(super) struct Outputs {
    pub encoder: Arc<dyn Encoder>,
    /// A sink that takes results without waiting for a commit.
    eager: Option<Box<dyn Sink>>,
    is_unconfirmed: bool,
    rejections: Rejections,
    relation: Option<Arc<Relation>>,
    overwrite: bool,
    unsent: Vec<Payload>,
    /// Sources wait while this is over and the commit before has not ended.
    share: Share,
    max_complete_bytes: usize,
}

impl Outputs {
    pub fn open(
        runtime: &Runtime,
        job: &Job,
        checkpoint: &Checkpoint,
        wake: &Waker,
    ) -> Result<(Self, Target)> {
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
            is_unconfirmed: false,
            rejections,
            relation,
            overwrite,
            unsent: Vec::new(),
            share: runtime.memory.unsent_share(wake),
            max_complete_bytes: runtime.memory.budget.complete_result(),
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
        self.share.is_over()
    }

    /// Whether memory is short, and nothing but a commit would free it.
    pub fn needs_commit(&self) -> bool {
        self.is_overfull() && !self.overwrite && self.eager.is_none() && self.relation.is_none()
    }

    /// Frees memory while no commit can, where the sink allows.
    pub fn move_to_disk(&mut self) -> Result<()> {
        if let Some(relation) = self.relation.clone().filter(|_| !self.overwrite) {
            self.unsent = relation.move_to_disk(self.take())?;
        }
        Ok(())
    }

    pub fn gather(&mut self, payloads: impl ExactSizeIterator<Item = Payload>) -> Result<()> {
        if self.overwrite && payloads.len() > 0 {
            self.take();
        }
        let mut bytes = self.share.used();
        self.unsent
            .extend(payloads.inspect(|payload| bytes += payload.bytes));
        if self.overwrite && bytes > self.max_complete_bytes {
            return Err(Failure::Fatal(format!(
                "under EMIT COMPLETE the whole result is in memory, and it has outgrown the {} MiB \
                 that --memory allows for it. Use EMIT UPDATE or a materialized view, or raise --memory.",
                self.max_complete_bytes >> 20
            )));
        }
        self.share.record(bytes);
        Ok(())
    }

    /// Gives an eager sink what has gathered, and returns the rows that it rejected. Unless it
    /// `confirms`, the sink may still be writing them.
    pub fn deliver(
        &mut self,
        epoch: u64,
        confirms: bool,
        status: &watch::Sender<Status>,
    ) -> Result<Vec<Rejected>> {
        if let Some(sink) = &mut self.eager
            && (!self.unsent.is_empty() || confirms && self.is_unconfirmed)
        {
            // A sink that is slow must not make other queries commit early.
            self.share.record(0);
            reach("deliver.before")?;
            let (payloads, marker) = (std::mem::take(&mut self.unsent), Marker { epoch, token: 0 });
            waiting_for_sink(status, || {
                if !payloads.is_empty() {
                    self.is_unconfirmed = sink.deliver(payloads, marker)?;
                }
                if confirms && std::mem::take(&mut self.is_unconfirmed) {
                    sink.confirm()?;
                }
                Ok(())
            })?;
            reach("deliver.after")?;
        }
        Ok(self.rejections.take_unjudged())
    }

    pub fn take(&mut self) -> Vec<Payload> {
        self.share.record(0);
        std::mem::take(&mut self.unsent)
    }
}
