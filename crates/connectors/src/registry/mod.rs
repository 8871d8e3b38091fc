//! Where a Kafka table's Avro and Protobuf schemas come from: a registry, a file, or both.

mod client;
mod files;
mod settings;
mod subject;

use std::path::Path;
use std::sync::Arc;

use rillway_formats::Format;
use rillway_formats::binary::{Document, Language, Schema, schema_id};

use crate::open::Definition;
use crate::{Options, PathPolicy, Result};
use client::Registry;
use settings::Settings;
pub use subject::Subject;

/// A value of the option `format` or `keyFormat`.
#[derive(Clone)]
pub enum FormatName {
    Plain(Format),
    /// It takes a schema to make a format of this.
    Binary(Language),
}

pub const BINARY_FORMATS: [(&str, FormatName); 2] = [
    ("avro", FormatName::Binary(Language::Avro)),
    ("protobuf", FormatName::Binary(Language::Protobuf)),
];

fn format_name(language: Language) -> &'static str {
    BINARY_FORMATS[usize::from(language == Language::Protobuf)].0
}

/// The names of the options for a record's value, or for its key.
pub struct Part {
    /// Ends the default subject.
    name: &'static str,
    format: &'static str,
    subject: &'static str,
    file: &'static str,
    avro_schema: &'static str,
    message: &'static str,
}

const VALUE: Part = Part {
    name: "value",
    format: "format",
    subject: "subject",
    file: "schemaFile",
    avro_schema: "avroSchema",
    message: "messageName",
};

const KEY: Part = Part {
    name: "key",
    format: "keyFormat",
    subject: "keySubject",
    file: "keySchemaFile",
    avro_schema: "keyAvroSchema",
    message: "keyMessageName",
};

pub struct TableSchemas {
    registry: Option<Arc<Registry>>,
    topic: Option<String>,
    paths: PathPolicy,
    may_register: Option<bool>,
    pub value: Option<Arc<Subject>>,
    pub key: Option<Arc<Subject>>,
}

impl TableSchemas {
    /// `topic` is the table's only one.
    pub fn take(
        Definition { spec, options, .. }: &mut Definition,
        topic: Option<&str>,
    ) -> Result<Self> {
        let settings = Settings::take(options, &spec.paths)?;
        Ok(Self {
            registry: settings.map(|settings| Arc::new(Registry::new(options.owner(), settings))),
            topic: topic.map(str::to_owned),
            paths: spec.paths.clone(),
            may_register: None,
            value: None,
            key: None,
        })
    }

    pub fn take_value_format(&mut self, options: &mut Options, name: FormatName) -> Result<Format> {
        Ok(match name {
            FormatName::Plain(format) => format,
            FormatName::Binary(language) => {
                let subject = self.take_subject(options, &VALUE, language)?;
                Format::Binary(self.value.insert(subject).clone())
            }
        })
    }

    /// With no `name`, keys follow values that are in a registry, and are otherwise JSON.
    pub fn take_key_format(
        &mut self,
        options: &mut Options,
        name: Option<FormatName>,
    ) -> Result<Format> {
        let registered = self.registry.as_ref().and(self.value.as_ref());
        Ok(
            match name.or(registered.map(|value| FormatName::Binary(value.language))) {
                None => Format::Json,
                Some(FormatName::Plain(format)) => format,
                Some(FormatName::Binary(language)) => {
                    let subject = self.take_subject(options, &KEY, language)?;
                    Format::Binary(self.key.insert(subject).clone())
                }
            },
        )
    }

