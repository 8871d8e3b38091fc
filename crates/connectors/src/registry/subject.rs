//! The schemas of a table's values, or of its keys: which one reads a record, and which one writes.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::Fields;
use arrow::error::ArrowError;
use parking_lot::RwLock;
use rillway_formats::binary::{Language, Schema, Schemas};
use rillway_formats::json::EncodeOptions;

use super::Part;
use super::client::{Registry, Stored};
use crate::{ConnectorError, Result};

const MAX_CACHED_SCHEMAS: usize = 1000;

/// How many of a subject's versions are searched for the other names of a field.
const MAX_VERSIONS: usize = 50;

/// A schema, or why it cannot be used.
type Usable = Result<Arc<Schema>, String>;

pub struct Subject {
    pub owner: String,
    pub part: &'static Part,
    pub language: Language,
    pub registry: Option<Arc<Registry>>,
    /// `None` if the table has several topics and does not say.
    pub name: Option<String>,
    pub message: Option<String>,
    pub declared: Option<Arc<Schema>>,
    pub may_register: bool,
    pub cache: Cache,
}

/// A registered schema never changes. That an id is unknown is not kept, since that can.
#[derive(Default)]
pub struct Cache {
    by_id: RwLock<HashMap<u32, Arc<Schema>>>,
    versions: OnceLock<Vec<Arc<Schema>>>,
    written: OnceLock<(Option<u32>, Arc<Schema>)>,
}

impl Subject {
    /// The columns of a table that declares none.
    pub fn columns(&self) -> Result<Fields> {
        let refuse =
            |cause: String| self.invalid(format!("its columns cannot be inferred: {cause}"));
        let schema = match (&self.declared, &self.registry) {
            (None, Some(registry)) => {
                let name = self.name()?;
                let missing = format!(
                    "the schema registry has no subject {name}. Set the option {}, or list the columns after the table's name",
                    self.part.subject
                );
                self.latest(registry, name)?
                    .ok_or_else(|| refuse(missing))?
                    .1
            }
            (declared, _) => declared
                .clone()
                .expect("a table has a registry or a schema"),
        };
        schema.columns().map_err(refuse)
    }

    /// Fetches all that it takes to decode the records of schema `id`.
    pub fn prefetch(&self, id: u32) -> Result<()> {
        if self.fetch(id)?.is_ok() {
            self.history()?;
        }
        Ok(())
    }

    fn invalid(&self, cause: impl std::fmt::Display) -> ConnectorError {
        ConnectorError::Invalid(format!("{}: {cause}", self.owner))
    }

    fn name(&self) -> Result<&str> {
        self.name.as_deref().ok_or_else(|| {
            let option = self.part.subject;
            self.invalid(format!(
                "it has no one topic to name its schema's subject after; set the option {option}"
            ))
        })
    }

    fn parse(&self, registry: &Registry, stored: Stored, message: Option<&str>) -> Result<Usable> {
        let (format, option) = (stored.format(), self.part.format);
        let own = super::format_name(self.language);
        if format != own {
            return Ok(Err(format!(
                "it is for {format}, but the table has {option} = '{own}'"
            )));
        }
        let documents = registry.documents(stored)?;
        Ok(documents
            .and_then(|documents| Schema::parse(self.language, documents, message).map(Arc::new)))
    }

    fn fetch(&self, id: u32) -> Result<Usable> {
        if let Some(schema) = self.cache.by_id.read().get(&id) {
            return Ok(Ok(schema.clone()));
        }
        let stored = match &self.registry {
            Some(registry) => registry
                .by_id(id, self.name.as_deref())?
                .map(|stored| (registry, stored)),
            None => None,
        };
        let Some((registry, stored)) = stored else {
            return Ok(Err(format!(
                "the schema registry has no schema with id {id}"
            )));
        };
        let schema = self.parse(registry, stored, None)?;
        if let Ok(schema) = &schema {
            let mut cached = self.cache.by_id.write();
            if cached.len() == MAX_CACHED_SCHEMAS {
                cached.clear();
            }
            cached.insert(id, schema.clone());
        }
        Ok(schema.map_err(|cause| format!("the schema with id {id} cannot be used: {cause}")))
    }

