use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::LogEntry;

#[test]
fn a_log_matches_a_list_through_trims_and_restarts() {
    for seed in 0..4 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let disk = Disk::new();
        let mut store = disk.open();
        let mut model: Vec<LogEntry> = Vec::new();
        let mut last = 0;
        for _ in 0..300 {
            if rng.random_ratio(1, 40) {
                store.close();
                store = disk.open();
            }
            let log = store.log(1).unwrap();
            let mut transaction = Transaction::default();
            if rng.random_ratio(1, 15) {
                let through = rng.random_range(0..last + 5);
                transaction.trim(&log, through);
                model.retain(|entry| entry.number > through);
            }
            let (before, mut appended) = (last, Vec::new());
            for _ in 0..rng.random_range(0..3) {
                let longest = if rng.random_ratio(1, 60) {
                    2 << 20
                } else {
                    900
                };
                last += rng.random_range(1..4);
                let payload = vec![last as u8; rng.random_range(0..longest)];
                transaction.append(&log, last, payload.clone());
                appended.push((last, payload));
            }
            store.commit(transaction).unwrap();
            let new = log.read(before, usize::MAX).unwrap();
            assert!(
                new.iter()
                    .map(|e| (e.number, e.payload.to_vec()))
                    .eq(appended)
            );
            model.extend(new);

            assert_eq!(log.first(), model.first().map(|entry| entry.number));
            assert_eq!(log.last(), model.last().map(|entry| entry.number));
            let after = rng.random_range(0..=last);
            let rest = &model[model.partition_point(|entry| entry.number <= after)..];
            let page = log.read(after, 5000).unwrap();
            assert!(rest.starts_with(&page) && page.is_empty() == rest.is_empty());
            assert!(page.len() == 1 || page.iter().map(|e| e.payload.len()).sum::<usize>() <= 5000);
            let time = rest.first().map_or(i64::MAX, |entry| entry.written_at);
            let older = model.iter().rfind(|entry| entry.written_at < time);
            assert_eq!(
                log.last_written_before(time),
                older.map(|entry| entry.number)
            );
        }
    }
}

#[test]
fn small_entries_are_packed_and_trimming_frees_them() {
    let disk = Disk::new();
    let store = disk.open();
    let log = store.log(1).unwrap();
    for number in 1..=1000 {
        commit(&store, |t| t.append(&log, number, vec![0; 300])).unwrap();
    }
    store.wait_for_compaction();
    assert!(disk.ledger.entries.lock().len() < 40);
    assert_eq!(log.read(0, usize::MAX).unwrap().len(), 1000);
    commit(&store, |t| t.trim(&log, u64::MAX)).unwrap();
    assert!(disk.bytes() < 10);
    assert_eq!(log.trimmed_through(), Some(1000));
}

#[test]
fn an_entry_in_sections_is_read_from_any_of_them() {
    let disk = Disk::new();
    let store = disk.open();
    let log = store.log(1).unwrap();
    let mut overflow = store.overflow().unwrap();
    (0..9).for_each(|section| overflow.push(&[section; 30_000]).unwrap());
    commit(&store, |t| {
        t.append_sections(&log, 1, Some(overflow), vec![9]);
        t.append(&log, 2, vec![10]);
    })
    .unwrap();
    store.close();

    let log = disk.open().log(1).unwrap();
    let describe = |e: &LogEntry| (e.number, e.section, e.continues, e.payload[0]);
    let sections = (0..10).map(|section| (1, section, section < 9, section as u8));
    let all: Vec<_> = sections.chain([(2, 0, false, 10)]).collect();
    for had in 0..10 {
        let rest = log.resume(0, had, usize::MAX).unwrap();
        assert_eq!(
            rest.iter().map(describe).collect::<Vec<_>>(),
            all[had as usize..]
        );
        assert_eq!(log.resume(0, had, 1).unwrap().len(), 1);
    }
    assert_eq!(describe(&log.read(1, 1).unwrap()[0]), all[10]);
}

#[test]
fn a_refused_append_commits_nothing() {
    let disk = Disk::new();
    let store = disk.open();
    let log = store.log(1).unwrap();
    commit(&store, |t| t.append(&log, 5, vec![])).unwrap();
    let refused = commit(&store, |t| {
        t.put("key", vec![1]);
        t.append(&log, 5, vec![0; 100_000]);
    });
    assert_eq!(
        refused.unwrap_err().to_string(),
        "log 1: entry 5 cannot follow 5"
    );
    assert!(store.get("key").unwrap().is_none() && disk.files().is_empty());

    commit(&store, |t| t.drop_log(1)).unwrap();
    assert!(commit(&store, |t| t.append(&log, 6, vec![])).is_err());
    assert_eq!(store.log(1).unwrap().last(), None);
}
