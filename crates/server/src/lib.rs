//! Flight, Flight SQL and gRPC on one port: thin adapters on the engine.

mod connection;
mod flight;
mod grpc;
mod script;
mod status;
pub mod wire;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use rillway_engine::Engine;
use tokio::net::{TcpListener, lookup_host};

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(60);
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
const MAX_FRAME_BYTES: u32 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot listen on {address}: {cause}; give another HOST:PORT with --listen")]
    Listen { address: String, cause: io::Error },
    #[error(
        "{0} is not a loopback address, and anyone who reaches it could run any SQL; \
         listen on 127.0.0.1, or pass --insecure if the network is trusted"
    )]
    NotLoopback(SocketAddr),
    #[error("the server stopped: {0}")]
    Transport(#[from] tonic::transport::Error),
    #[error("cannot describe the gRPC services: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// A bound port. Clients that connect wait until `serve` is called.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
}

impl Server {
    /// Refuses an address that is not loopback, unless `insecure`.
    pub async fn bind(address: &str, insecure: bool) -> Result<Self, ServeError> {
        let cannot_listen = |cause| ServeError::Listen {
            address: address.to_owned(),
            cause,
        };
        let candidates: Vec<_> = lookup_host(address).await.map_err(cannot_listen)?.collect();
        let is_exposed = |candidate: &&SocketAddr| !candidate.ip().to_canonical().is_loopback();
        if !insecure && let Some(exposed) = candidates.iter().find(is_exposed) {
            return Err(ServeError::NotLoopback(*exposed));
        }
        let listener = TcpListener::bind(&candidates[..])
            .await
            .map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        Ok(Self { listener, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns once `stop` has completed and the calls in progress have ended.
    pub async fn serve(
        self,
        engine: Engine,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let flight = FlightServiceServer::new(flight::Flight)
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
        tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
            .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(4 * STREAM_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .add_service(flight)
            .add_service(rillway)
            .add_service(health_service)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .serve_with_incoming_shutdown(connection::accept(self.listener, engine), stop)
            .await?;
        Ok(())
    }
}
