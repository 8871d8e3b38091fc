//! What a new durable query must know about sources that cannot be read twice.

use rillway_connectors::Connector;
use rillway_runtime::{Endpoint, Input};

use crate::catalog::{Catalog, Identity, Object};
use crate::{Error, Result};

/// Gives notices. Fails if one reader would remove what another has yet to read.
pub(super) fn check_replay(catalog: &Catalog, new: &Object) -> Result<Vec<String>> {
    let mut notices = Vec::new();
    for (place, (input, identity)) in inputs(new).enumerate() {
        let table = &input.table;
        if connector(input).is_some_and(|source| !source.can_replay()) {
            notices.push(format!(
                "table \"{table}\" cannot replay what it has read, so a crash or a failure loses \
                 its rows since the last commit"
            ));
        }
        let others = catalog
            .queries()
            .filter(|other| other.record.name != new.record.name);
        let mut readers = others
            .flat_map(|other| inputs(other).map(move |input| (&**other, input)))
            .chain(inputs(new).take(place).map(|input| (new, input)));
        let rival = readers.find(|(_, (other, same))| {
            *same == identity
                && [input, other]
                    .into_iter()
                    .flat_map(connector)
                    .any(Connector::is_consumed)
        });
        if let Some((rival, _)) = rival {
            return Err(Error::invalid(format!(
                "{} would miss rows: {} reads the files of table \"{table}\" too, and under \
                 cleanSource the first to read one removes it. Copy them into a table with one \
                 query, and read that.",
                new.label(),
                rival.label(),
            )));
        }
    }
    notices.dedup();
    Ok(notices)
}

fn inputs(object: &Object) -> impl Iterator<Item = (&Input, &Identity)> {
    let query = object.query().into_iter();
    query.flat_map(|query| query.job.inputs.iter().zip(&query.sources))
}

fn connector(input: &Input) -> Option<&dyn Connector> {
    match &input.endpoint {
        Endpoint::External(connector) => Some(&**connector),
        Endpoint::Inner(_) => None,
    }
}
