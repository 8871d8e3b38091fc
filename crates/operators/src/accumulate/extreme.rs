//! `min` and `max` without encoding, for the common types of append-only input.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, PrimitiveArray, StringArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, TimeUnit, TimestampMicrosecondType};
use arrow::datatypes::{Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type};
use datafusion::error::Result;
use rillway_keyed::{Slot, Value, Values};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::blob::Blob;
use super::fold::{Accumulator, Fold, Updates};

pub(super) fn plain_extreme(data_type: &DataType, is_max: bool) -> Option<Box<dyn Accumulator>> {
    let make = match data_type {
        DataType::Int32 => Extreme::<Int32Type>::accumulator,
        DataType::Int64 => Extreme::<Int64Type>::accumulator,
        DataType::Float64 => Extreme::<Float64Type>::accumulator,
        DataType::Date32 => Extreme::<Date32Type>::accumulator,
        DataType::Decimal128(..) => Extreme::<Decimal128Type>::accumulator,
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            Extreme::<TimestampMicrosecondType>::accumulator
        }
        DataType::Utf8 => |_, better| TextExtreme(better).boxed(),
        _ => return None,
    };
    Some(make(
        data_type.clone(),
        if is_max {
            Ordering::Greater
        } else {
            Ordering::Less
        },
    ))
}

struct Extreme<T> {
    data_type: DataType,
    better: Ordering,
    primitive: PhantomData<fn() -> T>,
}

#[derive(Default, Serialize, Deserialize)]
struct Held<N>(Option<N>);

impl<N: Default + Serialize + DeserializeOwned> Value for Held<N> {}

impl<T: ArrowPrimitiveType<Native: Serialize + DeserializeOwned>> Extreme<T> {
    fn accumulator(data_type: DataType, better: Ordering) -> Box<dyn Accumulator> {
        Self {
            data_type,
            better,
            primitive: PhantomData,
        }
        .boxed()
    }

    #[inline]
    fn offer(&self, held: &mut Held<T::Native>, value: T::Native) {
        // NaN is the greatest value.
        let is_nan = |number: T::Native| number.partial_cmp(&number).is_none();
        let order = |best| {
            value
                .partial_cmp(&best)
                .unwrap_or_else(|| is_nan(value).cmp(&is_nan(best)))
        };
        if held.0.is_none_or(|best| order(best) == self.better) {
            held.0 = Some(value);
        }
    }
}

impl<T: ArrowPrimitiveType<Native: Serialize + DeserializeOwned>> Fold for Extreme<T> {
    type State = Held<T::Native>;

    fn update(&self, states: &mut Values<Self::State>, arguments: &[ArrayRef], updates: Updates) {
        let values = arguments[0].as_primitive::<T>().values();
        updates
            .skip_nulls(arguments)
            .apply(states, |held, row, _| self.offer(held, values[row]));
    }

    fn merge(&self, held: &mut Self::State, later: Self::State) {
        if let Some(value) = later.0 {
            self.offer(held, value);
        }
    }

    fn evaluate(&self, states: &mut Values<Self::State>, slots: &[Slot]) -> Result<ArrayRef> {
        let values: PrimitiveArray<T> = slots.iter().map(|&slot| states.get(slot).0).collect();
        Ok(Arc::new(values.with_data_type(self.data_type.clone())))
    }
}

/// Keeps the string that has this ordering to all others.
struct TextExtreme(Ordering);

#[derive(Default, Serialize, Deserialize)]
struct HeldText(Option<Blob>);

impl Value for HeldText {
    fn heap_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, Blob::heap_bytes)
    }
}

impl TextExtreme {
    #[inline]
    fn improves(&self, held: &HeldText, text: &[u8]) -> bool {
        (held.0.as_deref()).is_none_or(|best| text.cmp(best) == self.0)
    }
}

impl Fold for TextExtreme {
    type State = HeldText;

    fn update(&self, states: &mut Values<HeldText>, arguments: &[ArrayRef], updates: Updates) {
        let texts = arguments[0].as_string::<i32>();
        updates.skip_nulls(arguments).apply(states, |held, row, _| {
            let text = texts.value(row).as_bytes();
            if self.improves(held, text) {
                held.0 = Some(Blob::new(text));
            }
        });
    }

    fn merge(&self, held: &mut HeldText, later: HeldText) {
        if (later.0.as_ref()).is_some_and(|text| self.improves(held, text)) {
            *held = later;
        }
    }

    fn evaluate(&self, states: &mut Values<HeldText>, slots: &[Slot]) -> Result<ArrayRef> {
        let texts = slots.iter().map(|&slot| states.get(slot).0.as_deref());
        Ok(Arc::new(StringArray::try_from_binary(
            texts.collect::<BinaryArray>(),
        )?))
    }
}
