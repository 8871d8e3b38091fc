//! The `WITH (…)` options that the engine reads itself.

use std::time::Duration;

use rillway_connectors::Options;
use rillway_runtime::InputPolicy;
use rillway_sql::parse_duration;

use crate::Result;

pub(crate) type Pairs = Vec<(String, String)>;

const DURATION: &str = "a length of time, such as '5 seconds'";
const MAX_PARALLELISM: usize = 256;

/// `base`, with `overrides` in place of the options that they name.
pub(crate) fn overlay(base: &[(String, String)], overrides: &[(String, String)]) -> Pairs {
    let kept = base
        .iter()
        .filter(|(key, _)| find(overrides, key).is_none());
    kept.chain(overrides).cloned().collect()
}

pub(crate) fn find<'a>(pairs: &'a [(String, String)], name: &str) -> Option<&'a str> {
    pairs
        .iter()
        .find(|(key, _)| Options::same_name(key, name))
        .map(|(_, value)| value.as_str())
}

fn duration(text: &str) -> Option<Duration> {
    Some(Duration::from_micros(
        parse_duration(text).ok()?.try_into().ok()?,
    ))
}

fn take_dead_letter(options: &mut Options) -> Result<bool> {
    let choices = [("fail", false), ("dead_letter", true)];
    Ok(options.take_choice("on_error", &choices)?.unwrap_or(false))
}

pub(crate) fn take_input_policy(options: &mut Options) -> Result<InputPolicy> {
    let default = InputPolicy::default();
    let idle_timeout = options
        .take_duration("idle_timeout")?
        .unwrap_or(default.idle_timeout);
    let expected = format!("true, false or {DURATION}");
    let advance = options.take_with("advance_when_idle", &expected, |text| {
        match text.to_lowercase().parse::<bool>() {
            Ok(advance) => Some(advance.then_some(idle_timeout)),
            Err(_) => duration(text).map(Some),
        }
    })?;
    Ok(InputPolicy {
        dead_letter: take_dead_letter(options)?,
        idle_timeout,
        max_future: options
            .take_duration("max_future")?
            .unwrap_or(default.max_future),
        advance_when_idle: advance.flatten(),
    })
}

pub(crate) struct QueryOptions {
    pub dead_letter: bool,
    pub parallelism: Option<usize>,
    pub cache: Option<usize>,
    pub commit_interval: Option<Duration>,
    pub state_ttl: Option<Duration>,
    pub max_session_length: Option<Duration>,
}

impl QueryOptions {
    pub fn take(options: &mut Options) -> Result<Self> {
        let workers = format!("a whole number from 1 to {MAX_PARALLELISM}");
        Ok(Self {
            dead_letter: take_dead_letter(options)?,
            parallelism: options.take_with("parallelism", &workers, |text| {
                text.trim()
                    .parse()
                    .ok()
                    .filter(|workers| (1..=MAX_PARALLELISM).contains(workers))
            })?,
            commit_interval: options.take_duration("commit_interval")?,
            cache: options.take_with("cache", "a size, such as '256MiB'", |text| {
                text.parse::<bytesize::ByteSize>()
                    .ok()?
                    .as_u64()
                    .try_into()
                    .ok()
            })?,
            state_ttl: options.take_duration("state_ttl")?,
            max_session_length: options.take_duration("max_session_length")?,
        })
    }
}
