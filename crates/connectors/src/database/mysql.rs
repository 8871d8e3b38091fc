//! A session on MySQL or MariaDB, through mysql_async.

use std::time::Duration;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use bytes::Bytes;
use futures::{StreamExt, stream};
use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::prelude::Queryable;
use mysql_async::{
    ClientIdentity, Column, Conn, DriverError, Error, IoError, OptsBuilder, ServerError, SslOpts,
    Value,
};
use rillway_text::Zone;

use super::address::Address;
use super::dialect::offset_text;
use super::session::*;
use super::tls::{Mode, Tls};
use crate::io::{block_on, runtime};

/// A value that does not fit is an error, where by default it could be cut. A note, as of a
/// rounded fraction, is no warning. A reader may be slow to take its rows.
const SETTINGS: &str = "SET NAMES utf8mb4, autocommit = 1, sql_notes = 0, sql_safe_updates = 0, \
     sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO', \
     max_error_count = 1, net_write_timeout = 3600";

/// Holds a `BIGINT UNSIGNED`, or a `BIT` of several bits.
pub const UNSIGNED_64: DataType = DataType::Decimal128(20, 0);

const BINARY_CHARACTER_SET: u16 = 63;
/// More than the framing of a statement.
const PACKET_OVERHEAD: usize = 64;

pub fn connect(address: &Address) -> Answer<Box<dyn Session>> {
    let plain = OptsBuilder::default()
        .ip_or_hostname(&address.host)
        .tcp_port(address.port)
        .db_name(Some(&address.database))
        .user(Some(&address.user))
        .pass(address.password.as_ref())
        .tcp_keepalive(Some(KEEPALIVE))
        .prefer_socket(false);
    let wanted = plain.clone().ssl_opts(tls_options(&address.tls)?);
    let connection = wait(CONNECT_TIMEOUT, async {
        match Conn::new(wanted).await {
            Err(Error::Driver(DriverError::NoClientSslFlagFromServer))
                if address.tls.mode == Mode::Prefer =>
            {
                Conn::new(plain).await
            }
            connected => connected,
        }
    })?;
    let mut session = MySql {
        connection: Some(connection),
        timeout: address.query_timeout,
        max_statement_bytes: usize::MAX,
    };
    session.execute(&format!(
        "{SETTINGS}, lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}, \
         innodb_lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}"
    ))?;
    let zone = match address.zone {
        Zone::Fixed(seconds) => offset_text(seconds).to_string(),
        Zone::Region(region) => region.name().to_owned(),
    };
    let remedy =
        "serverTimezone must be an offset such as '+08:00', unless the server has its zone tables";
    session
        .execute(&format!("SET time_zone = '{zone}'"))
        .map_err(|fault| match fault.kind {
            FaultKind::Outage => fault,
            _ => fault.within(remedy),
        })?;
    let limit = session
        .rows("SELECT @@max_allowed_packet")?
        .concat()
        .concat();
    session.max_statement_bytes = limit.parse().unwrap_or(usize::MAX) - PACKET_OVERHEAD;
    Ok(Box::new(session))
}

fn tls_options(tls: &Tls) -> Answer<Option<SslOpts>> {
    let options = match tls.mode {
        Mode::Disable => return Ok(None),
        Mode::Prefer | Mode::Require => SslOpts::default().with_danger_accept_invalid_certs(true),
        Mode::VerifyCa | Mode::VerifyFull => {
            let authorities = tls.authorities()?.into_iter();
            SslOpts::default()
                .with_root_certs(authorities.map(|der| der.to_vec().into()).collect())
                .with_disable_built_in_roots(true)
                .with_danger_skip_domain_validation(tls.mode == Mode::VerifyCa)
        }
    };
    let identity = tls.identity()?;
    let identity = identity.map(|[chain, key]| ClientIdentity::new(chain.into(), key.into()));
    Ok(Some(options.with_client_identity(identity)))
}

struct MySql {
    /// Gone after a call that may have left an answer unread.
    connection: Option<Conn>,
    timeout: Duration,
    max_statement_bytes: usize,
}

impl MySql {
    fn call<T>(&mut self, call: impl FnOnce(&mut Conn) -> Answer<T>) -> Answer<T> {
        let closed = || Fault::new(FaultKind::Outage, "the connection is closed");
        let answer = call(self.connection.as_mut().ok_or_else(closed)?);
        if answer
            .as_ref()
            .is_err_and(|fault| fault.kind == FaultKind::Outage)
        {
            self.connection = None;
        }
        answer
    }
}

impl Drop for MySql {
    fn drop(&mut self) {
        // The server logs a warning about a client that leaves without a word.
        if let Some(connection) = self.connection.take() {
            runtime().spawn(within(CONNECT_TIMEOUT, connection.disconnect()));
        }
    }
}

impl Session for MySql {
    fn execute(&mut self, sql: &str) -> Answer<u64> {
        if sql.len() > self.max_statement_bytes {
            let cause = "the row is larger than the server's max_allowed_packet";
            return Err(Fault::new(FaultKind::Value, cause));
        }
        let timeout = self.timeout;
        self.call(|connection| {
            wait(timeout, connection.query_drop(sql))?;
            Ok(connection.affected_rows())
        })
    }

