//! `WHY`: what keeps a query from producing, in plain sentences.

use chrono::DateTime;
use rillway_functions::Tz;
use rillway_operators::NO_WATERMARK;
use rillway_plan::{Node, StreamPlan};
use rillway_runtime::{Holder, Job, Phase, Status};
use rillway_sql::Trigger;

use crate::runs::trouble;
use crate::{Response, Result, Shared};

pub(crate) fn why(shared: &Shared, name: &str, timezone: Tz) -> Result<Response> {
    Response::lines("why", &sentences(shared, name, timezone)?.join("\n"))
}

pub(crate) fn sentences(shared: &Shared, name: &str, timezone: Tz) -> Result<Vec<String>> {
    let catalog = shared.catalog();
    let object = catalog.get_query(name)?;
    let mut sentences = Vec::new();
    if let Some(status) = shared.runs.status(name) {
        let cause = trouble(name, &status.phase).unwrap_or_default();
        sentences.push(match status.phase {
            Phase::Running => {
                let (read, given) = (status.counters.rows_in, status.counters.rows_out);
                format!("It is running. It has read {read} rows and given {given}.")
            }
            Phase::Retrying(_) => format!("It is retrying: {cause}"),
            Phase::Failed(_) => format!("It has failed: {cause}"),
            Phase::Paused => format!("It is paused. ALTER QUERY {name} RESUME starts it again."),
            Phase::Finished => "It has finished. Repeat its CREATE to take what is new.".to_owned(),
        });
        if let (Phase::Running, Some(query)) = (&status.phase, object.query()) {
            let Job { plan, trigger, .. } = &query.job;
            sentences.extend(obstacles(plan, *trigger, &status, timezone));
        }
    }
    Ok(sentences)
}

pub(super) fn obstacles(
    plan: &StreamPlan,
    trigger: Trigger,
    status: &Status,
    timezone: Tz,
) -> Vec<String> {
    let late = status.counters.rows_late;
    let sentences = [
        status
            .held_back
            .then(|| "It reads no more until its batches get an ACK.".to_owned()),
        matches!(trigger, Trigger::Every(_))
            .then(|| format!("It reads only at TRIGGER {trigger}.")),
        status
            .lag
            .filter(|&lag| lag > 0)
            .map(|lag| format!("About {lag} records are still to be read.")),
        status
            .holder
            .as_ref()
            .and_then(|holder| watermark(plan, holder, timezone)),
        first_silent_node(plan, status),
        (late > 0).then(|| format!("{late} rows came late, and are in rillway.late_rows.")),
    ];
    sentences.into_iter().flatten().collect()
}

fn watermark(plan: &StreamPlan, holder: &Holder, timezone: Tz) -> Option<String> {
    let time = |micros| {
        let time = DateTime::from_timestamp_micros(micros).filter(|_| micros != NO_WATERMARK)?;
        Some(time.with_timezone(&timezone).naive_local().to_string())
    };
    let table = format!("table \"{}\"", plan.scans().nth(holder.scan)?.table);
    let source = holder.partition.as_deref().unwrap_or(&table);
    let state = time(holder.watermark).map_or("There is no watermark yet".into(), |t| {
        format!("The watermark is {t}")
    });
    let latest = time(holder.greatest).map_or("has given no event time".into(), |t| {
        format!("has reached {t}")
    });
    Some(format!("{state}. It waits for {source}, which {latest}."))
}

fn first_silent_node(plan: &StreamPlan, status: &Status) -> Option<String> {
    let given = |node: usize| status.node_rows.get(node).copied().unwrap_or(0);
    let mut silent = plan
        .nodes
        .iter()
        .enumerate()
        .filter(|&(id, _)| given(id) == 0);
    silent.find_map(|(_, node)| match node {
        Node::Scan(scan) => Some(format!(
            "Table \"{}\" has given no rows since the query started.",
            scan.table
        )),
        Node::Operator { inputs, blueprint } => {
            let taken: u64 = inputs.iter().map(|&input| given(input)).sum();
            Some(format!(
                "This operator has taken {taken} rows and given none: {}",
                blueprint.describe()
            ))
        }
        _ => None,
    })
}
