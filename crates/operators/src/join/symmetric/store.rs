//! Puts arriving rows in their keys' trees.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;
use rillway_keyed::{Keys, NEVER, Slot};

use super::SymmetricJoin;
use crate::join::pack;
use crate::sorted::{columns_of, time_bytes};
use crate::{Result, Rows, Tick};

/// What an arriving row still has to do once it is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    Probe(Slot),
    /// It can match nothing that is stored.
    Unmatched,
    /// It has a NULL time, so it matches nothing and has no deadline to wait for.
    Timeless,
    /// It changes nothing in the result.
    Done,
}

pub(super) struct Arrivals {
    pub side: usize,
    pub rows: Rows,
    pub columns: Vec<ArrayRef>,
    pub tasks: Vec<Task>,
    /// Each row's entry, where its matches are counted.
    pub entries: Keys,
}

impl SymmetricJoin {
    /// Stores the rows if it is to `keep` them, and returns them with the trees that it opened.
    pub(super) fn store(
        &mut self,
        side: usize,
        rows: Rows,
        keep: bool,
        tick: &Tick,
    ) -> Result<(Arrivals, Vec<Slot>)> {
        let own = &self.sides[side];
        let key_columns = columns_of(&rows, &own.spec.keys);
        let null_keys = key_columns
            .iter()
            .filter(|_| !self.nulls_match)
            .fold(None, |nulls, key| {
                NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref())
            });
        let has_null_key = |row| null_keys.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let keys = self.key_codec.encode(&key_columns, rows.len());
        let columns = columns_of(&rows, &own.spec.columns);
        let mut entries = Keys::default();
        if !keep {
            let roots = self.trees.find(keys.iter())?.into_iter().enumerate();
            let task = |(row, root): (usize, Option<Slot>)| {
                root.filter(|_| !has_null_key(row))
                    .map_or(Task::Unmatched, Task::Probe)
            };
            let tasks = roots.map(task).collect();
            return Ok((
                Arrivals {
                    side,
                    rows,
                    columns,
                    tasks,
                    entries,
                },
                Vec::new(),
            ));
        }
        let roots = self.trees.open(keys.iter(), tick.now)?;
        let deadlines = own
            .spec
            .expires
            .earliest(rows.batch.columns(), rows.len())?;
        let encoded = own.codec.encode_rows(&columns, rows.len());
        let (mut tasks, mut to_pack) = (Vec::with_capacity(rows.len()), Vec::new());
        for (row, &root) in roots.iter().enumerate() {
            let task = match deadlines[row] {
                None => Task::Timeless,
                Some(_) if has_null_key(row) => Task::Unmatched,
                Some(_) => Task::Probe(root),
            };
            if own.packs {
                to_pack.extend((task == Task::Probe(root)).then_some((root, row as u32)));
                tasks.push(task);
                continue;
            }
            let deadline = deadlines[row].unwrap_or(NEVER);
            let time = &time_bytes(deadline)[..own.head as usize - 1];
            entries.push(&[&[side as u8], time, encoded.row(row)]);
            if task == Task::Timeless || (task == Task::Unmatched && !own.spec.waits) {
                tasks.push(task);
                continue;
            }
            let diff = i64::from(rows.diff(row));
            let change = |count: i64| (count + diff).max(0);
            let before = self
                .trees
                .update(root, entries.get(row), |t| t.count = change(t.count))?
                .count;
            self.trees.due_by(root, deadline);
            let forgotten = self.forgets && own.spec.expires.is_empty() && diff < 0 && before == 0;
            let repeats = own.distinct && (before > 0) == (change(before) > 0);
            tasks.push(if forgotten || repeats {
                Task::Done
            } else {
                task
            });
        }
        pack::store(&mut self.trees, side as u8, to_pack, &encoded)?;
        Ok((
            Arrivals {
                side,
                rows,
                columns,
                tasks,
                entries,
            },
            roots,
        ))
    }
}
