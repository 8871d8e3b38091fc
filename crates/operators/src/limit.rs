//! `LIMIT` and `OFFSET` on an append-only stream.

use arrow::datatypes::SchemaRef;
use rillway_keyed::{Cache, Values};

use crate::{Blueprint, Operator, Output, Placement, Result, Routing, Rows, Tick};

/// The key of the one counter, in the group that gets rows routed by no columns.
const COUNTER: [u8; 1] = [0];

/// Passes on `fetch` rows after the first `skip`, in the order they arrive.
#[derive(Clone, Debug)]
pub struct Limit {
    pub skip: u64,
    pub fetch: Option<u64>,
    pub schema: SchemaRef,
}

impl Blueprint for Limit {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let fetch = self.fetch.map_or("all".into(), |fetch| fetch.to_string());
        format!("Limit {fetch} offset {}; keeps one counter", self.skip)
    }

    fn routing(&self, _: usize) -> Routing {
        Routing::Keys(Vec::new())
    }

    fn state_signature(&self) -> Option<String> {
        Some(format!("limit {:?} offset {}", self.fetch, self.skip))
    }

    fn instantiate(&self, placement: Placement) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Limiter {
            start: self.skip,
            end: self
                .fetch
                .map_or(u64::MAX, |fetch| fetch.saturating_add(self.skip)),
            seen: placement.cache(0, Values::default()),
        }))
    }
}

struct Limiter {
    start: u64,
    end: u64,
    seen: Cache<Values<u64>>,
}

impl Operator for Limiter {
    fn push(&mut self, _: usize, rows: Rows, _: &Tick, output: &mut Output) -> Result<()> {
        let slot = self.seen.open_one(&COUNTER)?;
        let (seen, count) = (*self.seen.get(slot), rows.len() as u64);
        *self.seen.get_mut(slot) += count;
        let [start, end] =
            [self.start, self.end].map(|bound| bound.saturating_sub(seen).min(count) as usize);
        output.emit(rows.slice(start, end - start));
        Ok(())
    }

    fn save(&mut self, epoch: u64) -> Result<()> {
        Ok(self.seen.save(epoch)?)
    }
}
