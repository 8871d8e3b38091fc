//! The `kafka.*` options, and what every librdkafka client here shares.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, Instant};

use fancy_regex::Regex;
use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Message};
use rdkafka::producer::ProducerContext;
use rdkafka::{ClientConfig, ClientContext};

use super::pool::Identity;
use crate::open::Definition;
use crate::{ConnectorError, Options, Result};

/// How long one request may take.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(6);

/// How long a running source or sink waits for the brokers before it reports an outage.
pub const OUTAGE: Duration = Duration::from_secs(10);

/// librdkafka reports an error that lasts only every 30 s.
const EXPLAINS_FOR: Duration = Duration::from_secs(40);

/// The Java client's names, and librdkafka's for the same.
const TRANSLATED: [(&str, &str); 9] = [
    ("max.request.size", "message.max.bytes"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.truststore.location", "ssl.ca.location"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("request.required.acks", "acks"),
];

const NEEDLESS: [&str; 11] = [
    "kafka.key.deserializer",
    "kafka.value.deserializer",
    "kafka.key.serializer",
    "kafka.value.serializer",
    "kafka.max.poll.records",
    "kafka.buffer.memory",
    "kafka.max.block.ms",
    "kafka.ssl.truststore.type",
    "kafka.ssl.keystore.type",
    "kafka.default.api.timeout.ms",
    "kafka.max.poll.interval.ms",
];

fn names_a_file(key: &str) -> bool {
    [".location", ".file", ".keytab"]
        .iter()
        .any(|end| key.ends_with(end))
}

/// Why an option that librdkafka would take is not for a table to set.
fn reserved(key: &str) -> Option<&'static str> {
    Some(match key.strip_prefix("topic.").unwrap_or(key) {
        "auto.offset.reset" => "use startingOffsets and failOnDataLoss",
        "enable.auto.commit" | "auto.commit.enable" | "enable.partition.eof" => {
            "a query keeps its own offsets"
        }
        "transactional.id" | "delivery.report.only.error" => "each query has its own transactions",
        "metadata.broker.list" => "use kafka.bootstrap.servers",
        "plugin.library.paths"
        | "ssl.engine.location"
        | "ssl.providers"
        | "sasl.kerberos.kinit.cmd" => "it would run code on the server",
        "ssl.truststore.password" => {
            "the trust store must be a PEM file, which `keytool -list -rfc -keystore FILE` prints"
        }
        _ => return None,
    })
}

pub struct ClientSettings {
    owner: String,
    servers: String,
    /// Only ever used to publish progress: partitions are never shared within the group.
    group: Option<String>,
    group_prefix: String,
    given: Vec<(String, String)>,
}

