//! Shares out the chunks that the coordinator cuts but any process can read, as those of files.

use std::time::{Duration, Instant};

use rillway_connectors::wire::Raw;

use super::hand::Hand;
use super::protocol::{Reply, Request, Ticket, out_of_turn};
use crate::Result;
use crate::dataflow::{Layout, ScanChunk};

/// A smaller step is done sooner where it is.
const LEAST_BYTES: usize = 256 << 10;
/// How long a process that could not read a chunk is offered no other.
const PASS_OVER: Duration = Duration::from_secs(10);

pub(super) struct Lending {
    /// By process.
    workers: Vec<usize>,
    declined: Vec<Option<Instant>>,
}

impl Lending {
    pub fn new(layout: &Layout) -> Self {
        Self {
            workers: layout.0.clone(),
            declined: vec![None; layout.processes()],
        }
    }

    /// Moves chunks from `own` to `given`, until every worker has about as many bytes.
    pub fn lend(
        &mut self,
        hands: &[Hand],
        own: &mut Vec<(usize, ScanChunk)>,
        given: &mut [Vec<(usize, Ticket)>],
    ) -> Result<()> {
        let bytes = || own.iter().map(|(_, polled)| polled.chunk.bytes());
        if hands.is_empty() || bytes().sum::<usize>() < LEAST_BYTES {
            return Ok(());
        }
        let is_willing =
            |&process: &usize| self.declined[process].is_none_or(|at| at.elapsed() > PASS_OVER);
        let mut loads = vec![0; self.workers.len()];
        let mut offers = vec![(Vec::new(), Vec::new()); hands.len()];
        for (place, ScanChunk { scan, chunk }) in &*own {
            let load = |&process: &usize| (loads[process] + chunk.bytes()) / self.workers[process];
            // The coordinator has other work too, so it comes last among equals.
            let idlest = (0..loads.len()).rev().filter(is_willing).min_by_key(load);
            let lent = idlest.filter(|&process| process > 0);
            let lent = lent.and_then(|process| Some((process, chunk.loan()?)));
            loads[lent.as_ref().map_or(0, |(process, _)| *process)] += chunk.bytes();
            if let Some((process, loan)) = lent {
                let (places, loans) = &mut offers[process - 1];
                places.push(*place);
                loans.push((*scan, Raw(loan)));
            }
        }
        let mut offered = Vec::new();
        for (index, (places, loans)) in offers.into_iter().enumerate() {
            if !places.is_empty() {
                hands[index].send(&Request::Borrow(loans))?;
                offered.push((index, places));
            }
        }
        for (index, places) in offered {
            let Reply::Borrowed(tickets) = hands[index].reply()? else {
                return Err(out_of_turn());
            };
            for (place, ticket) in places.into_iter().zip(tickets) {
                match ticket {
                    Some(ticket) => given[index].push((place, ticket)),
                    None => self.declined[index + 1] = Some(Instant::now()),
                }
            }
        }
        let lent: hashbrown::HashSet<_> = given.iter().flatten().map(|(place, _)| place).collect();
        own.retain(|(place, _)| !lent.contains(place));
        Ok(())
    }
}
