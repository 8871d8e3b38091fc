//! A request's SQL: one statement or several, of which the last gives the result.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use rillway_engine::{Error, Event, Response, Session};
use rillway_sql::{Emit, Piece, Statement, Trigger, parse_at, split};
use tonic::Status;

use crate::status::{self, call};

pub struct Script<'a> {
    session: &'a Session,
    leading: Vec<Piece<'a>>,
    last: Piece<'a>,
}

impl<'a> Script<'a> {
    /// Several statements are all parsed first, so that a typing mistake changes nothing.
    pub fn new(session: &'a Session, sql: &'a str) -> Result<Self, Status> {
        session.check_size(sql).map_err(status::from_engine)?;
        let mut leading = split(sql);
        let last = leading
            .pop()
            .ok_or_else(|| status::invalid("the request holds no statement"))?;
        for piece in &leading {
            if is_endless(&parse(piece)?) {
                return Err(status::invalid(format!(
                    "line {}, column {}: this statement streams, so nothing after it would run; put it last",
                    piece.line, piece.column
                )));
            }
        }
        if !leading.is_empty() {
            parse(&last)?;
        }
        Ok(Self {
            session,
            leading,
            last,
        })
    }

    pub fn last(&self) -> &'a str {
        self.last.text
    }

    pub fn is_single(&self) -> bool {
        self.leading.is_empty()
    }

    /// Refuses a last statement that would never end, with `remedy`.
    pub fn require_end(self, remedy: &str) -> Result<Self, Status> {
        match is_endless(&parse(&self.last)?) {
            true => Err(status::invalid(format!(
                "this statement streams without end; {remedy}"
            ))),
            false => Ok(self),
        }
    }

    /// Runs all but the last statement, and gives their notices.
    pub async fn run_leading(&mut self) -> Result<Vec<String>, Status> {
        let mut notices = Vec::new();
        for piece in std::mem::take(&mut self.leading) {
            let mut events = call(placed(piece, self.session.execute(piece.text)))
                .await?
                .events;
            while let Some(event) = call(events.try_next()).await? {
                if let Event::Notice(notice) = event {
                    notices.push(notice);
                }
            }
        }
        Ok(notices)
    }

    pub async fn describe_last(&self) -> Result<SchemaRef, Status> {
        call(placed(self.last, self.session.describe(self.last.text))).await
    }

    pub async fn run(mut self) -> Result<Response, Status> {
        let notices = self.run_leading().await?;
        let mut response = call(placed(self.last, self.session.execute(self.last.text))).await?;
        let notices = stream::iter(notices).map(|notice| Ok(Event::Notice(notice)));
        response.events = notices.chain(response.events).boxed();
        Ok(response)
    }

    /// Runs to the end, and gives the last statement's tag.
    pub async fn complete(self) -> Result<Option<String>, Status> {
        let mut response = self.run().await?;
        while call(response.events.try_next()).await?.is_some() {}
        Ok(response.tag)
    }

    pub async fn rows(self) -> Result<Vec<RecordBatch>, Status> {
        let rows = self
            .run()
            .await?
            .events
            .try_filter_map(async |event| match event {
                Event::Rows(rows) => Ok(Some(rows)),
                _ => Ok(None),
            });
        call(rows.try_collect()).await
    }
}

fn parse(piece: &Piece) -> Result<Statement, Status> {
    parse_at(piece.text, piece.line, piece.column)
        .map_err(|error| status::from_engine(error.into()))
}

fn is_endless(statement: &Statement) -> bool {
    match statement {
        Statement::Select {
            emit: Some(Emit { trigger, .. }),
            ..
        } => {
            matches!(trigger, Trigger::Continuous | Trigger::Every(_))
        }
        Statement::Subscribe { .. } => true,
        _ => false,
    }
}

async fn placed<T>(
    piece: Piece<'_>,
    future: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    future.await.map_err(|mut error| {
        error.message = piece.relocate(&error.message);
        error
    })
}
