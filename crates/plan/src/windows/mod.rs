//! Time windows in a logical plan.
//!
//! The binder leaves each window as a [`WindowCall`], which cannot be evaluated because a row may
//! fall in many windows or in none. `rewrite` gives the calls a form that can run.

mod call;
mod relational;
mod rewrite;

pub(crate) use call::{WindowCall, gap_micros, is_window_time, window_time};
pub(crate) use rewrite::{to_incremental, to_relational};

use crate::{PlanError, Result};

/// Lengths are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Windows {
    Sliding {
        size: i64,
        slide: i64,
        offset: i64,
    },
    Cumulating {
        size: i64,
        step: i64,
        offset: i64,
    },
    /// Without a `gap`, the call's second argument gives each row's. If `keyed`, the arguments
    /// after the time part the rows, and otherwise the other keys of the `GROUP BY` do.
    Session {
        gap: Option<i64>,
        keyed: bool,
    },
}

impl Windows {
    pub fn sliding(size: i64, slide: i64, offset: i64) -> Result<Self> {
        Self::Sliding {
            size,
            slide,
            offset,
        }
        .checked()
    }

    pub fn cumulating(size: i64, step: i64, offset: i64) -> Result<Self> {
        Self::Cumulating { size, step, offset }.checked()
    }

    pub fn session(gap: i64) -> Result<Self> {
        match gap > 0 {
            true => Ok(Self::Session {
                gap: Some(gap),
                keyed: false,
            }),
            false => Err(PlanError::invalid("a session's gap must be positive.")),
        }
    }

    fn checked(self) -> Result<Self> {
        self.for_operators().map(|_| self)
    }

    pub fn for_operators(self) -> Result<rillway_operators::Windows> {
        let windows = match self {
            Self::Sliding {
                size,
                slide,
                offset,
            } => rillway_operators::Windows::sliding(size, slide, offset),
            Self::Cumulating { size, step, offset } => {
                rillway_operators::Windows::cumulating(size, step, offset)
            }
            Self::Session { .. } => Err(
                "a stream can only aggregate its sessions. Put session_window(time, gap) in \
                 GROUP BY, or group SESSION(…) by window_start, window_end and its PARTITION BY \
                 keys, with any WHERE inside its input."
                    .to_owned(),
            ),
        };
        windows.map_err(PlanError::invalid)
    }

    /// The length of the longest window.
    pub fn size(self) -> Option<i64> {
        match self {
            Self::Sliding { size, .. } | Self::Cumulating { size, .. } => Some(size),
            Self::Session { .. } => None,
        }
    }
}
