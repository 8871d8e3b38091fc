//! The flags for tokens and TLS, on the server's side and on a client's.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rillway_engine::Access;
use rillway_server::{Security, Tls, Tokens};

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct ServerSecurity {
    /// A token that gives full access. With any token, every client must show one
    #[arg(long, env = "RILLWAY_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file of such tokens, one a line
    #[arg(long, value_name = "FILE", env = "RILLWAY_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// A token that gives read-only access
    #[arg(
        long,
        value_name = "TOKEN",
        env = "RILLWAY_READ_TOKEN",
        hide_env_values = true
    )]
    read_token: Option<String>,
    /// A file of such tokens, one a line
    #[arg(long, value_name = "FILE", env = "RILLWAY_READ_TOKEN_FILE")]
    read_token_file: Option<PathBuf>,
    /// Serve only TLS, with this PEM certificate chain
    #[arg(
        long,
        value_name = "FILE",
        env = "RILLWAY_TLS_CERT",
        requires = "tls_key"
    )]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(
        long,
        value_name = "FILE",
        env = "RILLWAY_TLS_KEY",
        requires = "tls_cert"
    )]
    tls_key: Option<PathBuf>,
    /// Allow an address that is not loopback without a token and TLS
    #[arg(long, env = "RILLWAY_INSECURE", value_parser = clap::builder::BoolishValueParser::new())]
    insecure: bool,
    /// A name that browsers may open the console by; repeat for more
    #[arg(
        long,
        value_name = "NAME",
        env = "RILLWAY_ALLOW_HOST",
        value_delimiter = ','
    )]
    allow_host: Vec<String>,
}

impl ServerSecurity {
    pub fn load(&self) -> Result<Security> {
        let mut tokens = Tokens::default();
        for (flag, access, token, file) in [
            ("--token", Access::Full, &self.token, &self.token_file),
            (
                "--read-token",
                Access::ReadOnly,
                &self.read_token,
                &self.read_token_file,
            ),
        ] {
            let filed = file.as_deref().map(read_tokens).transpose()?;
            for token in token.iter().chain(filed.iter().flatten()) {
                (tokens.add(token, access)).with_context(|| format!("cannot use {flag}"))?;
            }
        }
        let files = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        Ok(Security {
            tokens,
            tls: files
                .map(|(chain, key)| Tls::load(chain, key))
                .transpose()?,
            insecure: self.insecure,
            hosts: self.allow_host.clone(),
        })
    }

    /// The files that SQL must not read.
    pub fn private_files(&self) -> impl Iterator<Item = PathBuf> {
        let files = [&self.token_file, &self.read_token_file, &self.tls_key];
        files.into_iter().flatten().cloned()
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct Credentials {
    /// The token to show to the server
    #[arg(long, env = "RILLWAY_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file whose first line is the token, unless one is given
    #[arg(long, value_name = "FILE", env = "RILLWAY_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust the system's authorities. An address grpc+tls://HOST:PORT does the same
    #[arg(long, env = "RILLWAY_TLS", value_parser = clap::builder::BoolishValueParser::new())]
    pub tls: bool,
    /// Use TLS, and trust only the certificates in this PEM file
    #[arg(long, value_name = "FILE", env = "RILLWAY_TLS_CA")]
    pub tls_ca: Option<PathBuf>,
}

impl Credentials {
    pub fn token(&self) -> Result<Option<String>> {
        match (&self.token, &self.token_file) {
            (Some(token), _) if !token.is_empty() => Ok(Some(token.clone())),
            (_, Some(file)) => Ok(read_tokens(file)?.into_iter().next()),
            _ => Ok(None),
        }
    }
}

fn read_tokens(file: &Path) -> Result<Vec<String>> {
    let text = std::fs::read_to_string(file)
        .with_context(|| format!("cannot read the token file {}", file.display()))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let tokens: Vec<_> = lines
        .filter(|line| !line.is_empty())
        .map(str::to_owned)
        .collect();
    ensure!(
        !tokens.is_empty(),
        "the token file {} is empty",
        file.display()
    );
    Ok(tokens)
}
