//! Tells the console's own requests from those that a foreign page makes a browser send.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header;
use axum::http::uri::Authority;

use crate::Tls;

pub struct Hosts {
    /// In lower case, without ports.
    names: Vec<String>,
    tls: Option<Tls>,
}

impl Hosts {
    pub fn new(names: &[String], tls: Option<Tls>) -> Self {
        let names = names.iter().filter_map(|name| host_of(name));
        Self {
            names: names.chain(["localhost".to_owned()]).collect(),
            tls,
        }
    }

    /// A foreign site can point its own name at this server, but cannot be served from an address
    /// of it. So any address passes, and only known names.
    pub fn check_host(&self, request: &Request) -> Result<(), String> {
        let host = authority(request).and_then(host_of).unwrap_or_default();
        let is_known = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.names.contains(&host)
            || self.tls.as_ref().is_some_and(|tls| tls.names(&host));
        is_known.then_some(()).ok_or_else(|| {
            format!(
                "this server is not known as \"{host}\"; start it with --allow-host for that name"
            )
        })
    }
}

/// The scheme is left out of the comparison, because a proxy may have taken TLS off.
pub fn check_origin(request: &Request) -> Result<(), String> {
    let Some(origin) = request.headers().get(header::ORIGIN) else {
        return Ok(());
    };
    let page = origin.to_str().ok().and_then(|text| text.split_once("://"));
    let is_own = (page.zip(authority(request)))
        .is_some_and(|((_, page), server)| page.eq_ignore_ascii_case(server));
    is_own.then_some(()).ok_or_else(|| {
        "a page of another origin made this request; only the server's own console may".to_owned()
    })
}

/// HTTP/2 has it in the URI, and HTTP/1 in a header.
fn authority(request: &Request) -> Option<&str> {
    let header = || request.headers().get(header::HOST)?.to_str().ok();
    (request.uri().authority().map(Authority::as_str)).or_else(header)
}

fn host_of(authority: &str) -> Option<String> {
    let authority: Authority = authority.parse().ok()?;
    Some(authority.host().trim_end_matches('.').to_ascii_lowercase())
}