    /// Whatever file the server asks for, it gets `lines`.
    fn load(&mut self, sql: &str, lines: Bytes) -> Answer<()> {
        let timeout = self.timeout;
        let warnings = self.call(|connection| {
            connection
                .set_infile_handler(async { Ok(stream::iter(messages(lines)).map(Ok).boxed()) });
            wait(timeout, connection.query_drop(sql))?;
            Ok(connection.get_warnings())
        })?;
        // A local load skips or mends a bad row in any mode, and only warns.
        match warnings {
            0 => Ok(()),
            _ => Err(Fault::new(
                FaultKind::Value,
                "the load skipped or changed a row",
            )),
        }
    }

    fn describe(&mut self, relation: &str) -> Answer<Vec<FieldRef>> {
        let (sql, timeout) = (format!("SELECT * FROM {relation} LIMIT 0"), self.timeout);
        self.call(|connection| {
            wait(timeout, async {
                let result = connection.query_iter(sql).await?;
                let field =
                    |column: &Column| Field::new(column.name_str(), data_type(column), true).into();
                let fields = result.columns_ref().iter().map(field).collect();
                result.drop_result().await.map(|()| fields)
            })
        })
    }

    fn query(&mut self, sql: &str, take: &mut dyn FnMut(Cells) -> bool) -> Answer<()> {
        let timeout = self.timeout;
        let is_whole = self.call(|connection| {
            block_on(async {
                let mut result = within(timeout, connection.query_iter(sql)).await?;
                let mut cells = Cells::default();
                while let Some(row) = within(timeout, result.next()).await? {
                    let cell = |at| match row.as_ref(at) {
                        Some(Value::Bytes(text)) => Some(&text[..]),
                        _ => None,
                    };
                    if cells
                        .push((0..row.len()).map(cell))
                        .is_some_and(|portion| !take(portion))
                    {
                        return Ok(false);
                    }
                }
                take(cells);
                Ok(true)
            })
        })?;
        if !is_whole {
            self.connection = None;
        }
        Ok(())
    }
}

fn data_type(column: &Column) -> DataType {
    use ColumnType::*;
    let is_unsigned = column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let (length, scale) = (column.column_length(), u32::from(column.decimals()));
    match column.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_BIT if length == 1 => DataType::Boolean,
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_YEAR => DataType::Int32,
        MYSQL_TYPE_LONG if !is_unsigned => DataType::Int32,
        MYSQL_TYPE_LONGLONG if is_unsigned => UNSIGNED_64,
        MYSQL_TYPE_BIT => UNSIGNED_64,
        MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG => DataType::Int64,
        MYSQL_TYPE_FLOAT => DataType::Float32,
        MYSQL_TYPE_DOUBLE => DataType::Float64,
        // The length counts the sign and the point.
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            match length.saturating_sub(u32::from(!is_unsigned) + u32::from(scale > 0)) {
                precision @ 1..=38 if scale <= precision => {
                    DataType::Decimal128(precision as u8, scale as i8)
                }
                _ => DataType::Utf8,
            }
        }
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => DataType::Date32,
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
        }
        MYSQL_TYPE_TIME | MYSQL_TYPE_JSON | MYSQL_TYPE_NULL => DataType::Utf8,
        _ if column.character_set() == BINARY_CHARACTER_SET => DataType::Binary,
        _ => DataType::Utf8,
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Server(error) => Self::new(kind_of(&error), error.message),
            Error::Io(IoError::Io(error)) => Self::of_io(&error),
            Error::Io(IoError::Tls(error)) => Self::of_tls(error),
            Error::Driver(DriverError::NoClientSslFlagFromServer) => {
                Self::of_tls("the server does not offer it")
            }
            Error::Driver(
                error @ (DriverError::ConnectionClosed | DriverError::PacketOutOfOrder),
            ) => Self::new(FaultKind::Outage, error),
            error => Self::refused(error),
        }
    }
}

fn kind_of(error: &ServerError) -> FaultKind {
    match (error.state.get(..2).unwrap_or_default(), error.code) {
        (_, 1146) => FaultKind::NoTable,
        // `local_infile` is off, as MySQL and MariaDB say it, or the table is a view.
        (_, 1148 | 3948 | 4166 | 1288) => FaultKind::NoBulkLoad,
        // Besides bad data, constraints and a trigger's signal: a subquery of several rows, a value
        // that was cut or is of another type or character set, no partition for it, and a failed check.
        ("21" | "22" | "23" | "45", _) | (_, 1265 | 1366 | 1267 | 1270 | 1271 | 1526 | 3819) => {
            FaultKind::Value
        }
        // Besides lost connections and deadlocks: a full disk or table, too many connections, a
        // lock, a read-only server, and a statement or connection that was killed.
        ("08" | "40" | "70", _)
        | (_, 1021 | 1114 | 1040 | 1203 | 1226 | 1205 | 1290 | 1792 | 1836 | 4031) => {
            FaultKind::Outage
        }
        _ => FaultKind::Refused,
    }
}
