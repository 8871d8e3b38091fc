use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{Cache, Home, MemoryBacking, NEVER, Pacing, Values, key_groups, owner};

fn cache(backing: &Arc<MemoryBacking>, worker: usize, space: u8) -> Cache<Values<i64>> {
    let home = Home {
        backing: Some(backing.clone()),
        worker,
        workers: 2,
        space,
        pacing: Arc::new(Pacing::new(0)),
    };
    Cache::new(Values::default(), home)
}

#[derive(Clone, Debug)]
enum Action {
    Add { key: u8, due: i64 },
    Remove(u8),
    TakeDue(i64),
    Save,
    Evict,
    Restart,
}

fn action() -> impl Strategy<Value = Action> {
    let due = prop_oneof![4 => 0..20i64, 1 => Just(NEVER)];
    prop_oneof![
        8 => (0..8u8, due).prop_map(|(key, due)| Action::Add { key, due }),
        3 => (0..8u8).prop_map(Action::Remove),
        3 => (0..20i64).prop_map(Action::TakeDue),

        1 => Just(Action::Save),
        2 => Just(Action::Evict),
        1 => Just(Action::Restart),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn behaves_as_a_map(actions in prop::collection::vec(action(), 0..80)) {
        let backing = Arc::default();
        let mut subject = cache(&backing, 0, 0);
        let mut model = BTreeMap::<u8, (i64, i64)>::new();
        for action in actions {
            match action {
                Action::Add { key, due } => {
                    let slot = subject.open_one(&[key])?;
                    *subject.get_mut(slot) += 1;
                    subject.set_due(slot, due);
                    let entry = model.entry(key).or_default();
                    *entry = (entry.0 + 1, due);
                }
                Action::Remove(key) => {
                    let slot = subject.find_one(&[key])?;
                    let found = slot.map(|slot| (*subject.get(slot), subject.due(slot)));
                    prop_assert_eq!(found, model.remove(&key));
                    slot.into_iter().for_each(|slot| subject.remove(slot));
                }
                Action::TakeDue(until) => {
                    let mut last = i64::MIN;
                    for slot in subject.take_due(until)? {
                        let (value, due) = model.remove(&subject.key(slot)[0]).unwrap();
                        prop_assert!(value == *subject.get(slot) && last <= due && due <= until);
                        subject.remove(slot);
                        last = due;
                    }
                    let is_done = model.values().all(|(_, due)| *due > until);
                    prop_assert!(is_done || subject.is_behind());
                }

                Action::Save | Action::Evict | Action::Restart => {
                    subject.save(0)?;
                    prop_assert_eq!(backing.key_count(), model.len());
                    match action {
                        Action::Evict => subject.evict(),
                        Action::Restart => subject = cache(&backing, 0, 0),
                        _ => {}
                    }
                }
            }
        }
    }
}

#[test]
fn caches_that_share_a_backing_see_only_their_own_keys() {
    let backing = Arc::default();
    let homes = [(0, 0, 1), (0, 1, 1), (1, 0, 200)];
    for (worker, space, group) in homes {
        let mut cache = cache(&backing, worker, space);
        let slot = cache.open_one(&[group]).unwrap();
        *cache.get_mut(slot) = i64::from(group + space);
        cache.set_due(slot, 5);
        cache.save(0).unwrap();
    }
    for (worker, space, group) in homes {
        let mut cache = cache(&backing, worker, space);
        let due = cache.take_due(5).unwrap();

        assert_eq!(due.len(), 1);
        assert_eq!(*cache.get(due[0]), i64::from(group + space));
    }
}

#[test]
fn more_keys_than_a_portion_come_due_once_each_over_evictions() {
    let backing = Arc::default();
    let mut cache = cache(&backing, 0, 0);
    for key in 0..100 {
        let slot = cache.open_one(&[0, key]).unwrap();
        cache.set_due(slot, i64::from(key % 3));
    }
    let mut taken = Vec::new();
    while taken.is_empty() || cache.is_behind() {
        cache.save(0).unwrap();
        cache.evict();
        let due = cache.take_due(1).unwrap();
        assert!(due.len() <= 2);
        for slot in due {
            taken.push(cache.key(slot)[1]);
            cache.remove(slot);
        }
    }
    taken.sort_unstable();
    assert!(taken.into_iter().eq((0..100).filter(|key| key % 3 < 2)));
}

#[test]
fn key_groups_are_pinned_and_even() {
    let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), Some(-7), None]));
    let names: ArrayRef = Arc::new(StringArray::from(vec!["a", "", "rill"]));
    let doubles: ArrayRef = Arc::new(Float64Array::from(vec![0.0, -0.0, 1.5]));
    let groups = [key_groups(&[numbers, names], 3), key_groups(&[doubles], 3)];
    assert_eq!(groups, [[193, 12, 144], [6, 6, 42]]);

    let seconds: ArrayRef = Arc::new(Int64Array::from_iter_values(
        (0..3000).map(|n| n * 1_000_000),
    ));
    let mut shares = [0; 3];
    for group in key_groups(&[seconds], 3000) {
        shares[owner(group, 3)] += 1;
    }
    assert!(
        shares.iter().all(|share| (900..1100).contains(share)),
        "{shares:?}"
    );
}

#[test]
fn large_values_are_shed_unless_they_are_due_or_were_read_back() {
    let keys = Vec::from_iter((0..100_u8).map(|key| [key]));
    let filled = |due: i64| {
        let home = cache(&Arc::default(), 0, 0).home;
        let mut subject: Cache<Values<Vec<u8>>> = Cache::new(Values::default(), home);
        for slot in subject.open(keys.iter().map(|key| &key[..])).unwrap() {
            subject.get_mut(slot).resize(4000, 7);
            subject.set_due(slot, due);
        }
        subject.save(0).unwrap();
        subject.shed();
        subject
    };
    assert!(filled(5).memory() > 400_000);
    let mut subject = filled(NEVER);
    assert_eq!(subject.memory(), 0);
    for slot in subject.find(keys.iter().map(|key| &key[..])).unwrap() {
        assert_eq!(*subject.get(slot.unwrap()), [7; 4000]);
    }
    subject.shed();
    assert!(subject.memory() > 400_000);
}
