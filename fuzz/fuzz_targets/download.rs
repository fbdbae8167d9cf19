//! The hub's answers to the requests for a file's checksum: redirects, tags and commits.
//!
//! Each answer ends in a zero byte, and each of its lines is a header's value. A mock takes the
//! client's place, so no request is sent.
#![no_main]
#![allow(dead_code)]

use flashover_data::{BoxError, Error, Result};
use source::download::client::{Client, Source};

#[path = "../../crates/flashover-data/src/source/download/hub/metadata.rs"]
mod metadata;

const HOST: &str = "hub.invalid";

/// What that module needs from its own crate.
mod source {
    pub mod download {
        pub fn sha256(_: &std::path::Path, _: bool) -> std::io::Result<String> {
            Err(std::io::ErrorKind::NotFound.into())
        }

        pub mod client {
            use std::cell::RefCell;

            use ureq::http::{Response, Uri};

            use crate::{BoxError, Error, HOST};

            pub struct Source {
                pub url: String,
                pub token: Option<String>,
                pub help: String,
            }

            impl Source {
                pub fn failed(&self, cause: impl std::fmt::Display) -> Error {
                    Error::failure(cause.to_string())
                }
            }

            /// The answers that are still to come, with the next one last.
            pub struct Client(pub RefCell<Vec<Vec<u8>>>);

            impl Client {
                pub fn head(&self, source: &Source) -> Result<Response<()>, BoxError> {
                    let uri: Uri = source.url.parse()?;
                    let is_hub = (uri.scheme_str(), uri.host()) == (Some("https"), Some(HOST));
                    assert!(is_hub || source.token.is_none(), "{uri} got the token");

                    let answer = self.0.borrow_mut().pop();
                    let answer = answer.ok_or(ureq::Error::StatusCode(401))?;
                    let names = ["location", "x-repo-commit", "x-linked-etag", "etag"];
                    let mut response = Response::builder().status(302);
                    for (name, value) in names.into_iter().zip(answer.split(|&it| it == b'\n')) {
                        response = response.header(name, value);
                    }
                    Ok(response.body(())?)
                }
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let client = Client(Vec::from_iter(input.rsplit(|&it| it == 0).map(Vec::from)).into());
    let mut source = Source {
        url: format!("https://{HOST}/owner/name/resolve/main/config.json"),
        token: Some("token".into()),
        help: String::new(),
    };
    if let Ok(found) = metadata::Metadata::request(&client, &mut source, input.len() % 2 == 0) {
        // Both become names of files in the cache.
        for name in found.commit.iter().chain([&found.checksum]) {
            assert!(name.len() >= 40 && name.bytes().all(|it| it.is_ascii_hexdigit()));
        }
    }
});
