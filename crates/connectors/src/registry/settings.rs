//! The `schema.registry.*` options, named as Confluent's clients name them.

use std::path::Path;

use reqwest::{Certificate, Identity, Url};

use super::files;
use crate::{Options, PathPolicy, Result};

pub enum Credentials {
    Basic { user: String, password: String },
    Bearer(String),
}

pub struct Settings {
    /// Never with credentials, so errors can show them.
    pub urls: Vec<Url>,
    pub credentials: Option<Credentials>,
    /// In PEM, as is the client's certificate with its key.
    pub authorities: Option<Vec<u8>>,
    pub identity: Option<Vec<u8>>,
}

impl Settings {
    /// `None` if the table names no registry.
    pub fn take(options: &mut Options, paths: &PathPolicy) -> Result<Option<Self>> {
        const URL: &str = "schema.registry.url";
        let expected = "addresses between commas, such as 'https://registry:8081'";
        let Some(urls) = options.take_with(URL, expected, parse_urls)? else {
            let is_for_registry =
                |(name, _): &(String, _)| name.to_lowercase().starts_with("schema.registry.");
            return match options.rest().iter().any(is_for_registry) {
                true => Err(options.missing(URL)),
                false => Ok(None),
            };
        };
        if urls
            .iter()
            .any(|url| !url.username().is_empty() || url.password().is_some())
        {
            return Err(options.invalid(format!(
                "move the user and password from option {URL} to 'schema.registry.basic.auth.user.info'"
            )));
        }
        let settings = Self {
            credentials: take_credentials(options)?,
            authorities: take_pem(options, paths, "ca")?,
            identity: match (
                take_pem(options, paths, "certificate")?,
                take_pem(options, paths, "key")?,
            ) {
                (Some(certificate), Some(key)) => Some([certificate, key].join(&b'\n')),
                (None, None) => None,
                (None, _) => {
                    return Err(options.missing("schema.registry.ssl.certificate.location"));
                }
                (_, None) => return Err(options.missing("schema.registry.ssl.key.location")),
            },
            urls,
        };
        settings
            .check_tls()
            .map_err(|cause| options.invalid(cause))?;
        Ok(Some(settings))
    }

    fn check_tls(&self) -> Result<(), &'static str> {
        let has_files = self.authorities.is_some() || self.identity.is_some();
        if has_files && self.urls.iter().any(|url| url.scheme() != "https") {
            return Err(
                "the options schema.registry.ssl.* need addresses that start with https://",
            );
        }
        if let Some(pem) = &self.authorities
            && !Certificate::from_pem_bundle(pem).is_ok_and(|all| !all.is_empty())
        {
            return Err("the file in schema.registry.ssl.ca.location holds no PEM certificate");
        }
        match self.identity.as_deref().map(Identity::from_pem) {
            Some(Err(_)) => {
                Err("the registry client's certificate and key must be PEM, and not encrypted")
            }
            _ => Ok(()),
        }
    }
}

fn parse_urls(text: &str) -> Option<Vec<Url>> {
    let is_usable = |url: &Url| matches!(url.scheme(), "http" | "https") && url.query().is_none();
    let urls = text
        .split(',')
        .map(|url| Url::parse(url.trim()).ok().filter(is_usable));
    urls.collect()
}

fn take_credentials(options: &mut Options) -> Result<Option<Credentials>> {
    let basic = options.take_with(
        "schema.registry.basic.auth.user.info",
        "'user:password'",
        |text| {
            let (user, password) = text.split_once(':')?;
            Some(Credentials::Basic {
                user: user.to_owned(),
                password: password.to_owned(),
            })
        },
    )?;
    let bearer = options.take("schema.registry.bearer.auth.token");
    if basic.is_some() && bearer.is_some() {
        return Err(options.invalid("the schema registry takes a password or a token; remove one"));
    }
    Ok(basic.or(bearer.map(Credentials::Bearer)))
}

fn take_pem(options: &mut Options, paths: &PathPolicy, kind: &str) -> Result<Option<Vec<u8>>> {
    let name = format!("schema.registry.ssl.{kind}.location");
    let path = options.take(&name);
    let read = |path: String| {
        files::read(paths, Path::new(&path))
            .map_err(|error| options.invalid(format!("option {name}: cannot read {path}: {error}")))
    };
    path.map(read).transpose()
}