    /// The table's own schema, and the subject's versions from the newest back.
    fn history(&self) -> Result<&[Arc<Schema>]> {
        if let Some(versions) = self.cache.versions.get() {
            return Ok(versions);
        }
        let mut versions = Vec::from_iter(self.declared.clone());
        if let (Some(registry), Some(name)) = (&self.registry, &self.name) {
            for stored in registry.versions(name, MAX_VERSIONS)? {
                versions.extend(self.parse(registry, stored, None)?.ok());
            }
        }
        Ok(self.cache.versions.get_or_init(|| versions))
    }

    fn latest(
        &self,
        registry: &Registry,
        name: &str,
    ) -> Result<Option<(Option<u32>, Arc<Schema>)>> {
        let Some(stored) = registry.latest(name)? else {
            return Ok(None);
        };
        let id = registry.id_of(&stored)?;
        let schema = self.parse(registry, stored, self.message.as_deref())?;
        let unusable = |cause| {
            self.invalid(format!(
                "the latest schema of the subject {name} cannot be used: {cause}"
            ))
        };
        Ok(Some((Some(id), schema.map_err(unusable)?)))
    }

    /// Fails if the table's own schema cannot hold `columns`. Nothing is contacted.
    pub fn check_writable(&self, columns: &Fields, options: &EncodeOptions) -> Result<()> {
        if self.registry.is_some() {
            self.name()?;
        }
        let fits = self
            .declared
            .as_ref()
            .map(|schema| schema.check_holds(columns, options));
        fits.unwrap_or(Ok(()))
            .map_err(|cause| self.invalid(format!("its schema cannot hold its rows: {cause}")))
    }

    fn choose_written(
        &self,
        columns: &Fields,
        options: &EncodeOptions,
    ) -> Result<(Option<u32>, Arc<Schema>)> {
        self.check_writable(columns, options)?;
        let Some(registry) = &self.registry else {
            return Ok((
                None,
                self.declared
                    .clone()
                    .expect("a table has a registry or a schema"),
            ));
        };
        let name = self.name()?;
        let register = |schema: Arc<Schema>| {
            let id =
                registry.identify(name, self.language, schema.documents(), self.may_register)?;
            Ok((Some(id), schema))
        };
        if let Some(declared) = &self.declared {
            return register(declared.clone());
        }
        let derive = |previous| {
            Schema::derive(self.language, columns, previous).map_err(|cause| {
                self.invalid(format!("no schema can be made of its columns: {cause}"))
            })
        };
        let Some((id, latest)) = self.latest(registry, name)? else {
            if let Some(message) = &self.message {
                return Err(self.invalid(format!(
                    "the subject {name} has no schema yet, and so no message {message}; register one, or set the option {}",
                    self.part.file
                )));
            }
            return register(Arc::new(derive(None)?));
        };
        // A schema that somebody else wrote is theirs to change.
        if latest.is_derived() && self.may_register {
            let next = derive(Some(&latest))?;
            let (has, needs) = (
                latest.columns().unwrap_or_default(),
                next.columns().unwrap_or_default(),
            );
            if !needs
                .iter()
                .all(|column| has.iter().any(|own| own == column))
            {
                return register(Arc::new(next));
            }
        }
        latest.check_holds(columns, options).map_err(|cause| {
            self.invalid(format!(
                "the latest schema of the subject {name} cannot hold its rows: {cause}. Change the columns, or register a version that suits them"
            ))
        })?;
        Ok((id, latest))
    }
}

impl std::fmt::Debug for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(super::format_name(self.language))
    }
}

impl Schemas for Subject {
    fn has_ids(&self) -> bool {
        self.registry.is_some()
    }

    fn declared(&self) -> Option<&Arc<Schema>> {
        self.declared.as_ref()
    }

    fn by_id(&self, id: u32) -> Result<Usable, ArrowError> {
        self.fetch(id).map_err(ConnectorError::into_arrow)
    }

    fn versions(&self) -> Result<Vec<Arc<Schema>>, ArrowError> {
        Ok(self.history().map_err(ConnectorError::into_arrow)?.to_vec())
    }

    fn for_writing(
        &self,
        columns: &Fields,
        options: &EncodeOptions,
    ) -> Result<(Option<u32>, Arc<Schema>), ArrowError> {
        if let Some(written) = self.cache.written.get() {
            return Ok(written.clone());
        }
        let written = self
            .choose_written(columns, options)
            .map_err(ConnectorError::into_arrow)?;
        Ok(self.cache.written.get_or_init(|| written).clone())
    }
}
