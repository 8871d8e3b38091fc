//! `WHY`: what keeps a query from producing, in plain sentences.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, SubsecRound};
use rillway_functions::Tz;
use rillway_operators::NO_WATERMARK;
use rillway_plan::StreamPlan;
use rillway_runtime::{Activity, Destination, Endpoint, Holder, Input, Job, Phase, Status};
use rillway_sql::Trigger;

use crate::runs::trouble;
use crate::{Response, Result, Shared, hide_secrets};

/// A source, an operator or a sink is not worth a sentence for a shorter pause.
const NOTABLE: Duration = Duration::from_secs(1);

pub(crate) fn why(shared: &Shared, name: &str, timezone: Tz) -> Result<Response> {
    Response::lines("why", &sentences(shared, name, timezone)?.join("\n"))
}

pub(crate) fn sentences(shared: &Shared, name: &str, timezone: Tz) -> Result<Vec<String>> {
    let catalog = shared.catalog();
    let object = catalog.get_query(name)?;
    let Some(status) = shared.runs.status(name) else {
        return Ok(Vec::new());
    };
    let mut sentences = vec![phase(name, &status)];
    if status.phase.is_live() {
        let sink = object.sink_name();
        sentences.extend(sink.and_then(|table| slow_sink(table, &status.activity)));
    }
    if let (Phase::Running | Phase::Finished, Some(query)) = (&status.phase, object.query()) {
        sentences.extend(Diagnosis::of(&query.job, timezone).obstacles(&status));
    }
    Ok(sentences)
}

fn phase(name: &str, status: &Status) -> String {
    let cause = trouble(name, &status.phase).unwrap_or_default();
    let counters = &status.activity.counters;
    let (read, given) = (rows(counters.rows_in), counters.rows_out);
    match status.phase {
        Phase::Running => format!("It is running. It has read {read} and given {given}."),
        Phase::Retrying(_) => format!("It is retrying: {cause}"),
        Phase::Failed(_) => format!("It has failed: {cause}"),
        Phase::Paused => format!("It is paused. ALTER QUERY {name} RESUME starts it again."),
        Phase::Finished => format!(
            "It has finished, having read {read} and given {given}. Repeat its CREATE to take \
             what is new."
        ),
    }
}

fn slow_sink(table: &str, activity: &Activity) -> Option<String> {
    let sink = format!("The sink, table \"{table}\",");
    match activity.sink_busy_since.map(|since| since.elapsed()) {
        Some(waited) if waited >= NOTABLE => Some(format!(
            "{sink} is stalled: it has not taken the query's output for {}. Nothing commits \
             until it does.",
            length(waited)
        )),
        _ if activity.sink_took >= NOTABLE => Some(format!(
            "{sink} is slow: its last write took {}.",
            length(activity.sink_took)
        )),
        _ => None,
    }
}

/// What it takes to explain a job's status, without keeping its destination open.
pub(super) struct Diagnosis {
    plan: Arc<StreamPlan>,
    inputs: Vec<Input>,
    trigger: Trigger,
    is_durable: bool,
    timezone: Tz,
}

impl Diagnosis {
    pub fn of(job: &Job, timezone: Tz) -> Self {
        Self {
            plan: job.plan.clone(),
            inputs: job.inputs.clone(),
            trigger: job.trigger,
            is_durable: !matches!(job.destination, Destination::Client(_)),
            timezone,
        }
    }

    /// In the order that a row would meet them.
    pub fn obstacles(&self, status: &Status) -> Vec<String> {
        let activity = &status.activity;
        let mut sentences = Vec::new();
        if status.phase.is_live() {
            sentences.extend(self.pace(status));
            sentences.extend(self.quiet_sources(activity));
        }
        sentences.extend(self.future_rows(activity));
        if let Some(holder) = &status.holder {
            sentences.extend(self.watermark(holder));
            sentences.extend(self.next_window(holder, activity));
        }
        sentences.extend((0..self.plan.nodes.len()).filter_map(|id| self.silent(id, activity)));
        sentences.extend(self.set_aside(status));
        let hidden = sentences.iter().map(|text| hide_secrets(text).into_owned());
        hidden.collect()
    }

    fn pace(&self, status: &Status) -> impl Iterator<Item = String> {
        let unread = status.lag.filter(|&lag| lag > 0);
        [
            (status.held_back).then(|| "It reads no more until its batches get an ACK.".to_owned()),
            matches!(self.trigger, Trigger::Every(_))
                .then(|| format!("It reads only at TRIGGER {}.", self.trigger)),
            unread.map(|lag| format!("It has about {} still to read.", rows(lag))),
        ]
        .into_iter()
        .flatten()
    }

