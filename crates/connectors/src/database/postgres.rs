//! A session on PostgreSQL, through tokio-postgres.

use std::error::Error as _;
use std::pin::pin;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, Severity};
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Client, Config, Error, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::Address;
use super::dialect::Dialect;
use super::session::*;
use super::tls::Mode;
use crate::io::{block_on, runtime};

/// Fixes the text of values, whatever the server's or the role's defaults are. A commit that a
/// crash could undo would be taken for lost progress.
const SETTINGS: &str = "SET DateStyle = ISO; SET TimeZone = UTC; SET bytea_output = hex; \
     SET extra_float_digits = 3; SET default_transaction_isolation = 'read committed'; \
     SELECT set_config('synchronous_commit', 'on', false) \
     WHERE current_setting('synchronous_commit') = 'off'";

/// How long a closed session has to say goodbye. After that, an unread result is cut off.
const FAREWELL: Duration = Duration::from_millis(200);

pub fn connect(address: &Address) -> Answer<Box<dyn Session>> {
    let mut config = Config::new();
    config
        .host(&address.host)
        .port(address.port)
        .dbname(&address.database)
        .user(&address.user)
        .application_name("rillway")
        .keepalives_idle(KEEPALIVE)
        .keepalives_interval(KEEPALIVE)
        .keepalives_retries(3)
        .ssl_mode(match address.tls.mode {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
    if let Some(password) = &address.password {
        config.password(password);
    }
    let tls = MakeRustlsConnect::new(address.tls.client_config()?);
    let (client, connection) = wait(CONNECT_TIMEOUT, config.connect(tls))?;
    let mut session = Postgres {
        client,
        connection: runtime().spawn(connection).abort_handle(),
        timeout: address.query_timeout,
    };
    let mut settings = format!("{SETTINGS}; SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'");
    if let Some(schemas) = &address.schemas {
        let path = Dialect::Postgres.text_literal(schemas);
        settings += &format!("; SELECT set_config('search_path', {path}, false)");
    }
    session.execute(&settings)?;
    Ok(Box::new(session))
}

struct Postgres {
    client: Client,
    connection: AbortHandle,
    timeout: Duration,
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let connection = self.connection.clone();
        runtime().spawn(async move {
            tokio::time::sleep(FAREWELL).await;
            connection.abort();
        });
    }
}

impl Session for Postgres {
    fn execute(&mut self, sql: &str) -> Answer<u64> {
        match wait(self.timeout, self.client.simple_query(sql))?.last() {
            Some(SimpleQueryMessage::CommandComplete(rows)) => Ok(*rows),
            _ => Ok(0),
        }
    }

    fn load(&mut self, sql: &str, lines: Bytes) -> Answer<()> {
        wait(self.timeout, async {
            let mut copy = pin!(self.client.copy_in(sql).await.map_err(refusal_to_copy)?);
            for message in messages(lines) {
                copy.feed(message).await?;
            }
            copy.finish().await?;
            Ok::<_, Fault>(())
        })
    }

    fn describe(&mut self, relation: &str) -> Answer<Vec<FieldRef>> {
        let sql = format!("SELECT * FROM {relation}");
        let statement = wait(self.timeout, self.client.prepare(&sql))?;
        let fields = statement.columns().iter().map(|column| {
            let data_type = data_type(column.type_(), column.type_modifier());
            Field::new(column.name(), data_type, true).into()
        });
        Ok(fields.collect())
    }

    fn query(&mut self, sql: &str, take: &mut dyn FnMut(Cells) -> bool) -> Answer<()> {
        block_on(async {
            let mut answers = pin!(within(self.timeout, self.client.simple_query_raw(sql)).await?);
            let mut cells = Cells::default();
            while let Some(answer) = within(self.timeout, answers.try_next()).await? {
                if let SimpleQueryMessage::Row(row) = answer
                    && let Some(portion) =
                        cells.push((0..row.len()).map(|at| row.get(at).map(str::as_bytes)))
                    && !take(portion)
                {
                    return Ok(());
                }
            }
            take(cells);
            Ok(())
        })
    }
}

fn data_type(of: &Type, modifier: i32) -> DataType {
    match *of {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 | Type::OID => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        // The modifier is 4 more than the precision and the scale, in 16 bits each.
        Type::NUMERIC => match ((modifier - 4) >> 16, (modifier - 4) & 0xFFFF) {
            (..=0, _) => DataType::Decimal128(38, 18),
            (precision @ ..=38, scale) if scale <= precision => {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            _ => DataType::Utf8,
        },
        Type::BYTEA => DataType::Binary,
        Type::DATE => DataType::Date32,
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
        }
        _ => match of.kind() {
            Kind::Domain(base) => data_type(base, -1),
            Kind::Array(item) if *item != Type::BYTEA => {
                DataType::new_list(data_type(item, modifier), true)
            }
            _ => DataType::Utf8,
        },
    }
}

/// A view, or a table with row-level security, takes no `COPY`.
fn refusal_to_copy(error: Error) -> Fault {
    match error.code().map(|state| state.code()) {
        Some("0A000" | "42809") => Fault::new(FaultKind::NoBulkLoad, Fault::from(error).message),
        _ => error.into(),
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        if let Some(error) = error.as_db_error() {
            let detail = error.detail().map(|detail| format!(". {detail}"));
            let message = error.message().to_owned() + &detail.unwrap_or_default();
            return Self::new(kind_of(error), message.trim_end_matches('.'));
        }
        match error.source() {
            Some(cause) if let Some(cause) = cause.downcast_ref() => Self::of_io(cause),
            Some(cause) if error.to_string().contains("TLS") => Self::of_tls(cause),
            Some(cause) => Self::refused(cause).within(&error),
            None => Self::new(FaultKind::Outage, error),
        }
    }
}

fn kind_of(error: &DbError) -> FaultKind {
    let state = error.code().code();
    match (state.get(..2).unwrap_or_default(), state) {
        (_, "42P01") => FaultKind::NoTable,
        // Besides bad data and constraints: two rows of one key, a check option, an index entry
        // that is too large, and an exception that a trigger raised.
        ("22" | "23", _) | (_, "21000" | "44000" | "54000" | "P0001") => FaultKind::Value,
        // Besides lost connections, deadlocks, shortages and shutdowns: a lock, and a standby.
        ("08" | "40" | "53" | "57" | "58", _) | (_, "55P03" | "25006") => FaultKind::Outage,
        ("25", _) if error.parsed_severity() == Some(Severity::Fatal) => FaultKind::Outage,
        _ => FaultKind::Refused,
    }
}
