//! Upsert and Debezium topics, as upserts and deletions by key.
//!
//! The old row is the query's to find, so that a change which comes twice, or with no image of
//! what it replaces, does no harm. Only an event that has no key at all relies on that image.

mod events;
mod images;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::{interleave, take};
use rillway_formats::Malformed;

use super::messages::Messages;
use crate::kafka::KafkaTable;
use crate::records::{Origin, Records, convert, describe, json_encoder, missing_value};
use crate::{Chunk, Decoded, Original, PartitionId, Result};
use events::{Action, Events, Record};

/// Where a change's values lie: one of the sources below, and a row of it.
type Pick = (usize, usize);
const AFTER: usize = 0;
const BEFORE: usize = 1;
const KEYS: usize = 2;
const NULLS: Pick = (3, 0);

struct Change {
    record: u32,
    diff: i8,
    key: Pick,
    others: Pick,
}

pub struct ChangeChunk {
    pub table: Arc<KafkaTable>,
    pub projection: Arc<[usize]>,
    pub partition: PartitionId,
    pub messages: Messages,
}

struct Changes {
    batch: RecordBatch,
    changes: Vec<Change>,
    malformed: Vec<(usize, String)>,
    skipped: u64,
}

impl ChangeChunk {
    fn changes(&self, projection: &[usize]) -> Result<Changes> {
        let layout = &self.table.layout;
        let key = self.table.primary_key().map_or(&[][..], |key| &key.columns);
        let is_decoded = |column: &usize| projection.contains(column) || key.contains(column);
        let columns: Vec<_> = layout.value_columns().filter(is_decoded).collect();
        let events = Events::decode(&self.table, &self.messages, &columns)?;
        let is_required =
            |column: &usize| !layout.schema.field(*column).is_nullable() && !key.contains(column);
        let mut judge = Judge {
            table: &self.table,
            required: columns.into_iter().filter(is_required).collect(),
            keeps_key: Box::new(events.after.matcher(&events.before, key)?),
            has_record_key: Box::new(events.after.matcher(&events.keys, key)?),
            key,
            events: &events,
            changes: Vec::with_capacity(events.records.len()),
        };
        let (mut malformed, mut skipped) = (Vec::new(), 0);
        for (number, record) in events.records.iter().enumerate() {
            let before = judge.changes.len();
            match judge.add(number, record) {
                Ok(()) => skipped += u64::from(judge.changes.len() == before),
                Err(fault) => malformed.push((number, fault.to_string())),
            }
        }
        let changes = judge.changes;
        let columns = projection
            .iter()
            .map(|&column| self.column(column, key, &events, &changes));
        let batch = RecordBatch::try_new_with_options(
            Arc::new(self.table.change_schema().project(projection)?),
            columns.collect::<Result<_>>()?,
            &RecordBatchOptions::new().with_row_count(Some(changes.len())),
        )?;
        Ok(Changes {
            batch,
            changes,
            malformed,
            skipped,
        })
    }

    fn column(
        &self,
        column: usize,
        key: &[usize],
        events: &Events,
        changes: &[Change],
    ) -> Result<ArrayRef> {
        let layout = &self.table.layout;
        let data_type = layout.schema.field(column).data_type();
        let records = || UInt32Array::from_iter_values(changes.iter().map(|change| change.record));
        if Some(column) == self.table.identity_column() {
            return Ok(take(&events.identities, &records(), None)?);
        }
        if let Origin::Metadata(name) = &layout.origins[column] {
            let all = convert(
                self.messages.metadata(name, self.messages.count()),
                data_type,
            )?;
            return Ok(take(&all, &records(), None)?);
        }
        let null = new_null_array(data_type, 1);
        let [after, before, keys] = [&events.after, &events.before, &events.keys]
            .map(|images| images.column(column).unwrap_or(&null).as_ref());
        let is_key = key.contains(&column);
        let picks = changes
            .iter()
            .map(|change| if is_key { change.key } else { change.others });
        Ok(interleave(
            &[after, before, keys, null.as_ref()],
            &Vec::from_iter(picks),
        )?)
    }
}

/// Decides what each record does to the table.
struct Judge<'a> {
    table: &'a KafkaTable,
    events: &'a Events,
    key: &'a [usize],
    /// The other columns that are `NOT NULL`.
    required: Vec<usize>,
    /// Whether a new row has the key of an old one, and that of a record.
    keeps_key: Box<dyn Fn(usize, usize) -> bool>,
    has_record_key: Box<dyn Fn(usize, usize) -> bool>,
    changes: Vec<Change>,
}

