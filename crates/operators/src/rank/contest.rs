//! Finds the rows that a batch leaves beyond the limit, so that they are never encoded or stored.
//!
//! A row is out once `limit` others have a lesser head. Rows that tie at the limit all stay in.

use rillway_keyed::Slot;

use super::{Ranking, TopN};
use crate::sorted::{Arrivals, Trees};

pub struct Contest {
    /// The arrivals that may be within the limit, by partition and then in their order.
    pub contenders: Vec<u32>,
    /// For each arrival, whether its partition has a contender.
    pub is_contested: Vec<bool>,
    /// The partitions that lose stored entries, and how many each keeps.
    pub cuts: Vec<(Slot, usize)>,
}

impl Contest {
    /// `None` if a count of rows cannot rule any out.
    pub fn of(spec: &TopN, arrivals: &Arrivals, trees: &Trees) -> Option<Self> {
        let limit = usize::try_from(spec.limit)
            .ok()
            .filter(|&limit| limit > 0)?;
        if spec.partitioning.input_retracts || spec.ranking == Ranking::DenseRank {
            return None;
        }
        let numbered = arrivals.roots.iter().zip(0_u64..);
        let mut by_key: Vec<u64> = numbered
            .map(|(&root, row)| u64::from(root) << 32 | row)
            .collect();
        by_key.sort_unstable();
        let mut contest = Self {
            contenders: Vec::with_capacity(by_key.len()),
            is_contested: vec![false; by_key.len()],
            cuts: Vec::new(),
        };
        let mut stored: Vec<(&[u8], usize)> = Vec::new();
        let mut arriving: Vec<(&[u8], u32)> = Vec::new();
        for rows in by_key.chunk_by(|a, b| a >> 32 == b >> 32) {
            let root = (rows[0] >> 32) as Slot;
            stored.clear();
            for (entry, tally) in trees.few_entries(root) {
                stored.push((&entry[..tally.note as usize], tally.count as usize));
            }
            let to_beat = last_within(limit, &stored, &[]);
            arriving.clear();
            for row in rows.iter().map(|&packed| packed as u32) {
                let head = arrivals.heads.get(row as usize);
                if to_beat.is_none_or(|last| head <= last) {
                    arriving.push((head, row));
                }
            }
            if arriving.is_empty() {
                continue;
            }
            if arriving.len() > limit {
                let last = arriving.select_nth_unstable(limit - 1).1.0;
                arriving.retain(|&(head, _)| head <= last);
            }
            arriving.sort_unstable();
            if let Some(last) = last_within(limit, &stored, &arriving) {
                arriving.truncate(arriving.partition_point(|&(head, _)| head <= last));
                let kept = stored.partition_point(|&(head, _)| head <= last);
                if kept < stored.len() {
                    contest.cuts.push((root, kept));
                }
            }
            contest
                .contenders
                .extend(arriving.iter().map(|&(_, row)| row));
            for &packed in rows {
                contest.is_contested[packed as u32 as usize] = true;
            }
        }
        Some(contest)
    }
}

/// The head of row number `limit` of two sorted lists: heads with their copies, and single rows.
fn last_within<'a>(
    limit: usize,
    stored: &[(&'a [u8], usize)],
    arriving: &[(&'a [u8], u32)],
) -> Option<&'a [u8]> {
    let mut stored = stored.iter().copied().peekable();
    let mut arriving = arriving.iter().map(|&(head, _)| (head, 1_usize)).peekable();
    let mut seen = 0;
    loop {
        let earlier = stored.next_if(|old| arriving.peek().is_none_or(|new| old.0 <= new.0));
        let (head, copies) = earlier.or_else(|| arriving.next())?;
        seen += copies;
        if seen >= limit {
            return Some(head);
        }
    }
}
