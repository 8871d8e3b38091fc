//! The system's clock, as timestamps.

use std::time::SystemTime;

pub fn now_micros() -> i64 {
    micros_since_epoch(SystemTime::now())
}

/// A time before 1970 gives 0.
pub fn micros_since_epoch(time: SystemTime) -> i64 {
    let elapsed = time.duration_since(SystemTime::UNIX_EPOCH);
    (elapsed.unwrap_or_default().as_micros().try_into()).unwrap_or(i64::MAX)
}
