//! Serves the Cosmos DB SDK's in-memory emulator on a free port of loopback, and prints its URL.
//!
//! The paths under `/test` are not the service's. They split and throttle.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use azure_core::http::Url;
use azure_data_cosmos_driver::in_memory_emulator::{
    InMemoryEmulatorHttpClient, VirtualAccountConfig, VirtualRegion,
};
use tokio::net::TcpListener;

/// How long a partition refuses requests while it is split.
const LOCKED: Duration = Duration::from_millis(50);

struct Service {
    endpoint: Url,
    emulator: InMemoryEmulatorHttpClient,
    /// How many more requests for documents get 429. The emulator itself throttles only writes.
    to_throttle: AtomicU32,
    throttled: AtomicU32,
}

type Shared = State<Arc<Service>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let endpoint = Url::parse(&format!("http://{}/", listener.local_addr()?))?;
    let region = VirtualRegion::new("West Europe", endpoint.clone());
    let account = VirtualAccountConfig::new(vec![region])?.with_throttling_enabled(true);
    println!("{endpoint}");
    let service = Service {
        endpoint,
        emulator: InMemoryEmulatorHttpClient::try_new(account)?,
        to_throttle: AtomicU32::new(0),
        throttled: AtomicU32::new(0),
    };
    let routes = Router::new()
        .route("/test/split/{database}/{container}/{range}", post(split))
        .route("/test/throttle/{requests}", post(throttle))
        .route("/test/throttled", get(throttled))
        .fallback(emulate)
        .with_state(Arc::new(service));
    Ok(axum::serve(listener, routes).await?)
}

async fn split(
    State(service): Shared,
    Path((database, container, range)): Path<(String, String, u32)>,
) -> Result<(), Failure> {
    let store = service.emulator.store();
    let middle = store.midpoint_split_epk(&database, &container, range)?;
    store
        .split_partition_and_wait(&database, &container, range, middle, LOCKED)
        .await?;
    Ok(())
}

async fn throttle(State(service): Shared, Path(requests): Path<u32>) {
    service.to_throttle.store(requests, Relaxed);
}

async fn throttled(State(service): Shared) -> String {
    service.throttled.load(Relaxed).to_string()
}

async fn emulate(State(service): Shared, request: Request) -> Result<Response, Failure> {
    let is_for_documents = request.uri().path().split('/').nth(5) == Some("docs");
    let response = if is_for_documents && service.to_throttle.load(Relaxed) > 0 {
        service.to_throttle.fetch_sub(1, Relaxed);
        let headers = [("x-ms-retry-after-ms", "20"), ("x-ms-substatus", "3200")];
        (StatusCode::TOO_MANY_REQUESTS, headers).into_response()
    } else {
        forward(&service, request).await?
    };
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        service.throttled.fetch_add(1, Relaxed);
    }
    Ok(response)
}

async fn forward(service: &Service, request: Request) -> anyhow::Result<Response> {
    let (head, body) = request.into_parts();
    let url = service.endpoint.join(&head.uri.to_string())?;
    let mut request = azure_core::http::Request::new(url, head.method.as_str().parse()?);
    for (name, value) in &head.headers {
        request.insert_header(name.to_string(), value.to_str()?.to_owned());
    }
    request.set_body(to_bytes(body, usize::MAX).await?);

    let answer = service.emulator.execute_request(&request).await?;
    let (status, headers, body) = answer.deconstruct();
    let mut response = Response::builder().status(u16::from(status));
    for (name, value) in headers.iter() {
        response = response.header(name.as_str(), value.as_str());
    }
    Ok(response.body(Body::from(body.collect().await?))?)
}

struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::INTERNAL_SERVER_ERROR, self.0.to_string()).into_response()
    }
}
