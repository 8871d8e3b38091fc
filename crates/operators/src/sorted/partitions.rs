//! Rows kept by `PARTITION BY` and sorted by `ORDER BY`.
//!
//! An entry's head is its sort key, after its deadline under [`Release::InTimeOrder`]. The note
//! is the head's length. Rows that tie are in the order of their bytes, so a result does not
//! depend on the order of arrival.

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use rillway_keyed::{KeyCodec, Keys, NEVER, RowCodec, Slot};

use super::{Deadline, Deadlines, TIME_BYTES, Timer, Trees};
use super::{columns_of, names_of, time_bytes, types_of, unbounded_state};
use crate::{Output, Placement, Result, Rows, Tick};

/// When results go out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// At once, to be retracted as they change.
    Revised,
    /// Once, when the partition closes.
    WhenClosed,
    /// Once, when no earlier row can come: `delay` after the time in the first sort column.
    InTimeOrder { delay: i64 },
}

#[derive(Clone, Debug)]
pub struct Partitioning {
    pub input: SchemaRef,
    pub input_retracts: bool,
    pub keys: Vec<usize>,
    pub order: Vec<(usize, SortOptions)>,
    /// Rows that tie are in the order they came, or its reverse if the first sort key descends.
    pub ties_by_arrival: bool,
    pub release: Release,
    /// When a partition can get no more rows, by the input columns that are among `keys`.
    pub closes: Deadlines,
    pub timer: Timer,
    pub state_ttl: Option<i64>,
}

impl Partitioning {
    fn order_columns(&self) -> Vec<usize> {
        self.order.iter().map(|(column, _)| *column).collect()
    }

    pub(crate) fn describe(&self) -> String {
        let direction = |(column, options): &(usize, SortOptions)| {
            let name = self.input.field(*column).name();
            format!("{name}{}", if options.descending { " DESC" } else { "" })
        };
        let order: Vec<_> = self.order.iter().map(direction).collect();
        let release = match self.release {
            Release::Revised => "as rows arrive",
            Release::WhenClosed => "as partitions close",
            Release::InTimeOrder { .. } => "in time order",
        };
        let keys = names_of(&self.input, &self.keys);
        format!(
            "keys [{keys}], order [{}], emitted {release}",
            order.join(", ")
        )
    }

    pub(crate) fn describe_state(&self) -> String {
        if self.closes.is_empty() {
            unbounded_state(self.state_ttl)
        } else {
            format!("freed by {}", self.timer.name())
        }
    }

    pub(crate) fn signature(&self) -> String {
        let types: Vec<_> = self
            .input
            .fields()
            .iter()
            .map(|field| field.data_type())
            .collect();
        let Self {
            keys,
            order,
            release,
            closes,
            timer,
            input_retracts,
            ..
        } = self;
        format!("{types:?} {keys:?} {order:?} {release:?} {closes:?} {timer:?} {input_retracts}")
    }
}

/// A batch's rows that are on time, each with its partition and the head of its entry.
pub struct Arrivals {
    pub rows: Rows,
    pub roots: Vec<Slot>,
    pub heads: Keys,
}

pub struct Partitions {
    pub spec: Partitioning,
    pub trees: Trees,
    pub row_codec: RowCodec,
    key_codec: KeyCodec,
    order_codec: RowCodec,
    /// When a row's place in time order is final.
    placed: Deadlines,
    /// `spec.closes`, by position among the keys.
    key_closes: Deadlines,
    /// Breaks ties in `now()`, which has moved on by the time a restart resets this.
    arrived: i64,
}

impl Partitions {
    pub fn new(spec: &Partitioning, placement: &Placement) -> Self {
        let input = &spec.input;
        let all: Vec<_> = (0..input.fields().len()).collect();
        let options = spec.order.iter().map(|(_, options)| *options);
        let order: Vec<_> = types_of(input, &spec.order_columns())
            .into_iter()
            .zip(options)
            .collect();
        let placed = match (spec.release, spec.order.first()) {
            (Release::InTimeOrder { delay }, Some(&(column, _))) => {
                vec![Deadline { column, delay }]
            }
            _ => Vec::new(),
        };
        let among_keys = |deadline: &Deadline| {
            let column = spec.keys.iter().position(|&key| key == deadline.column)?;
            Some(Deadline {
                column,
                ..*deadline
            })
        };
        Self {
            trees: Trees::new(placement, spec.state_ttl.filter(|_| spec.closes.is_empty())),
            row_codec: RowCodec::new(&types_of(input, &all)),
            key_codec: KeyCodec::new(&types_of(input, &spec.keys)),
            order_codec: RowCodec::with_order(&order),
            placed: Deadlines(placed),
            key_closes: Deadlines(spec.closes.0.iter().filter_map(among_keys).collect()),
            arrived: 0,
            spec: spec.clone(),
        }
    }

