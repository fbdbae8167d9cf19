//! Where ranks meet, as `--dist-url` writes it.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;

use crate::{Error, Result};

/// Where the processes of a job find each other.
///
/// - `env://`, the default: at the host and port that the launcher's variables give.
/// - `tcp://HOST:PORT`: rank 0 runs on HOST and listens there. An IPv6 address stands in brackets.
/// - `file://PATH`: rank 0 writes its address to a file that every rank can read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Url(pub(crate) Scheme);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Scheme {
    #[default]
    Env,
    Tcp(Endpoint),
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Endpoint {
    fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.strip_suffix('/').unwrap_or(text).rsplit_once(':')?;
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            Some(address) => address.parse::<Ipv6Addr>().is_ok().then_some(address)?,
            None => (!host.is_empty() && host.chars().all(in_name)).then_some(host)?,
        };
        let port = port.parse().ok().filter(|&port| port != 0)?;
        let host = host.into();
        Some(Self { host, port })
    }
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let scheme = match text.split_once("://") {
            Some(("env", "")) => Some(Scheme::Env),
            Some(("tcp", endpoint)) => Endpoint::parse(endpoint).map(Scheme::Tcp),
            Some(("file", path)) if !path.is_empty() => Some(Scheme::File(path.into())),
            _ => None,
        };
        scheme.map(Self).ok_or_else(|| {
            Error::bad_input(format!(
                "{text:?} is no place for ranks to meet\n  help: write env://, tcp://HOST:PORT with a port from 1 to 65535, or file://PATH"
            ))
        })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Scheme::Env => f.write_str("env://"),
            Scheme::Tcp(endpoint) => write!(f, "tcp://{endpoint}"),
            Scheme::File(path) => write!(f, "file://{}", path.display()),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_url_without_a_usable_place_is_refused() {
        let wrong = "env env://x http://a:1 tcp://a tcp://:1 tcp://a:0 tcp://a:65536 tcp://::1:5 \
                     tcp://[a]:5 tcp://a:1?rank=0 file:// /tmp/file";
        for text in wrong.split(' ') {
            assert!(text.parse::<Url>().unwrap_err().is_bad_input(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::same_cases())]

        #[test]
        fn a_url_displays_as_it_was_written(
            text in r"env://|file://.+|tcp://([a-z0-9._-]+|\[fe80::[1-9a-f]\]):[1-9][0-9]{0,3}",
        ) {
            prop_assert_eq!(text.parse::<Url>().unwrap().to_string(), text);
        }

        #[test]
        fn any_text_is_refused_or_survives_display(text in r"(tcp|file|env)://(.|[\[\]:/0-9])*") {
            match text.parse::<Url>() {
                Ok(url) => prop_assert_eq!(url.to_string().parse::<Url>().unwrap(), url),
                Err(error) => prop_assert!(error.is_bad_input()),
            }
        }
    }
}
