//! Moves rows between workers on timely, with the step number as the timestamp.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rillway_operators::Rows;
use rillway_plan::NodeId;
use serde::{Deserialize, Serialize};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Exchange as ByKey;
use timely::dataflow::operators::core::input::Handle;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::worker::Worker;

use super::step::Order;

/// How soon a waiting worker notices that a sibling has failed.
const CANCEL_CHECK: Duration = Duration::from_millis(50);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Packet {
    pub worker: usize,
    pub node: NodeId,
    pub input: usize,
    pub order: Order,
    #[serde(with = "between_processes")]
    pub rows: Rows,
}

/// The channel that feeds one round.
pub(super) struct Exchange {
    sender: Handle<u64, CapacityContainerBuilder<Vec<Packet>>>,
    received: Rc<RefCell<Vec<Packet>>>,
    /// The least step that may still send here.
    frontier: Rc<Cell<u64>>,
}

impl Exchange {
    pub fn new(worker: &mut Worker) -> Self {
        let mut exchange = Self {
            sender: Handle::new(),
            received: Rc::default(),
            frontier: Rc::default(),
        };
        let (received, frontier) = (exchange.received.clone(), exchange.frontier.clone());
        worker.dataflow::<u64, _, _>(|scope| {
            let packets = exchange.sender.to_stream(scope);
            let mut receiver = OperatorBuilder::new("receive".into(), scope);
            let mut input =
                receiver.new_input(packets, ByKey::new(|packet: &Packet| packet.worker as u64));
            receiver.build(|_| {
                move |frontiers| {
                    input.for_each(|_, packets| received.borrow_mut().append(packets));
                    frontier.set(frontiers[0].frontier().first().copied().unwrap_or(u64::MAX));
                }
            });
        });
        exchange
    }

    pub fn send(&mut self, packet: Packet) {
        if packet.worker == packet.order.worker {
            self.received.borrow_mut().push(packet);
        } else {
            self.sender.send(packet);
        }
    }

    /// Waits until every worker has sent all of this step, unless the attempt is cancelled.
    pub fn receive(&mut self, worker: &mut Worker, cancelled: &AtomicBool) -> Option<Vec<Packet>> {
        let next = self.sender.time() + 1;
        self.sender.advance_to(next);
        while self.frontier.get() < next {
            if cancelled.load(Ordering::Relaxed) {
                return None;
            }
            worker.step_or_park(Some(CANCEL_CHECK));
        }
        Some(self.received.take())
    }
}

/// timely asks this of every message, though threads of one process never call it.
mod between_processes {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    use super::Rows;
    use crate::relation::part;

    pub fn serialize<S: Serializer>(rows: &Rows, serializer: S) -> Result<S::Ok, S::Error> {
        let origins = rows.origins.as_ref().map(|origins| &origins.values()[..]);
        (part::encode(rows).map_err(ser::Error::custom)?, origins).serialize(serializer)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Rows, D::Error> {
        let (bytes, origins) = <(Vec<u8>, Option<Vec<u64>>)>::deserialize(deserializer)?;
        let rows = part::decode(&bytes).map_err(de::Error::custom)?;
        Ok(Rows {
            origins: origins.map(Into::into),
            ..rows
        })
    }
}
