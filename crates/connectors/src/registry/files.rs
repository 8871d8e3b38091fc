//! Schemas in files, which are read when a table is opened.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

use rillway_formats::binary::{Document, Language, Schema};

use crate::PathPolicy;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// A whole small file, if the policy allows it.
pub fn read(paths: &PathPolicy, path: &Path) -> io::Result<Vec<u8>> {
    let path = paths.check(path)?;
    // Opening a pipe would wait for its writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    let mut file = std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1);
    if file.read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return Err(io::Error::other(format!(
            "it is larger than the limit of {limit} MiB"
        )));
    }
    Ok(bytes)
}

pub fn schema(
    paths: &PathPolicy,
    path: &Path,
    language: Language,
    message: Option<&str>,
) -> Result<Schema, String> {
    let bytes = read(paths, path).map_err(|error| error.to_string())?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match language {
        Language::Avro => Schema::parse(language, vec![Document::new(name, text(bytes)?)], None),
        Language::Protobuf if name.to_lowercase().ends_with(".proto") => {
            let path = std::path::absolute(path).map_err(|error| error.to_string())?;
            let paths = paths.clone();
            Schema::from_proto(
                &name,
                move |import| find_import(&paths, &path, import),
                message,
            )
        }
        Language::Protobuf => Schema::from_descriptor_set(&bytes, message),
    }
}

/// An import is relative to the schema's directory, or to the nearest above it that has the file.
fn find_import(paths: &PathPolicy, schema: &Path, import: &str) -> Result<Option<String>, String> {
    for directory in schema.ancestors().skip(1) {
        match read(paths, &directory.join(import)) {
            Ok(bytes) => return text(bytes).map(Some),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied
                ) => {}
            Err(error) => return Err(error.to_string()),
        }
    }
    Ok(None)
}

fn text(bytes: Vec<u8>) -> Result<String, String> {
    String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text".to_owned())
}
