//! The first rows of each partition: top-N and de-duplication.

mod arrival;
mod contest;
#[cfg(test)]
mod tests;
mod top;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, SchemaRef};

use crate::{Blueprint, Operator, Partitioning, Placement, Result, Routing};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

/// Keeps the rows whose rank is above `skip` and at most `limit`.
///
/// With no sort order and no retractions, rows are numbered as they arrive.
#[derive(Clone, Debug)]
pub struct TopN {
    pub partitioning: Partitioning,
    pub ranking: Ranking,
    pub skip: u64,
    pub limit: u64,
    /// Whether the consumer needs the retraction of a row that another has replaced.
    pub retractions: bool,
    /// The input's columns, and then the rank if it is wanted. Without it, a row that only moves
    /// is not emitted again.
    pub schema: SchemaRef,
}

impl TopN {
    pub fn numbers_arrivals(partitioning: &Partitioning, ranking: Ranking) -> bool {
        partitioning.order.is_empty()
            && !partitioning.input_retracts
            && ranking == Ranking::RowNumber
    }

    fn rank_type(&self) -> Option<&DataType> {
        let field = self
            .schema
            .fields()
            .get(self.partitioning.input.fields().len())?;
        Some(field.data_type())
    }
}

/// Ranks as a column, or an error if one is too great for its type.
pub(crate) fn rank_column(
    ranks: impl Iterator<Item = u64>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let ranks: ArrayRef = Arc::new(Int64Array::from_iter_values(ranks.map(|rank| rank as i64)));
    Ok(cast_with_options(
        &ranks,
        data_type,
        &CastOptions {
            safe: false,
            ..Default::default()
        },
    )?)
}

impl Blueprint for TopN {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let ranks = match self.limit {
            u64::MAX => format!("from {}", self.skip + 1),
            limit => format!("{} to {limit}", self.skip + 1),
        };
        let Self {
            ranking,
            partitioning,
            ..
        } = self;
        format!(
            "TopN ({ranking:?} {ranks}): {}; state {}",
            partitioning.describe(),
            partitioning.describe_state()
        )
    }

    fn routing(&self, _input: usize) -> Routing {
        Routing::Keys(self.partitioning.keys.clone())
    }

    fn state_signature(&self) -> Option<String> {
        let Self {
            ranking,
            skip,
            limit,
            ..
        } = self;
        Some(format!(
            "top {ranking:?} {skip} {limit} {}",
            self.partitioning.signature()
        ))
    }

    fn instantiate(&self, placement: Placement) -> Result<Box<dyn Operator>> {
        Ok(
            if Self::numbers_arrivals(&self.partitioning, self.ranking) {
                Box::new(arrival::FirstArrivals::new(self, &placement))
            } else {
                Box::new(top::Top::new(self, &placement))
            },
        )
    }
}
