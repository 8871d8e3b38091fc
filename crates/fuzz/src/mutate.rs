//! Makes inputs by damaging valid ones.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// What tends to sit on a parser's edges, between bars.
const AWKWARD: &str = "0|-|+|.|,|:|'|\"|\\|`|(|)|[|]|{|}|<|>|/*|--| |\n|\r|\t|\0|é|İ|ß|日|😀|\u{feff}|\
    \\u|\\ud800|\\U0011FFFF|e999|e-999|999999999|2147483648|9223372036854775807|\
    -9223372036854775808|99999999999999999999999999999999999999999|0.000000000000000000001|null";

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

/// Calls `check` with about `cases` damaged samples, and names the input if it panics.
pub fn bytes(samples: &[impl AsRef<[u8]>], cases: u64, mut check: impl FnMut(&[u8])) {
    let rng = &mut StdRng::seed_from_u64(setting("RILLWAY_FUZZ_SEED", 1));
    let samples: Vec<_> = samples.iter().map(AsRef::as_ref).collect();
    let awkward: Vec<_> = AWKWARD.split('|').map(str::as_bytes).collect();
    for _ in 0..cases * setting("RILLWAY_FUZZ_TIMES", 1) {
        let mut input = samples.choose(rng).unwrap().to_vec();
        for _ in 0..rng.random_range(1..=3) {
            damage(&mut input, &samples, &awkward, rng);
        }
        if catch_unwind(AssertUnwindSafe(|| check(&input))).is_err() {
            let shown = &input[..input.len().min(2000)];
            panic!("failed on b\"{}\"", shown.escape_ascii());
        }
    }
}

pub fn text(samples: &[&str], cases: u64, mut check: impl FnMut(&str)) {
    bytes(samples, cases, |input| {
        check(&String::from_utf8_lossy(input))
    });
}

fn damage(input: &mut Vec<u8>, samples: &[&[u8]], awkward: &[&[u8]], rng: &mut StdRng) {
    let span = |length: usize, rng: &mut StdRng| {
        let start = rng.random_range(0..=length);
        start..length.min(start + *[0, 1, 2, 5, 12, 40].choose(rng).unwrap())
    };
    let place = span(input.len(), rng);
    let replacement = match rng.random_range(0..8) {
        0 => Vec::new(),
        1 => return input.truncate(place.start),
        2 => input[place.clone()].repeat(*[2, 3, 20, 300].choose(rng).unwrap()),
        3 => (input[place.clone()].iter())
            .map(|byte| byte ^ (1 << rng.random_range(0..8)))
            .collect(),
        4 | 5 => awkward.choose(rng).unwrap().to_vec(),
        _ => {
            let other = samples.choose(rng).unwrap();
            other[span(other.len(), rng)].to_vec()
        }
    };
    input.splice(place, replacement);
}
