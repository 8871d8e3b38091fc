//! The rows of some keys, on connections that are kept between calls.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use parking_lot::Mutex;

use super::decode::decode;
use super::{Readable, projected};
use crate::database::DatabaseTable;
use crate::database::session::{Answer, Cells, Fault, FaultKind, Session};
use crate::database::write::{LineWriter, key_filter};
use crate::{Lookup, Options, Result};

const USUAL_CACHE_TTL: Duration = Duration::from_secs(10);
const MAX_RESULT_BYTES: usize = 256 << 20;

pub struct Lookups {
    table: Arc<DatabaseTable>,
    cache_ttl: Duration,
    idle: Mutex<Vec<Reader>>,
}

impl Lookups {
    pub(in crate::database) fn take(
        options: &mut Options,
        table: Arc<DatabaseTable>,
    ) -> Result<Self> {
        Ok(Self {
            table,
            cache_ttl: options
                .take_duration("lookupCacheTtl")?
                .unwrap_or(USUAL_CACHE_TTL),
            idle: Mutex::default(),
        })
    }

    fn read(&self, read: impl Fn(&mut Reader) -> Answer<Vec<Cells>>) -> Result<Vec<Cells>> {
        let table = &*self.table;
        let keep = |reader| self.idle.lock().push(reader);
        // The server may have closed a kept connection, or the table may have changed since.
        let kept = self.idle.lock().pop();
        if let Some(mut reader) = kept
            && let Ok(portions) = read(&mut reader)
        {
            keep(reader);
            return Ok(portions);
        }
        let mut session = table.connect()?;
        let readable = Readable::find(table, &mut *session).map_err(|fault| table.error(fault))?;
        let mut reader = Reader { session, readable };
        let portions = read(&mut reader).map_err(|fault| table.error(fault))?;
        keep(reader);
        Ok(portions)
    }
}

impl Lookup for Lookups {
    fn cache_ttl(&self) -> Duration {
        self.cache_ttl
    }

    fn fetch(&self, projection: &[usize], keys: &[(usize, ArrayRef)]) -> Result<RecordBatch> {
        let table = &*self.table;
        let values: Vec<_> = keys.iter().map(|(_, values)| values.clone()).collect();
        let writer = LineWriter::new(&values, table.dialect, table.address.zone)?;
        let mut text = String::new();
        for row in 0..values.first().map_or(0, |values| values.len()) {
            // No row has a key that the database cannot hold.
            writer.write(row, &mut text).ok();
        }
        let lines: Vec<_> = text.split_terminator('\n').collect();
        let portions = self.read(|reader| {
            let select = reader.readable.select(table, projection);
            if keys.is_empty() {
                return reader.gather(&select);
            }
            let columns: Vec<_> = keys
                .iter()
                .map(|(at, values)| (reader.readable.key(table, *at), values.data_type().clone()))
                .collect();
            let all = Vec::from_iter(0..columns.len());
            reader.find(&lines, &|lines| {
                let filter = key_filter(table.dialect, &columns, &all, lines.iter().copied());
                format!("{select} WHERE {filter}")
            })
        })?;
        let schema = projected(table, projection);
        let mut batches = Vec::new();
        for cells in portions.iter().filter(|cells| cells.rows() > 0) {
            let (batch, mut faults) = decode(table, &schema, cells)?;
            if let Some((_, cause)) = faults.pop_first() {
                return Err(
                    table.invalid(format!("{cause}. Mend the row, or declare another type"))
                );
            }
            batches.push(batch);
        }
        Ok(concat_batches(&schema, &batches)?)
    }
}

struct Reader {
    session: Box<dyn Session>,
    readable: Readable,
}

type Select<'a> = &'a dyn Fn(&[&str]) -> String;

impl Reader {
    fn find(&mut self, keys: &[&str], select: Select) -> Answer<Vec<Cells>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        match self.gather(&select(keys)) {
            Err(fault) if fault.kind == FaultKind::Value => match self.well_formed(keys, select)? {
                valid if valid.len() < keys.len() => self.find(&valid, select),
                _ => Err(fault),
            },
            found => found,
        }
    }

    /// Leaves out the keys that are no value of their columns' types, as 'abc' is no UUID.
    fn well_formed<'k>(&mut self, keys: &[&'k str], select: Select) -> Answer<Vec<&'k str>> {
        match self.session.rows(&(select(keys) + " LIMIT 0")) {
            Ok(_) => Ok(keys.to_vec()),
            Err(fault) if fault.kind != FaultKind::Value => Err(fault),
            // A query that fails whatever its keys are must not pass for one with no match.
            Err(_) if keys.len() == 1 => {
                let whole = format!("SELECT * FROM {} LIMIT 0", self.readable.relation);
                self.session.rows(&whole).map(|_| Vec::new())
            }
            Err(_) => {
                let (front, back) = keys.split_at(keys.len() / 2);
                Ok([
                    self.well_formed(front, select)?,
                    self.well_formed(back, select)?,
                ]
                .concat())
            }
        }
    }

    fn gather(&mut self, sql: &str) -> Answer<Vec<Cells>> {
        let (mut portions, mut bytes) = (Vec::new(), 0);
        self.session.query(sql, &mut |cells| {
            bytes += cells.size();
            portions.push(cells);
            bytes <= MAX_RESULT_BYTES
        })?;
        if bytes > MAX_RESULT_BYTES {
            return Err(Fault::refused(format!(
                "one lookup found more than {} MiB of rows. Join on an equality with a plain \
                 column of the table that few rows share",
                MAX_RESULT_BYTES >> 20
            )));
        }
        Ok(portions)
    }
}
