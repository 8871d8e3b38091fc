//! Aggregates that need every value: collections, percentiles and the mode.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray,
    make_array, new_empty_array,
};
use arrow::buffer::Buffer;
use arrow::compute::{partition, sort};
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;

use super::Plan;
use crate::error::failure;
use crate::scalar::lists::{gather, presence};

pub type Finish = fn(&Gathered) -> Result<ScalarValue>;

/// The values that are not NULL, in the order of their arrival.
pub struct Gathered {
    pub(super) plan: Plan,
    values: Vec<ScalarValue>,
    /// In place of `values`, where they have a fixed width and need not be distinct.
    packed: Option<Packed>,
    /// The same values, where they must be distinct.
    seen: Option<HashSet<ScalarValue>>,
    bytes: usize,
    /// The constant second argument, such as a fraction.
    parameter: ScalarValue,
    finish: Finish,
}

/// Values of one width, end to end as in an array.
struct Packed {
    kind: DataType,
    width: usize,
    bytes: Vec<u8>,
}

impl Packed {
    fn new(kind: &DataType) -> Option<Packed> {
        Some(Packed {
            kind: kind.clone(),
            width: kind.primitive_width()?,
            bytes: Vec::new(),
        })
    }

    fn add(&mut self, values: &ArrayRef) {
        let (data, width) = (values.to_data(), self.width);
        let bytes = &data.buffers()[0][data.offset() * width..];
        match values.nulls() {
            None => self.bytes.extend_from_slice(&bytes[..values.len() * width]),
            Some(nulls) => {
                for (start, end) in nulls.valid_slices() {
                    self.bytes
                        .extend_from_slice(&bytes[start * width..end * width]);
                }
            }
        }
    }

    /// Removes the first that equals each of `values`.
    fn remove(&mut self, values: &ArrayRef) {
        let (data, width) = (values.to_data(), self.width);
        let bytes = &data.buffers()[0][data.offset() * width..];
        for row in (0..values.len()).filter(|&row| values.is_valid(row)) {
            let value = &bytes[row * width..][..width];
            if let Some(at) = self
                .bytes
                .chunks_exact(width)
                .position(|held| held == value)
            {
                self.bytes.drain(at * width..(at + 1) * width);
            }
        }
    }

    fn array(&self) -> Result<ArrayRef> {
        let data = ArrayData::builder(self.kind.clone())
            .len(self.bytes.len() / self.width)
            .add_buffer(Buffer::from(self.bytes.as_slice()));
        Ok(make_array(data.build()?))
    }
}

impl Gathered {
    pub(super) fn new(plan: Plan, distinct: bool, finish: Finish) -> Result<Gathered> {
        let parameter = plan
            .takes
            .get(1)
            .map_or(Ok(ScalarValue::Boolean(None)), ScalarValue::try_from)?;
        Ok(Gathered {
            plan,
            values: Vec::new(),
            packed: None,
            seen: distinct.then(HashSet::new),
            bytes: 0,
            parameter,
            finish,
        })
    }

    pub fn array(&self) -> Result<ArrayRef> {
        match &self.packed {
            Some(packed) if !packed.bytes.is_empty() => packed.array(),
            _ if self.values.is_empty() => Ok(new_empty_array(&self.plan.takes[0])),
            _ => ScalarValue::iter_to_array(self.values.iter().cloned()),
        }
    }

    fn add(&mut self, values: &ArrayRef) -> Result<()> {
        if self.seen.is_none() && self.packed.is_none() {
            self.packed = Packed::new(values.data_type());
        }
        if let Some(packed) = &mut self.packed {
            packed.add(values);
            return Ok(());
        }
        let present = presence(values);
        for row in (0..values.len()).filter(|&row| present(row)) {
            let value = ScalarValue::try_from_array(values, row)?.compacted();
            if self
                .seen
                .as_mut()
                .is_none_or(|seen| seen.insert(value.clone()))
            {
                self.bytes += value.size();
                self.values.push(value);
            }
        }
        Ok(())
    }

    fn note_parameter(&mut self, parameters: Option<&ArrayRef>) -> Result<()> {
        if let Some(parameters) = parameters.filter(|_| self.parameter.is_null())
            && let Some(row) = (0..parameters.len()).find(|&row| parameters.is_valid(row))
        {
            self.parameter = ScalarValue::try_from_array(parameters, row)?.compacted();
        }
        Ok(())
    }
}

impl fmt::Debug for Gathered {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.array().fmt(out)
    }
}

