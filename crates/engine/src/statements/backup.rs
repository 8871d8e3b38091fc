//! `BACKUP TO`.

use std::path::Path;

use crate::{Error, Response, Result, Shared};

pub(crate) fn backup(shared: &Shared, path: &str) -> Result<Response> {
    let directory = shared
        .paths
        .check(Path::new(path))
        .map_err(|error| Error::invalid(format!("'{path}': {error}")))?;
    shared.runtime.backup(&directory)?;
    Ok(Response::done("BACKUP", Vec::new()))
}