impl ClientSettings {
    pub fn take(definition: &mut Definition) -> Result<Self> {
        definition.take_needless(&NEEDLESS);
        let Definition { spec, options, .. } = definition;
        let servers = options.require("kafka.bootstrap.servers")?;
        let group = options.take("kafka.group.id");
        let group_prefix = options
            .take("groupIdPrefix")
            .unwrap_or_else(|| "rillway".to_owned());
        let mut given = match options.take("kafka.sasl.jaas.config") {
            Some(config) => jaas_credentials(&config).ok_or_else(|| {
                options.invalid(
                    "option kafka.sasl.jaas.config must hold username=\"…\" and password=\"…\"",
                )
            })?,
            None => Vec::new(),
        };
        for (key, value) in options.take_prefixed("kafka.") {
            let translated = TRANSLATED
                .iter()
                .find(|(java, _)| *java == key)
                .map_or(&*key, |(_, native)| native);
            if let Some(reason) = reserved(translated) {
                return Err(options.invalid(format!("option kafka.{key} cannot be set: {reason}")));
            }
            if names_a_file(translated)
                && let Err(error) = spec.paths.check(Path::new(&value))
            {
                return Err(
                    options.invalid(format!("option kafka.{key}: cannot read {value}: {error}"))
                );
            }
            let value = match (translated, value.as_str()) {
                ("ssl.endpoint.identification.algorithm", "") => "none".to_owned(),
                ("sasl.mechanism" | "sasl.mechanisms", _) => value.to_uppercase(),
                _ => value,
            };
            check(options, translated, &value)?;
            given.push((translated.to_owned(), value));
        }
        Ok(Self {
            owner: options.owner().to_owned(),
            servers,
            group,
            group_prefix,
            given,
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.given
            .iter()
            .find(|(given, _)| given == key)
            .map(|(_, value)| value.as_str())
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.trim().parse().ok()
    }

    pub fn has_several_servers(&self) -> bool {
        self.servers.contains(',')
    }

    pub fn group_of(&self, query: &str) -> String {
        let own = || format!("{}-{query}", self.group_prefix);
        self.group.clone().unwrap_or_else(own)
    }

    /// Whether the options call for a password, and leave it to the tables of a connection.
    pub fn lacks_credentials(&self) -> bool {
        let protocol = self.get("security.protocol").unwrap_or_default();
        protocol.to_lowercase().starts_with("sasl") && self.get("sasl.password").is_none()
    }

    /// The same for all tables whose clients would be alike, under `fixed`.
    pub fn identity(&self, fixed: &[(&str, &str)]) -> Identity {
        let mut given = self.given.clone();
        given.sort();
        // A client reads its certificates once, so a renewed one needs another client.
        for (_, path) in given.iter_mut().filter(|(key, _)| names_a_file(key)) {
            let changed = std::fs::metadata(&*path).and_then(|file| file.modified());
            *path = format!("{path} {:?}", changed.ok());
        }
        let own = [("bootstrap.servers", self.servers.as_str())].into_iter();
        let own = own.chain(fixed.iter().copied());
        given.extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
        given
    }

    /// The table's options override `defaults`, and `fixed` overrides them.
    pub fn create<T: FromClientConfigAndContext<Context>>(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<T> {
        let common = [
            ("bootstrap.servers", self.servers.as_str()),
            ("client.id", "rillway"),
            ("retry.backoff.ms", "20"),
            ("reconnect.backoff.max.ms", "1000"),
            ("enable.metrics.push", "false"),
        ];
        let given = self
            .given
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()));
        let mut config = ClientConfig::new();
        for (key, value) in common
            .into_iter()
            .chain(defaults.iter().copied())
            .chain(given)
            .chain(fixed.iter().copied())
        {
            config.set(key, value);
        }
        let client = config.create_with_context(Context::default());
        client.map_err(|error| {
            ConnectorError::Invalid(format!("{}: {}", self.owner, describe(&error)))
        })
    }

    /// `context` may know more than `cause`, which is often only a time-out.
    pub fn unavailable(&self, cause: impl Display, context: &Context) -> ConnectorError {
        let last = context.last_error.lock();
        let detail = (last.as_ref())
            .filter(|(.., time)| time.elapsed() < EXPLAINS_FOR)
            .map(|(_, detail, _)| format!(" ({detail})"))
            .unwrap_or_default();
        ConnectorError::Unavailable(format!(
            "{}: Kafka at {}: {cause}{detail}. Check that the brokers are up, and the table's kafka.* options",
            self.owner, self.servers
        ))
    }
}

fn check(options: &Options, key: &str, value: &str) -> Result<()> {
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(error) => Err(options.invalid(format!(
            "option kafka.{key}: {}. The kafka.* options are librdkafka's",
            describe(&error)
        ))),
    }
}

/// Leaves out an option's value, which may be a secret.
fn describe(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, description, _, _) => description.clone(),
        other => other.to_string(),
    }
}

fn jaas_credentials(config: &str) -> Option<Vec<(String, String)>> {
    let credential = |name| {
        let pattern = Regex::new(&format!(r#"\b{name}\s*=\s*(["'])((?:\\.|[^\\])*?)\1"#)).ok()?;
        let quoted = pattern.captures(config).ok()??.get(2)?.as_str();
        Some((
            format!("sasl.{name}"),
            Regex::new(r"\\(.)")
                .ok()?
                .replace_all(quoted, "$1")
                .into_owned(),
        ))
    };
    ["username", "password"]
        .into_iter()
        .map(credential)
        .collect()
}

pub type Consumer = BaseConsumer<Context>;

/// Hands a client's queued errors and log lines to its context.
pub fn serve_events(consumer: &Consumer) {
    // SAFETY: the client is alive for the length of the call.
    let queued = unsafe {
        rdkafka::bindings::rd_kafka_outq_len(
            rdkafka::consumer::Consumer::client(consumer).native_ptr(),
        )
    };
    (0..queued).for_each(|_| drop(consumer.poll(Duration::ZERO)));
}

#[derive(Default)]
pub struct Context {
    last_error: Mutex<Option<(RDKafkaErrorCode, String, Instant)>>,
    /// The first record that was not delivered: the cause and the topic.
    pub undelivered: Mutex<Option<(KafkaError, String)>>,
}

impl Context {
    pub fn last_error(&self) -> Option<RDKafkaErrorCode> {
        self.last_error.lock().as_ref().map(|(code, ..)| *code)
    }
}

impl ClientContext for Context {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::*;
        let code = error.rdkafka_error_code().unwrap_or(Fail);
        let mut last = self.last_error.lock();
        // A refused login or certificate explains the broken connection that follows it.
        let is_explained = code == BrokerTransportFailure
            && matches!(*last, Some((Authentication | SSL, _, time)) if time.elapsed() < EXPLAINS_FOR);
        if code != AllBrokersDown && !is_explained {
            *last = Some((code, reason.to_owned(), Instant::now()));
        }
    }
}

impl ConsumerContext for Context {}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        if let Err((error, message)) = outcome {
            self.undelivered
                .lock()
                .get_or_insert_with(|| (error.clone(), message.topic().to_owned()));
        }
    }
}
