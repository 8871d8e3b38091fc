use super::AgingFilter;
use crate::sorted::testing::{Driver, Input, TS, row_types, schema, sorted};
use crate::{Deadline, Deadlines};

#[test]
fn the_result_is_the_rows_of_the_right_age() {
    for seed in 0..20 {
        let after = |delay| Deadlines(vec![Deadline { column: TS, delay }]);
        let filter = AgingFilter {
            schema: schema(&row_types()),
            from: after(-1),
            until: after(3),
        };
        let (mut driver, mut input) = (Driver::new(filter, seed), Input::new(seed, true));
        for now in [0, 1, 1, 3, 4, 7, 8, 10, 100] {
            driver.step(&[input.step(driver.watermark - 3)], now);
            let expected = input
                .live
                .iter()
                .filter(|row| (-1..3).contains(&(now - row[TS].unwrap())));
            assert_eq!(
                driver.result(),
                sorted(expected.cloned().collect()),
                "seed {seed} at {now}"
            );
        }
        assert_eq!(driver.stored_keys(), 0);
    }
}
