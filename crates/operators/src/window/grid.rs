//! The arithmetic of tumbling, sliding and cumulating windows.

use std::fmt;

use super::duration_text;
use crate::BATCH_ROWS;

/// The most windows that one row may fall in.
pub const MAX_WINDOWS_PER_ROW: i64 = 100_000;

/// With lengths up to this and times up to [`MAX_TIME`], no sum here overflows.
const MAX_LENGTH: i64 = i64::MAX / 8;
pub(crate) const MAX_TIME: i64 = i64::MAX / 2;

/// Windows `[start, end)`, aligned to 1970 plus an offset. Their ends are `step` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Windows {
    size: i64,
    step: i64,
    offset: i64,
    /// Whether windows grow from a shared start, up to `size`.
    cumulating: bool,
}

impl Windows {
    /// Windows tumble when `slide` equals `size`. The error is a message for the user.
    pub fn sliding(size: i64, slide: i64, offset: i64) -> Result<Self, String> {
        Self {
            size,
            step: slide,
            offset,
            cumulating: false,
        }
        .checked("slide")
    }

    pub fn cumulating(size: i64, step: i64, offset: i64) -> Result<Self, String> {
        let windows = Self {
            size,
            step,
            offset,
            cumulating: true,
        }
        .checked("step")?;
        if size % step != 0 {
            let (size, step) = (duration_text(size), duration_text(step));
            return Err(format!(
                "the window's size ({size}) must be a multiple of its step ({step})"
            ));
        }
        Ok(windows)
    }

    fn checked(self, step_name: &str) -> Result<Self, String> {
        let (size, step) = (duration_text(self.size), duration_text(self.step));
        let problem = if self.size <= 0 || self.step <= 0 {
            format!("the window's size ({size}) and {step_name} ({step}) must be positive")
        } else if self.size > MAX_LENGTH {
            format!("the window's size ({size}) is past the range of timestamps; shorten it")
        } else if self.step > self.size {
            format!("the window's {step_name} ({step}) must not be longer than its size ({size})")
        } else if self.per_row() > MAX_WINDOWS_PER_ROW {
            format!(
                "a size of {size} with a {step_name} of {step} puts each row in {} windows, and \
                 the limit is {MAX_WINDOWS_PER_ROW} windows per row; lengthen the {step_name}",
                self.per_row()
            )
        } else {
            let period = if self.cumulating {
                self.size
            } else {
                self.step
            };
            return Ok(Self {
                offset: self.offset.rem_euclid(period),
                ..self
            });
        };
        Err(problem)
    }

    /// The most windows that a row falls in.
    pub(crate) fn per_row(&self) -> i64 {
        (self.size + self.step - 1) / self.step
    }

    /// How many rows to give their windows at once.
    pub(crate) fn rows_per_batch(&self) -> usize {
        (BATCH_ROWS / self.per_row() as usize).max(1)
    }

    /// The ends of the first and last windows that hold `time`.
    #[inline]
    pub(crate) fn end_range(&self, time: i64) -> (i64, i64) {
        let step_start = self.floor(time, self.step);
        if self.cumulating || self.size == self.step {
            return (
                step_start + self.step,
                self.floor(time, self.size) + self.size,
            );
        }
        let last = step_start + self.size;
        (last - (last - time - 1) / self.step * self.step, last)
    }

    /// Calls `visit` with the index of each time and the end of each window that holds it.
    #[inline]
    pub(crate) fn for_each_end(&self, times: &[i64], mut visit: impl FnMut(usize, i64)) {
        let mut known = None;
        for (row, &time) in times.iter().enumerate() {
            let (mut end, last) = match known {
                Some((previous, range)) if previous == time => range,
                _ => known.insert((time, self.end_range(time))).1,
            };
            while end <= last {
                visit(row, end);
                end += self.step;
            }
        }
    }

    /// As [`Self::for_each_end`], but one window after another if the times are close together.
    /// Each window still gets its times in their order.
    #[inline]
    pub(crate) fn for_each_by_window(&self, times: &[i64], mut visit: impl FnMut(usize, i64)) {
        let is_close = |(least, most): &(i64, i64)| most.saturating_sub(*least) / 2 <= self.size;
        let span = times.iter().copied().min().zip(times.iter().copied().max());
        let Some((least, most)) =
            span.filter(|span| self.per_row() > 1 && !self.cumulating && is_close(span))
        else {
            return self.for_each_end(times, visit);
        };
        let (mut end, last) = (self.end_range(least).0, self.end_range(most).1);
        while end <= last {
            for (row, time) in times.iter().enumerate() {
                if (end - self.size..end).contains(time) {
                    visit(row, end);
                }
            }
            end += self.step;
        }
    }

    pub(crate) fn bounds(&self, end: i64) -> (i64, i64) {
        let start = if self.cumulating {
            self.floor(end - 1, self.size)
        } else {
            end - self.size
        };
        (start, end)
    }

    /// The start of each time's pane: the span of times that fall in the same windows.
    pub(crate) fn panes(&self, times: &[i64]) -> Vec<i64> {
        let (mut length, mut rest) = (self.size, self.step);
        while rest != 0 {
            (length, rest) = (rest, length % rest);
        }
        let mut pane = 0..0;
        let start = |time: &i64| {
            if !pane.contains(time) {
                // Times out of range are set aside, whatever their pane.
                let start = self.floor((*time).clamp(-MAX_TIME, MAX_TIME), length);
                pane = start..start + length;
            }
            pane.start
        };
        times.iter().map(start).collect()
    }

    #[inline]
    fn floor(&self, time: i64, length: i64) -> i64 {
        time - (time - self.offset).rem_euclid(length)
    }
}

impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "windows of {}", duration_text(self.size))?;
        if self.step != self.size {
            let verb = if self.cumulating {
                "growing"
            } else {
                "sliding"
            };
            write!(f, " {verb} by {}", duration_text(self.step))?;
        }
        match self.offset {
            0 => Ok(()),
            offset => write!(f, " offset by {}", duration_text(offset)),
        }
    }
}

#[test]
fn both_orders_give_each_window_the_same_rows() {
    for (size, slide, offset) in [(10, 2, 0), (10, 3, 1), (7, 7, 2), (4, 1, 0)] {
        let windows = Windows::sliding(size, slide, offset).unwrap();
        for times in [vec![], vec![3, -4, 0, 3, 9, 1], vec![500, 0, 499]] {
            let (mut by_row, mut by_window) = (Vec::new(), Vec::new());
            windows.for_each_end(&times, |row, end| by_row.push((end, row)));
            windows.for_each_by_window(&times, |row, end| by_window.push((end, row)));
            by_row.sort_unstable();
            by_window.sort_by_key(|&(end, _)| end);
            assert_eq!(by_row, by_window);
        }
    }
}
