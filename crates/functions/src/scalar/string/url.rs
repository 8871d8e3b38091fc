//! The parts of a URL, as `java.net.URI` finds them: by RFC 2396, and with nothing normalized.

use std::net::Ipv6Addr;

use crate::scalar::prelude::*;

/// What each part may hold, besides letters, digits, `MARKS`, escapes and text that is not ASCII.
const IN_USER_INFO: &str = ";:&=+$,";
const IN_AUTHORITY: &str = ";:&=+$,@";
const IN_PATH: &str = ";:&=+$,@/";
const IN_QUERY: &str = ";:&=+$,@/?[]";
const MARKS: &str = "-_.!~*'()";

pub fn parse_url(c: Call) -> Result<Expr> {
    let lenient = c.name == "try_parse_url";
    c.taking(&[STRING])?.returning(STRING, move |a| {
        let (text, part) = (a.text(0), a.text(1));
        let key = (a.len() > 2).then(|| a.text(2));
        a.slices(|row| {
            if key.is_some() && &part[row] != "QUERY" {
                return Ok(None);
            }
            match (Url::parse(&text[row]), &key) {
                (Some(url), Some(key)) => Ok(url.parameter(&key[row])),
                (Some(url), None) => Ok(url.part(&part[row])),
                (None, _) if lenient => Ok(None),
                (None, _) => Err(failure!(
                    "'{}' is not a valid URL; correct the value, or use try_parse_url to get NULL instead",
                    excerpt(&text[row])
                )),
            }
        })
    })
}

#[derive(Default)]
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    user_info: Option<&'a str>,
    host: Option<&'a str>,
    /// The path with its query.
    file: Option<&'a str>,
    path: Option<&'a str>,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Option<Url<'a>> {
        let mut url = Url::default();
        let (mut rest, fragment) = split(text, '#');
        url.fragment = fragment;
        if !fragment.is_none_or(|fragment| holds_only(fragment, IN_QUERY)) {
            return None;
        }
        if let Some(end) = rest.find([':', '/', '?'])
            && let Some(after) = rest[end..].strip_prefix(':')
        {
            url.scheme = Some(&rest[..end]);
            if !is_scheme(&rest[..end]) {
                return None;
            }
            // As in `mailto:a@example.com`, which has no further parts.
            if !after.starts_with('/') {
                return (!after.is_empty() && holds_only(after, IN_QUERY)).then_some(url);
            }
            rest = after;
        }
        if let Some(after) = rest.strip_prefix("//") {
            let (authority, file) = after.split_at(after.find(['/', '?']).unwrap_or(after.len()));
            if !authority.is_empty() {
                url.authority = Some(authority);
                match server(authority) {
                    Some((user_info, host)) => (url.user_info, url.host) = (user_info, Some(host)),
                    None if holds_only(authority, IN_AUTHORITY) => {}
                    None => return None,
                }
            } else if file.is_empty() && fragment.is_none() {
                return None;
            }
            rest = file;
        }
        let (path, query) = split(rest, '?');
        (url.file, url.path, url.query) = (Some(rest), Some(path), query);
        (holds_only(path, IN_PATH) && query.is_none_or(|query| holds_only(query, IN_QUERY)))
            .then_some(url)
    }

    fn part(&self, name: &str) -> Option<&'a str> {
        match name {
            "PROTOCOL" => self.scheme,
            "AUTHORITY" => self.authority,
            "USERINFO" => self.user_info,
            "HOST" => self.host,
            "FILE" => self.file,
            "PATH" => self.path,
            "QUERY" => self.query,
            "REF" => self.fragment,
            _ => None,
        }
    }

    fn parameter(&self, key: &str) -> Option<&'a str> {
        self.query?
            .split('&')
            .find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }
}

fn split(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}

fn holds_only(text: &str, punctuation: &str) -> bool {
    text.char_indices().all(|(at, character)| match character {
        _ if character.is_ascii_alphanumeric() => true,
        '%' => text
            .as_bytes()
            .get(at + 1..at + 3)
            .is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)),
        _ if character.is_ascii() => MARKS.contains(character) || punctuation.contains(character),
        _ => !character.is_whitespace() && !character.is_control(),
    })
}

fn is_word(text: &str, punctuation: &[u8]) -> bool {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || punctuation.contains(&byte);
    !text.is_empty() && text.bytes().all(fits)
}

fn starts_with_letter(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
}

fn is_scheme(text: &str) -> bool {
    starts_with_letter(text) && is_word(text, b"+-.")
}

/// Whether it is nothing but digits, and fits in a `T`.
fn is_number<T: std::str::FromStr>(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit()) && text.parse::<T>().is_ok()
}

/// The user and the host of an authority that has the form `[user@]host[:port]`.
fn server(authority: &str) -> Option<(Option<&str>, &str)> {
    let (user_info, address) = match authority.split_once('@') {
        Some((user_info, address)) => (Some(user_info), address),
        None => (None, authority),
    };
    let (end, is_host) = match address.strip_prefix('[') {
        Some(inner) => {
            let length = inner.find(']')?;
            let (ip, scope) = split(&inner[..length], '%');
            let scoped_well = scope.is_none_or(|scope| is_word(scope, b"_."));
            (length + 2, scoped_well && ip.parse::<Ipv6Addr>().is_ok())
        }
        None => {
            let host = split(address, ':').0;
            (host.len(), is_host_name(host) || is_ipv4(host))
        }
    };
    let (host, port) = address.split_at(end);
    let is_port = matches!(port, "" | ":") || port.strip_prefix(':').is_some_and(is_number::<i32>);
    let is_user = user_info.is_none_or(|user_info| holds_only(user_info, IN_USER_INFO));
    (is_user && is_host && is_port).then_some((user_info, host))
}

fn is_ipv4(host: &str) -> bool {
    host.split('.').count() == 4 && host.split('.').all(is_number::<u8>)
}

fn is_host_name(host: &str) -> bool {
    let labels = host.strip_suffix('.').unwrap_or(host);
    let is_label =
        |label: &str| is_word(label, b"-") && !label.starts_with('-') && !label.ends_with('-');
    labels.split('.').all(is_label)
        && labels
            .rsplit_once('.')
            .is_none_or(|(_, last)| starts_with_letter(last))
}
