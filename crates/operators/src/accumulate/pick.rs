//! Aggregates that pick one row's value: `min`, `max`, `min_by`, `max_by`, `first` and `last`.

use std::cmp::Ordering;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use rillway_keyed::{EncodedRows, RowCodec, Slot, Value, Values, write_value};
use serde::{Deserialize, Serialize};

use super::blob::Blob;
use super::fold::{Fold, Updates};
use super::multiset::Multiset;

/// Picks the first argument of the row that sorts first by the other arguments.
#[derive(Clone)]
pub(crate) struct Pick {
    rank: RowCodec,
    value: RowCodec,
    null: Blob,
    /// Rows with a NULL in this argument are left out.
    required: Option<usize>,
    later_wins_ties: bool,
}

impl Pick {
    pub fn new(
        value: &DataType,
        rank: &[(DataType, SortOptions)],
        required: Option<usize>,
        later_wins_ties: bool,
    ) -> Self {
        Self {
            rank: RowCodec::with_order(rank),
            value: RowCodec::new(std::slice::from_ref(value)),
            null: Blob::null(value),
            required,
            later_wins_ties,
        }
    }

    /// The ranks and the values. A candidate is its rank and then its value.
    pub fn encode(&self, arguments: &[ArrayRef]) -> (EncodedRows, EncodedRows) {
        let (value, rank) = arguments.split_at(1);
        (self.rank.encode(rank), self.value.encode(value))
    }

    /// The arguments that a row needs in order to compete.
    pub fn required<'a>(&self, arguments: &'a [ArrayRef]) -> &'a [ArrayRef] {
        self.required.map_or(&[], |at| &arguments[at..=at])
    }

    /// Appends the state of a group whose first candidate is `winner`.
    pub fn store_winner(&self, winner: Option<&[u8]>, bytes: &mut Vec<u8>) -> Result<()> {
        let value = Blob::new(self.value_of(winner)?);
        write_value(
            &Best {
                value,
                ..Best::default()
            },
            bytes,
        );
        Ok(())
    }

    fn value_of<'a>(&self, candidate: Option<&'a [u8]>) -> Result<&'a [u8]> {
        Ok(match candidate {
            Some(candidate) => &candidate[self.rank.row_len(candidate)?..],
            None => &[],
        })
    }

    #[inline]
    fn offer(&self, best: &mut Best, rank: &[u8], value: &[u8]) {
        let wins = match rank.cmp(&best.rank) {
            Ordering::Equal => self.later_wins_ties,
            order => order.is_lt(),
        };
        if wins || best.value.is_empty() {
            best.rank.set(rank);
            best.value.set(value);
        }
    }

    fn decode<'a>(&'a self, values: impl Iterator<Item = &'a [u8]>) -> Result<ArrayRef> {
        let values = values.map(|value| if value.is_empty() { &self.null } else { value });
        Ok(self.value.decode(values)?.remove(0))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Best {
    rank: Blob,
    /// Empty until a row is picked.
    value: Blob,
}

impl Value for Best {
    fn heap_bytes(&self) -> usize {
        self.rank.heap_bytes() + self.value.heap_bytes()
    }
}

impl Fold for Pick {
    type State = Best;

    fn update(&self, states: &mut Values<Best>, arguments: &[ArrayRef], updates: Updates) {
        let (ranks, values) = self.encode(arguments);
        let updates = updates.skip_nulls(self.required(arguments));
        updates.apply(states, |best, row, _| {
            self.offer(best, ranks.row(row), values.row(row))
        });
    }

    fn merge(&self, best: &mut Best, later: Best) {
        if !later.value.is_empty() {
            self.offer(best, &later.rank, &later.value);
        }
    }

    fn evaluate(&self, states: &mut Values<Best>, slots: &[Slot]) -> Result<ArrayRef> {
        self.decode(slots.iter().map(|&slot| &*states.get(slot).value))
    }
}

/// Keeps every row, since any may be the best once others have left. Ties go to the least value.
pub(super) struct ReversiblePick(pub Pick);

impl Fold for ReversiblePick {
    type State = Multiset;

    fn update(&self, states: &mut Values<Multiset>, arguments: &[ArrayRef], updates: Updates) {
        let (ranks, values) = self.0.encode(arguments);
        let updates = updates.skip_nulls(self.0.required(arguments));
        updates.apply(states, |rows, row, diff| {
            rows.add(&[ranks.row(row), values.row(row)], diff)
        });
    }

    fn merge(&self, rows: &mut Multiset, later: Multiset) {
        rows.merge(later);
    }

    fn evaluate(&self, states: &mut Values<Multiset>, slots: &[Slot]) -> Result<ArrayRef> {
        let winners = slots.iter().map(|&slot| states.get(slot).iter().next());
        let values = winners.map(|winner| self.0.value_of(winner.map(|(candidate, _)| candidate)));
        let values = values.collect::<Result<Vec<_>>>()?;
        self.0.decode(values.into_iter())
    }
}
