//! A query's outside sink: opening it, and clearing up after it when the query is gone.

use rillway_connectors::{Sink, SinkRequest};
use rillway_plan::EmitMode;
use rillway_state::Spool;

use crate::rejections::Rejections;
use crate::{Checkpoint, Destination, Endpoint, Failure, Job, Result, Runtime};

pub(crate) struct OpenSink {
    pub sink: Box<dyn Sink>,
    pub spool: Spool,
    pub rejections: Rejections,
}

impl OpenSink {
    pub fn open(runtime: &Runtime, job: &Job, checkpoint: &Checkpoint) -> Result<Self> {
        let Destination::Table {
            endpoint: Endpoint::External(connector),
            console,
            ..
        } = &job.destination
        else {
            return Err(Failure::Fatal("it writes to no outside table".into()));
        };
        let writer = checkpoint.writer_name();
        let (spool, rejections) = (runtime.spools.of(&writer), Rejections::default());
        let _held = spool.hold();
        let sink = connector.sink(SinkRequest {
            schema: job.plan.schema.clone(),
            writer: Some(writer),
            overwrite: job.plan.mode == EmitMode::Complete,
            console: console.clone(),
            spool: spool.path.clone(),
            on_rejected: rejections.callback(job, &runtime.store),
        })?;
        Ok(Self {
            sink,
            spool,
            rejections,
        })
    }
}

impl Runtime {
    /// Publishes what a query that was dropped or reset still holds back, and removes its spool.
    /// There is no `job` if its definition no longer plans.
    pub fn retire(&self, name: &str, job: Option<&Job>, checkpoint: &Checkpoint) {
        if let Some(cluster) = &self.cluster {
            cluster.note_change();
        }
        let spool = self.spools.of(&checkpoint.writer_name());
        if !spool.path.exists() {
            return;
        }
        let publish = || {
            let job = job.ok_or_else(|| Failure::Fatal("its sink cannot be opened".into()))?;
            let mut sink = OpenSink::open(self, job, checkpoint)?.sink;
            let _held = spool.hold();
            sink.recover()?;
            Ok::<_, Failure>(sink.publish()?)
        };
        match publish() {
            Ok(()) => spool.remove(),
            Err(failure) => tracing::warn!(
                "query \"{name}\": output that it had not published stays in {}: {failure}",
                spool.path.display()
            ),
        }
    }
}
