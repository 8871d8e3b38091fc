//! Stands before every Flight and gRPC call: checks its token, and gives it a session.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tonic::Status;

use crate::Shared;
use crate::connection::Client;
use crate::tokens::presented;

const HANDSHAKE: &str = "/arrow.flight.protocol.FlightService/Handshake";
const HEALTH: &str = "/grpc.health.v1.Health/";

pub async fn admit(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<Client>,
    mut request: Request,
    next: Next,
) -> Response {
    if !is_grpc(&request) {
        let text = "there is no such page; the console is at /\n";
        return (StatusCode::NOT_FOUND, text).into_response();
    }
    let engine = shared.engine.wait().await;
    let path = request.uri().path();
    if path.starts_with(HEALTH) {
        return next.run(request).await;
    }
    let access = match shared.tokens.admit(request.headers(), client.address) {
        Ok(access) => access,
        Err(refusal) => return Status::unauthenticated(refusal.to_string()).into_http(),
    };
    let bearer = (path == HANDSHAKE).then(|| bearer(&shared, &request));
    let session = client.session(engine).with_access(access);
    request.extensions_mut().insert(session);
    let mut response = next.run(request).await;
    if let Some(bearer) = bearer.flatten() {
        response.headers_mut().insert(header::AUTHORIZATION, bearer);
    }
    response
}

/// tonic would take any POST for a call, even one that a foreign page made a browser send.
fn is_grpc(request: &Request) -> bool {
    let headers = request.headers();
    let content_type = headers.get(header::CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
        && !headers.contains_key(header::ORIGIN)
}

/// What a driver that gave a password sends from then on. It expects one from any server.
fn bearer(shared: &Shared, request: &Request) -> Option<HeaderValue> {
    let token = presented(request.headers()).filter(|_| !shared.tokens.is_empty());
    let token = token.as_deref().unwrap_or("anonymous");
    let mut value = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}
