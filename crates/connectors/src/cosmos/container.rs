//! Reaches a container, and sorts the service's errors into mistakes and outages.

use std::sync::Arc;
use std::time::Duration;

use azure_data_cosmos::options::{BinaryEncodingOptions, ConnectionPoolOptions};
use azure_data_cosmos::{
    AccountEndpoint, AccountReference, ContainerClient, CosmosClient, CosmosError, CosmosRuntime,
    RoutingStrategy,
};

use super::document::KeyPaths;
use crate::io::block_on;
use crate::{ConnectorError, Options, Result};

/// The SDK would go on trying for minutes.
const PATIENCE: Duration = Duration::from_secs(10);
pub const MADE_AGAIN: &str = "has been deleted and made again";

pub struct Address {
    /// Starts each error.
    name: Arc<str>,
    endpoint: AccountEndpoint,
    key: String,
    database: String,
    container: String,
}

pub struct Container {
    pub name: Arc<str>,
    pub client: ContainerClient,
    pub key_paths: KeyPaths,
    /// Differs for a container that is made again under the same name.
    pub id: Option<String>,
}

impl Address {
    pub fn take(options: &mut Options) -> Result<Self> {
        let expected = "a URL, such as 'https://NAME.documents.azure.com'";
        let endpoint = options.take_with("accountEndpoint", expected, |url| {
            let endpoint: AccountEndpoint = url.parse().ok()?;
            matches!(endpoint.url().scheme(), "http" | "https").then_some(endpoint)
        })?;
        let endpoint = endpoint.ok_or_else(|| options.missing("accountEndpoint"))?;
        let key = options.require("accountKey")?;
        let (database, container) = (options.require("database")?, options.require("container")?);
        let origin = endpoint.url().origin().ascii_serialization();
        let owner = options.owner();
        Ok(Self {
            name: format!("{owner}: container {database}/{container} at {origin}").into(),
            endpoint,
            key,
            database,
            container,
        })
    }

    pub fn open(&self) -> Result<Arc<Container>> {
        within_patience(&self.name, Box::pin(self.connect())).map(Arc::new)
    }

    async fn connect(&self) -> Result<Container> {
        let failed = |error| failure(&self.name, &error);
        let account =
            AccountReference::with_authentication_key(self.endpoint.clone(), self.key.clone());
        let builder = CosmosClient::builder()
            .with_runtime(self.new_runtime().await.map_err(failed)?)
            .with_binary_encoding_options(BinaryEncodingOptions::new().with_enabled(false));
        let regions = RoutingStrategy::PreferredRegions(Vec::new());
        let account = builder.build(account, regions).await.map_err(failed)?;
        let database = account.database_client(self.database.as_str());
        let client = database.container_client(self.container.as_str(), None);
        let client = client.await.map_err(failed)?;
        let properties = client.read(None).await.map_err(failed)?;
        let properties = properties.into_model().map_err(failed)?;
        Ok(Container {
            name: self.name.clone(),
            client,
            key_paths: KeyPaths::new(properties.partition_key.paths()),
            id: properties.system_properties.resource_id,
        })
    }

    /// Never shared: a runtime remembers a name's container, and cannot open one that replaces it.
    async fn new_runtime(&self) -> Result<CosmosRuntime, CosmosError> {
        let mut builder = CosmosRuntime::builder();
        // Without TLS no version is negotiated, and the SDK would take an emulator to speak HTTP/2.
        if self.endpoint.url().scheme() == "http" {
            let pool = ConnectionPoolOptions::builder().with_is_http2_allowed(false);
            builder = builder.with_connection_pool(pool.build()?);
        }
        builder.build().await
    }
}

pub fn within_patience<T>(name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    block_on(async { tokio::time::timeout(PATIENCE, work).await }).unwrap_or_else(|_| {
        Err(ConnectorError::Unavailable(format!(
            "{name} did not answer in {} s; check accountEndpoint",
            PATIENCE.as_secs()
        )))
    })
}

pub fn lost_place(name: &str, cause: &str) -> ConnectorError {
    ConnectorError::Fatal(format!(
        "{name} {cause}; replace the query WITH (reset = true)"
    ))
}

pub fn failure(name: &str, error: &CosmosError) -> ConnectorError {
    let status = error.status();
    let remedy = match u16::from(status.status_code()) {
        401 => "check accountKey",
        403 if !status.is_write_forbidden() => "check the account's firewall, quota and key",
        404 if !status.is_read_session_not_available() => "check database and container",
        400 => "check the table's options",
        _ => return ConnectorError::Unavailable(format!("{name}: {error}")),
    };
    ConnectorError::Invalid(format!("{name}: {error}; {remedy}"))
}
