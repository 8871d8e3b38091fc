use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

/// Each key's value and due time.
type Model = BTreeMap<Vec<u8>, (Vec<u8>, i64)>;

fn values(model: &Model) -> Contents {
    model
        .iter()
        .map(|(key, (value, _))| (key.clone(), value.clone()))
        .collect()
}

/// Keys of many lengths, the empty one included, some alike in their first 16 bytes.
fn random_key(rng: &mut StdRng) -> Vec<u8> {
    let number: u16 = rng.random_range(0..1200);
    match number % 3 {
        0 => vec![0; usize::from(number) / 40],
        1 => number.to_be_bytes().to_vec(),
        _ => format!("a long shared prefix {number}").into_bytes(),
    }
}

fn write_randomly(rng: &mut StdRng, table: &Table, epoch: u64, model: &mut Model) {
    let mut delta = Delta::default();
    for _ in 0..[1, 5, 40, 700][rng.random_range(0..4)] {
        let key = random_key(rng);
        if rng.random_ratio(1, 4) {
            delta.delete(&key);
            model.remove(&key);
            continue;
        }
        let longest = if rng.random_ratio(1, 200) {
            20_000
        } else {
            200
        };
        let value = vec![rng.random(); rng.random_range(0..longest)];
        let due = if rng.random() {
            rng.random_range(-300..300)
        } else {
            NEVER
        };
        delta.put(&key, due, |out| out.extend(&value));
        model.insert(key, (value, due));
    }
    table.write(epoch, delta).unwrap();
    if rng.random_ratio(1, 4) {
        rewrite_sorted(rng, table, epoch, model);
    }
}

/// Changes many keys at once, in deltas of which one may be out of order.
fn rewrite_sorted(rng: &mut StdRng, table: &Table, epoch: u64, model: &mut Model) {
    let mut deltas = vec![Delta::default()];
    for (key, (value, due)) in model.iter_mut().step_by(rng.random_range(1..9)) {
        value.push(rng.random());
        let delta = deltas.last_mut().unwrap();
        delta.put(key, *due, |out| out.extend(&*value));
        if delta.len() == 50 {
            deltas.push(Delta::default());
        }
    }
    let swapped = rng.random_range(0..deltas.len());
    deltas.swap(swapped, swapped.saturating_sub(rng.random_range(0..2)));
    table.write_sorted(epoch, &mut deltas.into_iter()).unwrap();
}

fn compare_reads(rng: &mut StdRng, table: &Table, model: &Model) {
    let keys: Vec<_> = (0..60).map(|_| random_key(rng)).collect();
    let expected: Vec<_> = keys
        .iter()
        .map(|key| model.get(key).map(|v| v.0.clone()))
        .collect();
    assert_eq!(
        read(table, &keys.iter().map(Vec::as_slice).collect::<Vec<_>>()),
        expected
    );

    let mut after = rng.random_range(-320..320);
    for step in [1, 2, 30] {
        let mut named = std::collections::HashSet::new();
        table
            .due(after, after + step, &[], &mut |key| {
                named.insert(key.to_vec());
                true
            })
            .unwrap();
        let mut due = model
            .iter()
            .filter(|(_, (_, due))| *due > after && *due <= after + step);
        assert!(due.all(|(key, _)| named.contains(key)));
        after += step;
    }
}

#[test]
fn a_table_matches_a_map_through_seals_rollbacks_and_restarts() {
    for seed in 0..6 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let disk = Disk::new();
        let mut store = disk.open();
        let mut table = store.table(1, 0).unwrap();
        let mut model = Model::new();
        // The state at the end of each epoch, and the sealed epochs from the settled one on.
        let mut ended = vec![Model::new()];
        let mut sealed = vec![0];
        for _ in 0..250 {
            let epoch = ended.len() as u64;
            let last_sealed = sealed[sealed.len() - 1];
            match rng.random_range(0..40) {
                0..22 => {
                    write_randomly(rng, &table, epoch, &mut model);
                    if rng.random() {
                        ended.push(model.clone());
                    }
                }
                22..33 if last_sealed + 1 < epoch => {
                    let through = rng.random_range(last_sealed + 1..epoch);
                    commit(&store, |t| t.seal(&table, through)).unwrap();
                    sealed.push(through);
                    assert_eq!(committed(&store, 1), values(&ended[through as usize]));
                }
                33..37 => {
                    sealed.drain(..rng.random_range(0..sealed.len()));
                    commit(&store, |t| t.settle(&table, sealed[0])).unwrap();
                }
                37 | 38 => {
                    if rng.random() {
                        store.close();
                        store = disk.open();
                    }
                    sealed.truncate(rng.random_range(1..=sealed.len()));
                    let back_to = sealed[sealed.len() - 1];
                    table = store.table(1, back_to).unwrap();
                    ended.truncate(back_to as usize + 1);
                    model = ended[back_to as usize].clone();
                }
                39 => {
                    let mut scanned = Contents::new();
                    table
                        .scan(&mut |k, v| _ = scanned.insert(k.to_vec(), v.to_vec()))
                        .unwrap();
                    assert_eq!(scanned, values(&model));
                }
                _ => {}
            }
            compare_reads(rng, &table, &model);
        }
    }
}

