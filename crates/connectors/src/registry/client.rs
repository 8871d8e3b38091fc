//! The HTTP API of Confluent's schema registry, which others offer too.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::Read;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use reqwest::blocking::Client;
use reqwest::{Certificate, Identity, Method, StatusCode, Url};
use rillway_formats::binary::{Document, Language, MAX_DOCUMENTS};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use super::settings::{Credentials, Settings};
use crate::{ConnectorError, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 16 << 20;

/// The registry's codes for a subject, a version and a schema that it does not have. Any other 404
/// comes from a wrong address or a proxy, and says nothing about a record.
const NOT_FOUND: std::ops::RangeInclusive<i64> = 40401..=40403;

/// A schema as the registry holds it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    /// Absent when it was asked for by id.
    id: Option<u32>,
    version: Option<i64>,
    schema: String,
    schema_type: Option<String>,
    references: Option<VecDeque<Reference>>,
}

#[derive(Clone, Deserialize, serde::Serialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

impl Stored {
    /// In lower case, as the option `format` spells it.
    pub fn format(&self) -> String {
        self.schema_type.as_deref().unwrap_or("avro").to_lowercase()
    }
}

enum Answer<T> {
    Found(T),
    Missing,
    Refused(StatusCode, String),
}

#[derive(Deserialize)]
struct Complaint {
    error_code: i64,
    message: String,
}

pub struct Registry {
    owner: String,
    settings: Settings,
    /// Made at first use, since it starts a thread.
    client: OnceLock<Client>,
    /// The address that last answered.
    preferred: AtomicUsize,
}

impl Registry {
    pub fn new(owner: &str, settings: Settings) -> Self {
        Self {
            owner: owner.to_owned(),
            settings,
            client: OnceLock::new(),
            preferred: AtomicUsize::new(0),
        }
    }

    pub fn by_id(&self, id: u32, subject: Option<&str>) -> Result<Option<Stored>> {
        // Ids are signed, and a registry answers a larger one as it does a wrong address.
        if i32::try_from(id).is_err() {
            return Ok(None);
        }
        // An id belongs to a context, which a qualified subject names.
        let context = subject.filter(|subject| subject.starts_with(":."));
        let path = ["schemas", "ids", &id.to_string()];
        let query = context.map(|subject| ("subject", subject));
        self.found(self.call(&path, query, None)?)
    }

    pub fn latest(&self, subject: &str) -> Result<Option<Stored>> {
        self.found(self.call(&["subjects", subject, "versions", "latest"], None, None)?)
    }

    /// The newest `count` versions of a subject, or none if they may not be read.
    pub fn versions(&self, subject: &str, count: usize) -> Result<Vec<Stored>> {
        let mut numbers: Vec<i64> =
            match self.call(&["subjects", subject, "versions"], None, None)? {
                Answer::Refused(StatusCode::FORBIDDEN, _) => Vec::new(),
                answer => self.found(answer)?.unwrap_or_default(),
            };
        numbers.sort_unstable();
        let newest = numbers.iter().rev().take(count);
        let versions = newest.filter_map(|&number| self.version(subject, number).transpose());
        versions.collect()
    }

    fn version(&self, subject: &str, number: i64) -> Result<Option<Stored>> {
        let path = ["subjects", subject, "versions", &number.to_string()];
        self.found(self.call(&path, Some(("deleted", "true")), None)?)
    }

    /// Fails unless a registry answers at the address, and takes the credentials.
    pub fn check(&self, subject: Option<&str>) -> Result<()> {
        let path = match subject {
            Some(subject) => vec!["subjects", subject, "versions"],
            None => vec!["subjects"],
        };
        match self.call::<Vec<Json>>(&path, None, None)? {
            Answer::Refused(StatusCode::FORBIDDEN, _) => Ok(()),
            answer => self.found(answer).map(drop),
        }
    }

