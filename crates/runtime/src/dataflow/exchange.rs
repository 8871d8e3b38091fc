//! Moves rows between workers on timely, with the step number as the timestamp.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use rillway_connectors::wire::Raw;
use rillway_operators::Rows;
use rillway_plan::NodeId;
use serde::{Deserialize, Serialize};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Exchange as ByKey;
use timely::dataflow::operators::core::input::Handle;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::worker::Worker;

use super::Alarm;
use super::step::Order;
use crate::Result;
use crate::clock::Observation;
use crate::relation::part;

/// How soon a waiting worker notices that a sibling has failed.
const CANCEL_CHECK: Duration = Duration::from_millis(50);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Packet {
    Rows(Delivery),
    /// What workers of one process learn through the step's memory.
    Seen(Vec<Observation>),
    Watermark(i64),
    Behind(usize),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Delivery {
    pub node: NodeId,
    pub input: usize,
    pub order: Order,
    pub cargo: Cargo,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Cargo {
    /// Arrow IPC, and whether its last column is the origins.
    Packed(Raw, bool),
    /// timely serializes only what leaves the process.
    #[serde(skip)]
    Open(Box<Rows>),
}

impl Cargo {
    pub fn packed(mut rows: Rows) -> Result<Self> {
        let origins = rows.origins.take().map(Arc::new);
        if let Some(origins) = origins.clone() {
            rows.batch = part::with_column(&rows.batch, "origin", DataType::UInt64, origins)?;
        }
        Ok(Self::Packed(Raw(part::encode(&rows)?), origins.is_some()))
    }

    pub fn into_rows(self) -> Result<Rows> {
        match self {
            Self::Open(rows) => Ok(*rows),
            Self::Packed(Raw(bytes), has_origins) => {
                let mut rows = part::decode(&bytes)?;
                if has_origins {
                    let origins = rows.batch.remove_column(rows.batch.num_columns() - 1);
                    rows.origins = Some(origins.as_primitive().clone());
                }
                Ok(rows)
            }
        }
    }
}

/// The channel that feeds one round.
pub(super) struct Exchange {
    sender: Handle<u64, CapacityContainerBuilder<Vec<(usize, Packet)>>>,
    received: Rc<RefCell<Vec<Packet>>>,
    /// The least step that may still send here.
    frontier: Rc<Cell<u64>>,
    seat: usize,
}

impl Exchange {
    pub fn new(worker: &mut Worker) -> Self {
        let mut exchange = Self {
            sender: Handle::new(),
            received: Rc::default(),
            frontier: Rc::default(),
            seat: worker.index(),
        };
        let (received, frontier) = (exchange.received.clone(), exchange.frontier.clone());
        worker.dataflow::<u64, _, _>(|scope| {
            let packets = exchange.sender.to_stream(scope);
            let mut receiver = OperatorBuilder::new("receive".into(), scope);
            let by_seat = ByKey::new(|(seat, _): &(usize, Packet)| *seat as u64);
            let mut input = receiver.new_input(packets, by_seat);
            receiver.build(|_| {
                move |frontiers| {
                    input.for_each(|_, packets| {
                        let packets = packets.drain(..).map(|(_, packet)| packet);
                        received.borrow_mut().extend(packets);
                    });
                    frontier.set(frontiers[0].frontier().first().copied().unwrap_or(u64::MAX));
                }
            });
        });
        exchange
    }

    pub fn send(&mut self, seat: usize, packet: Packet) {
        if seat == self.seat {
            self.received.borrow_mut().push(packet);
        } else {
            self.sender.send((seat, packet));
        }
    }

    /// Lets what has been sent cross the network while the worker goes on.
    pub fn hurry(&mut self, worker: &mut Worker) {
        self.sender.flush();
        worker.step();
    }

    /// Waits until every worker has sent all of this step.
    pub fn receive(&mut self, worker: &mut Worker, alarm: &Alarm) -> Result<Vec<Packet>> {
        let next = self.sender.time() + 1;
        self.sender.advance_to(next);
        while self.frontier.get() < next {
            alarm.check()?;
            worker.step_or_park(Some(CANCEL_CHECK));
        }
        Ok(self.received.take())
    }
}
