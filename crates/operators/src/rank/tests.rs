use arrow::datatypes::DataType;

use super::{Ranking, TopN};
use crate::sorted::testing::{
    Driver, K, Row, TS, V, check_partitioned, partitioning, rank, row_types, schema,
};
use crate::{Partitioning, Release};

fn top(
    partitioning: Partitioning,
    ranking: Ranking,
    skip: u64,
    limit: u64,
    numbered: bool,
) -> TopN {
    let rank = numbered.then_some(DataType::Int32);
    let schema = schema(&[row_types(), rank.into_iter().collect()].concat());
    TopN {
        partitioning,
        ranking,
        skip,
        limit,
        retractions: true,
        schema,
    }
}

#[test]
fn top_rows_equal_recomputation() {
    let in_time_order = Release::InTimeOrder { delay: 1 };
    let layouts = [
        partitioning(&[K], &[(V, true)], Release::Revised, false),
        partitioning(&[], &[(V, false), (TS, true)], Release::Revised, true),
        partitioning(&[TS], &[(V, true)], Release::Revised, true),
        partitioning(&[K, TS], &[(V, true)], Release::WhenClosed, false),
        partitioning(&[K], &[(TS, false)], in_time_order, false),
        partitioning(&[V], &[(TS, false), (K, true)], in_time_order, false),
    ];
    let mut seeds = 0..;
    for spec in layouts {
        for ranking in [Ranking::RowNumber, Ranking::Rank, Ranking::DenseRank] {
            for (skip, limit, numbered) in [
                (0, 0, true),
                (0, 1, true),
                (0, 3, false),
                (1, 2, true),
                (2, 9, true),
            ] {
                let recompute = |rows: &[Row]| {
                    let ranked = (0..rows.len())
                        .map(|index| (&rows[index], rank(&spec, ranking, rows, index)));
                    let wanted =
                        ranked.filter(|&(_, rank)| skip < rank as u64 && rank as u64 <= limit);
                    wanted
                        .map(|(row, rank)| {
                            row.iter()
                                .copied()
                                .chain(numbered.then_some(Some(rank)))
                                .collect()
                        })
                        .collect()
                };
                let top = top(spec.clone(), ranking, skip, limit, numbered);
                check_partitioned(&top, &spec, seeds.next().unwrap(), recompute);
            }
        }
    }
}

#[test]
fn the_first_arrival_goes_out_at_once_and_its_key_goes_with_the_watermark() {
    let row = |v| (vec![Some(1), Some(5), Some(v)], 1);
    let spec = partitioning(&[K, TS], &[], Release::Revised, false);
    let mut driver = Driver::new(top(spec, Ranking::RowNumber, 0, 1, false), 0);
    driver.step(&[vec![row(9), row(1)]], 5);
    assert_eq!((driver.result(), driver.stored_keys()), (vec![row(9).0], 1));
    driver.step(&[vec![row(2)]], 6);
    driver.step(&[vec![row(3)]], 6);
    assert_eq!(
        (driver.result(), driver.stored_keys(), driver.set_aside),
        (vec![row(9).0], 0, 1)
    );
}
