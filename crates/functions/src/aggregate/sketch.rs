//! Counts distinct values by their least hashes: if the `k`th is a fraction `f` of the way through
//! all hashes, there are about `(k - 1) / f` values. A small group takes only the room of its values.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{Float64Type, Int32Type};
use chrono_tz::UTC;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;
use xxhash_rust::xxh3::xxh3_64;

use crate::bind::Args;
use crate::cast::cast_array;
use crate::error::failure;
use crate::types::{BINARY, STRING};

const DEFAULT_CAPACITY: usize = 1025;

#[derive(Debug)]
pub struct Sketch {
    /// Ascending.
    least: Vec<u64>,
    capacity: usize,
}

impl Default for Sketch {
    fn default() -> Self {
        Sketch {
            least: Vec::new(),
            capacity: DEFAULT_CAPACITY,
        }
    }
}

impl Sketch {
    fn add(&mut self, hash: u64) {
        // Once the sketch is full, nearly every hash is too great and needs no search.
        let last = self.least.get(self.capacity - 1);
        if last.is_none_or(|&last| hash < last)
            && let Err(place) = self.least.binary_search(&hash)
        {
            self.least.truncate(self.capacity - 1);
            self.least.insert(place, hash);
        }
    }
}

impl Accumulator for Sketch {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        if let Some(error) = values
            .get(1)
            .and_then(|errors| errors.as_primitive::<Float64Type>().iter().next()?)
        {
            if !(0.001..1.0).contains(&error) {
                return Err(failure!(
                    "approx_count_distinct needs a relative error from 0.001 up to 1, but has {error}"
                ));
            }
            self.capacity = DEFAULT_CAPACITY.max(error.powi(-2) as usize);
        }
        let data = values[0].to_data();
        let a = Args::of(&values[0], &BINARY);
        let rows = (0..a.rows).filter(|&row| a.is_valid(row));
        if let Some(width) = data.data_type().primitive_width() {
            let bytes = &data.buffers()[0][data.offset() * width..];
            rows.for_each(|row| self.add(xxh3_64(&bytes[row * width..][..width])));
        } else {
            let text = if *data.data_type() == BINARY {
                values[0].clone()
            } else {
                cast_array(&values[0], &STRING, UTC)?
            };
            let bytes = Args::of(&text, &BINARY).bytes(0);
            rows.for_each(|row| self.add(xxh3_64(&bytes[row])));
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let capacities = states[1].as_primitive::<Int32Type>().iter().flatten();
        self.capacity =
            capacities.fold(self.capacity, |most, capacity| most.max(capacity as usize));
        for hashes in states[0].as_binary::<i32>().iter().flatten() {
            hashes
                .as_chunks()
                .0
                .iter()
                .for_each(|hash| self.add(u64::from_le_bytes(*hash)));
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let hashes = self
            .least
            .iter()
            .flat_map(|hash| hash.to_le_bytes())
            .collect();
        Ok(vec![
            ScalarValue::Binary(Some(hashes)),
            (self.capacity as i32).into(),
        ])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::from(match self.least.get(self.capacity - 1) {
            Some(&last) => {
                ((self.capacity - 1) as f64 * (u64::MAX as f64 / last as f64)).round() as i64
            }
            None => self.least.len() as i64,
        }))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.least.capacity() * size_of::<u64>()
    }
}
