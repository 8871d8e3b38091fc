//! Sums, averages and variances of doubles.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::Float64Type;
use datafusion::error::Result;
use rillway_keyed::{Slot, Value, Values};
use serde::{Deserialize, Serialize};

use super::fold::{Accumulator, Fold, Updates};

#[derive(Clone, Copy)]
pub(super) enum Statistic {
    Sum,
    Mean,
    Variance { sample: bool },
    Deviation { sample: bool },
}

impl Statistic {
    pub fn accumulator(self, retracts: bool) -> Box<dyn Accumulator> {
        match (self, retracts) {
            (Self::Sum | Self::Mean, false) => FloatFold::<Sum>(self, PhantomData).boxed(),
            (Self::Sum | Self::Mean, true) => FloatFold::<ReversibleSum>(self, PhantomData).boxed(),
            (_, false) => FloatFold::<Welford>(self, PhantomData).boxed(),
            (_, true) => FloatFold::<ReversibleSquares>(self, PhantomData).boxed(),
        }
    }

    fn of(self, count: i64, total: f64) -> Option<f64> {
        let per_row = |sample: bool| {
            let freedom = count - i64::from(sample);
            (freedom > 0).then(|| total / freedom as f64)
        };
        match self {
            Self::Sum => (count > 0).then_some(total),
            Self::Mean => per_row(false),
            Self::Variance { sample } => per_row(sample),
            Self::Deviation { sample } => per_row(sample).map(f64::sqrt),
        }
    }
}

trait Moments: Value + Send + 'static {
    fn add(&mut self, value: f64, diff: i64);
    fn merge(&mut self, later: Self);
    fn count(&self) -> i64;
    /// The sum of the values, or of their squared distances from the mean.
    fn total(&self) -> f64;
}

struct FloatFold<M>(Statistic, PhantomData<M>);

impl<M: Moments> Fold for FloatFold<M> {
    type State = M;

    fn update(&self, states: &mut Values<M>, arguments: &[ArrayRef], updates: Updates) {
        let values = arguments[0].as_primitive::<Float64Type>().values();
        updates
            .skip_nulls(arguments)
            .apply(states, |state, row, diff| state.add(values[row], diff));
    }

    fn merge(&self, state: &mut M, later: M) {
        match (state.count(), later.count()) {
            (0, _) => *state = later,
            (_, 0) => {}
            _ => state.merge(later),
        }
    }

    fn evaluate(&self, states: &mut Values<M>, slots: &[Slot]) -> Result<ArrayRef> {
        let states = slots.iter().map(|&slot| states.get(slot));
        let values = states.map(|state| self.0.of(state.count(), state.total()));
        Ok(Arc::new(values.collect::<Float64Array>()))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Sum {
    count: i64,
    sum: f64,
}

impl Value for Sum {}

impl Moments for Sum {
    fn add(&mut self, value: f64, _: i64) {
        self.merge(Self {
            count: 1,
            sum: value,
        });
    }

    fn merge(&mut self, later: Self) {
        self.count += later.count;
        self.sum += later.sum;
    }

    fn count(&self) -> i64 {
        self.count
    }

    fn total(&self) -> f64 {
        self.sum
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Welford {
    count: i64,
    mean: f64,
    squares: f64,
}

impl Value for Welford {}

impl Moments for Welford {
    fn add(&mut self, value: f64, _: i64) {
        self.count += 1;
        let distance = value - self.mean;
        let shift = distance / self.count as f64;
        self.mean += shift;
        self.squares += distance * (distance - shift);
    }

    fn merge(&mut self, later: Self) {
        let distance = later.mean - self.mean;
        let shift = distance / (self.count + later.count) as f64 * later.count as f64;
        self.squares += later.squares + distance * shift * self.count as f64;
        self.mean += shift;
        self.count += later.count;
    }

    fn count(&self) -> i64 {
        self.count
    }

    fn total(&self) -> f64 {
        self.squares
    }
}

/// A sum with twice a double's digits, so that a large value that leaves does not take the small
/// ones with it. Values that are not finite are counted instead, so that they too can leave.
#[derive(Default, Serialize, Deserialize)]
struct ReversibleSum {
    count: i64,
    high: f64,
    low: f64,
    /// A NaN counts in both.
    above: i64,
    below: i64,
}

impl Value for ReversibleSum {}

impl ReversibleSum {
    fn accumulate(&mut self, value: f64) {
        let sum = self.high + value;
        let taken = sum - self.high;
        if sum.is_finite() {
            self.low += (self.high - (sum - taken)) + (value - taken);
        }
        self.high = sum;
    }

    fn accumulate_product(&mut self, left: f64, right: f64) {
        let product = left * right;
        self.accumulate(product);
        self.accumulate(left.mul_add(right, -product));
    }

    fn add_product(&mut self, left: f64, right: f64, diff: i64) {
        let product = left * right;
        self.count += diff;
        if self.count == 0 {
            *self = Self::default();
        } else if product.is_finite() {
            self.accumulate_product(left * diff as f64, right);
        } else {
            self.above += diff * i64::from(product != f64::NEG_INFINITY);
            self.below += diff * i64::from(product != f64::INFINITY);
        }
    }
}

impl Moments for ReversibleSum {
    fn add(&mut self, value: f64, diff: i64) {
        self.add_product(value, 1.0, diff);
    }

    fn merge(&mut self, later: Self) {
        self.accumulate(later.high);
        self.low += later.low;
        self.count += later.count;
        self.above += later.above;
        self.below += later.below;
    }

    fn count(&self) -> i64 {
        self.count
    }

    fn total(&self) -> f64 {
        match (self.above > 0, self.below > 0) {
            (true, true) => f64::NAN,
            (true, false) => f64::INFINITY,
            (false, true) => f64::NEG_INFINITY,
            (false, false) => self.high + self.low,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct ReversibleSquares {
    values: ReversibleSum,
    squares: ReversibleSum,
}

impl Value for ReversibleSquares {}

impl Moments for ReversibleSquares {
    fn add(&mut self, value: f64, diff: i64) {
        self.values.add(value, diff);
        self.squares.add_product(value, value, diff);
    }

    fn merge(&mut self, later: Self) {
        self.values.merge(later.values);
        self.squares.merge(later.squares);
    }

    fn count(&self) -> i64 {
        self.values.count
    }

    /// `(n Σx² - (Σx)²) / n`, with the subtraction in double length.
    fn total(&self) -> f64 {
        if !self.squares.total().is_finite() {
            return f64::NAN;
        }
        let (count, Self { values, squares }) = (self.count() as f64, self);
        let mut spread = ReversibleSum::default();
        spread.accumulate_product(count, squares.high);
        spread.accumulate_product(-values.high, values.high);
        spread.accumulate_product(count, squares.low);
        spread.accumulate_product(-2.0 * values.high - values.low, values.low);
        (spread.total() / count).max(0.0)
    }
}
