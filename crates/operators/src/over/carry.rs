//! What a partition in time order remembers of the rows that it has dropped.

use datafusion::common::ScalarValue;
use rillway_keyed::{RowCodec, read_value, write_value};

use super::{FrameBound, OverCall};
use crate::Result;

#[derive(Clone, Default)]
pub struct Carry {
    pub dropped_rows: u64,
    pub dropped_peer_groups: u64,
    /// How many of the rows that it still holds have gone out.
    pub emitted: usize,
    /// For each call, its accumulator's state over the dropped rows, if it has one.
    pub states: Vec<Vec<ScalarValue>>,
}

/// Converts a [`Carry`] to and from bytes.
pub struct CarryCodec {
    /// For each call that aggregates from the start of the partition.
    states: Vec<Option<RowCodec>>,
}

impl CarryCodec {
    pub fn new(calls: &[OverCall]) -> Result<Self> {
        let codec = |call: &OverCall| match call {
            OverCall::Aggregate {
                function, frame, ..
            } if frame.start == FrameBound::Unbounded => {
                let types: Vec<_> = function
                    .state_fields()?
                    .iter()
                    .map(|field| field.data_type().clone())
                    .collect();
                Ok(Some(RowCodec::new(&types)))
            }
            _ => Ok(None),
        };
        Ok(Self {
            states: calls.iter().map(codec).collect::<Result<_>>()?,
        })
    }

    pub fn write(&self, carry: &Carry, bytes: &mut Vec<u8>) -> Result<()> {
        write_value(
            &(carry.dropped_rows, carry.dropped_peer_groups, carry.emitted),
            bytes,
        );
        for (codec, state) in self.states.iter().zip(&carry.states) {
            if let Some(codec) = codec {
                let columns = state
                    .iter()
                    .map(ScalarValue::to_array)
                    .collect::<Result<Vec<_>, _>>()?;
                bytes.extend_from_slice(codec.encode_rows(&columns, 1).row(0));
            }
        }
        Ok(())
    }

    pub fn read(&self, mut bytes: &[u8]) -> Result<Carry> {
        let (dropped_rows, dropped_peer_groups, emitted) = read_value(&mut bytes)?;
        let (mut rest, mut states) = ([bytes], Vec::new());
        for codec in self.states.iter().filter(|_| dropped_rows > 0) {
            let columns = codec
                .as_ref()
                .map(|codec| codec.decode_front(&mut rest))
                .transpose()?;
            let values = columns
                .iter()
                .flatten()
                .map(|column| ScalarValue::try_from_array(column, 0));
            states.push(values.collect::<Result<_, _>>()?);
        }
        Ok(Carry {
            dropped_rows,
            dropped_peer_groups,
            emitted,
            states,
        })
    }
}
