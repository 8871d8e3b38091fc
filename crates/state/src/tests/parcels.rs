//! Runs that move between stores, by key group.

use std::fs;

use rillway_keyed::Groups;

use super::*;
use crate::{Content, HeldRun, Parcel};

const ALL: Groups = 0..256;
const PER_GROUP: u8 = 40;

fn keys(groups: Groups) -> Vec<[u8; 2]> {
    let of_group = |group| (0..PER_GROUP).map(move |n| [group as u8, n]);
    groups.flat_map(of_group).collect()
}

/// A key's due time is its second byte.
fn put(table: &Table, epoch: u64, groups: Groups, value: u8) {
    let mut delta = Delta::default();
    for key in keys(groups) {
        delta.put(&key, key[1].into(), |out| out.extend([value; 50]));
    }
    table.write(epoch, delta).unwrap();
}

fn fetch(run: &HeldRun, to: &Path) -> io::Result<()> {
    match run.content() {
        Content::Bytes(bytes) => fs::write(to, bytes),
        Content::File(from) => fs::copy(from, to).map(drop),
    }
}

/// The runs of table 1, which holds `held`, as far as they are within `groups`.
fn pack(store: &Store, held: Groups, groups: Groups) -> Vec<(Parcel, HeldRun)> {
    let parcel = |run: HeldRun| {
        let whole = run.parcel(&held, || rand::random::<u64>().to_string());
        Some((whole.within(&groups)?, run))
    };
    let runs = store.snapshot(1).runs().into_iter();
    runs.filter_map(parcel).collect()
}

fn refill(store: &Store, table: &Table, epoch: u64, parcels: &[(Parcel, HeldRun)]) {
    let receive = |(parcel, run): &(Parcel, HeldRun)| {
        let received = store.receive(1, parcel, |file| fetch(run, file));
        received.unwrap().unwrap().as_in(parcel).unwrap()
    };
    let runs = parcels.iter().map(receive).collect();
    commit(store, |transaction| transaction.refill(table, epoch, runs)).unwrap();
}

/// Checks every way of reading. `value` gives what a group's keys hold, if they exist.
fn assert_holds(store: &Store, table: &Table, value: impl Fn(u8) -> Option<u8>) {
    let all = keys(ALL);
    let expected = all
        .iter()
        .map(|key| value(key[0]).map(|byte| vec![byte; 50]));
    let probes: Vec<_> = all.iter().map(|key| &key[..]).collect();
    assert!(read(table, &probes).into_iter().eq(expected.clone()));
    let live = (all.iter().zip(expected)).filter_map(|(key, value)| Some((key.to_vec(), value?)));
    assert_eq!(committed(store, 1), live.collect());
    let mut due = std::collections::BTreeSet::new();
    let mut note = |key: &[u8]| {
        due.insert(key.to_vec());
        true
    };
    table.due(6, 7, &[], &mut note).unwrap();
    let groups = (0..=u8::MAX).filter(|&group| value(group).is_some());
    assert_eq!(due, groups.map(|group| vec![group, 7]).collect());
}

#[test]
fn key_groups_go_to_another_store_and_come_back_changed() {
    let (home, away) = (Disk::new(), Disk::new());
    let (store, other) = (home.open(), away.open());
    let (table, far) = (store.table(1, 0).unwrap(), other.table(1, 0).unwrap());
    put(&table, 1, ALL, 1);
    seal_and_settle(&store, &table, 1);
    put(&table, 2, 95..105, 2);
    seal_and_settle(&store, &table, 2);
    let before = |group| Some(if (95..105).contains(&group) { 2 } else { 1 });

    refill(&other, &far, 2, &pack(&store, ALL, 100..256));
    refill(&store, &table, 2, &pack(&store, ALL, 0..100));
    assert_holds(&store, &table, |group| {
        before(group).filter(|_| group < 100)
    });
    assert_holds(&other, &far, |group| before(group).filter(|_| group >= 100));

    let mut deletes = Delta::default();
    keys(100..200).iter().for_each(|key| deletes.delete(key));
    far.write(3, deletes).unwrap();
    seal_and_settle(&other, &far, 3);
    for epoch in 4..20 {
        put(&far, epoch, 200..256, 3);
        seal_and_settle(&other, &far, epoch);
    }
    other.wait_for_compaction();
    let parcels = [pack(&store, 0..100, ALL), pack(&other, 100..256, ALL)].concat();
    refill(&store, &table, 19, &parcels);
    drop((parcels, table, store));

    let store = home.open();
    assert_holds(&store, &store.table(1, 19).unwrap(), |group| match group {
        ..100 => before(group),
        100..200 => None,
        _ => Some(3),
    });
}

#[test]
fn a_backup_takes_in_the_key_groups_that_are_elsewhere() {
    let (home, away, folder) = (Disk::new(), Disk::new(), TempDir::new().unwrap());
    let (store, other) = (home.open(), away.open());
    let (table, far) = (store.table(1, 0).unwrap(), other.table(1, 0).unwrap());
    for (store, table, groups) in [(&store, &table, 0..100), (&other, &far, 100..256)] {
        put(table, 1, groups, 1);
        seal_and_settle(store, table, 1);
    }
    put(&table, 2, 0..100, 2);
    commit(&store, |transaction| transaction.seal(&table, 2)).unwrap();

    let (backup, restored) = (folder.path().join("backup"), folder.path().join("data"));
    let outside = pack(&other, 100..256, ALL);
    let complete = |export: &mut crate::Export| {
        let add = |(parcel, run): &(Parcel, HeldRun)| {
            export.add(1, std::slice::from_ref(parcel), |_, file| fetch(run, file))
        };
        outside.iter().try_for_each(add)
    };
    store.backup_with(&backup, complete).unwrap();
    assert!(crate::check(&backup).unwrap().is_sound());
    crate::restore(&backup, &restored).unwrap();
    let store = Store::open(&restored, MEMORY).unwrap();
    assert_holds(&store, &store.table(1, 1).unwrap(), |_| Some(1));
}