    fn quiet_sources(&self, activity: &Activity) -> Vec<String> {
        let describe = |(id, input): (usize, &Input)| {
            let table = format!("Table \"{}\"", input.table);
            if let Some(last) = activity.node(id).last_gave {
                let quiet = Some(last.elapsed()).filter(|&quiet| quiet >= NOTABLE)?;
                return Some(format!(
                    "{table} is quiet: it has given no row for {}.",
                    length(quiet)
                ));
            }
            let age = length(activity.started.elapsed());
            let quiet = format!("{table} has given no rows since the query started, {age} ago.");
            let remedy = match &input.endpoint {
                Endpoint::External(connector) if activity.is_first => connector.skips_existing(),
                _ => None,
            };
            Some(remedy.map_or(quiet.clone(), |remedy| {
                format!(
                    "{quiet} The query started at its end (latest), so it reads only what is \
                     written later. To read what is already there, start with {remedy}."
                )
            }))
        };
        let scans = self.plan.scan_ids().zip(&self.inputs);
        let mut sentences: Vec<_> = scans.filter_map(describe).collect();
        sentences.dedup();
        sentences
    }

    fn future_rows(&self, activity: &Activity) -> Option<String> {
        let count = Some(activity.counters.rows_future).filter(|&count| count > 0)?;
        let last = (activity.last_future_row)
            .map_or("before the query last started".into(), |last| {
                format!("{} ago", length(last.elapsed()))
            });
        Some(format!(
            "Event times in the future, more than max_future ahead of the clock, move no \
             watermark: {} had one, the last {last}. If they are local times, SET timezone and \
             create the table again.",
            rows(count)
        ))
    }

    fn watermark(&self, holder: &Holder) -> Option<String> {
        let input = self.inputs.get(holder.scan)?;
        let state = self
            .time(holder.watermark)
            .map_or("There is no watermark yet".into(), |time| {
                format!("The watermark is {time}")
            });
        let table = format!("table \"{}\"", input.table);
        let source = holder.partition.as_deref().unwrap_or(&table);
        let mut progress = self
            .time(holder.greatest)
            .map_or("has given no event time".into(), |time| {
                format!("has reached {time}")
            });
        if let Some(ahead) = self
            .time(holder.ahead)
            .filter(|_| holder.ahead > holder.greatest)
        {
            progress += &format!(" and lags: another partition is at {ahead}");
        }
        Some(format!("{state}. It waits for {source}, which {progress}."))
    }

    fn next_window(&self, holder: &Holder, activity: &Activity) -> Option<String> {
        let nodes = 0..self.plan.nodes.len();
        let closes_at = nodes
            .filter_map(|id| activity.node(id).work.closes_at)
            .min()?;
        let mut sentence = format!(
            "The next window closes at watermark {}, which takes an event time of {}.",
            self.time(closes_at)?,
            self.time(closes_at.saturating_add(holder.delay))?
        );
        let Input { table, policy, .. } = self.inputs.get(holder.scan)?;
        if holder.partition.is_none() && policy.advance_when_idle.is_none() {
            sentence += &format!(
                " Table \"{table}\" is at its end, and a quiet source leaves its last windows \
                 open. Set advance_when_idle on it to close them by the clock."
            );
        }
        Some(sentence)
    }

    /// An operator that takes rows and gives none.
    fn silent(&self, id: usize, activity: &Activity) -> Option<String> {
        let node = activity.node(id);
        let taken = rows(Some(node.unanswered).filter(|&taken| taken > 0)?);
        let since = match node.last_gave.map(|last| last.elapsed()) {
            Some(silence) if silence < NOTABLE => return None,
            Some(silence) => format!(" in the last {}", length(silence)),
            None => String::new(),
        };
        if node.unanswered_late >= node.unanswered {
            return Some(format!(
                "All rows are late: the last {taken} came behind the watermark. Lengthen the \
                 watermark's delay, or look for a row whose time ran ahead of the others."
            ));
        }
        // Its window has a sentence of its own.
        if node.work.closes_at.is_some() {
            return None;
        }
        let operator = self.plan.describe(id);
        let starved = match self.plan.nodes[id].inputs() {
            [left, _] if activity.node(*left).work.rows == 0 => " Its left input has given none.",
            [_, right] if activity.node(*right).work.rows == 0 => {
                " Its right input has given none."
            }
            _ => "",
        };
        Some(format!(
            "This operator passes nothing: {operator}. It has taken {taken}{since} and given \
             none.{starved}"
        ))
    }

    fn set_aside(&self, status: &Status) -> impl Iterator<Item = String> {
        let counters = &status.activity.counters;
        // A sink's rejections are counted only as they commit.
        let rejected = counters.rows_rejected.max(status.counters.rows_rejected);
        let kinds = [("late", counters.rows_late), ("rejected", rejected)];
        let found = kinds.into_iter().filter(|&(_, count)| count > 0);
        found.map(|(kind, count)| match self.is_durable {
            true => format!(
                "It has set aside {} as {kind}, in rillway.{kind}_rows.",
                rows(count)
            ),
            false => format!("It has left out {} as {kind}.", rows(count)),
        })
    }

    fn time(&self, micros: i64) -> Option<String> {
        let time = DateTime::from_timestamp_micros(micros).filter(|_| micros != NO_WATERMARK)?;
        let local = time.with_timezone(&self.timezone).naive_local();
        Some(local.trunc_subsecs(3).to_string())
    }
}

fn rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}

fn length(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}
