//! How a worker's rows reach the workers of the next round.

use std::cell::RefCell;

use rillway_operators::Rows;

use super::Step;
use super::exchange::{Cargo, Delivery};
use crate::Result;

pub(super) trait Mail {
    fn cargo_for(&self, worker: usize, rows: Rows) -> Result<Cargo>;

    fn send(&mut self, round: usize, worker: usize, delivery: Delivery);

    /// Gets what has been sent on its way.
    fn hurry(&mut self) {}

    /// Tells the rounds after `round` that it has more to close.
    fn fall_behind(&mut self, step: &Step, round: usize);

    /// All rows of `round`, in any order.
    fn receive(&mut self, step: &Step, round: usize) -> Result<Vec<Delivery>>;
}

/// For workers that take turns on one thread, and so never wait for each other.
pub(super) struct Tray<'a> {
    pub worker: usize,
    /// By round and worker.
    pub waiting: &'a RefCell<Vec<((usize, usize), Delivery)>>,
}

impl Mail for Tray<'_> {
    fn cargo_for(&self, _worker: usize, rows: Rows) -> Result<Cargo> {
        Ok(Cargo::Open(rows.into()))
    }

    fn send(&mut self, round: usize, worker: usize, delivery: Delivery) {
        self.waiting.borrow_mut().push(((round, worker), delivery));
    }

    fn fall_behind(&mut self, step: &Step, round: usize) {
        step.fall_behind(round);
    }

    fn receive(&mut self, _step: &Step, round: usize) -> Result<Vec<Delivery>> {
        let (mut waiting, here) = (self.waiting.borrow_mut(), (round, self.worker));
        let own = waiting.extract_if(.., |(address, _)| *address == here);
        Ok(own.map(|(_, delivery)| delivery).collect())
    }
}
