//! Plain HTTP: probes, metrics and the console.

mod api;
mod assets;
mod history;
mod hosts;
mod metrics;
mod sql;

use std::fmt::Display;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use history::History;
pub use hosts::Hosts;
use rillway_sql::MAX_STATEMENT_BYTES;

use crate::Shared;
use crate::connection::Client;

/// The page runs its own files and nothing else, so markup in data could do nothing even if it
/// got into the document.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'";

pub fn router(shared: Arc<Shared>) -> Router {
    let token = || from_fn_with_state(shared.clone(), require_token);
    let console = Router::new()
        .route("/api/queries", get(api::overview))
        .route("/api/query", get(api::query))
        .route("/api/sql", post(sql::run))
        .with_state(History::record(&shared.engine))
        .layer(DefaultBodyLimit::max(MAX_STATEMENT_BYTES))
        .route_layer(token())
        .merge(assets::router())
        .route_layer(from_fn_with_state(shared.clone(), require_own_page));
    let mut metrics = Router::new()
        .route("/metrics", get(metrics::scrape))
        .route_layer(token());
    // A scraper may know the server by any name, and a foreign page has no token to show.
    if shared.tokens.is_empty() {
        metrics = metrics.route_layer(from_fn_with_state(shared.clone(), require_own_page));
    }
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(shared)
        .merge(console)
        .merge(metrics)
        .route_layer(map_response(restrict))
}

async fn readiness(State(shared): State<Arc<Shared>>) -> Response {
    match shared.engine.get() {
        Some(_) => "ready\n".into_response(),
        None => starting(),
    }
}

async fn require_own_page(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Response {
    match (shared.hosts.check_host(&request)).and_then(|()| hosts::check_origin(&request)) {
        Ok(()) => next.run(request).await,
        Err(cause) => refuse(StatusCode::FORBIDDEN, cause),
    }
}

/// Each request gets a new session, since a browser spreads its tabs over shared connections.
async fn require_token(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<Client>,
    mut request: Request,
    next: Next,
) -> Response {
    let access = match shared.tokens.admit(request.headers(), client.address) {
        Ok(access) => access,
        Err(refusal) => {
            let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
            return (challenge, refuse(StatusCode::UNAUTHORIZED, refusal)).into_response();
        }
    };
    let Some(engine) = shared.engine.get() else {
        return starting();
    };
    let session = engine.session().with_access(access);
    request.extensions_mut().insert(session);
    next.run(request).await
}

async fn restrict(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

fn starting() -> Response {
    let cause = "the server is opening its data directory";
    refuse(StatusCode::SERVICE_UNAVAILABLE, cause)
}

fn refuse(status: StatusCode, cause: impl Display) -> Response {
    (status, format!("{cause}\n")).into_response()
}