impl Accumulator for Gathered {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.note_parameter(values.get(1))?;
        self.add(&values[0])
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        if let Some(packed) = &mut self.packed {
            packed.remove(&values[0]);
            return Ok(());
        }
        for row in 0..values[0].len() {
            let value = ScalarValue::try_from_array(&values[0], row)?;
            if let Some(at) = self.values.iter().position(|held| *held == value) {
                self.bytes -= self.values.remove(at).size();
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.seen.is_none()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.note_parameter(states.get(1))?;
        states[0]
            .as_list::<i32>()
            .iter()
            .flatten()
            .try_for_each(|values| self.add(&values))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![list(self)?, self.parameter.clone()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        (self.finish)(self)
    }

    fn size(&self) -> usize {
        let packed = (self.packed.as_ref()).map_or(0, |packed| packed.bytes.capacity());
        size_of::<Self>() + packed + self.bytes * if self.seen.is_some() { 2 } else { 1 }
    }
}

pub fn list(gathered: &Gathered) -> Result<ScalarValue> {
    Ok(SingleRowListArrayBuilder::new(gathered.array()?).build_list_scalar())
}

pub fn joined(gathered: &Gathered) -> Result<ScalarValue> {
    let parts: Vec<_> = gathered
        .values
        .iter()
        .filter_map(|value| value.try_as_str()?)
        .collect();
    let separator = gathered
        .parameter
        .try_as_str()
        .flatten()
        .unwrap_or_default();
    Ok(ScalarValue::Utf8(
        (!parts.is_empty()).then(|| parts.join(separator)),
    ))
}

pub fn mode(gathered: &Gathered) -> Result<ScalarValue> {
    let sorted = sort(&gathered.array()?, None)?;
    match partition(std::slice::from_ref(&sorted))?
        .ranges()
        .into_iter()
        .rev()
        .max_by_key(|run| run.len())
    {
        Some(run) => ScalarValue::try_from_array(&sorted, run.start),
        None => ScalarValue::try_from(&gathered.plan.returns),
    }
}

pub fn interpolated(gathered: &Gathered) -> Result<ScalarValue> {
    percentiles(gathered, |sorted, fractions| {
        let sorted = sorted.as_primitive::<Float64Type>().values();
        let at = |fraction: &f64| {
            let place = place_between(*fraction, sorted.len());
            let (lower, upper) = (
                sorted[place.floor() as usize],
                sorted[place.ceil() as usize],
            );
            ScalarValue::from(if lower == upper {
                lower
            } else {
                (place.ceil() - place) * lower + place.fract() * upper
            })
        };
        ScalarValue::iter_to_array(fractions.iter().map(at))
    })
}

pub fn ranked(gathered: &Gathered) -> Result<ScalarValue> {
    percentiles(gathered, |sorted, fractions| {
        gather(
            sorted,
            fractions
                .iter()
                .map(|fraction| Some(rank(*fraction, sorted.len()))),
        )
    })
}

fn place_between(fraction: f64, count: usize) -> f64 {
    fraction * (count - 1) as f64
}

fn rank(fraction: f64, count: usize) -> usize {
    ((fraction * count as f64).ceil() as usize).max(1) - 1
}

/// As if sorted, in the places that these percentiles read.
fn sorted_around(values: &ArrayRef, fractions: &[f64]) -> Result<ArrayRef> {
    /// Selecting more costs as much as a sort.
    const MOST_SELECTED: usize = 4;
    Ok(match values.data_type() {
        _ if fractions.len() > MOST_SELECTED => sort(values, None)?,
        DataType::Float64 => select::<Float64Type>(values, fractions),
        DataType::Int64 => select::<Int64Type>(values, fractions),
        DataType::Int32 => select::<Int32Type>(values, fractions),
        _ => sort(values, None)?,
    })
}

fn select<T: ArrowPrimitiveType>(values: &ArrayRef, fractions: &[f64]) -> ArrayRef {
    let (count, mut values) = (values.len(), values.as_primitive::<T>().values().to_vec());
    let read = |&fraction: &f64| {
        let between = place_between(fraction, count);
        [
            between.floor() as usize,
            between.ceil() as usize,
            rank(fraction, count),
        ]
    };
    let places: BTreeSet<usize> = fractions.iter().flat_map(read).collect();
    let mut settled = 0;
    for place in places {
        values[settled..].select_nth_unstable_by(place - settled, |a, b| a.compare(*b));
        settled = place + 1;
    }
    Arc::new(PrimitiveArray::<T>::new(values.into(), None))
}

fn percentiles(
    gathered: &Gathered,
    at_fractions: fn(&ArrayRef, &[f64]) -> Result<ArrayRef>,
) -> Result<ScalarValue> {
    let fractions = match &gathered.parameter {
        _ if gathered.plan.takes.len() == 1 => vec![0.5],
        ScalarValue::Float64(Some(fraction)) => vec![*fraction],
        ScalarValue::List(list) if list.is_valid(0) => list
            .value(0)
            .as_primitive::<Float64Type>()
            .values()
            .to_vec(),
        _ => Vec::new(),
    };
    if let Some(wrong) = fractions
        .iter()
        .find(|fraction| !(0.0..=1.0).contains(*fraction))
    {
        return Err(failure!(
            "a percentile needs a fraction from 0 to 1, but has {wrong}"
        ));
    }
    let values = gathered.array()?;
    if values.is_empty() || fractions.is_empty() {
        return ScalarValue::try_from(&gathered.plan.returns);
    }
    let results = at_fractions(&sorted_around(&values, &fractions)?, &fractions)?;
    match gathered.parameter {
        ScalarValue::List(_) => Ok(SingleRowListArrayBuilder::new(results).build_list_scalar()),
        _ => ScalarValue::try_from_array(&results, 0),
    }
}