    /// `schema` after everything that it refers to, or why that cannot be had.
    pub fn documents(&self, schema: Stored) -> Result<Result<Vec<Document>, String>> {
        let mut documents = Vec::new();
        let mut seen = HashSet::new();
        let mut open = vec![("registered.proto".to_owned(), schema)];
        while let Some((name, mut schema)) = open.pop() {
            let Some(reference) = schema.references.as_mut().and_then(VecDeque::pop_front) else {
                documents.push(Document::new(name, schema.schema));
                continue;
            };
            open.push((name, schema));
            let Reference {
                name,
                subject,
                version,
            } = reference;
            if !seen.insert(name.clone()) {
                continue;
            }
            if seen.len() >= MAX_DOCUMENTS {
                return Ok(Err(format!(
                    "it has more than the limit of {MAX_DOCUMENTS} references"
                )));
            }
            match self.version(&subject, version)? {
                Some(referred) => open.push((name, referred)),
                None => {
                    return Ok(Err(format!(
                        "it refers to version {version} of the subject {subject}, which is gone"
                    )));
                }
            }
        }
        Ok(Ok(documents))
    }

    /// The id of the last of `documents` under `subject`. Each of the others has its name for a
    /// subject. With `may_register`, those that the registry lacks are added.
    pub fn identify(
        &self,
        subject: &str,
        language: Language,
        documents: &[Document],
        may_register: bool,
    ) -> Result<u32> {
        let (mut references, mut id) = (HashMap::new(), 0);
        for (place, document) in documents.iter().enumerate() {
            let subject = if place + 1 == documents.len() {
                subject
            } else {
                &document.name
            };
            let imports = document
                .imports
                .iter()
                .filter_map(|name| references.get(name));
            let mut body = json!({"schema": document.text, "references": Vec::<&Reference>::from_iter(imports)});
            if language == Language::Protobuf {
                body["schemaType"] = "PROTOBUF".into();
            }
            let stored = self.find_or_register(subject, &body, may_register)?;
            id = self.id_of(&stored)?;
            let reference = Reference {
                name: document.name.clone(),
                subject: subject.to_owned(),
                version: stored.version.unwrap_or(-1),
            };
            references.insert(document.name.clone(), reference);
        }
        Ok(id)
    }

    pub fn id_of(&self, stored: &Stored) -> Result<u32> {
        stored
            .id
            .ok_or_else(|| self.unavailable("its answer has no id"))
    }

    fn find_or_register(&self, subject: &str, body: &Json, may_register: bool) -> Result<Stored> {
        let owner = &self.owner;
        let post = |path: &[&str]| match self.call::<Json>(path, None, Some(body))? {
            Answer::Refused(StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY, cause) => {
                Err(ConnectorError::Invalid(format!(
                    "{owner}: the schema registry refuses the schema for the subject {subject}: {cause}. \
                     Make the table compatible with the subject's versions, or set another subject"
                )))
            }
            answer => self.found(answer),
        };
        let find = || post(&["subjects", subject]).map(|found| Stored::deserialize(found?).ok());
        match find()? {
            Some(stored) => Ok(stored),
            None if may_register => {
                post(&["subjects", subject, "versions"])?;
                find()?.ok_or_else(|| {
                    self.unavailable("it does not yet list the schema that was registered")
                })
            }
            None => Err(ConnectorError::Invalid(format!(
                "{owner}: the subject {subject} does not have this schema, and autoRegisterSchemas is false. Register it"
            ))),
        }
    }

