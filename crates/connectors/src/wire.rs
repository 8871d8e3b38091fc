//! Payloads and Arrow data on their way to another process.

use std::any::Any;
use std::fmt::Display;

use arrow::array::RecordBatch;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::{ConnectorError, Payload, Result};

pub fn open<T: Any>(payload: Payload) -> Result<T> {
    let own = payload.data.downcast();
    Ok(*own.map_err(|_| garbled("they are another sink's"))?)
}

/// For a payload that holds a `T`.
pub fn pack<T: Any + Serialize>(payload: Payload) -> Result<Vec<u8>> {
    let bytes = payload.bytes;
    let room = Vec::with_capacity(bytes + bytes / 8);
    postcard::to_io(&(bytes, open::<T>(payload)?), room).map_err(garbled)
}

pub fn unpack<T: Any + Send + DeserializeOwned>(packed: &[u8]) -> Result<Payload> {
    let (bytes, data): (_, T) = postcard::from_bytes(packed).map_err(garbled)?;
    let data = Box::new(data);
    Ok(Payload { data, bytes })
}

pub fn garbled(cause: impl Display) -> ConnectorError {
    ConnectorError::Fatal(format!("internal error: rows cannot be passed on: {cause}"))
}

#[derive(Serialize, Deserialize)]
pub struct Batch(#[serde(with = "batch")] pub RecordBatch);

/// Bytes that are copied at once, where serde would take them one by one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Raw(#[serde(with = "bytes")] pub Vec<u8>);

pub mod bytes {
    use super::*;

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytes)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        <&[u8]>::deserialize(deserializer).map(<[u8]>::to_vec)
    }
}

pub mod batch {
    use rillway_formats::ipc;

    use super::*;

    pub fn serialize<S: Serializer>(batch: &RecordBatch, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&ipc::encode(batch).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<RecordBatch, D::Error> {
        ipc::decode(<&[u8]>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

pub(crate) mod array {
    use arrow::array::{Array, ArrayData, make_array};

    use super::*;

    pub fn serialize<S: Serializer>(array: &impl Array, serializer: S) -> Result<S::Ok, S::Error> {
        let alone = RecordBatch::try_from_iter([("", make_array(array.to_data()))]);
        batch::serialize(&alone.map_err(ser::Error::custom)?, serializer)
    }

    pub fn deserialize<'a, D: Deserializer<'a>, A: From<ArrayData>>(
        deserializer: D,
    ) -> Result<A, D::Error> {
        Ok(batch::deserialize(deserializer)?.column(0).to_data().into())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "A: arrow::array::Array + From<arrow::array::ArrayData>")]
struct Column<A>(#[serde(with = "array")] A);

pub(crate) mod optional_array {
    use arrow::array::{Array, ArrayData};

    use super::*;

    pub fn serialize<S: Serializer, A: Array + From<ArrayData> + Clone>(
        array: &Option<A>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        array.clone().map(Column).serialize(serializer)
    }

    pub fn deserialize<'a, D: Deserializer<'a>, A: Array + From<ArrayData>>(
        deserializer: D,
    ) -> Result<Option<A>, D::Error> {
        Ok(Option::<Column<A>>::deserialize(deserializer)?.map(|column| column.0))
    }
}
