//! One worker's end of the exchanges.
//!
//! Workers of one process share a step's event times through its memory. Between processes they
//! travel with the rows: worker 0 gathers them in the first exchange, and answers with the watermark.

use std::ops::Range;
use std::sync::Arc;

use rillway_operators::Rows;

use super::exchange::{Cargo, Delivery, Exchange, Packet};
use super::mail::Mail;
use super::{Site, Step, Topology};
use crate::Result;

pub(super) struct Post {
    timely: timely::worker::Worker,
    site: Arc<Site>,
    /// The one at `n` feeds round `n + 1`.
    exchanges: Vec<Exchange>,
    /// Carries the watermark to other processes.
    clock: Option<Exchange>,
    /// By worker.
    seats: Vec<usize>,
    /// The workers of this process.
    near: Range<usize>,
}

impl Post {
    pub fn new(mut timely: timely::worker::Worker, site: Arc<Site>, topology: &Topology) -> Self {
        let exchanges = (0..topology.exchanges()).map(|_| Exchange::new(&mut timely));
        let exchanges = exchanges.collect();
        let needs_clock = !site.links.is_empty() && !topology.clocks.is_empty();
        Self {
            exchanges,
            clock: needs_clock.then(|| Exchange::new(&mut timely)),
            seats: site.layout.seats(),
            near: site.layout.workers_of(site.process),
            timely,
            site,
        }
    }

    /// For a spare thread, which sends nothing and only takes timely's news of progress.
    pub fn stand_by(mut self) {
        (self.exchanges, self.clock) = (Vec::new(), None);
        while !self.site.alarm.is_raised() {
            self.timely.step_or_park(None);
        }
    }
}

impl Mail for Post {
    fn cargo_for(&self, worker: usize, rows: Rows) -> Result<Cargo> {
        match self.near.contains(&worker) {
            true => Ok(Cargo::Open(rows.into())),
            false => Cargo::packed(rows),
        }
    }

    fn send(&mut self, round: usize, worker: usize, delivery: Delivery) {
        self.exchanges[round - 1].send(self.seats[worker], Packet::Rows(delivery));
    }

    fn hurry(&mut self) {
        if !self.site.links.is_empty() {
            self.exchanges[0].hurry(&mut self.timely);
        }
    }

    fn fall_behind(&mut self, step: &Step, round: usize) {
        step.fall_behind(round);
        if let Some(next) = self.exchanges.get_mut(round) {
            tell_far(next, &self.seats, &self.near, &Packet::Behind(round));
        }
    }

    /// Waits for the rows of `round`.
    fn receive(&mut self, step: &Step, round: usize) -> Result<Vec<Delivery>> {
        let (exchange, alarm) = (&mut self.exchanges[round - 1], &self.site.alarm);
        let clock = self.clock.as_mut().filter(|_| round == 1);
        if clock.is_some() && self.site.process > 0 {
            exchange.send(0, Packet::Seen(step.take_observations()));
        }
        let mut deliveries = Vec::new();
        let mut open = |packet| match packet {
            Packet::Rows(delivery) => deliveries.push(delivery),
            Packet::Seen(observations) => step.observe(observations),
            Packet::Watermark(watermark) => step.close_to(watermark),
            Packet::Behind(round) => step.fall_behind(round),
        };
        (exchange.receive(&mut self.timely, alarm)?.into_iter()).for_each(&mut open);
        if let Some(clock) = clock {
            if self.timely.index() == 0 {
                let watermark = Packet::Watermark(step.closing().watermark);
                tell_far(clock, &self.seats, &self.near, &watermark);
            }
            (clock.receive(&mut self.timely, alarm)?.into_iter()).for_each(open);
        }
        Ok(deliveries)
    }
}

fn tell_far(exchange: &mut Exchange, seats: &[usize], near: &Range<usize>, packet: &Packet) {
    for &seat in seats[..near.start].iter().chain(&seats[near.end..]) {
        exchange.send(seat, packet.clone());
    }
}
