//! Rows of one key that arrive together and stay for good share an entry, and so one search.
//!
//! After its input's number, such an entry has a mark that starts no row, and then each row
//! after its length.

use rillway_keyed::{EncodedRows, Slot};

use crate::Result;
use crate::sorted::Trees;

const MARK: u8 = 2;
/// A few fill a page.
const PACK_BYTES: usize = 2 << 10;

/// Adds each of `placed`, which is a tree and one of `rows`.
pub fn store(
    trees: &mut Trees,
    input: u8,
    mut placed: Vec<(Slot, u32)>,
    rows: &EncodedRows,
) -> Result<()> {
    placed.sort_unstable_by_key(|&(root, row)| u64::from(root) << 32 | u64::from(row));
    let (mut rest, mut entry) = (&placed[..], Vec::new());
    while let [(root, first), ..] = *rest {
        let mut bytes = 0;
        let fitting = rest.iter().take_while(|&&(other, row)| {
            bytes += rows.row(row as usize).len();
            other == root && bytes <= PACK_BYTES
        });
        let together;
        (together, rest) = rest.split_at(fitting.count().max(1));
        entry.clear();
        entry.push(input);
        if let [_] = together {
            entry.extend_from_slice(rows.row(first as usize));
        } else {
            entry.push(MARK);
            for row in together.iter().map(|&(_, row)| rows.row(row as usize)) {
                entry.extend_from_slice(&(row.len() as u16).to_le_bytes());
                entry.extend_from_slice(row);
            }
        }
        trees.update(root, &entry, |tally| tally.count += 1)?;
    }
    Ok(())
}

/// The rows of a pack, given what follows its head. `None` if that is a single row.
pub fn rows(body: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let mut rest = body.strip_prefix(&[MARK])?;
    Some(std::iter::from_fn(move || {
        let (length, after) = rest.split_first_chunk()?;
        let row;
        (row, rest) = after.split_at_checked(u16::from_le_bytes(*length).into())?;
        Some(row)
    }))
}