    /// Sets late rows aside, then opens the others' partitions and makes them due.
    pub fn admit(&mut self, mut rows: Rows, tick: &Tick, output: &mut Output) -> Result<Arrivals> {
        let checks = [
            (&self.spec.closes, "its partition has closed"),
            (
                &self.placed,
                "it is behind the watermark in an ordering by time",
            ),
        ];
        for (deadlines, reason) in checks {
            rows = deadlines.drop_timeless(rows, output)?;
            if self.spec.timer == Timer::Watermark {
                rows = deadlines.drop_late(rows, reason, tick, output)?;
            }
        }
        let keys = self
            .key_codec
            .encode(&columns_of(&rows, &self.spec.keys), rows.len());
        let roots = self.trees.open(keys.iter(), tick.now)?;
        let order = columns_of(&rows, &self.spec.order_columns());
        let order = self.order_codec.encode_rows(&order, rows.len());
        let closes = self
            .spec
            .closes
            .earliest(rows.batch.columns(), rows.len())?;
        let placed = self.placed.earliest(rows.batch.columns(), rows.len())?;
        let descends = self
            .spec
            .order
            .first()
            .is_some_and(|(_, options)| options.descending);
        let arrival_step = if descends { -1 } else { 1 };
        let mut heads =
            Keys::with_capacity(rows.len(), order.bytes() + rows.len() * 2 * TIME_BYTES);
        for (row, &root) in roots.iter().enumerate() {
            let placed = placed[row].unwrap_or(NEVER);
            self.trees
                .due_by(root, placed.min(closes[row].unwrap_or(NEVER)));
            self.arrived += arrival_step;
            let (time, arrival) = (time_bytes(placed), time_bytes(self.arrived));
            heads.push(&[
                if self.placed.is_empty() { &[] } else { &time },
                order.row(row),
                if self.spec.ties_by_arrival {
                    &arrival
                } else {
                    &[]
                },
            ]);
        }
        Ok(Arrivals { rows, roots, heads })
    }

    /// Applies the inserts and retractions of `chosen`, which are indices into `arrivals`.
    pub fn apply(&mut self, arrivals: &Arrivals, chosen: Option<Vec<u32>>) -> Result<()> {
        let rows = &arrivals.rows;
        let encoded = match &chosen {
            Some(chosen) => self.row_codec.encode_picked(rows.batch.columns(), chosen),
            None => self.row_codec.encode_rows(rows.batch.columns(), rows.len()),
        };
        let arrival_of = |row: usize| chosen.as_ref().map_or(row, |chosen| chosen[row] as usize);
        let root_of = |row: usize| arrivals.roots[arrival_of(row)];
        let length_of =
            |row: usize| arrivals.heads.get(arrival_of(row)).len() + encoded.row(row).len();
        let mut entry = Vec::new();
        for row in 0..encoded.len() {
            let root = root_of(row);
            if rows.diffs.is_none() && (row == 0 || root_of(row - 1) != root) {
                let together = (row..encoded.len()).take_while(|&later| root_of(later) == root);
                self.trees.reserve(root, together.map(length_of));
            }
            let arrival = arrival_of(row);
            let head = arrivals.heads.get(arrival);
            entry.clear();
            entry.extend_from_slice(head);
            entry.extend_from_slice(encoded.row(row));
            self.trees.update(root, &entry, |tally| {
                // A retraction finds nothing once `state_ttl` has dropped its row.
                tally.count = (tally.count + i64::from(rows.diff(arrival))).max(0);
                tally.note = head.len() as u32;
            })?;
        }
        Ok(())
    }

    /// The partitions that are due, each with the time at which it closes.
    pub fn take_due(&mut self, tick: &Tick) -> Result<Vec<(Slot, i64)>> {
        let roots = self.trees.take_due(self.spec.timer.reached(tick))?;
        let keys: Vec<ArrayRef> = if self.key_closes.is_empty() {
            Vec::new()
        } else {
            self.key_codec
                .decode(roots.iter().map(|&root| self.trees.key(root)))?
        };
        let closes = self.key_closes.earliest(&keys, roots.len())?;
        Ok(roots
            .into_iter()
            .zip(closes.into_iter().map(|time| time.unwrap_or(NEVER)))
            .collect())
    }

    pub fn wake_at(&self) -> Option<i64> {
        self.trees
            .next_due()
            .filter(|_| self.spec.timer == Timer::Now)
    }
}
