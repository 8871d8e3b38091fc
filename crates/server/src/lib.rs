//! Flight, Flight SQL, gRPC, metrics and the console on one port: thin adapters on the engine.

mod connection;
mod flight;
mod gate;
mod grpc;
mod script;
mod status;
mod tls;
mod tokens;
mod web;
pub mod wire;
mod workers;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::middleware::from_fn_with_state;
use rillway_engine::Engine;
pub use tls::{Tls, TlsError};
pub use tokens::{BadToken, Tokens};
use tokio::net::{TcpListener, lookup_host};
use tokio::sync::SetOnce;
use tonic::service::Routes;

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(60);
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
const MAX_FRAME_BYTES: u32 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot listen on {address}: {cause}; give another HOST:PORT with --listen")]
    Listen { address: String, cause: io::Error },
    #[error(
        "{address} is not a loopback address, so it needs a token and TLS; add {missing}, \
         listen on 127.0.0.1, or pass --insecure if the network is trusted"
    )]
    Exposed {
        address: SocketAddr,
        missing: &'static str,
    },
    #[error("the server stopped: {0}")]
    Transport(#[from] tonic::transport::Error),
    #[error("cannot describe the gRPC services: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// Who may use the server, and how.
pub struct Security {
    pub tokens: Tokens,
    pub tls: Option<Tls>,
    /// Allows an address that is not loopback without a token and TLS.
    pub insecure: bool,
    /// Names that browsers may know the server by, beside those of its address and certificate.
    pub hosts: Vec<String>,
}

impl Security {
    /// Refuses to listen on `address` if that would leave the server open to the network.
    pub fn check(&self, address: SocketAddr) -> Result<(), ServeError> {
        let missing = match (self.tokens.is_empty(), self.tls.is_none()) {
            _ if address.ip().to_canonical().is_loopback() => return Ok(()),
            (false, false) => return Ok(()),
            (true, false) => "--token",
            (false, true) => "--tls-cert and --tls-key",
            (true, true) => "--token, --tls-cert and --tls-key",
        };
        if !self.insecure {
            return Err(ServeError::Exposed { address, missing });
        }
        tracing::warn!(%address, "open to the network without {missing}");
        Ok(())
    }
}

/// A bound port. Clients that connect wait until `serve` is called.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    security: Security,
}

/// What every request can reach.
struct Shared {
    engine: Arc<SetOnce<Engine>>,
    tokens: Tokens,
    hosts: web::Hosts,
}

impl Server {
    pub async fn bind(address: &str, mut security: Security) -> Result<Self, ServeError> {
        let cannot_listen = |cause| ServeError::Listen {
            address: address.to_owned(),
            cause,
        };
        let candidates: Vec<_> = lookup_host(address).await.map_err(cannot_listen)?.collect();
        for &candidate in &candidates {
            security.check(candidate)?;
        }
        security.hosts.push(address.to_owned());
        let listener = TcpListener::bind(&candidates[..])
            .await
            .map_err(cannot_listen)?;
        Ok(Self {
            address: listener.local_addr().map_err(cannot_listen)?,
            listener,
            security,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers probes at once, and other calls once `engine` is set.
    /// Returns once `stop` has completed and the calls in progress have ended.
    pub async fn serve(
        self,
        engine: Arc<SetOnce<Engine>>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let Security {
            tokens, tls, hosts, ..
        } = self.security;
        let shared = Arc::new(Shared {
            engine,
            tokens,
            hosts: web::Hosts::new(&hosts, tls.clone()),
        });
        let router = (services().await?.into_axum_router())
            .layer(from_fn_with_state(shared.clone(), gate::admit))
            .merge(web::router(shared.clone()));
        tonic::transport::Server::builder()
            .accept_http1(true)
            .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
            .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(4 * STREAM_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .add_routes(router.into())
            .serve_with_incoming_shutdown(connection::accept(self.listener, tls, shared), stop)
            .await?;
        Ok(())
    }
}

async fn services() -> Result<Routes, ServeError> {
    let flight = FlightServiceServer::new(flight::Flight::default())
        .max_decoding_message_size(wire::MAX_MESSAGE_BYTES);
    let rillway =
        grpc::RillwayServer::new(grpc::Grpc).max_decoding_message_size(wire::MAX_MESSAGE_BYTES);
    let (health, health_service) = tonic_health::server::health_reporter();
    health
        .set_serving::<grpc::RillwayServer<grpc::Grpc>>()
        .await;
    health
        .set_serving::<FlightServiceServer<flight::Flight>>()
        .await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(grpc::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(flight)
        .add_service(rillway)
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_insecure_opens_a_plain_server_to_the_network() {
        let allows = |insecure, address: &str| {
            let (tokens, hosts) = Default::default();
            let security = Security {
                tokens,
                tls: None,
                insecure,
                hosts,
            };
            security.check(address.parse().unwrap()).is_ok()
        };
        for loopback in ["127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(allows(false, loopback), "{loopback}");
        }
        for exposed in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert!(
                !allows(false, exposed) && allows(true, exposed),
                "{exposed}"
            );
        }
    }
}