impl Judge<'_> {
    /// Adds no change if it fails.
    fn add(&mut self, number: usize, record: &Record) -> Result<(), Malformed> {
        let action = record.action.as_ref().map_err(Malformed::clone)?;
        let new = match *action {
            Action::Insert(row) | Action::Update(row) => Some(row),
            Action::Delete | Action::Tombstone => None,
            Action::Nothing => return Ok(()),
        };
        if let Some(column) = new.and_then(|row| self.events.after.first_null(&self.required, row))
        {
            return Err(missing_value(self.table.layout.schema.field(column).name()));
        }
        let (deleted, new_key) = match self.key {
            [] => (self.deleted_row(number, record, action)?, NULLS),
            _ => self.keys(record, action, new)?,
        };
        let change = |diff, key, others| Change {
            record: number as u32,
            diff,
            key,
            others,
        };
        let has_key = !self.key.is_empty();
        self.changes
            .extend(deleted.map(|old| change(-1, old, if has_key { NULLS } else { old })));
        self.changes
            .extend(new.map(|row| change(1, new_key, (AFTER, row))));
        Ok(())
    }

    /// With no `PRIMARY KEY`: the image of the row that goes, unless the record's key names it.
    fn deleted_row(
        &self,
        number: usize,
        record: &Record,
        action: &Action,
    ) -> Result<Option<Pick>, Malformed> {
        match (
            action,
            self.events.identities.is_valid(number),
            &record.before,
        ) {
            (Action::Delete | Action::Tombstone, true, _) => Ok(Some(NULLS)),
            (Action::Delete | Action::Update(_), false, Some(old)) => {
                Ok(Some((BEFORE, old.clone()?)))
            }
            (Action::Delete | Action::Update(_), false, None) => Err(Malformed::record(
                "the event has neither a key nor a \"before\" image. Give the table a PRIMARY KEY",
            )),
            _ => Ok(None),
        }
    }

    /// With a `PRIMARY KEY`: the key that goes, and that of the `new` row.
    fn keys(
        &self,
        record: &Record,
        action: &Action,
        new: Option<usize>,
    ) -> Result<(Option<Pick>, Pick), Malformed> {
        let Events {
            after,
            before,
            keys,
            ..
        } = self.events;
        let whole = |images: &images::Images, image: &Option<images::Image>| {
            let row = *image.as_ref()?.as_ref().ok()?;
            images.first_null(self.key, row).is_none().then_some(row)
        };
        let (old, named) = (whole(before, &record.before), whole(keys, &record.key));
        let Some(new) = new else {
            let deleted = old
                .map(|row| (BEFORE, row))
                .or(named.map(|row| (KEYS, row)));
            // Debezium's tombstone only repeats the deletion before it.
            let is_needless = matches!(action, Action::Tombstone) && self.table.debezium.is_some();
            return match deleted {
                None if !is_needless => Err(self.unreadable_key(record)),
                _ => Ok((deleted, NULLS)),
            };
        };
        match (after.first_null(self.key, new), named) {
            (Some(column), None) => {
                Err(missing_value(self.table.layout.schema.field(column).name()))
            }
            (Some(_), Some(named)) => Ok((None, (KEYS, named))),
            (None, Some(named)) if !(self.has_record_key)(new, named) => Err(Malformed::record(
                "the record's key differs from the PRIMARY KEY in its value, so a tombstone could not name this row",
            )),
            (None, _) => {
                let moved = old.filter(|&old| !(self.keeps_key)(new, old));
                Ok((moved.map(|old| (BEFORE, old)), (AFTER, new)))
            }
        }
    }

    fn unreadable_key(&self, record: &Record) -> Malformed {
        let cause = match (&record.before, &record.key) {
            (Some(Err(fault)), _) | (_, Some(Err(fault))) => fault.to_string(),
            (_, Some(Ok(_))) => "it lacks a column of the PRIMARY KEY".to_owned(),
            (_, None) => "it has none".to_owned(),
        };
        Malformed::record(format!(
            "the record deletes a row, but its key cannot be read: {cause}. Check the PRIMARY KEY and the option keyFormat"
        ))
    }
}

impl Chunk for ChangeChunk {
    fn partition(&self) -> PartitionId {
        self.partition
    }

    fn bytes(&self) -> usize {
        self.messages.bytes()
    }

    fn decode(&self) -> Result<Decoded> {
        let Changes {
            batch,
            changes,
            malformed,
            skipped,
        } = self.changes(&self.projection)?;
        let (records, causes): (Vec<_>, Vec<_>) = malformed.into_iter().unzip();
        Ok(Decoded {
            batch,
            diffs: Some(changes.iter().map(|change| change.diff).collect()),
            malformed: describe(&self.messages, &records)?
                .into_iter()
                .zip(causes)
                .collect(),
            skipped,
        })
    }

    fn originals(&self, rows: &[u32]) -> Result<Vec<Original>> {
        let changes = self.changes(&self.projection)?.changes;
        let records: Vec<_> = rows
            .iter()
            .filter_map(|&row| Some(changes.get(row as usize)?.record as usize))
            .collect();
        let shown = self
            .table
            .identity_column()
            .unwrap_or(self.table.layout.origins.len());
        let whole = self.changes(&Vec::from_iter(0..shown))?;
        let encoder = json_encoder(&whole.batch)?;
        let mut originals = describe(&self.messages, &records)?;
        for (original, &record) in originals.iter_mut().zip(&records) {
            let end = whole
                .changes
                .partition_point(|change| change.record as usize <= record);
            let last = end
                .checked_sub(1)
                .filter(|&row| whole.changes[row].record as usize == record);
            original.row = last.map(|row| encoder.text(row));
        }
        Ok(originals)
    }
}
