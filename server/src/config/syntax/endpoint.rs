//! The addresses and names of a group's members.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, io};

use super::Syntax;

/// A host and a port. Members are told apart by its text, which has one form.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// A name in lower case, or an IP address.
    pub host: String,
    /// Never 0.
    pub port: u16,
}

impl Endpoint {
    /// One that is given as two words.
    pub fn of(host: &str, port: &str) -> Result<Endpoint, String> {
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
            .parse()
    }

    /// Looks the host up, which may block.
    pub fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        (self.host.as_str(), self.port).to_socket_addrs().map(Vec::from_iter)
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Endpoint, String> {
        let numeric = text.parse().ok().map(|it: SocketAddr| (it.ip().to_string(), it.port()));
        let named = || {
            let (host, port) = text.split_once(':')?;
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
            let is_name = !host.is_empty() && host.bytes().all(is_plain);
            is_name.then_some((host.to_ascii_lowercase(), port.parse().ok()?))
        };
        match numeric.or_else(named) {
            Some((host, port @ 1..)) => Ok(Endpoint { host, port }),
            _ => Err(format!("{text:?} is not a host and a port, such as 10.0.0.1:7379")),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.parse::<IpAddr>() {
            Ok(ip) => SocketAddr::new(ip, self.port).fmt(f),
            Err(_) => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// An [`Endpoint`] as two words; empty or `no one` for none.
pub(in crate::config) struct HostAndPort;

impl Syntax<Option<Endpoint>> for HostAndPort {
    const PLACEHOLDER: &'static str = super::WORDS;

    fn parse(&self, text: &str) -> Result<Option<Endpoint>, String> {
        match Vec::from_iter(text.to_ascii_lowercase().split_whitespace())[..] {
            [] | ["no", "one"] => Ok(None),
            [host, port] => Endpoint::of(host, port).map(Some),
            _ => Err("argument must be a host and a port, with a space between them".into()),
        }
    }

    fn show(&self, value: &Option<Endpoint>) -> String {
        value.as_ref().map(|Endpoint { host, port }| format!("{host} {port}")).unwrap_or_default()
    }
}

/// An [`Endpoint`]; empty for none.
pub(in crate::config) struct OptionalEndpoint;

impl Syntax<Option<Endpoint>> for OptionalEndpoint {
    const PLACEHOLDER: &'static str = "HOST:PORT";

    fn parse(&self, text: &str) -> Result<Option<Endpoint>, String> {
        (!text.is_empty()).then(|| text.parse()).transpose()
    }

    fn show(&self, value: &Option<Endpoint>) -> String {
        value.as_ref().map(Endpoint::to_string).unwrap_or_default()
    }
}

/// Any number of them, with commas or spaces in between.
pub(in crate::config) struct Endpoints;

impl Syntax<Vec<Endpoint>> for Endpoints {
    const PLACEHOLDER: &'static str = "HOST:PORT,...";

    fn parse(&self, text: &str) -> Result<Vec<Endpoint>, String> {
        text.split([',', ' ']).filter(|word| !word.is_empty()).map(str::parse).collect()
    }

    fn show(&self, value: &Vec<Endpoint>) -> String {
        Vec::from_iter(value.iter().map(Endpoint::to_string)).join(",")
    }
}

/// Text without spaces, which Sentinel's messages have between their fields.
pub(in crate::config) struct Word;

impl Syntax<String> for Word {
    const PLACEHOLDER: &'static str = "NAME";

    fn parse(&self, text: &str) -> Result<String, String> {
        let is_word = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_word.then(|| text.into()).ok_or_else(|| "argument must be one word".into())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

/// A [`Word`]; empty for none.
pub(in crate::config) struct OptionalWord;

impl Syntax<Option<String>> for OptionalWord {
    const PLACEHOLDER: &'static str = Word::PLACEHOLDER;

    fn parse(&self, text: &str) -> Result<Option<String>, String> {
        (!text.is_empty()).then(|| Word.parse(text)).transpose()
    }

    fn show(&self, value: &Option<String>) -> String {
        value.clone().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_has_one_text() {
        let members = Endpoints.parse("Node-1.local:7379, 10.0.0.2:1,[0:0::1]:2").unwrap();
        assert_eq!(Endpoints.show(&members), "node-1.local:7379,10.0.0.2:1,[::1]:2");
        for text in ["node", "node:", ":1", "node:0", "node:65536", "::1:2", "a/b:1"] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
