//! Whether a connection is encrypted, and what the server must prove.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::session::{Answer, Fault};
use crate::{Options, PathPolicy, Result};

pub const REMEDY: &str = "Name the server's certificate authority in sslrootcert, or lower sslmode: \
     'require' encrypts without checking who answers, and 'disable' does not encrypt";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// PostgreSQL's words, then MySQL's.
const MODES: [(&str, Mode); 10] = [
    ("disable", Mode::Disable),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
    ("DISABLED", Mode::Disable),
    ("PREFERRED", Mode::Prefer),
    ("REQUIRED", Mode::Require),
    ("VERIFY_CA", Mode::VerifyCa),
    ("VERIFY_IDENTITY", Mode::VerifyFull),
];

pub struct Tls {
    pub mode: Mode,
    authorities: Option<PathBuf>,
    /// A client's certificate and its key.
    identity: Option<[PathBuf; 2]>,
    paths: PathPolicy,
}

impl Tls {
    pub fn take(options: &mut Options, host: &str, paths: &PathPolicy) -> Result<Self> {
        let [authorities, certificate, key] =
            ["sslrootcert", "sslcert", "sslkey"].map(|name| options.take(name).map(PathBuf::from));
        if certificate.is_some() != key.is_some() {
            return Err(options.invalid("the options sslcert and sslkey go together"));
        }
        let switch = options.take_bool("ssl")?.or(options.take_bool("useSSL")?);
        let is_loopback = host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let mode = match (options.take_choice("sslmode", &MODES)?, switch) {
            (Some(Mode::Disable), _) | (None, Some(false)) => Mode::Disable,
            (Some(mode), _) if authorities.is_some() => mode.max(Mode::VerifyCa),
            (Some(mode), _) => mode,
            (None, None) if is_loopback && authorities.is_none() => Mode::Prefer,
            (None, _) => Mode::VerifyFull,
        };
        if mode == Mode::Disable && (authorities.is_some() || key.is_some()) {
            return Err(options.invalid("TLS is disabled; remove sslrootcert, sslcert and sslkey"));
        }
        Ok(Self {
            mode,
            authorities,
            identity: certificate.zip(key).map(Into::into),
            paths: paths.clone(),
        })
    }

    /// Files are read for each connection, so renewed ones take effect.
    fn read(&self, path: &Path) -> Answer<Vec<u8>> {
        let read = self.paths.check(path).and_then(std::fs::read);
        read.map_err(|error| Fault::refused(format!("cannot read {}: {error}", path.display())))
    }

    /// Those of `sslrootcert`, or else the system's.
    pub fn authorities(&self) -> Answer<Vec<CertificateDer<'static>>> {
        match &self.authorities {
            Some(path) => certificates(&self.read(path)?, "sslrootcert"),
            None => Ok(rustls_native_certs::load_native_certs().certs),
        }
    }

    /// The client's certificate and key, as PEM.
    pub fn identity(&self) -> Answer<Option<[Vec<u8>; 2]>> {
        let read =
            |[certificate, key]: &[PathBuf; 2]| Ok([self.read(certificate)?, self.read(key)?]);
        self.identity.as_ref().map(read).transpose()
    }

    pub fn client_config(&self) -> Answer<ClientConfig> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let mut chain = None;
        if self.mode >= Mode::VerifyCa {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.authorities()?);
            let builder =
                WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
            let built = builder.build();
            chain = Some(built.map_err(|error| Fault::refused(format!("{error}. {REMEDY}")))?);
        }
        let verifier = Verifier {
            chain,
            checks_name: self.mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Fault::refused)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some([certificate, key]) = self.identity()? else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| Fault::refused("sslkey holds no unencrypted key in PEM form"))?;
        builder
            .with_client_auth_cert(certificates(&certificate, "sslcert")?, key)
            .map_err(|error| Fault::refused(error).within("sslcert and sslkey"))
    }
}

fn certificates(pem: &[u8], option: &str) -> Answer<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| Fault::refused(format!("{option} holds no certificate in PEM form")))
}

/// Checks as much as the mode asks for.
#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(chain) = &self.chain else {
            return Ok(ServerCertVerified::assertion());
        };
        // The name is checked last, so this error means that the chain is sound.
        match chain.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
