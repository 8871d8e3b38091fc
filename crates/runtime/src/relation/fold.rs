//! Folds a batch into a snapshot, and gives the net changes for the log.
//!
//! A keyed snapshot maps a key's bytes to its row's. A multiset maps a row's bytes to its count.

use hashbrown::HashMap;
use rillway_keyed::{Backing, Delta, EncodedRows, NEVER};
use rillway_operators::{BATCH_ROWS, Rows};
use rillway_state::Table;

use super::{Relation, Shape};
use crate::Result;

/// Values by key, in the order that keys were first seen.
struct Folded<'a, T> {
    places: HashMap<&'a [u8], usize>,
    keys: Vec<&'a [u8]>,
    values: Vec<T>,
}

impl<'a, T: Default> Folded<'a, T> {
    fn with_capacity(capacity: usize) -> Self {
        Self {
            places: HashMap::with_capacity(capacity),
            keys: Vec::new(),
            values: Vec::new(),
        }
    }

    fn entry(&mut self, key: &'a [u8]) -> &mut T {
        let place = *self.places.entry(key).or_insert_with(|| {
            self.keys.push(key);
            self.values.push(T::default());
            self.values.len() - 1
        });
        &mut self.values[place]
    }
}

pub(super) fn apply(
    relation: &Relation,
    table: &Table,
    rows: &[Rows],
    replaces: bool,
) -> Result<(Vec<Rows>, Delta)> {
    let encode = |rows: &Rows| relation.layout.rows(&rows.batch);
    let encoded: Vec<_> = rows.iter().map(encode).collect();
    let mut replaced = Vec::new();
    if replaces {
        table.scan(&mut |key, value| replaced.push((key.to_vec(), value.to_vec())))?;
    }
    match &relation.shape {
        Shape::Keyed(_) => upsert(relation, table, rows, &encoded, &replaced),
        _ => count(relation, table, net_counts(rows, &encoded), &replaced),
    }
}

fn net_counts<'a>(rows: &[Rows], encoded: &'a [EncodedRows]) -> Folded<'a, i64> {
    let mut net = Folded::with_capacity(rows.iter().map(Rows::len).sum());
    for (rows, encoded) in rows.iter().zip(encoded) {
        for (row, bytes) in encoded.iter().enumerate() {
            *net.entry(bytes) += i64::from(rows.diff(row));
        }
    }
    net
}

pub(super) fn stored_count(value: &[u8]) -> i64 {
    value.try_into().map_or(0, i64::from_le_bytes)
}

fn count<'a>(
    relation: &Relation,
    table: &Table,
    mut net: Folded<'a, i64>,
    replaced: &'a [(Vec<u8>, Vec<u8>)],
) -> Result<(Vec<Rows>, Delta)> {
    for (row, count) in replaced {
        *net.entry(row) -= stored_count(count);
    }
    let changed = net
        .keys
        .into_iter()
        .zip(net.values)
        .filter(|(_, diff)| *diff != 0);
    let (keys, diffs): (Vec<_>, Vec<_>) = changed.unzip();
    let mut counts = diffs.clone();
    table.get(&keys, &mut |index, value| {
        counts[index] += stored_count(value)
    })?;

    let (mut delta, mut gone, mut added) = (Delta::default(), Vec::new(), Vec::new());
    for ((row, diff), count) in keys.into_iter().zip(diffs).zip(counts) {
        match count {
            0 => delta.delete(row),
            _ => delta.put(row, NEVER, |value| value.extend(count.to_le_bytes())),
        }
        let changes = if diff < 0 { &mut gone } else { &mut added };
        changes.extend(std::iter::repeat_n(row, diff.unsigned_abs() as usize));
    }
    Ok((changes(relation, &gone, &added)?, delta))
}

fn upsert(
    relation: &Relation,
    table: &Table,
    rows: &[Rows],
    encoded: &[EncodedRows],
    replaced: &[(Vec<u8>, Vec<u8>)],
) -> Result<(Vec<Rows>, Delta)> {
    let keys: Vec<_> = (rows.iter().map(|rows| relation.layout.keys(&rows.batch))).collect();
    let pairs = || {
        keys.iter()
            .zip(encoded)
            .flat_map(|(keys, rows)| keys.iter().zip(rows.iter()))
    };

    let mut latest =
        Folded::<Option<&[u8]>>::with_capacity(keys.iter().map(EncodedRows::len).sum());
    for (key, _) in replaced {
        latest.entry(key);
    }
    if rows.iter().any(|rows| rows.diffs.is_some()) {
        // A key's old and new rows may come from different workers, in either order.
        let mut net = net_counts(rows, encoded);
        for (key, row) in pairs() {
            match *net.entry(row) {
                0 => {}
                ..0 => _ = latest.entry(key),
                _ => *latest.entry(key) = Some(row),
            }
        }
    } else {
        pairs().for_each(|(key, row)| *latest.entry(key) = Some(row));
    }

    let (mut stored, mut spans) = (Vec::new(), vec![None; latest.keys.len()]);
    table.get(&latest.keys, &mut |index, row| {
        spans[index] = Some(stored.len()..stored.len() + row.len());
        stored.extend_from_slice(row);
    })?;
    let (mut delta, mut gone, mut added) = (Delta::default(), Vec::new(), Vec::new());
    for ((key, new), span) in latest.keys.into_iter().zip(latest.values).zip(spans) {
        let old = span.map(|span| &stored[span]);
        if old == new {
            continue;
        }
        match new {
            Some(row) => delta.put(key, NEVER, |value| value.extend(row)),
            None => delta.delete(key),
        }
        gone.extend(old);
        added.extend(new);
    }
    Ok((changes(relation, &gone, &added)?, delta))
}

fn changes(relation: &Relation, gone: &[&[u8]], added: &[&[u8]]) -> Result<Vec<Rows>> {
    let batch = |rows: &[&[u8]]| relation.layout.decode(rows.iter().copied());
    let gone = gone
        .chunks(BATCH_ROWS)
        .map(|rows| batch(rows).map(Rows::retractions));
    gone.chain(
        added
            .chunks(BATCH_ROWS)
            .map(|rows| batch(rows).map(Rows::inserts)),
    )
    .collect()
}
