use std::fs;

use super::*;
use crate::{StateError, check};

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_tree(&entry.path(), &to.join(entry.file_name())),
            false => _ = fs::copy(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

/// The fixture is never rewritten: every later version has to read it.
#[test]
fn a_format_1_directory_opens() {
    let dir = TempDir::new().unwrap();
    copy_tree(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1"),
        dir.path(),
    );
    let report = check(dir.path()).unwrap();
    assert_eq!(
        (
            report.records,
            report.tables,
            report.logs,
            report.is_sound()
        ),
        (1, 1, 1, true)
    );

    let store = Store::open(dir.path(), MEMORY).unwrap();
    assert_eq!(store.get("name").unwrap().unwrap(), b"fixture");
    assert_eq!(store.next_id().unwrap(), 2);
    let entries = store.log(1).unwrap().read(0, usize::MAX).unwrap();
    assert!(matches!(&entries[..], [only] if only.number == 5 && only.payload == "five"));
    let table = store.table(1, 2).unwrap();
    let values = read(&table, &[&[0, 0, 0, 0], &[0, 0, 0, 149], b"timed"]);
    assert_eq!(values, [None, Some(vec![7; 500]), Some(b"soon".to_vec())]);
    let mut due = Vec::new();
    table
        .due(-10, 0, &[], &mut |key| {
            due.push(key.to_vec());
            true
        })
        .unwrap();
    assert_eq!(due, [b"timed"]);
}

#[test]
fn records_survive_and_only_orphans_are_swept() {
    let dir = TempDir::new().unwrap();
    let notes = [
        dir.path().join("notes.txt"),
        dir.path().join("segments/notes.run"),
    ];
    fs::write(&notes[0], "mine").unwrap();
    let store = Store::open(dir.path(), MEMORY).unwrap();
    std::thread::scope(|scope| {
        for key in ["a/1", "a/2", "a/3", "b"] {
            let store = &store;
            scope.spawn(move || commit(store, |t| t.put(key, Vec::new())).unwrap());
        }
    });
    commit(&store, |t| t.delete("a/2")).unwrap();
    let id = store.next_id().unwrap();
    assert!(matches!(check(dir.path()), Err(StateError::InUse(_))));
    store.close();
    assert!(matches!(store.next_id(), Err(StateError::Closed)));

    fs::write(&notes[1], "mine").unwrap();
    fs::write(dir.path().join("segments/00000000000000ff.run"), "orphan").unwrap();
    let store = Store::open(dir.path(), MEMORY).unwrap();
    assert_eq!(
        store.scan("a/").unwrap(),
        [("a/1".into(), vec![]), ("a/3".into(), vec![])]
    );
    assert!(store.next_id().unwrap() > id);
    assert!(notes[0].exists());
    assert_eq!(segment_files(dir.path()), notes[1..]);
}

#[test]
fn a_sled_that_lost_commits_is_refused() {
    let (dir, earlier) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let sled = dir.path().join(directory::SLED);
    let store = Store::open(dir.path(), MEMORY).unwrap();
    copy_tree(&sled, earlier.path());
    commit(&store, |t| t.put("key", vec![1])).unwrap();
    store.close();

    fs::remove_dir_all(&sled).unwrap();
    assert!(matches!(
        Store::open(dir.path(), MEMORY),
        Err(StateError::Corrupt { .. })
    ));
    copy_tree(earlier.path(), &sled);
    let error = Store::open(dir.path(), MEMORY).err().unwrap().to_string();
    assert!(error.contains("it holds 1 commits of 2"), "{error}");
}

#[test]
fn newer_and_foreign_directories_are_refused_untouched() {
    let cases = [
        (
            "RILLWAY",
            "rillway data directory, format 2\n",
            "has storage format 2",
        ),
        ("RILLWAY", "something else", "names no storage format"),
        ("segments", "mine", "is not a rillway data directory"),
    ];
    for (name, text, message) in cases {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join(name), text).unwrap();
        let error = Store::open(dir.path(), MEMORY).err().unwrap().to_string();
        assert!(error.contains(message), "{error}");
        assert!(check(dir.path()).is_err());
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(dir.path().join(name)).unwrap(), text);
    }
}

#[test]
fn a_scratch_store_writes_only_what_is_bulky() {
    let dir = TempDir::new().unwrap();
    let store = Store::scratch(dir.path(), MEMORY).unwrap();
    let table = store.table(1, 0).unwrap();
    fill(&table, 1, 0..200, &[7; 500]);
    seal_and_settle(&store, &table, 1);
    assert_eq!(committed(&store, 1).len(), 200);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    assert_eq!(segment_files(dir.path()).len(), 1);
}
