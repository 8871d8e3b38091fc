//! The columns that the two stages of an aggregate exchange and emit.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use rillway_keyed::KeyCodec;

use super::Emit;
use crate::accumulate::Results;
use crate::evaluate::{sql_list, types_of};
use crate::window::{window_column, window_type};
use crate::{AggregateCall, Cause, Expr, Output, Result, Routing, Rows, make_batch};

/// Between the stages, rows have the keys, some times, the accumulators' inputs, and perhaps more.
/// The result has the keys, the window if any, and the aggregates.
#[derive(Clone)]
pub(crate) struct Shape {
    pub keys: Vec<Expr>,
    pub key_types: Vec<DataType>,
    pub key_codec: KeyCodec,
    pub calls: Vec<AggregateCall>,
    pub input: SchemaRef,
    pub result: SchemaRef,
    time_type: Option<DataType>,
}

impl Shape {
    pub fn new(
        input: &SchemaRef,
        named_keys: &[(Expr, String)],
        time: Option<&Expr>,
        calls: &[AggregateCall],
    ) -> Result<Self> {
        let keys: Vec<_> = named_keys.iter().map(|(key, _)| key.clone()).collect();
        let key_types = types_of(&keys, input)?;
        let time_type = time.map(|time| time.data_type(input)).transpose()?;
        let key_fields = named_keys
            .iter()
            .zip(&key_types)
            .map(|((_, name), key)| Field::new(name, key.clone(), true));
        let window = time_type
            .iter()
            .map(|time| Field::new("window", window_type(time), true));
        let values = calls
            .iter()
            .map(|call| call.function.field().as_ref().clone().with_nullable(true));
        Ok(Self {
            result: Arc::new(Schema::new(
                key_fields.chain(window).chain(values).collect::<Vec<_>>(),
            )),
            key_codec: KeyCodec::new(&key_types),
            keys,
            key_types,
            calls: calls.to_vec(),
            input: input.clone(),
            time_type,
        })
    }

    /// The schema between the stages, and where `inputs` are in it.
    pub fn exchanged(
        &self,
        times: &[&str],
        inputs: &[Expr],
        last: Option<Field>,
    ) -> Result<(SchemaRef, Range<usize>)> {
        let mut fields = self.result.fields()[..self.keys.len()].to_vec();
        fields.extend(
            times
                .iter()
                .map(|name| Arc::new(Field::new(*name, DataType::Int64, true))),
        );
        let first_input = fields.len();
        for (index, input) in types_of(inputs, &self.input)?.into_iter().enumerate() {
            fields.push(Arc::new(Field::new(format!("input{index}"), input, true)));
        }
        let inputs = first_input..fields.len();
        fields.extend(last.map(Arc::new));
        Ok((Arc::new(Schema::new(fields)), inputs))
    }

    pub fn routing(&self) -> Routing {
        Routing::Keys((0..self.keys.len()).collect())
    }

    /// Rows of the result. `windows` is not read if there is no window.
    pub fn batch<'a>(
        &self,
        keys: impl ExactSizeIterator<Item = &'a [u8]>,
        windows: impl Iterator<Item = (i64, i64)>,
        values: Vec<ArrayRef>,
    ) -> Result<RecordBatch> {
        let rows = keys.len();
        let mut columns = self.key_codec.decode(keys)?;
        if let Some(time_type) = &self.time_type {
            columns.push(window_column(time_type, windows)?);
        }
        columns.extend(values);
        Ok(make_batch(&self.result, columns, rows)?)
    }

    /// Such as `[count(1)] by [page] in windows of 1 minute`.
    pub fn summary(&self, windows: Option<String>) -> String {
        let calls: Vec<_> = self.calls.iter().map(ToString::to_string).collect();
        let windows = windows.map_or(String::new(), |windows| format!(" in {windows}"));
        format!(
            "[{}] by [{}]{windows}",
            calls.join(", "),
            sql_list(&self.keys)
        )
    }

    /// The types of the keys, and of each aggregate's arguments and result.
    pub fn types(&self) -> String {
        let mut types = self.key_types.clone();
        for call in &self.calls {
            let arguments = call.function.expressions();
            types.extend(
                arguments
                    .iter()
                    .flat_map(|argument| argument.data_type(&self.input)),
            );
            types.push(call.function.field().data_type().clone());
        }
        types
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl Emit {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Append => "emits on close",
            Self::Update => "emits updates",
            Self::Changes => "emits changes",
        }
    }
}

impl Results {
    /// Whether each of `rows` groups has a result.
    pub fn succeeded(&self, rows: usize) -> Vec<bool> {
        let mut succeeded = vec![true; rows];
        self.failures
            .iter()
            .for_each(|(row, _)| succeeded[*row] = false);
        succeeded
    }

    /// Sets aside the groups that failed, and emits the others where `wanted`.
    pub fn emit(&self, batch: RecordBatch, wanted: Vec<bool>, output: &mut Output) -> Result<()> {
        let rows = Rows::inserts(batch);
        for (row, reason) in &self.failures {
            output.reject(Cause::Failed, reason, rows.slice(*row, 1));
        }
        output.emit(rows.filter(&BooleanArray::from(wanted))?);
        Ok(())
    }
}
