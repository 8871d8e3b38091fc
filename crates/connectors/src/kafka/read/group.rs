//! Publishes a query's committed offsets to a consumer group, for the usual lag tools.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::Progress;
use crate::kafka::KafkaTable;
use crate::kafka::cluster::Cluster;
use crate::{Position, Result, ticker};

const PUBLISH_EVERY: Duration = Duration::from_secs(1);

/// How long a query that stops waits for its last offsets to be published.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Desk {
    unpublished: Option<Position>,
    is_closed: bool,
}

pub struct Group {
    desk: Arc<(Mutex<Desk>, Condvar)>,
    /// Closes once the publisher has had its last try.
    ended: Receiver<()>,
}

impl Group {
    pub fn join(table: &Arc<KafkaTable>, cluster: &Cluster, name: &str) -> Result<Self> {
        let desk = Arc::<(Mutex<Desk>, Condvar)>::default();
        let (running, ended) = channel();
        let (table, cluster, name) = (table.clone(), cluster.clone(), name.to_owned());
        let shared = desk.clone();
        ticker::spawn("kafka-group", move || {
            publish_until_closed(&table, &cluster, &name, &shared);
            drop(running);
        })?;
        Ok(Self { desk, ended })
    }

    pub fn committed(&self, position: &Position) {
        self.desk.0.lock().unpublished = Some(position.clone());
        self.desk.1.notify_one();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.desk.0.lock().is_closed = true;
        self.desk.1.notify_one();
        let _ = self.ended.recv_timeout(FAREWELL);
    }
}

/// Nothing depends on the group, so a failure is only logged, and once.
fn publish_until_closed(
    table: &KafkaTable,
    cluster: &Cluster,
    group: &str,
    (desk, changed): &(Mutex<Desk>, Condvar),
) {
    let mut has_failed = false;
    loop {
        let mut open = desk.lock();
        changed.wait_while(&mut open, |d| d.unpublished.is_none() && !d.is_closed);
        let (Some(position), is_last) = (open.unpublished.take(), open.is_closed) else {
            return;
        };
        drop(open);
        let outcome = Progress::decode(table, &position)
            .and_then(|progress| cluster.publish_offsets(group, &progress.offsets));
        if let (Err(error), false) = (&outcome, has_failed) {
            tracing::warn!("offsets are not published to the group '{group}': {error}");
        }
        has_failed = outcome.is_err();
        if is_last {
            return;
        }
        let mut open = desk.lock();
        if has_failed {
            // A query that has gone quiet commits nothing newer.
            open.unpublished.get_or_insert(position);
        }
        changed.wait_while_for(&mut open, |desk| !desk.is_closed, PUBLISH_EVERY);
    }
}
