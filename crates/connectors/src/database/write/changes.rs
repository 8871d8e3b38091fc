//! What an epoch does to each table, with at most one change for a key.

use std::collections::{BTreeMap, HashMap, HashSet};

use xxhash_rust::xxh3::xxh3_128;

use super::encoder::{Line, Part};
use crate::database::name::TableName;

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub part: &'a Part,
    pub line: &'a Line,
}

impl<'a> Row<'a> {
    pub fn text(self) -> &'a str {
        &self.part.text[self.line.start..self.line.end]
    }
}

#[derive(Default)]
pub struct Changes<'a> {
    pub deletes: Vec<Row<'a>>,
    /// In the order that they came.
    pub writes: Vec<Row<'a>>,
}

pub fn by_table(parts: &[Part], is_keyed: bool) -> BTreeMap<&TableName, Changes<'_>> {
    let mut tables = BTreeMap::<_, Changes>::new();
    for part in parts.iter().filter(|part| !part.lines.is_empty()) {
        let rows = part.lines.iter().map(|line| Row { part, line });
        tables.entry(&part.table).or_default().writes.extend(rows);
    }
    if is_keyed {
        tables.values_mut().for_each(fold);
    }
    tables
}

/// Keeps each key's last row that is not retracted, or else deletes a key whose row is.
///
/// A retraction is matched by its whole row and not by its place, since the old and the new row of
/// one key can come from two workers in either order.
fn fold(Changes { deletes, writes }: &mut Changes) {
    if writes.iter().any(|row| row.line.diff < 0) {
        let hashes: Vec<_> = writes
            .iter()
            .map(|row| xxh3_128(row.text().as_bytes()))
            .collect();
        let mut net = HashMap::<_, i64>::with_capacity(writes.len());
        for (row, hash) in writes.iter().zip(&hashes) {
            *net.entry(hash).or_default() += i64::from(row.line.diff);
        }
        let mut counts = hashes.iter().map(|hash| net[hash]);
        writes.retain(|row| {
            let count = counts.next().unwrap_or_default();
            deletes.extend((count < 0).then_some(*row));
            count > 0 && row.line.diff > 0
        });
    }
    let mut keys = HashSet::with_capacity(writes.len());
    writes.reverse();
    writes.retain(|row| keys.insert(row.line.key));
    writes.reverse();
    deletes.retain(|row| keys.insert(row.line.key));
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::RecordBatch;
    use arrow::datatypes::Schema;

    use super::*;

    /// Each word is a sign, a letter for the key and a digit for the value.
    fn folded(words: &str) -> String {
        let line = |start: usize| Line {
            start: start + 1,
            end: start + 3,
            key: words.as_bytes()[start + 1].into(),
            row: 0,
            diff: if words[start..].starts_with('-') {
                -1
            } else {
                1
            },
        };
        let parts = [Part {
            table: TableName {
                schema: None,
                table: "t".into(),
            },
            batch: RecordBatch::new_empty(Arc::new(Schema::empty())),
            text: words.to_owned(),
            lines: (0..words.len()).step_by(4).map(line).collect(),
        }];
        let Changes { deletes, writes } = by_table(&parts, true).pop_first().unwrap().1;
        let deletes = deletes.iter().map(|row| format!("-{}", &row.text()[..1]));
        let writes = writes.iter().map(|row| format!("+{}", row.text()));
        Vec::from_iter(deletes.chain(writes)).join(" ")
    }

    #[test]
    fn a_key_has_one_change_whatever_the_order_of_its_retractions() {
        assert_eq!(folded("+a1 +b1 +a2"), "+b1 +a2");
        assert_eq!(folded("-a1 +a2 -b1"), "-b +a2");
        assert_eq!(folded("+a2 -a1"), "+a2");
        assert_eq!(folded("-a1 +a2 -a2"), "-a");
        assert_eq!(folded("+a1 -a1 +b1"), "+b1");
        assert_eq!(folded("+a1 -a1 +a2 -a2 +a1"), "+a1");
    }
}
