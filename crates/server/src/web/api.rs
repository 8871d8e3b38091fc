//! What the console shows of the queries, as JSON.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use rillway_engine::{Access, QueryDetail, QueryReport, Session, WorkerReport};
use serde::{Deserialize, Serialize};

use super::history::{History, KEPT_SAMPLES, Sample, now_seconds};
use super::refuse;

/// How much of each query's history the list shows.
const LISTED_SAMPLES: usize = 60;

#[derive(Serialize)]
pub struct Overview {
    version: &'static str,
    read_only: bool,
    /// The browser's clock may differ.
    now: f64,
    open_streams: usize,
    queries: Vec<Charted>,
    workers: Vec<WorkerReport>,
}

#[derive(Serialize)]
struct Charted {
    #[serde(flatten)]
    report: QueryReport,
    history: Vec<Sample>,
}

#[derive(Serialize)]
struct Inspected {
    now: f64,
    #[serde(flatten)]
    charted: Charted,
    #[serde(flatten)]
    detail: QueryDetail,
}

#[derive(Deserialize)]
pub struct Named {
    name: String,
}

pub async fn overview(
    State(history): State<History>,
    Extension(session): Extension<Session>,
) -> Json<Overview> {
    let queries = session.queries().into_iter().map(|report| Charted {
        history: history.latest(&report.name, LISTED_SAMPLES),
        report,
    });
    Json(Overview {
        version: env!("CARGO_PKG_VERSION"),
        read_only: session.access() == Access::ReadOnly,
        now: now_seconds(),
        open_streams: session.open_streams(),
        queries: queries.collect(),
        workers: session.workers(),
    })
}

pub async fn query(
    State(history): State<History>,
    Extension(session): Extension<Session>,
    Query(Named { name }): Query<Named>,
) -> Response {
    match session.inspect(&name) {
        Ok((report, detail)) => {
            let history = history.latest(&name, KEPT_SAMPLES);
            Json(Inspected {
                now: now_seconds(),
                charted: Charted { report, history },
                detail,
            })
            .into_response()
        }
        Err(error) => refuse(StatusCode::NOT_FOUND, error),
    }
}