    fn take_subject(
        &mut self,
        options: &mut Options,
        part: &'static Part,
        language: Language,
    ) -> Result<Arc<Subject>> {
        let message = match language {
            Language::Avro => None,
            Language::Protobuf => options.take(part.message),
        };
        let declared = self.take_declared(options, part, language, message.as_deref())?;
        let name = options.take_with(part.subject, "a subject's name", |name| {
            (!matches!(name, "" | "." | "..")).then(|| name.to_owned())
        })?;
        self.may_register = options
            .take_bool("autoRegisterSchemas")?
            .or(self.may_register);
        if self.registry.is_none() && (name.is_some() || self.may_register.is_some()) {
            return Err(options.missing("schema.registry.url"));
        }
        if self.registry.is_none() && declared.is_none() {
            return Err(options.invalid(format!(
                "{} = '{}' needs a schema; set the option 'schema.registry.url' or {}",
                part.format,
                format_name(language),
                part.file
            )));
        }
        Ok(Arc::new(Subject {
            owner: options.owner().to_owned(),
            part,
            language,
            registry: self.registry.clone(),
            name: name.or(self
                .topic
                .as_ref()
                .map(|topic| format!("{topic}-{}", part.name))),
            message,
            declared: declared.map(Arc::new),
            may_register: self.may_register.unwrap_or(true),
            cache: Default::default(),
        }))
    }

    fn take_declared(
        &self,
        options: &mut Options,
        part: &Part,
        language: Language,
        message: Option<&str>,
    ) -> Result<Option<Schema>> {
        let text = match language {
            Language::Avro => options.take(part.avro_schema),
            Language::Protobuf => None,
        };
        let (option, schema) = match (options.take(part.file), text) {
            (None, None) => return Ok(None),
            (Some(path), None) => (
                format!("{} '{path}'", part.file),
                files::schema(&self.paths, Path::new(&path), language, message),
            ),
            (None, Some(text)) => (
                part.avro_schema.to_owned(),
                Schema::parse(language, vec![Document::new("", text)], None),
            ),
            _ => (
                part.file.to_owned(),
                Err(format!("{} is set too; remove one", part.avro_schema)),
            ),
        };
        // Without a registry, no record says which of the schema's messages it is.
        let schema = schema.and_then(|schema| match self.registry {
            Some(_) => Ok(schema),
            None => schema.check_has_root().map(|()| schema),
        });
        schema
            .map(Some)
            .map_err(|cause| options.invalid(format!("option {option}: {cause}")))
    }

    fn subjects(&self) -> impl Iterator<Item = &Arc<Subject>> {
        self.value.iter().chain(&self.key)
    }

    /// A connection can name a registry for the sake of its other tables.
    pub fn unused_notice(&self, owner: &str) -> Option<String> {
        (self.registry.is_some() && self.subjects().count() == 0).then(|| {
            format!("{owner}: the schema registry is not used, since the format is not 'avro' or 'protobuf'")
        })
    }

    /// Fails if the table needs a registry that does not answer.
    pub fn check(&self) -> Result<()> {
        match (&self.registry, self.subjects().next()) {
            (Some(registry), Some(subject)) => registry.check(subject.name.as_deref()),
            _ => Ok(()),
        }
    }
}

/// Lets a source hold back the records whose schemas the registry cannot give just now. That is
/// then an outage of the source, which every kind of query waits out.
#[derive(Default)]
pub struct Gate {
    awaited: Option<(Arc<Subject>, u32)>,
}

impl Gate {
    /// Whether `records` can be decoded without the registry's help.
    pub fn admits<'a>(
        &mut self,
        subject: Option<&Arc<Subject>>,
        records: impl Iterator<Item = &'a [u8]>,
    ) -> bool {
        let Some(subject) = subject.filter(|subject| subject.registry.is_some()) else {
            return true;
        };
        let (mut seen, mut last) = (std::collections::HashSet::new(), None);
        for id in records.filter_map(schema_id) {
            if last.replace(id) != Some(id) && seen.insert(id) && subject.prefetch(id).is_err() {
                self.awaited = Some((subject.clone(), id));
                return false;
            }
        }
        true
    }

    /// Fails until the registry has answered for the records that were held back.
    pub fn check(&mut self) -> Result<()> {
        if let Some((subject, id)) = &self.awaited {
            subject.prefetch(*id)?;
        }
        self.awaited = None;
        Ok(())
    }
}
