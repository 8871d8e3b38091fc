//! A schema in either language, and the documents that define it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Fields};

use super::{Encoder, avro, protobuf};
use crate::json::EncodeOptions;

/// How many documents one schema may draw on.
pub const MAX_DOCUMENTS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Avro,
    Protobuf,
}

/// One file of a schema, as a registry stores it.
#[derive(Clone, Debug)]
pub struct Document {
    /// What others import it by.
    pub name: String,
    /// For Protobuf, either source or a file descriptor in Base64.
    pub text: String,
    /// The names of the documents that must be registered with it.
    pub imports: Vec<String>,
}

impl Document {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            text: text.into(),
            imports: Vec::new(),
        }
    }
}

pub struct Schema {
    pub(super) parsed: Parsed,
    documents: Vec<Document>,
}

pub(super) enum Parsed {
    Avro(Arc<avro::Schema>),
    Protobuf(protobuf::Schema),
}

impl Schema {
    /// The last of `documents` is the schema, and each comes after those that it refers to.
    /// `message` names the Protobuf message that columns come from and are written to.
    pub fn parse(
        language: Language,
        documents: Vec<Document>,
        message: Option<&str>,
    ) -> Result<Self, String> {
        match language {
            Language::Avro => Ok(Self {
                parsed: Parsed::Avro(Arc::new(avro::Schema::parse(&documents)?)),
                documents,
            }),
            Language::Protobuf => {
                let root = documents.last().map(|root| root.name.clone());
                let open = move |name: &str| {
                    let document = documents.iter().rfind(|document| document.name == name);
                    Ok(document.map(|document| document.text.clone()))
                };
                Self::from_proto(&root.unwrap_or_default(), open, message)
            }
        }
    }

    /// Compiles the `.proto` file `name`. `open` gives a file's text, if there is such a file.
    pub fn from_proto(
        name: &str,
        open: impl Fn(&str) -> Result<Option<String>, String> + 'static,
        message: Option<&str>,
    ) -> Result<Self, String> {
        protobuf::compile(name, Box::new(open), message).map(Self::of_protobuf)
    }

    /// Reads what `protoc --descriptor_set_out` writes.
    pub fn from_descriptor_set(bytes: &[u8], message: Option<&str>) -> Result<Self, String> {
        protobuf::compile_set(bytes, message).map(Self::of_protobuf)
    }

    fn of_protobuf((schema, documents): (protobuf::Schema, Vec<Document>)) -> Self {
        Self {
            parsed: Parsed::Protobuf(schema),
            documents,
        }
    }

    /// A schema that holds `columns`, all optional. It is a next version of `previous`.
    pub fn derive(
        language: Language,
        columns: &Fields,
        previous: Option<&Self>,
    ) -> Result<Self, String> {
        let text = match language {
            Language::Avro => avro::derive(columns),
            Language::Protobuf => protobuf::derive(columns, previous.and_then(Self::as_protobuf)),
        };
        let text = text.map_err(|fault| fault.to_string())?;
        Self::parse(language, vec![Document::new("row.proto", text)], None)
    }

    /// Whether `derive` made this schema, which is then the server's own to evolve.
    pub fn is_derived(&self) -> bool {
        let name = match &self.parsed {
            Parsed::Avro(schema) => schema.name().map(str::to_owned),
            Parsed::Protobuf(schema) => schema.message().ok().map(|m| m.full_name().to_owned()),
        };
        name.is_some_and(|name| name == "rillway.Row")
    }

    /// In the order in which to register them, the schema's own last.
    pub fn documents(&self) -> &[Document] {
        &self.documents
    }

    /// The columns of a table that declares none.
    pub fn columns(&self) -> Result<Fields, String> {
        match &self.parsed {
            Parsed::Avro(schema) => avro::columns(schema),
            Parsed::Protobuf(schema) => protobuf::columns(&schema.message()?),
        }
    }

    /// Fails if a Protobuf schema leaves open which of its messages a record is.
    pub fn check_has_root(&self) -> Result<(), String> {
        self.as_protobuf()
            .map_or(Ok(()), |schema| schema.message().map(drop))
    }

    /// Fails unless rows of `columns` can be written in this schema.
    pub fn check_holds(&self, columns: &Fields, options: &EncodeOptions) -> Result<(), String> {
        let fields: Vec<Field> = columns.iter().map(|field| (**field).clone()).collect();
        let no_rows = RecordBatch::new_empty(Arc::new(arrow::datatypes::Schema::new(fields)));
        Encoder::with_schema(self, None, &no_rows, options).map(drop)
    }

    pub(super) fn as_avro(&self) -> Option<&Arc<avro::Schema>> {
        match &self.parsed {
            Parsed::Avro(schema) => Some(schema),
            Parsed::Protobuf(_) => None,
        }
    }

    pub(super) fn as_protobuf(&self) -> Option<&protobuf::Schema> {
        match &self.parsed {
            Parsed::Avro(_) => None,
            Parsed::Protobuf(schema) => Some(schema),
        }
    }
}
