//! An object as it is stored: the statement that made it, and what has been said of it since.

use std::time::Duration;

use rillway_functions::Tz;
use rillway_sql::{Create, Statement, Trigger};
use rillway_state::{Store, Transaction};
use serde::{Deserialize, Serialize};

use crate::options::Pairs;
use crate::{Error, ErrorKind, Result};

const PREFIX: &str = "object/";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub name: String,
    pub text: Text,
    /// What `ROLLBACK` goes back to.
    pub previous: Option<Text>,
    /// The objects that it names.
    pub uses: Vec<String>,
    /// Those of them whose rows or results it reads.
    pub reads: Vec<String>,
    pub relation: Option<u64>,
    pub checkpoint: Option<u64>,
    pub alterations: Alterations,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Text {
    pub sql: String,
    pub timezone: String,
    /// The columns of a table that declares none, as an empty batch in Arrow IPC.
    pub inferred: Option<Vec<u8>>,
}

/// The effects of `ALTER QUERY`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Alterations {
    pub paused: bool,
    pub trigger: Option<StoredTrigger>,
    pub options: Pairs,
    pub skip: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct StoredTrigger(#[serde(with = "TriggerForm")] pub Trigger);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Trigger")]
enum TriggerForm {
    Continuous,
    Every(Duration),
    AvailableNow,
    Once,
}

impl Text {
    pub fn parse(&self) -> Result<Create> {
        match rillway_sql::parse(&self.sql)? {
            Statement::Create(create) => Ok(*create),
            _ => Err(Error::new(
                ErrorKind::Internal,
                "a stored definition is not a CREATE",
            )),
        }
    }

    pub fn zone(&self) -> Result<Tz> {
        self.timezone.parse().map_err(Error::invalid)
    }
}

impl Record {
    pub fn new(name: &str, text: Text) -> Self {
        Self {
            name: name.to_owned(),
            text,
            previous: None,
            uses: Vec::new(),
            reads: Vec::new(),
            relation: None,
            checkpoint: None,
            alterations: Alterations::default(),
        }
    }

    pub fn load_all(store: &Store) -> Result<Vec<Self>> {
        store
            .scan(PREFIX)?
            .iter()
            .map(|(_, json)| Ok(serde_json::from_slice(json)?))
            .collect()
    }

    pub fn store(&self, transaction: &mut Transaction) -> Result<()> {
        transaction.put(format!("{PREFIX}{}", self.name), serde_json::to_vec(self)?);
        Ok(())
    }

    pub fn delete(&self, transaction: &mut Transaction) {
        transaction.delete(format!("{PREFIX}{}", self.name));
    }
}

/// The last batch number that a dropped relation of this name issued.
pub(crate) fn load_floor(store: &Store, name: &str) -> Result<u64> {
    store
        .get(&floor_key(name))?
        .map_or(Ok(0), |json| Ok(serde_json::from_slice(&json)?))
}

pub(crate) fn store_floor(transaction: &mut Transaction, name: &str, floor: u64) {
    transaction.put(floor_key(name), floor.to_string().into_bytes());
}

fn floor_key(name: &str) -> String {
    format!("floor/{name}")
}
