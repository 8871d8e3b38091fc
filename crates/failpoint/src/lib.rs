//! Faults that a test can cause in a running debug build. A release build has none of this code.
//!
//! `RILLWAY_FAILPOINTS` names a folder, and a file there arms the failpoint of its name. Unlike a
//! setting, a file can come and go while the server runs.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs, io, process};

/// Does what the failpoint's file says, if there is one:
///
/// - `crash` ends the process at once, and `panic` panics. Both remove the file.
/// - `full` and `error` fail as a full or a broken disk does, for as long as the file is there.
#[inline]
pub fn reach(name: &str) -> io::Result<()> {
    static FOLDER: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| env::var_os("RILLWAY_FAILPOINTS").map(PathBuf::from));
    if !cfg!(debug_assertions) {
        return Ok(());
    }
    let Some(file) = FOLDER.as_ref().map(|folder| folder.join(name)) else {
        return Ok(());
    };
    match fs::read_to_string(&file).as_deref() {
        Ok("crash") if fs::remove_file(&file).is_ok() => process::abort(),
        Ok("panic") if fs::remove_file(&file).is_ok() => panic!("failpoint {name}"),
        Ok("full") => Err(io::ErrorKind::StorageFull.into()),
        Ok("error") => Err(io::Error::other(format!("failpoint {name}"))),
        _ => Ok(()),
    }
}
