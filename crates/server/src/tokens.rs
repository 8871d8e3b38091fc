//! The tokens that clients must show, and how a request carries one.

use std::net::SocketAddr;

use axum::http::{HeaderMap, header};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use rillway_engine::{Access, keep_secret};
use subtle::ConstantTimeEq;

/// With none, every client has full access.
#[derive(Default)]
pub struct Tokens(Vec<(String, Access)>);

#[derive(Debug, thiserror::Error)]
pub enum BadToken {
    #[error("a token must be one or more printable ASCII characters, with no spaces")]
    Malformed,
    #[error("the same token is given as both full and read-only; use two different ones")]
    Ambiguous,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(
        "this server needs a token; set RILLWAY_TOKEN, send the header \
         \"authorization: Bearer TOKEN\", or give the token as the password"
    )]
    Missing,
    #[error("the token is wrong; use one that the server was started with")]
    Wrong,
}

impl Tokens {
    pub fn add(&mut self, token: &str, access: Access) -> Result<(), BadToken> {
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(BadToken::Malformed);
        }
        if self.find(token).is_some_and(|known| known != access) {
            return Err(BadToken::Ambiguous);
        }
        keep_secret(token);
        self.0.push((token.to_owned(), access));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn admit(&self, headers: &HeaderMap, peer: SocketAddr) -> Result<Access, Refusal> {
        self.admit_token(presented(headers).as_deref(), peer)
    }

    pub(crate) fn admit_token(
        &self,
        token: Option<&str>,
        peer: SocketAddr,
    ) -> Result<Access, Refusal> {
        if self.is_empty() {
            return Ok(Access::Full);
        }
        self.find(token.ok_or(Refusal::Missing)?).ok_or_else(|| {
            tracing::warn!(%peer, "refused a wrong token");
            Refusal::Wrong
        })
    }

    fn find(&self, given: &str) -> Option<Access> {
        let matches = |token: &str| bool::from(token.as_bytes().ct_eq(given.as_bytes()));
        let found = self.0.iter().find(|(token, _)| matches(token));
        found.map(|&(_, access)| access)
    }
}

/// A bearer token, or the password of basic credentials, whoever the user is.
pub(crate) fn presented(headers: &HeaderMap) -> Option<String> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, credentials) = value.trim().split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().to_owned()),
        "basic" => {
            // JDBC pads its base64, and ADBC does not.
            let pair = STANDARD_NO_PAD.decode(credentials.trim().trim_end_matches('='));
            let pair = String::from_utf8(pair.ok()?).ok()?;
            Some(pair.split_once(':')?.1.to_owned())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_comes_as_a_bearer_or_as_a_password() {
        let mut tokens = Tokens::default();
        tokens.add("a:b1", Access::ReadOnly).unwrap();
        let admit = |value: &str| {
            let headers = HeaderMap::from_iter([(header::AUTHORIZATION, value.parse().unwrap())]);
            tokens.admit(&headers, ([127, 0, 0, 1], 1).into())
        };
        for right in ["bearer a:b1", "Basic bWU6YTpiMQ==", "Basic bWU6YTpiMQ"] {
            assert_eq!(admit(right), Ok(Access::ReadOnly), "{right}");
        }
        assert_eq!(admit("Bearer a:b"), Err(Refusal::Wrong));
        for malformed in ["a:b1", "Bearer ", "Basic !", "Digest a:b1"] {
            assert_eq!(admit(malformed), Err(Refusal::Missing), "{malformed}");
        }
    }
}