#[test]
fn workers_read_their_own_writes_while_earlier_epochs_are_sealed() {
    const EPOCHS: u64 = 40;
    let disk = Disk::new();
    let store = disk.open();
    let table = store.table(1, 0).unwrap();
    std::thread::scope(|scope| {
        let workers = [0_u32, 1000, 2000].map(|first| {
            let (done, finished) = crossbeam_channel::bounded(2);
            let table = &table;
            scope.spawn(move || {
                for epoch in 1..=EPOCHS {
                    fill(table, epoch, first..first + 300, &[epoch as u8; 50]);
                    assert_eq!(
                        read(table, &[&first.to_be_bytes()]),
                        [Some(vec![epoch as u8; 50])]
                    );
                    done.send(()).unwrap();
                }
            });
            finished
        });
        for epoch in 1..=EPOCHS {
            workers.iter().for_each(|finished| finished.recv().unwrap());
            seal_and_settle(&store, &table, epoch);
            let contents = committed(&store, 1);
            assert_eq!(contents.len(), 900);
            assert!(contents.values().all(|value| value == &[epoch as u8; 50]));
        }
    });
}

#[test]
fn compaction_gives_space_back_once_no_snapshot_needs_it() {
    let disk = Disk::new();
    let store = disk.open();
    let table = store.table(1, 0).unwrap();
    for epoch in 1..=20 {
        fill(&table, epoch, 0..500, &[epoch as u8; 1000]);
        seal_and_settle(&store, &table, epoch);
    }
    store.wait_for_compaction();
    assert!(disk.bytes() < 3 * 500_000, "{}", disk.bytes());

    let snapshot = table.snapshot();
    let mut delta = Delta::default();
    (0..500_u32).for_each(|key| delta.delete(&key.to_be_bytes()));
    table.write(21, delta).unwrap();
    seal_and_settle(&store, &table, 21);
    store.wait_for_compaction();
    assert!(table.is_empty());
    assert_eq!(
        snapshot.get(&[0, 0, 0, 7]).unwrap().unwrap(),
        vec![20; 1000]
    );
    assert_eq!(
        snapshot.with_prefix(&[0, 0, 1]).map(Result::unwrap).count(),
        500 - 256
    );
    drop(snapshot);
    assert!(disk.bytes() < 100, "{}", disk.bytes());
}

#[test]
fn tiny_commits_make_no_files_and_few_entries() {
    let disk = Disk::new();
    let store = disk.open();
    let table = store.table(1, 0).unwrap();
    for epoch in 1..=300 {
        fill(&table, epoch, epoch as u32..epoch as u32 + 1, b"value");
        seal_and_settle(&store, &table, epoch);
        store.wait_for_compaction();
        assert!(disk.files().is_empty());
        assert!(disk.ledger.entries.lock().len() < 20);
    }
    assert_eq!(committed(&store, 1).len(), 300);
}

#[test]
fn unsealed_writes_spill_past_the_budget_and_go_with_their_attempt() {
    let disk = Disk::new();
    let store = disk.open();
    let failed = store.table(1, 0).unwrap();
    for part in 0..20 {
        fill(&failed, 1, part * 100..(part + 1) * 100, &[1; 1000]);
    }
    let spilled = disk.bytes() as usize;
    assert!(spilled > 2_000_000 - MEMORY / 4, "{spilled}");
    assert_eq!(read(&failed, &[&[0; 4]]), [Some(vec![1; 1000])]);

    let table = store.table(1, 0).unwrap();
    assert!(table.is_empty() && disk.files().is_empty());
    let error = commit(&store, |t| t.seal(&failed, 1)).unwrap_err();
    assert_eq!(
        error.to_string(),
        "state table 1 has been dropped or reopened"
    );
    assert!(failed.get(&[&[0; 4]], &mut |_, _| {}).is_err());
}

#[test]
fn merged_epochs_cannot_be_rolled_back_but_can_be_dropped() {
    let disk = Disk::new();
    let store = disk.open();
    let table = store.table(1, 0).unwrap();
    for epoch in 1..=8 {
        fill(&table, epoch, 0..1, &[1]);
        seal_and_settle(&store, &table, epoch);
    }
    store.wait_for_compaction();
    store.close();
    let store = disk.open();
    let error = store.table(1, 5).err().unwrap().to_string();
    assert_eq!(
        error,
        "state table 1 cannot go back to epoch 5: it is settled at epoch 8"
    );
    commit(&store, |t| t.drop_table(1)).unwrap();
    assert!(store.table(1, 0).unwrap().is_empty());
    assert_eq!(disk.ledger.entries.lock().len(), 1);
}

#[test]
fn an_epoch_far_larger_than_memory_keeps_few_runs() {
    let disk = Disk::new();
    let store = disk.open();
    let table = store.table(1, 0).unwrap();
    for turn in 0..80_u8 {
        let first = u32::from(turn) * 50;
        fill(&table, 1, first..first + 100, &[turn; 3000]);
        assert!(disk.files().len() < 40);
    }
    seal_and_settle(&store, &table, 1);
    let contents = committed(&store, 1);
    assert_eq!(contents.len(), 4050);
    for (key, value) in (0_u32..).zip(contents.values()) {
        assert_eq!(u32::from(value[0]), (key / 50).min(79));
    }
}
