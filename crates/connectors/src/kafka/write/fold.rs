//! Folds a commit's changes to one for each key.
//!
//! A key's old and new rows can come from different workers, so their order says nothing: a
//! retraction cancels the insert of an equal row, and what is left of the two is the change.

use hashbrown::HashMap;

use super::outgoing::{Outgoing, Record};
use crate::kafka::debezium::write_event;

/// A batch, and a record in it.
type Place = (usize, usize);

/// `envelope_room` is the size of the largest record, if values are Debezium events.
pub fn fold(batches: &mut [Outgoing], envelope_room: Option<usize>) {
    let mut changes = changes_of_retracted_keys(batches);
    if changes.is_empty() {
        return;
    }
    changes.sort_unstable();
    let mut is_dropped: Vec<_> = batches
        .iter()
        .map(|batch| vec![false; batch.records.len()])
        .collect();
    let (mut left, mut event) = (Vec::<Place>::new(), Vec::new());
    for changes in changes.chunk_by(|a, b| a.0 == b.0) {
        left.clear();
        for &(_, place) in changes {
            is_dropped[place.0][place.1] = true;
            match left
                .iter()
                .rposition(|&other| cancels(batches, place, other))
            {
                Some(other) => _ = left.remove(other),
                None => left.push(place),
            }
        }
        let old = left
            .iter()
            .find(|&&place| record(batches, place).is_retraction);
        let new = left
            .iter()
            .rfind(|&&place| !record(batches, place).is_retraction);
        if let Some(&(batch, number)) = new.or(old) {
            is_dropped[batch][number] = false;
        }
        if let (Some(&old), Some(&new), Some(room)) = (old, new, envelope_room) {
            make_update(batches, old, new, room, &mut event);
        }
    }
    for (batch, is_dropped) in batches.iter_mut().zip(is_dropped) {
        let records = std::mem::take(&mut batch.records)
            .into_iter()
            .zip(is_dropped);
        for (record, _) in records.filter(|(_, is_dropped)| !is_dropped) {
            // As Debezium does, so that compaction can forget the key.
            let tombstone = (record.is_retraction && record.value.is_some()).then(|| Record {
                value: None,
                ..record.clone()
            });
            batch.records.push(record);
            batch.records.extend(tombstone);
        }
    }
}

fn record(batches: &[Outgoing], (batch, number): Place) -> &Record {
    &batches[batch].records[number]
}

/// Every record whose key has a retraction, after a number for that key.
fn changes_of_retracted_keys(batches: &[Outgoing]) -> Vec<(usize, Place)> {
    let places = || {
        let numbered = batches.iter().enumerate();
        numbered
            .flat_map(|(index, batch)| (0..batch.records.len()).map(move |number| (index, number)))
    };
    let key = |place: Place| {
        let (batch, record) = (&batches[place.0], record(batches, place));
        (batch.topic(record.row), batch.get(&record.key))
    };
    let mut numbers = HashMap::new();
    for place in places().filter(|&place| record(batches, place).is_retraction) {
        let next = numbers.len();
        numbers.entry(key(place)).or_insert(next);
    }
    if numbers.is_empty() {
        return Vec::new();
    }
    places()
        .filter_map(|place| Some((*numbers.get(&key(place))?, place)))
        .collect()
}

fn cancels(batches: &[Outgoing], one: Place, other: Place) -> bool {
    let [(a, of_a), (b, of_b)] =
        [one, other].map(|place| (record(batches, place), &batches[place.0]));
    a.is_retraction != b.is_retraction
        && of_a.get(&a.image) == of_b.get(&b.image)
        && of_a.headers(a.row).eq(of_b.headers(b.row))
}

/// If the two images together are too large, the new row stays an insert, which replaces by key.
fn make_update(batches: &mut [Outgoing], old: Place, new: Place, room: usize, event: &mut Vec<u8>) {
    let [before, after] =
        [old, new].map(|place| batches[place.0].get(&record(batches, place).image));
    event.clear();
    write_event(before, after, event);
    let batch = &mut batches[new.0];
    let start = batch.data.len();
    let update = Record {
        value: Some(start..start + event.len()),
        ..batch.records[new.1].clone()
    };
    if batch.wire_bytes(&update) <= room {
        batch.data.extend_from_slice(event);
        batch.records[new.1] = update;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::write::outgoing::Topics;

    /// Each change is a sign, then a key and a row of one letter each.
    fn batch(changes: &str) -> Outgoing {
        let record = |row: usize| {
            let (start, is_retraction) = (row * 4, changes.as_bytes()[row * 4] == b'-');
            let image = Some(start + 2..start + 3);
            Record {
                row,
                key: Some(start + 1..start + 2),
                value: image.clone().filter(|_| !is_retraction),
                image,
                is_retraction,
            }
        };
        Outgoing {
            data: changes.into(),
            records: (0..changes.split(' ').count()).map(record).collect(),
            topics: Topics::Fixed("t".into()),
            partitions: None,
            headers: None,
        }
    }

    fn folded(batches: &[&str]) -> String {
        let mut batches: Vec<_> = batches.iter().map(|changes| batch(changes)).collect();
        fold(&mut batches, None);
        let written = batches.iter().flat_map(|batch| {
            let spell = |record: &Record| {
                [
                    batch.get(&record.key).unwrap(),
                    batch.get(&record.value).unwrap_or(b"~"),
                ]
                .concat()
            };
            batch.records.iter().map(spell)
        });
        String::from_utf8(Vec::from_iter(written).join(&b' ')).unwrap()
    }

    #[test]
    fn only_a_key_that_is_gone_gets_a_tombstone() {
        assert_eq!(folded(&["-a1 -b1", "+a2"]), "b~ a2");
        assert_eq!(folded(&["+a2", "-a1"]), "a2");
        assert_eq!(folded(&["-a1 +a2 -a2 +a3"]), "a3");
        assert_eq!(folded(&["+a1 -a1 -b1 +b1 +c1 +c2"]), "c1 c2");
    }
}
