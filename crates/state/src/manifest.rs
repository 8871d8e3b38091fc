//! The keys of the journal, and the entries that say which runs make up each table and log.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::{Result, StateError};
use crate::journal::Entries;
use crate::run::RunInfo;

pub(crate) const NEXT_ID: &[u8] = b"#ids";
pub(crate) const OPENINGS: &[u8] = b"#openings";
const TRIMMED: u8 = b'f';
const MANIFEST: u8 = b'm';
pub(crate) const RECORD: u8 = b'r';
pub(crate) const CHUNK: u8 = b'z';

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Owner {
    Table(u64),
    Log(u64),
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(id) => write!(f, "state table {id}"),
            Self::Log(id) => write!(f, "log {id}"),
        }
    }
}

/// A run's place in its table or log.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Slot {
    /// Higher is newer.
    pub position: u64,
    /// The epochs of a table, or the entry numbers of a log, that the run covers.
    pub first: u64,
    pub last: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub owner: Owner,
    pub slot: Slot,
    pub run: RunInfo,
}

impl Manifest {
    pub(crate) fn encode(&self) -> Bytes {
        match &self.run.origin {
            Some(origin) => encode(&(self, origin)),
            None => encode(self),
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let (mut manifest, rest) = postcard::take_from_bytes::<Self>(bytes).map_err(damaged)?;
        manifest.run.origin = (!rest.is_empty()).then(|| decode(rest)).transpose()?;
        Ok(manifest)
    }
}

fn numbered(prefix: &[u8], numbers: &[u64]) -> Vec<u8> {
    let numbers = numbers.iter().flat_map(|number| number.to_be_bytes());
    prefix.iter().copied().chain(numbers).collect()
}

pub(crate) fn record_key(name: &str) -> Vec<u8> {
    [&[RECORD], name.as_bytes()].concat()
}

pub(crate) fn chunk_key(run: u64) -> Vec<u8> {
    numbered(&[CHUNK], &[run])
}

pub(crate) fn trimmed_key(log: u64) -> Vec<u8> {
    numbered(&[TRIMMED], &[log])
}

pub(crate) fn manifest_key(owner: Owner, position: u64) -> Vec<u8> {
    match owner {
        Owner::Log(id) => numbered(&[MANIFEST, b'l'], &[id, position]),
        Owner::Table(id) => numbered(&[MANIFEST, b't'], &[id, position]),
    }
}

pub(crate) fn with_prefix<'a>(
    entries: &'a Entries,
    prefix: &'a [u8],
) -> impl Iterator<Item = (&'a Vec<u8>, &'a Bytes)> {
    (entries.range(prefix.to_vec()..)).take_while(move |(key, _)| key.starts_with(prefix))
}

/// The records whose keys start with `prefix`, in key order.
pub(crate) fn records(entries: &Entries, prefix: &str) -> Vec<(String, Vec<u8>)> {
    let name = |key: &[u8]| String::from_utf8_lossy(&key[1..]).into_owned();
    (with_prefix(entries, &record_key(prefix)))
        .map(|(key, value)| (name(key), value.to_vec()))
        .collect()
}

/// Every manifest, by owner and then oldest first.
pub(crate) fn manifests(entries: &Entries) -> Result<Vec<Manifest>> {
    with_prefix(entries, &[MANIFEST])
        .map(|(_, value)| Manifest::decode(value))
        .collect()
}

pub(crate) fn number(entries: &Entries, key: &[u8]) -> Result<Option<u64>> {
    entries.get(key).map(|value| decode(value)).transpose()
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_stdvec(value)
        .expect("plain data serializes")
        .into()
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(damaged)
}

fn damaged(error: postcard::Error) -> StateError {
    StateError::corrupt("a manifest", error)
}
