//! Which server to reach, and how: the `url` and the options that may also be its parameters.

use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rillway_text::Zone;
use url::{Host, Url};

use super::dialect::Dialect;
use super::tls::Tls;
use crate::open::Definition;
use crate::{Options, Result};

/// Parameters of the JDBC drivers that change nothing here.
const NEEDLESS: [&str; 9] = [
    "rewriteBatchedStatements",
    "reWriteBatchedInserts",
    "useUnicode",
    "characterEncoding",
    "allowPublicKeyRetrieval",
    "autoReconnect",
    "useCursorFetch",
    "stringtype",
    "tcpKeepAlive",
];

const USUAL_QUERY_TIMEOUT: Duration = Duration::from_secs(300);
/// Stands for no limit.
const YEAR: Duration = Duration::from_secs(365 * 86_400);

pub struct Address {
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password: Option<String>,
    pub tls: Tls,
    /// PostgreSQL's search path.
    pub schemas: Option<String>,
    /// The zone of the columns that hold a time and no zone.
    pub zone: Zone,
    /// How long a statement may leave us without an answer.
    pub query_timeout: Duration,
}

impl Address {
    pub fn take(definition: &mut Definition, dialect: Dialect) -> Result<Self> {
        let options = &mut definition.options;
        // An error never shows the URL, which may hold a password.
        let (scheme, usual_port) = match dialect {
            Dialect::Postgres => ("postgresql", 5432),
            Dialect::MySql => ("mysql", 3306),
        };
        let text = options.require("url")?;
        let example = format!("jdbc:{scheme}://HOST:{usual_port}/DATABASE");
        let malformed = options.invalid(format!("option url must be like '{example}'"));
        let text = text.trim();
        let url = Url::parse(text.strip_prefix("jdbc:").unwrap_or(text)).ok();
        let Some(url) = url.filter(|url| dialect.has_scheme(url.scheme())) else {
            return Err(malformed);
        };
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string(),
            None => return Err(malformed),
        };
        let database = percent_decoded(url.path().trim_start_matches('/'));
        if database.is_empty() || url.fragment().is_some() {
            return Err(malformed);
        }

        let mut parameters: Vec<_> = url.query_pairs().into_owned().collect();
        let credentials = [
            ("user", url.username()),
            ("password", url.password().unwrap_or("")),
        ];
        let given = credentials.iter().filter(|(_, value)| !value.is_empty());
        parameters.extend(given.map(|(name, value)| (name.to_string(), percent_decoded(value))));
        options.add_defaults(parameters);
        definition.take_needless(&NEEDLESS);

        let Definition { spec, options, .. } = definition;
        let seconds = options.take_with("queryTimeout", "a number of seconds", |text| {
            text.trim().parse::<u32>().ok()
        })?;
        Ok(Self {
            port: url.port().unwrap_or(usual_port),
            database,
            user: options.require("user")?,
            password: options.take("password"),
            tls: Tls::take(options, &host, &spec.paths)?,
            schemas: (dialect == Dialect::Postgres)
                .then(|| options.take("currentSchema"))
                .flatten(),
            zone: take_zone(options)?,
            query_timeout: match seconds {
                None => USUAL_QUERY_TIMEOUT,
                Some(0) => YEAR,
                Some(seconds) => Duration::from_secs(seconds.into()).min(YEAR),
            },
            host,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            host,
            port,
            database,
            ..
        } = self;
        match host.contains(':') {
            true => write!(f, "[{host}]:{port}/{database}"),
            false => write!(f, "{host}:{port}/{database}"),
        }
    }
}

fn take_zone(options: &mut Options) -> Result<Zone> {
    let expected = "a time zone, such as 'Europe/Paris' or '+08:00'";
    let old_name = options.take_with("serverTimezone", expected, Zone::parse)?;
    let new_name = options.take_with("connectionTimeZone", expected, Zone::parse)?;
    Ok(new_name.or(old_name).unwrap_or(Zone::UTC))
}

fn percent_decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
