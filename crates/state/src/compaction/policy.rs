//! Which neighbouring runs are worth merging.

use std::ops::Range;

use crate::run::RunInfo;

/// Fewer runs than this are not worth a commit, unless they free space.
const MIN_RUNS: usize = 8;
/// A run is rewritten only when newer ones hold this many times its size, which bounds rewriting.
const GROWTH: u64 = 3;
/// A merge of more than this is bound by the disk, so it waits until it does far more at once.
const LARGE_MERGE: u64 = 32 << 20;
const LARGE_PATIENCE: u64 = 3;
/// Runs below this size count as equal.
const SMALL: u64 = 8 << 10;
/// Less garbage than this is left alone.
const MIN_GARBAGE: u64 = 256 << 10;
/// Log runs of this size are never rewritten.
const FULL_LOG_RUN: u64 = 1 << 20;

/// Chooses among settled runs of a table, oldest first. `bottom` says that none is older.
pub(super) fn for_table(runs: &[&RunInfo], bottom: bool) -> Option<Range<usize>> {
    if let [oldest, newer @ ..] = runs
        && bottom
    {
        // What is not fresh may replace an entry, and a tombstone frees far more than its own size.
        let freed_by_tombstone = 4 * oldest.bytes / oldest.entries.max(1);
        let freed =
            |run: &&RunInfo| run.bytes - run.fresh_bytes + run.tombstones * freed_by_tombstone;
        let added = oldest.bytes + newer.iter().map(|run| run.fresh_bytes).sum::<u64>();
        if newer.iter().map(freed).sum::<u64>() >= added.max(MIN_GARBAGE) {
            return Some(0..runs.len());
        }
    }
    tier(runs)
}

/// Chooses among the runs of a log. `true` asks for a file, as that run will not be merged again.
pub(super) fn for_log(runs: &[&RunInfo]) -> Option<(Range<usize>, bool)> {
    let mut start = 0;
    for small in runs.split(|run| run.bytes >= FULL_LOG_RUN) {
        let end = start + small.len();
        let closed = end < runs.len();
        let chosen = match closed {
            true => {
                (small.len() > 1 || small.iter().any(|run| run.is_chunk)).then_some(0..small.len())
            }
            false => tier(small),
        };
        if let Some(chosen) = chosen {
            // A trim frees only whole runs, so a backlog must not become one huge run.
            let mut bytes = 0;
            let fitting = small[chosen.clone()].iter().take_while(|run| {
                bytes += run.bytes;
                bytes <= 8 * FULL_LOG_RUN
            });
            let first = start + chosen.start;
            return Some((first..first + fitting.count(), closed));
        }
        start = end + 1;
    }
    None
}

/// The longest stretch of the newest runs that has outgrown its oldest.
pub(crate) fn tier(runs: &[&RunInfo]) -> Option<Range<usize>> {
    let size = |run: &RunInfo| run.bytes.max(SMALL);
    let mut newer: u64 = runs.iter().map(|run| size(run)).sum();
    let start = (0..=runs.len().checked_sub(MIN_RUNS)?).find(|start| {
        let patience = if newer > LARGE_MERGE {
            LARGE_PATIENCE
        } else {
            1
        };
        newer -= size(runs[*start]);
        let narrow = runs[*start..].iter().filter(|run| run.is_narrow).count();
        runs.len() - start - narrow / 2 >= patience as usize * MIN_RUNS
            && newer >= patience * GROWTH * size(runs[*start])
    })?;
    Some(start..runs.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The most runs that there are at once, and how often each byte is rewritten.
    fn grow(commits: u64, bytes: u64, is_fresh: bool) -> (usize, u64) {
        let sized = |bytes| {
            let mut run = RunInfo::default();
            (run.bytes, run.fresh_bytes) = (bytes, bytes * u64::from(is_fresh));
            run
        };
        let (mut runs, mut most, mut rewritten) = (Vec::new(), 0, 0);
        for _ in 0..commits {
            runs.push(sized(bytes));
            while let Some(range) = for_table(&runs.iter().collect::<Vec<_>>(), true) {
                let bytes = runs[range.clone()].iter().map(|run| run.bytes).sum();
                rewritten += bytes;
                runs.splice(range, [sized(bytes)]);
            }
            most = most.max(runs.len());
        }
        (most, rewritten.div_ceil(commits * bytes))
    }

    #[test]
    fn runs_stay_few_and_are_rewritten_few_times() {
        let (most, rewrites) = grow(20_000, SMALL, false);
        assert!(most <= 24 && rewrites <= 9, "{most} runs, {rewrites} times");
    }

    #[test]
    fn a_table_that_only_grows_is_hardly_rewritten() {
        let (most, rewrites) = grow(1000, 12 << 20, true);
        assert!(most <= 48 && rewrites <= 2, "{most} runs, {rewrites} times");
    }
}
