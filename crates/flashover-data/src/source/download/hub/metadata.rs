//! What the hub says of a file before it is downloaded.

use std::fs;
use std::path::Path;

use sha1::{Digest, Sha1};
use ureq::http::HeaderMap;

use crate::source::download::client::{Client, Source};
use crate::source::download::sha256;
use crate::{BoxError, Error, Result};

const MAX_REDIRECTS: usize = 10;

/// Both values are hexadecimal, and so are safe as names of files.
pub(super) struct Metadata {
    /// The SHA-256 of a large file. Git itself holds a small one, and this is its SHA-1 there.
    pub checksum: String,
    pub commit: Option<String>,
}

impl Metadata {
    /// Follows redirects, as of a renamed repository or a mirror, until one answer has the checksum.
    ///
    /// `source` is left at that answer's URL, and loses its token on the way to another server.
    pub fn request(client: &Client, source: &mut Source, may_be_in_git: bool) -> Result<Self> {
        let mut commit = None;
        for _ in 0..=MAX_REDIRECTS {
            let response = client.head(source).map_err(|it| explain(source, &it))?;
            let headers = response.headers();
            commit = hexadecimal(headers, "x-repo-commit", 40).or(commit);
            // `x-linked-etag` comes with a redirect to a CDN, whose own `etag` is some other hash.
            let tags = ["x-linked-etag", "etag"];
            let find = |digits| {
                tags.iter()
                    .find_map(|tag| hexadecimal(headers, tag, digits))
            };
            if let Some(checksum) = find(64).or_else(|| find(40).filter(|_| may_be_in_git)) {
                return Ok(Self { checksum, commit });
            }
            let location = headers.get("location").and_then(|it| it.to_str().ok());
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return Err(source.failed("the server announces no SHA-256 for it"));
            };
            let next = join(&source.url, location);
            if origin(&next) != origin(&source.url) {
                source.token = None;
            }
            source.url = next;
        }
        Err(source.failed("the server redirects too often"))
    }

    /// Whether `file` has the checksum.
    pub fn describes(&self, file: &Path) -> bool {
        let found = match self.checksum.len() {
            64 => sha256(file, false),
            _ => fs::read(file).map(|bytes| {
                let header = Sha1::new_with_prefix(format!("blob {}\0", bytes.len()));
                format!("{:x}", header.chain_update(bytes).finalize())
            }),
        };
        found.is_ok_and(|found| found == self.checksum)
    }
}

fn explain(source: &Source, cause: &BoxError) -> Error {
    let error = source.failed(cause);
    let advice = match (cause.downcast_ref(), &source.token) {
        (Some(ureq::Error::StatusCode(401 | 403)), Some(_)) => {
            "check the token of HF_TOKEN or `hf auth login`"
        }
        (Some(ureq::Error::StatusCode(401 | 403 | 429)), None) => "set HF_TOKEN",
        _ => return error,
    };
    error.help(format!("{advice}, {}", source.help))
}

/// A header's value without a tag's quotes, if it is `digits` hexadecimal digits.
fn hexadecimal(headers: &HeaderMap, name: &str, digits: usize) -> Option<String> {
    let value = headers.get(name)?.to_str().ok()?;
    let value = value.trim_start_matches("W/").trim_matches('"');
    let is_valid = value.len() == digits && value.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_valid.then(|| value.to_ascii_lowercase())
}

/// The scheme, host and port.
fn origin(url: &str) -> &str {
    let host = url.find("://").map_or(0, |scheme| scheme + 3);
    let path = url[host..].find(['/', '?', '#']);
    path.map_or(url, |path| &url[..host + path])
}

/// The URL that a redirect from `url` names.
fn join(url: &str, location: &str) -> String {
    let origin = origin(url);
    if location.starts_with("https://") || location.starts_with("http://") {
        location.into()
    } else if location.starts_with("//") {
        format!("{}:{location}", origin.split(':').next().unwrap_or(origin))
    } else if location.starts_with('/') {
        format!("{origin}{location}")
    } else {
        let path = url[origin.len()..].split('?').next().unwrap_or_default();
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        format!("{origin}{folder}/{location}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_file_is_known_by_gits_name_for_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let metadata = Metadata {
            checksum: "ce013625030ba8dba906f756967f9e9ca394464a".into(),
            commit: None,
        };
        for (text, is_it) in [("hello\n", true), ("hello", false)] {
            fs::write(file.path(), text).unwrap();
            assert_eq!(metadata.describes(file.path()), is_it);
        }
    }

    #[test]
    fn a_redirect_is_read_relative_to_its_request() {
        for (location, url) in [
            ("http://other/x", "http://other/x"),
            ("//other/x", "https://other/x"),
            ("/x?from=http://y", "https://hub:8/x?from=http://y"),
            ("x", "https://hub:8/a/x"),
        ] {
            assert_eq!(join("https://hub:8/a/b?c=/d", location), url);
        }
    }

    #[test]
    fn another_scheme_host_or_port_is_another_origin() {
        assert_eq!(origin("https://hub?x=/y"), origin("https://hub/a"));
        for other in [
            "http://hub/",
            "https://hub:8/",
            "https://hub.other/",
            "https://hub@other/",
        ] {
            assert_ne!(origin(other), origin("https://hub/"));
        }
    }
}
