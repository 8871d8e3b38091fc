use std::collections::BTreeMap;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rillway_keyed::MemoryBacking;

use super::Trees;
use super::testing::placement;

const KEY: &[u8] = &[7];

fn open(trees: &mut Trees, now: i64) -> u32 {
    trees.open([KEY].into_iter(), now).unwrap()[0]
}

#[test]
fn a_tree_equals_a_map_as_it_grows_and_empties() {
    let backing = Arc::new(MemoryBacking::default());
    let mut trees = Trees::new(&placement(&backing), None);
    let (mut random, mut model) = (StdRng::seed_from_u64(1), BTreeMap::<Vec<u8>, i64>::new());
    for round in 0..60 {
        let root = open(&mut trees, 0);
        for _ in 0..200 {
            let mut entry = random.random_range(0..5000u32).to_be_bytes().to_vec();
            entry.resize(
                random.random_range(3..6) * if round % 7 == 0 { 300 } else { 1 },
                0,
            );
            if round < 25 {
                *model.entry(entry.clone()).or_default() += 1;
                trees
                    .update(root, &entry, |tally| tally.count += 1)
                    .unwrap();
            } else if let Some(entry) = model
                .range(entry..)
                .next()
                .or(model.first_key_value())
                .map(|(entry, _)| entry.clone())
            {
                model.remove(&entry);
                trees.delete(root, &entry).unwrap();
            }
        }
        let (from, mut found) = (
            random.random_range(0..5000u32).to_be_bytes().to_vec(),
            Vec::new(),
        );
        let collect = |entry: &[u8], tally: super::page::Tally| {
            found.push((entry.to_vec(), tally.count));
            true
        };
        trees.scan(root, &from, collect).unwrap();
        assert!(
            found
                .iter()
                .map(|(entry, count)| (entry, count))
                .eq(model.range(from..)),
            "round {round}"
        );
        trees.release(root);
        trees.save(0).unwrap();
        trees.evict();
    }
    assert_eq!(backing.key_count(), 0);
}

#[test]
fn a_change_to_a_hot_key_loads_one_path_and_a_ttl_frees_all() {
    let backing = Arc::new(MemoryBacking::default());
    let mut trees = Trees::new(&placement(&backing), Some(10));
    let root = open(&mut trees, 0);
    for entry in 0..20_000u32 {
        trees
            .update(root, &entry.to_be_bytes(), |tally| tally.count = 1)
            .unwrap();
    }
    let whole = trees.memory();
    trees.save(0).unwrap();
    trees.evict();
    let root = open(&mut trees, 5);
    trees.delete(root, &9_999u32.to_be_bytes()).unwrap();
    assert!(trees.memory() * 50 < whole);

    for (now, is_kept) in [(14, true), (15, false)] {
        trees.forget_idle(now).unwrap();
        trees.save(0).unwrap();
        assert_eq!(backing.key_count() > 0, is_kept);
    }
}
