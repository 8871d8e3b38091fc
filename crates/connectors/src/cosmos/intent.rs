//! A commit's writes, kept in the spool until the service has them all.
//!
//! The file is a checksum, and then JSON.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::sink::Write;
use crate::Marker;
use crate::files::store::{invalid, replace_file, unless_missing};

#[derive(Serialize, Deserialize)]
pub struct Intent {
    pub marker: Marker,
    pub unsent: Vec<Write>,
}

impl Intent {
    pub fn load(path: &Path) -> io::Result<Option<Self>> {
        let Some(bytes) = unless_missing(std::fs::read(path))? else {
            return Ok(None);
        };
        match bytes.split_first_chunk() {
            Some((checksum, json)) if *checksum == xxh3_64(json).to_le_bytes() => {
                Ok(Some(serde_json::from_slice(json)?))
            }
            _ => Err(invalid("it is damaged. Restore a backup")),
        }
    }

    pub fn store(&self, path: &Path) -> io::Result<()> {
        let json = serde_json::to_vec(self)?;
        replace_file(path, &[&xxh3_64(&json).to_le_bytes()[..], &json].concat())
    }
}
