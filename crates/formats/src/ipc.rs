//! One batch as a self-describing Arrow IPC stream.

use arrow::array::RecordBatch;
use arrow::error::{ArrowError, Result};
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};

pub fn encode(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    append(batch, &mut bytes).map(|()| bytes)
}

pub fn append(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    // The default alignment of 64 would more than double a batch of a few rows.
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(out, batch.schema_ref(), options)?;
    writer.write(batch)?;
    writer.finish()
}

pub fn decode(bytes: &[u8]) -> Result<RecordBatch> {
    StreamReader::try_new(bytes, None)?
        .next()
        .unwrap_or_else(|| Err(ArrowError::IpcError("the stream holds no batch".into())))
}

#[cfg(test)]
mod tests {
    use arrow::array::record_batch;

    #[test]
    fn a_slice_and_an_empty_batch_round_trip() {
        let batch = record_batch!(("n", Int64, [1, 2, 3]), ("s", Utf8, ["a", "b", "c"])).unwrap();
        for batch in [batch.slice(1, 2), batch.slice(0, 0)] {
            assert_eq!(
                super::decode(&super::encode(&batch).unwrap()).unwrap(),
                batch
            );
        }
    }
}
