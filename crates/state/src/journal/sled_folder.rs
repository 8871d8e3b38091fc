//! Opens and reads a sled folder, around the ways in which sled fails to after a crash.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;
use sled::InlineArray;

/// The fanout is part of the format. A commit rewrites whole leaves, so they are small.
pub(super) type Db = sled::Db<4>;

/// Far longer than one leaf takes to read.
const STALL: Duration = Duration::from_secs(30);

pub(super) fn open(path: &Path) -> io::Result<Db> {
    // A crash while sled was being created can leave this empty, and sled then never opens.
    let cookie = path.join("durability_cookie");
    if fs::metadata(&cookie).is_ok_and(|file| file.len() == 0) {
        fs::remove_file(&cookie)?;
    }
    protect_snapshot(&path.join("metadata"))?;
    let config = sled::Config::new()
        .path(path)
        .cache_capacity_bytes(64 << 20)
        .flush_every_ms(None)
        .zstd_compression_level(1);
    // We hold the directory, so sled's own lock is at most lingering from its last use.
    for _ in 0..40 {
        match config.open() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(25));
            }
            other => return other,
        }
    }
    config.open()
}

/// As it opens, sled writes a snapshot under its last log's number, removes the logs and the old
/// snapshot, and starts a log. If a crash has left no log, the new snapshot has the old one's name,
/// and is removed too. So there must always be a later log, even an empty one.
fn protect_snapshot(metadata: &Path) -> io::Result<()> {
    if !metadata.exists() {
        return Ok(());
    }
    let mut last = None;
    for entry in fs::read_dir(metadata)? {
        let name = entry?.file_name();
        let digits = name
            .to_str()
            .and_then(|name| name.strip_prefix("snapshot_"));
        last = last.max(digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()));
    }
    if let Some(last) = last {
        let log = metadata.join(format!("log_{:016x}", last + 1));
        File::options().create(true).append(true).open(log)?;
    }
    Ok(())
}

/// Every key and value. sled looks for a leaf that is missing for ever, so it gets its own thread.
pub(super) fn entries(db: &Db) -> io::Result<Vec<(InlineArray, InlineArray)>> {
    let (sender, found) = crossbeam_channel::unbounded();
    let mut unread = db.iter();
    let reader = std::thread::Builder::new()
        .name("rillway-open".into())
        .spawn(move || _ = unread.try_for_each(|entry| sender.send(entry)))?;
    let damaged = |cause| io::Error::new(io::ErrorKind::InvalidData, cause);
    let mut entries = Vec::new();
    loop {
        match found.recv_timeout(STALL) {
            Ok(entry) => entries.push(entry?),
            Err(RecvTimeoutError::Timeout) => return Err(damaged("a part of it is missing")),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    reader.join().map_err(|_| damaged("sled cannot read it"))?;
    Ok(entries)
}

/// Without the source locations that sled puts before it.
pub(super) fn cause(error: &io::Error) -> String {
    let text = error.to_string();
    let cause = text.rsplit(" -> ").next().unwrap_or_default();
    cause.trim_end_matches('.').to_owned()
}
