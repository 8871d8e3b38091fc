//! Finds a wrong address, password or topic when a table is created.

use std::sync::Arc;

use super::KafkaTable;
use super::cluster::Cluster;
use super::native::Owner;
use crate::{ConnectorError, Result};

/// Gives notices.
pub fn check(table: &Arc<KafkaTable>) -> Result<Vec<String>> {
    ask_brokers(table).map_err(|error| match error {
        // A table that is being created has never worked, so its options are the likely cause.
        ConnectorError::Unavailable(cause) => ConnectorError::Invalid(cause),
        other => other,
    })
}

fn ask_brokers(table: &Arc<KafkaTable>) -> Result<Vec<String>> {
    let cluster = Cluster::new(table, &[], &[])?;
    let survey = cluster.first_contact()?;
    table.schemas.check()?;
    let mut notices = Vec::new();
    if let Some(topic) = &table.write.topic
        && cluster.describe(std::slice::from_ref(topic))?.is_empty()
    {
        let settings = survey
            .brokers
            .first()
            .map(|&id| cluster.settings(Owner::Broker(id)));
        let creates =
            settings.and_then(|mut settings| settings.remove("auto.create.topics.enable"));
        if creates.as_deref() == Some("false") {
            return Err(missing_topic(table, topic, &survey.topics));
        }
        let hint = similar_topic(topic, &survey.topics).unwrap_or_default();
        let notice = format!(
            "{}: topic '{topic}' does not exist yet, and a write will ask the brokers to create it. {hint}",
            table.layout.owner
        );
        notices.push(notice.trim_end().to_owned());
    }
    notices.extend(super::read::check(table, &cluster)?);
    Ok(notices)
}

pub fn missing_topic(table: &KafkaTable, name: &str, existing: &[String]) -> ConnectorError {
    let remedy = similar_topic(name, existing).unwrap_or_else(|| "Create it first".to_owned());
    table.invalid(format!("topic '{name}' does not exist. {remedy}"))
}

fn similar_topic(name: &str, existing: &[String]) -> Option<String> {
    let nearest = rillway_sql::nearest(name, existing)?;
    Some(format!("Did you mean '{nearest}'?"))
}
