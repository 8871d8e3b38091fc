//! A progress bar, for as long as there is a backlog.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration};
use rillway_engine::Progress;

use super::footer;

/// What ends sooner shows no bar.
const DELAY: Duration = Duration::from_millis(300);
const INTERVAL: Duration = Duration::from_millis(200);
/// A stream that keeps up is often this many rows behind.
const LEAST_BACKLOG: u64 = 10_000;
const WIDTH: usize = 20;

/// Shows what `measure` gives, until this is dropped.
pub async fn show_progress(measure: impl AsyncFn() -> Option<Progress>) -> Infallible {
    if !io::stderr().is_terminal() || !footer::can_redraw() || stdout_is_piped() {
        return std::future::pending().await;
    }
    tokio::time::sleep(DELAY).await;
    let mut bar = Bar::default();
    loop {
        footer::show_progress(bar.line(measure().await).unwrap_or_default());
        tokio::time::sleep(INTERVAL).await;
    }
}

/// The program at the other end probably prints to this terminal too.
fn stdout_is_piped() -> bool {
    let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
    let metadata = stdout.and_then(|file| file.metadata());
    metadata.is_ok_and(|metadata| metadata.file_type().is_fifo())
}

#[derive(Default)]
struct Bar {
    /// The rows that were read when there was last no backlog.
    start: u64,
    /// When the bar appeared, and its count then. The rate is the mean since.
    first_shown: Option<(Instant, u64)>,
}

impl Bar {
    fn line(&mut self, progress: Option<Progress>) -> Option<String> {
        let Progress { rows, rows_left } = progress.unwrap_or_default();
        let read = rows.saturating_sub(self.start);
        let is_behind = match rows_left {
            Some(left) => left >= LEAST_BACKLOG,
            None => read >= LEAST_BACKLOG,
        };
        if !is_behind || read == 0 {
            (self.start, self.first_shown) = (rows, None);
            return None;
        }
        let (since, read_before) = *self.first_shown.get_or_insert((Instant::now(), read));
        let seconds = since.elapsed().max(INTERVAL).as_secs_f64();
        let rate = read.saturating_sub(read_before) as f64 / seconds;
        Some(describe(read, rows_left, (rate >= 1.0).then_some(rate)))
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        footer::show_progress(String::new());
    }
}

fn describe(read: u64, left: Option<u64>, rate: Option<f64>) -> String {
    let mut line = String::new();
    if let Some(left) = left {
        let share = read as f64 / read.saturating_add(left) as f64;
        let filled = "#".repeat((share * WIDTH as f64) as usize);
        let percent = (share * 100.0) as u32;
        line += &format!("[{filled:-<WIDTH$}] {percent:2}%  ");
    }
    line += &format!("{} rows", HumanCount(read));
    if let Some(rate) = rate {
        line += &format!(", {}/s", HumanCount(rate as u64));
        let time = left.and_then(|left| Duration::try_from_secs_f64(left as f64 / rate).ok());
        line.extend(time.map(|time| format!(", {} left", HumanDuration(time))));
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_says_what_is_known() {
        assert_eq!(
            describe(1_000_000, Some(3_000_000), Some(250_000.0)),
            "[#####---------------] 25%  1,000,000 rows, 250,000/s, 12 seconds left"
        );
        assert_eq!(describe(50_000, None, Some(900.0)), "50,000 rows, 900/s");
    }

    #[test]
    fn a_stream_that_keeps_up_or_waits_for_its_trigger_shows_no_bar() {
        let mut bar = Bar::default();
        let mut shows = |rows, rows_left| bar.line(Some(Progress { rows, rows_left })).is_some();
        assert!(shows(100, Some(1_000_000)));
        assert!(!shows(1_000_100, Some(5)));
        assert!(!shows(1_000_100, Some(1_000_000)));
        assert!(!shows(1_000_200, None));
    }
}
