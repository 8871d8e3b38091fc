//! Verifies every stored byte of a data directory or a backup.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::backup::read_export;
use crate::directory::{self, Kind, Lock};
use crate::error::{Result, StateError};
use crate::journal::SledLedger;
use crate::manifest::{self, Owner, RECORD};
use crate::run::{Run, Segments};

/// What [`check`] found. It displays as a few lines for a terminal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub records: usize,
    pub tables: usize,
    pub logs: usize,
    pub runs: usize,
    pub bytes: u64,
    /// One line for each damaged part.
    pub problems: Vec<String>,
}

impl Report {
    pub fn is_sound(&self) -> bool {
        self.problems.is_empty()
    }

    fn note(&mut self, error: StateError) {
        self.problems.push(match error {
            StateError::Corrupt { object, cause } => format!("{object}: {cause}"),
            other => other.to_string(),
        });
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            records,
            tables,
            logs,
            runs,
            bytes,
            problems,
        } = self;
        writeln!(
            f,
            "records: {records}, state tables: {tables}, logs: {logs}, runs: {runs}, bytes: {bytes}"
        )?;
        for problem in problems {
            writeln!(f, "damaged: {problem}")?;
        }
        match problems.len() {
            0 => write!(f, "no damage found"),
            count => write!(f, "damaged parts: {count}"),
        }
    }
}

/// Checks a backup, or a data directory that is not in use. Damage goes in the report; an error
/// means that the check could not be made.
pub fn check(dir: &Path) -> Result<Report> {
    let Some(kind) = directory::kind(dir)? else {
        let problem = "is neither a rillway data directory nor a complete backup.";
        return Err(StateError::wrong_directory(dir, problem));
    };
    let _lock = (kind == Kind::Data).then(|| Lock::take(dir)).transpose()?;
    let mut report = Report::default();
    match check_contents(dir, kind, &mut report) {
        Err(damage @ StateError::Corrupt { .. }) => report.note(damage),
        other => other?,
    }
    Ok(report)
}

fn check_contents(dir: &Path, kind: Kind, report: &mut Report) -> Result<()> {
    let entries = match kind {
        Kind::Data => SledLedger::open(dir)?.1,
        Kind::Backup => read_export(dir)?,
    };
    let manifests = manifest::manifests(&entries)?;
    let owners: BTreeSet<_> = manifests.iter().map(|manifest| manifest.owner).collect();
    report.records = manifest::with_prefix(&entries, &[RECORD]).count();
    report.tables = owners
        .iter()
        .filter(|owner| matches!(owner, Owner::Table(_)))
        .count();
    report.logs = owners.len() - report.tables;
    report.runs = manifests.len();
    let segments = Arc::new(Segments::new(dir, 0, 0, true));
    for manifest in &manifests {
        report.bytes += manifest.run.bytes;
        if let Err(error) = Run::open(&segments, manifest, &entries).verify() {
            report.note(error);
        }
    }
    Ok(())
}
