use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::*;
use crate::StateError;

#[test]
fn a_flipped_byte_is_an_error_and_never_a_wrong_value() {
    let disk = Disk::new();
    let store = disk.open();
    let table = store.table(1, 0).unwrap();
    fill(&table, 1, 0..200, &[7; 500]);
    seal_and_settle(&store, &table, 1);
    let file = disk.files().remove(0);
    let sound = fs::read(&file).unwrap();
    store.close();

    let keys: Vec<_> = (0..200_u32).map(u32::to_be_bytes).collect();
    let keys: Vec<_> = keys.iter().map(|key| &key[..]).collect();
    // The end of the file has the last index, the last filter and the directory.
    for position in (0..sound.len())
        .step_by(9973)
        .chain((sound.len() - 200..sound.len()).step_by(17))
    {
        let mut damaged = sound.clone();
        damaged[position] ^= 0x10;
        fs::write(&file, damaged).unwrap();
        let store = disk.open();
        let mut found = 0;
        let outcome = store.snapshot(1).get_many(&keys, &mut |_, value| {
            assert_eq!(value, [7; 500]);
            found += 1;
        });
        match outcome {
            Ok(()) => assert_eq!(found, 200),
            Err(error) => assert!(error.to_string().contains("state table 1) is damaged")),
        }
        let backup = store.backup(&disk.dir.path().join("backup"));
        assert!(
            matches!(backup, Err(StateError::Corrupt { .. })),
            "{position}"
        );
    }
}

#[test]
fn a_commit_whose_file_cannot_be_written_can_be_repeated() {
    let disk = Disk::new();
    let store = disk.open();
    let table = store.table(1, 0).unwrap();
    fill(&table, 1, 0..200, &[7; 500]);
    let segments = disk.dir.path().join(directory::SEGMENTS);
    fs::remove_dir(&segments).unwrap();
    let failed = commit(&store, |t| t.seal(&table, 1));
    assert!(matches!(failed, Err(StateError::Io { .. })));
    fill(&table, 1, 0..1, &[8]);

    fs::create_dir(&segments).unwrap();
    seal_and_settle(&store, &table, 1);
    let contents = committed(&store, 1);
    assert_eq!((contents.len(), &contents[&vec![0; 4]]), (200, &vec![8]));
}

#[test]
fn a_write_larger_than_the_disk_is_refused() {
    let dir = TempDir::new().unwrap();
    let refused = directory::ensure_space(dir.path(), u64::MAX, directory::Purpose::Data);
    assert!(matches!(refused, Err(StateError::DiskFull(_))));
}

#[test]
fn a_failed_commit_halts_the_store_and_is_whole_or_absent_after_a_restart() {
    for (fault, keys, files) in [(Fault::BeforeCommit, 0, 0), (Fault::AfterCommit, 200, 1)] {
        let disk = Disk::new();
        let store = disk.open();
        let table = store.table(1, 0).unwrap();
        fill(&table, 1, 0..200, &[7; 500]);
        *disk.ledger.fault.lock() = Some(fault);
        assert!(matches!(
            commit(&store, |t| t.seal(&table, 1)),
            Err(StateError::Halted(_))
        ));
        assert!(matches!(store.next_id(), Err(StateError::Halted(_))));
        drop((table, store));

        let store = disk.open();
        assert_eq!(
            (committed(&store, 1).len(), disk.files().len()),
            (keys, files)
        );
    }
}

/// Commits one epoch to a record, a log and a table together. Some are large enough for files.
fn commit_epoch(store: &Store, table: &Table, epoch: u64) {
    let log = store.log(1).unwrap();
    fill(
        table,
        epoch,
        0..if epoch.is_multiple_of(5) { 4000 } else { 3 },
        &epoch.to_be_bytes(),
    );
    let outcome = commit(store, |t| {
        t.put("epoch", epoch.to_be_bytes().to_vec());
        t.append(&log, epoch, vec![0; 1500]);
        t.seal(table, epoch);
        t.settle(table, epoch);
    });
    outcome.unwrap();
}

/// The last epoch that `commit_epoch` stored, once all three agree on it.
fn agreed_epoch(store: &Store) -> u64 {
    let record = store.get("epoch").unwrap();
    assert_eq!(committed(store, 1).remove(&vec![0; 4]), record);
    let epoch = record.map_or(0, |bytes| u64::from_be_bytes(bytes.try_into().unwrap()));
    let entries = store.log(1).unwrap().read(0, usize::MAX).unwrap();
    assert!(entries.iter().map(|entry| entry.number).eq(1..=epoch));
    epoch
}

#[test]
fn a_killed_process_loses_no_acknowledged_commit() {
    const CHILD_DIR: &str = "RILLWAY_STATE_TEST_DIR";
    if let Some(dir) = std::env::var_os(CHILD_DIR) {
        let store = Store::open(dir.as_ref(), MEMORY).unwrap();
        let last = agreed_epoch(&store);
        let table = store.table(1, last).unwrap();
        for epoch in last + 1.. {
            commit_epoch(&store, &table, epoch);
            println!("\ncommitted {epoch}");
        }
    }
    let dir = TempDir::new().unwrap();
    let mut acknowledged = 0;
    for commits in [4, 23, 41] {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args([
                "a_killed_process_loses_no_acknowledged_commit",
                "--nocapture",
            ])
            .env(CHILD_DIR, dir.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut epochs =
            (BufReader::new(child.stdout.take().unwrap()).lines()).filter_map(|line| {
                line.unwrap()
                    .strip_prefix("committed ")?
                    .parse::<u64>()
                    .ok()
            });
        let (first, reached) = (epochs.next(), epochs.nth(commits));
        let second_process = Store::open(dir.path(), MEMORY);
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(matches!(second_process, Err(StateError::InUse(_))));
        assert!(first.unwrap() > acknowledged);
        acknowledged = epochs.last().or(reached).unwrap();
    }
    assert!(agreed_epoch(&Store::open(dir.path(), MEMORY).unwrap()) >= acknowledged);
}

#[test]
fn a_backup_taken_during_commits_restores_to_one_instant() {
    let (disk, copies) = (Disk::new(), TempDir::new().unwrap());
    let [backup, restored] = ["backup", "restored"].map(|name| copies.path().join(name));
    let store = disk.open();
    let table = store.table(1, 0).unwrap();
    (1..=12).for_each(|epoch| commit_epoch(&store, &table, epoch));
    std::thread::scope(|scope| {
        scope.spawn(|| (13..=50).for_each(|epoch| commit_epoch(&store, &table, epoch)));
        store.backup(&backup).unwrap();
    });
    assert!(crate::check(&backup).unwrap().is_sound());
    assert!(matches!(
        store.backup(&backup),
        Err(StateError::WrongDirectory { .. })
    ));
    let error = Store::open(&backup, MEMORY).err().unwrap().to_string();
    assert!(error.contains("rillway restore"), "{error}");

    crate::restore(&backup, &restored).unwrap();
    assert!(agreed_epoch(&Store::open(&restored, MEMORY).unwrap()) >= 12);
    assert!(crate::restore(&backup, &restored).is_err());

    fs::remove_file(&segment_files(&backup)[0]).unwrap();
    let report = crate::check(&backup).unwrap();
    assert!(matches!(&report.problems[..], [only] if only.ends_with("it is missing")));
    assert!(crate::restore(&backup, &copies.path().join("again")).is_err());
}
