//! Decides which rows that were set aside stop a query, keeps the rest, and says so.

use std::time::{Duration, Instant};

use rillway_connectors::{Original, Rejected};

use crate::checkpoint::Counters;
use crate::dataflow::{Grounds, Rejection};
use crate::set_aside::SetAsideRow;
use crate::{Failure, Job, Result};

const NOTICE_INTERVAL: Duration = Duration::from_secs(5);
const MAX_KEPT_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Triage {
    kept: Vec<SetAsideRow>,
    kept_bytes: usize,
    /// Since the last notice: how many, and the first.
    untold: [Option<(u64, String)>; 2],
    last_notice: Option<Instant>,
    told_of_future: bool,
}

impl Triage {
    pub fn judge(
        &mut self,
        job: &Job,
        found: Vec<Rejection>,
        counters: &mut Counters,
    ) -> Result<()> {
        for Rejection {
            grounds, scan, row, ..
        } in found
        {
            let stops = match grounds {
                Grounds::Late | Grounds::Unusable => false,
                Grounds::Failed => true,
                Grounds::Refused => !job.sink_dead_letters(),
            };
            if stops && !(dead_letters(job, scan) || job.skip.contains(&row.position)) {
                return Err(Failure::Record {
                    position: row.position,
                    reason: row.reason,
                });
            }
            self.keep(job, row, counters);
        }
        Ok(())
    }

    /// Takes rows that were counted as output until the destination rejected them.
    pub fn judge_rejected(
        &mut self,
        job: &Job,
        found: Vec<Rejected>,
        counters: &mut Counters,
    ) -> Result<()> {
        for rejected in found {
            let position = rejected.position();
            let Rejected { row, raw, reason } = rejected;
            // A row with now() in it is another row at the next attempt, but has the same number.
            let number = format!(" (rejected row {})", counters.rows_rejected + 1);
            let names_it = |skip: &String| skip.ends_with(&number) || skip.starts_with(&position);
            if !(job.sink_dead_letters()
                || dead_letters(job, None)
                || job.skip.iter().any(names_it))
            {
                let position = position + &number;
                return Err(Failure::Record { position, reason });
            }
            counters.rows_out = counters.rows_out.saturating_sub(1);
            let row = Some(row);
            let original = Original { position, raw, row };
            self.keep(job, SetAsideRow::new(false, original, reason), counters);
        }
        Ok(())
    }

    fn keep(&mut self, job: &Job, row: SetAsideRow, counters: &mut Counters) {
        *if row.late {
            &mut counters.rows_late
        } else {
            &mut counters.rows_rejected
        } += 1;
        let first = || (0, format!("{}: {}", row.position, row.reason));
        self.untold[usize::from(row.late)]
            .get_or_insert_with(first)
            .0 += 1;
        if job.is_durable() {
            self.kept_bytes += row.bytes();
            self.kept.push(row);
        }
    }

    pub fn note_future_rows(&mut self, job: &Job, rows: u64) {
        if rows > 0 && !std::mem::replace(&mut self.told_of_future, true) {
            job.notify(format!(
                "{} more than max_future ahead of the clock. Such rows count, but move no \
                 watermark. If their times are local, SET timezone before creating the table.",
                if rows == 1 {
                    "1 row is".into()
                } else {
                    format!("{rows} rows are")
                }
            ));
        }
    }

    /// When the next notice is due, if there is anything to tell.
    pub fn notice_due(&self) -> Option<Instant> {
        let due = self
            .last_notice
            .map_or_else(Instant::now, |last| last + NOTICE_INTERVAL);
        self.untold.iter().any(Option::is_some).then_some(due)
    }

    pub fn tell_if_due(&mut self, job: &Job) {
        if self.notice_due().is_some_and(|due| due <= Instant::now()) {
            self.tell(job);
        }
    }

    pub fn tell(&mut self, job: &Job) {
        for (untold, kind) in self.untold.iter_mut().zip(["rejected", "late"]) {
            let Some((count, first)) = untold.take() else {
                continue;
            };
            let rows = if count == 1 { "row" } else { "rows" };
            let place = match job.is_durable() {
                true => format!("set aside in rillway.{kind}_rows"),
                false => "left out".to_owned(),
            };
            job.notify(format!(
                "{count} {kind} {rows} {place}, starting with {first}"
            ));
            self.last_notice = Some(Instant::now());
        }
    }

    pub fn is_overfull(&self) -> bool {
        self.kept_bytes >= MAX_KEPT_BYTES
    }

    pub fn take(&mut self) -> Vec<SetAsideRow> {
        self.kept_bytes = 0;
        std::mem::take(&mut self.kept)
    }
}

/// Whether `on_error` sets aside a record of this scan, or a row that stands for no one record.
fn dead_letters(job: &Job, scan: Option<usize>) -> bool {
    job.dead_letter
        || match scan {
            Some(scan) => job.inputs[scan].policy.dead_letter,
            None => job.inputs.iter().any(|input| input.policy.dead_letter),
        }
}