    fn found<T>(&self, answer: Answer<T>) -> Result<Option<T>> {
        match answer {
            Answer::Found(found) => Ok(Some(found)),
            Answer::Missing => Ok(None),
            Answer::Refused(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), cause) => Err(self.unavailable(format!(
                "it answers {status}: {cause}. Check the credentials, as in 'schema.registry.basic.auth.user.info'"
            ))),
            Answer::Refused(status, cause) => Err(self.unavailable(format!("it answers {status}: {cause}"))),
        }
    }

    /// Tries each address once. With a `body` it is a POST.
    fn call<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: Option<(&str, &str)>,
        body: Option<&Json>,
    ) -> Result<Answer<T>> {
        let urls = &self.settings.urls;
        let (first, mut failure) = (self.preferred.load(Ordering::Relaxed), String::new());
        for place in (first..urls.len()).chain(0..first) {
            let mut url = urls[place].clone();
            if let Ok(mut segments) = url.path_segments_mut() {
                segments.pop_if_empty().extend(path);
            }
            if let Some((name, value)) = query {
                url.query_pairs_mut().append_pair(name, value);
            }
            match self.send(url, body) {
                Ok(answer) => {
                    self.preferred.store(place, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(cause) => failure = cause,
            }
        }
        Err(self.unavailable(failure))
    }

    /// Fails where another address might do better.
    fn send<T: DeserializeOwned>(
        &self,
        url: Url,
        body: Option<&Json>,
    ) -> Result<Answer<T>, String> {
        const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
        let method = if body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        let mut request = self.client().map_err(causes)?.request(method, url);
        request = match &self.settings.credentials {
            Some(Credentials::Basic { user, password }) => request.basic_auth(user, Some(password)),
            Some(Credentials::Bearer(token)) => request.bearer_auth(token),
            None => request,
        };
        if let Some(body) = body {
            request = request
                .header("Content-Type", MEDIA_TYPE)
                .body(body.to_string());
        }
        let response = request.timeout(REQUEST_TIMEOUT).send().map_err(causes)?;
        let (status, mut text) = (response.status(), Vec::new());
        let mut limited = response.take(MAX_ANSWER_BYTES);
        limited
            .read_to_end(&mut text)
            .map_err(|error| error.to_string())?;
        const FOREIGN: &str = "not as a schema registry does. Check 'schema.registry.url'";
        if status.is_success() {
            let found = serde_json::from_slice(&text);
            return found
                .map(Answer::Found)
                .map_err(|_| format!("it answers {FOREIGN}"));
        }
        match serde_json::from_slice::<Complaint>(&text) {
            Ok(complaint) if NOT_FOUND.contains(&complaint.error_code) => Ok(Answer::Missing),
            _ if status == StatusCode::NOT_FOUND || status.is_redirection() => {
                Err(format!("it answers {status}, {FOREIGN}"))
            }
            _ if status.is_server_error() => Err(format!("it answers {status}")),
            Ok(complaint) => Ok(Answer::Refused(
                status,
                complaint.message.chars().take(1000).collect(),
            )),
            Err(_) => Ok(Answer::Refused(status, "no reason given".into())),
        }
    }

    fn client(&self) -> reqwest::Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let Settings {
            urls,
            authorities,
            identity,
            ..
        } = &self.settings;
        let mut builder = Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if let Some(pem) = authorities {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(pem)?);
        } else if urls.iter().all(|url| url.scheme() == "http") {
            // A machine without the system's authorities can still speak plain HTTP.
            builder = builder.tls_certs_only([]);
        }
        if let Some(pem) = identity {
            builder = builder.identity(Identity::from_pem(pem)?);
        }
        let client = builder.build()?;
        Ok(self.client.get_or_init(|| client))
    }

    fn unavailable(&self, cause: impl std::fmt::Display) -> ConnectorError {
        let urls = Vec::from_iter(self.settings.urls.iter().map(Url::as_str)).join(", ");
        ConnectorError::Unavailable(format!(
            "{}: the schema registry at {urls} is not available: {cause}",
            self.owner
        ))
    }
}

/// reqwest's own message is only that a request failed.
fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let all = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
        error.source()
    });
    let cause = all.last().map(ToString::to_string).unwrap_or_default();
    match cause.contains("UnknownIssuer") {
        true => format!(
            "{cause}. Name its authority's certificate in 'schema.registry.ssl.ca.location'"
        ),
        false => cause,
    }
}
