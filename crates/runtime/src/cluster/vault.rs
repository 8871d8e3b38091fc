//! A cluster's folder in the checkpoint store, where state waits for whoever needs it next.
//!
//! A run is named `<query's writer id>/<epoch>-<random>`, after the first epoch that may use it.

use std::io;
use std::path::Path;

use rillway_connectors::{Depository, DepositoryAddress, in_parallel};
use rillway_state::{Content, HeldRun, Parcel};
use serde::{Deserialize, Serialize};

use crate::{Failure, Result};

const TRANSFERS_AT_ONCE: usize = 4;
/// A file that only shows that a folder is the right one. The cluster has one, and so has each query.
pub(super) const SIGN: &str = "sign";

#[derive(Serialize, Deserialize)]
pub(super) struct VaultAddress(DepositoryAddress, String);

pub(super) struct Vault {
    depository: Depository,
    folder: String,
}

impl Vault {
    pub fn new(depository: Depository, folder: String) -> Self {
        Self { depository, folder }
    }

    pub fn at(VaultAddress(address, folder): VaultAddress) -> Result<Self> {
        Ok(Self::new(Depository::at(address)?, folder))
    }

    pub fn address(&self) -> VaultAddress {
        VaultAddress(self.depository.address.clone(), self.folder.clone())
    }

    pub fn new_name(writer: &str, epoch: u64) -> String {
        format!("{writer}/{epoch}-{:032x}", rand::random::<u128>())
    }

    /// The writer, and the epoch if it is a run's name.
    pub fn parse_name(name: &str) -> (&str, Option<u64>) {
        let (writer, rest) = name.split_once('/').unwrap_or((name, ""));
        let epoch = rest.split_once('-').and_then(|(e, _)| e.parse().ok());
        (writer, epoch)
    }

    pub fn sign_of(writer: &str) -> String {
        format!("{writer}/{SIGN}")
    }

    pub fn put_sign(&self, sign: &str) -> Result<()> {
        if self.has(sign)? {
            return Ok(());
        }
        (self.depository.put(&self.path(sign), b"rillway")).map_err(|error| self.failure(error))
    }

    /// A folder that only has the same path as the coordinator's would lose state with its machine.
    pub fn check_sign(&self, sign: &str) -> Result<()> {
        match self.has(sign)? {
            true => Ok(()),
            false => Err(self.failure(
                "it is not the one that the coordinator sees; share it between the machines",
            )),
        }
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        (self.depository.has(&self.path(name))).map_err(|error| self.failure(error))
    }

    pub fn put(&self, name: &str, run: &HeldRun) -> Result<()> {
        let put = match run.content() {
            Content::Bytes(bytes) => self.depository.put(&self.path(name), bytes),
            Content::File(file) => self.depository.put_file(&self.path(name), &file),
        };
        put.map_err(|error| self.failure(error))
    }

    pub fn get(&self, parcel: &Parcel, to: &Path) -> io::Result<()> {
        let name = self.path(parcel.name());
        let got = self.depository.get_file(&name, parcel.file_bytes(), to);
        got.map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))
    }

    pub fn list(&self) -> Result<Vec<String>> {
        let paths = self.depository.list(&self.folder);
        let paths = paths.map_err(|error| self.failure(error))?.into_iter();
        Ok(paths
            .map(|path| path[self.folder.len() + 1..].to_owned())
            .collect())
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        (self.depository.remove(&self.path(name))).map_err(|error| self.failure(error))
    }

    pub fn tidy(&self, writer: &str) {
        self.depository.tidy(&self.path(writer));
    }

    /// Whatever is wrong with the store, queries wait until it is put right.
    pub fn failure(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::Outage(format!("cannot use {}: {cause}", self.depository))
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }
}

/// Requests to a bucket are slow, but many can be on their way.
pub(super) fn for_each<T: Sync>(
    items: &[T],
    transfer: impl Fn(&T) -> Result<()> + Sync,
) -> Result<()> {
    in_parallel(TRANSFERS_AT_ONCE, items, transfer)
}
