//! The server's certificate.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::client::verify_server_name;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use tokio_rustls::TlsAcceptor;

#[derive(Clone)]
pub struct Tls {
    pub(crate) acceptor: TlsAcceptor,
    certificate: CertificateDer<'static>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {flag} {}: {cause}", path.display())]
pub struct TlsError {
    flag: &'static str,
    path: PathBuf,
    cause: String,
}

impl Tls {
    /// Both files are PEM. The chain starts with the server's own certificate.
    pub fn load(chain_file: &Path, key_file: &Path) -> Result<Self, TlsError> {
        let bad = |flag, path: &Path, cause: &dyn Display| TlsError {
            flag,
            path: path.to_owned(),
            cause: cause.to_string(),
        };
        let bad_chain = |cause: &dyn Display| bad("--tls-cert", chain_file, cause);
        let bad_key = |cause: &dyn Display| bad("--tls-key", key_file, cause);

        let pem = std::fs::read(chain_file).map_err(|error| bad_chain(&error))?;
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem).collect();
        let chain = chain.unwrap_or_default();
        let certificate = (chain.first().cloned())
            .filter(|certificate| ParsedCertificate::try_from(certificate).is_ok())
            .ok_or_else(|| bad_chain(&"it holds no X.509 version 3 certificate in PEM"))?;
        let pem = std::fs::read(key_file).map_err(|error| bad_key(&error))?;
        let key = PrivateKeyDer::from_pem_slice(&pem)
            .map_err(|_| bad_key(&"it holds no unencrypted private key in PEM"))?;

        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => {
                    bad_key(&"it is not the key of the first certificate in --tls-cert")
                }
                other => bad_key(&other),
            })?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self {
            acceptor: Arc::new(config).into(),
            certificate,
        })
    }

    /// Whether the certificate is for `host`.
    pub(crate) fn names(&self, host: &str) -> bool {
        let parsed = ParsedCertificate::try_from(&self.certificate).ok();
        (parsed.zip(ServerName::try_from(host).ok()))
            .is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
    }
}
