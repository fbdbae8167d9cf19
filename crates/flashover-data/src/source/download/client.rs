//! HTTP downloads that retry and resume.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, StatusCode};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use super::MAX_BYTES;
use crate::{BoxError, Error, Result};

/// How many attempts in a row may fail without progress.
pub(super) const ATTEMPTS: u32 = 5;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Where a file comes from.
#[derive(Clone)]
pub(super) struct Source {
    pub url: String,
    /// Sent to `url` alone, and never after a redirect.
    pub token: Option<String>,
    /// How long the server may stay silent.
    pub timeout: Duration,
    /// What the user can do if the download fails.
    pub help: String,
}

impl Source {
    /// `variable` can name another source, and a file saved as `path` needs none.
    pub fn new(url: String, variable: &str, path: &Path) -> Self {
        let path = path.display();
        Self {
            url,
            token: None,
            timeout: TIMEOUT,
            help: format!("set {variable} to another source, or save the file as {path}"),
        }
    }

    pub fn failed(&self, cause: impl Display) -> Error {
        Error::failure(format!("cannot download {}: {cause}", self.url)).help(&self.help)
    }

    fn prepare(&self, request: RequestBuilder<WithoutBody>) -> RequestBuilder<WithoutBody> {
        let request = match &self.token {
            Some(token) => request.header("Authorization", format!("Bearer {token}")),
            None => request,
        };
        // Ranges and checksums are of the file as it is stored.
        let config = request.header("Accept-Encoding", "identity").config();
        config
            .redirect_auth_headers(RedirectAuthHeaders::Never)
            .timeout_connect(Some(self.timeout))
            .timeout_per_read(Some(self.timeout))
            .build()
    }
}

pub(super) struct Client {
    pub agent: Agent,
    /// The wait after the first failure. It grows with each further one.
    pub pause: Duration,
}

impl Client {
    /// `ureq` reads the proxy's variables.
    pub fn from_env() -> Self {
        let tls = TlsConfig::builder().root_certs(root_certificates()).build();
        Self {
            agent: Agent::config_builder().tls_config(tls).build().into(),
            pause: Duration::from_millis(500),
        }
    }

    /// The answer to a HEAD request, which may be a redirect.
    pub fn head(&self, source: &Source) -> Result<Response<Body>, BoxError> {
        let attempt = || {
            let request = source.prepare(self.agent.head(&source.url));
            Ok(request.config().max_redirects(0).build().call()?)
        };
        self.retry(attempt, || 0)
    }

    /// Downloads the rest of a partly written `file`.
    pub fn complete(&self, source: &Source, file: &File) -> Result<()> {
        if !io::stderr().is_terminal() {
            // The bar stays hidden, and a closed pipe is no reason to stop.
            let _ = writeln!(io::stderr(), "downloading {}", source.url);
        }
        let len = || file.metadata().map_or(0, |metadata| metadata.len());
        self.retry(|| self.append(source, file), len)
            .map_err(|cause| source.failed(cause))
    }

    /// Tries again for as long as `progress` grows, and a few times more.
    fn retry<T>(
        &self,
        attempt: impl Fn() -> Result<T, BoxError>,
        progress: impl Fn() -> u64,
    ) -> Result<T, BoxError> {
        let (mut furthest, mut failures) = (progress(), 0);
        loop {
            let cause = match attempt() {
                Err(cause) if is_retryable(&cause) => cause,
                outcome => return outcome,
            };
            let reached = progress();
            failures = if reached > furthest { 0 } else { failures + 1 };
            furthest = furthest.max(reached);
            if failures == ATTEMPTS {
                return Err(cause);
            }
            thread::sleep(self.pause * failures);
        }
    }

    fn append(&self, source: &Source, mut file: &File) -> Result<(), BoxError> {
        let mut start = file.metadata()?.len();
        let request = source.prepare(self.agent.get(&source.url));
        let response = match request.header("Range", format!("bytes={start}-")).call() {
            // Nothing lies beyond what the file has.
            Err(ureq::Error::StatusCode(416)) => return Ok(()),
            response => response?,
        };
        if response.status() != StatusCode::PARTIAL_CONTENT {
            file.set_len(0)?;
            start = 0;
        }
        file.seek(SeekFrom::Start(start))?;
        let body = response.into_body();
        let bar = body
            .content_length()
            .map_or_else(ProgressBar::no_length, |rest| {
                ProgressBar::new(start.saturating_add(rest))
            });
        let template = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
        let name = source.url.rsplit('/').next().unwrap_or_default().to_owned();
        let bar = bar.with_style(ProgressStyle::with_template(template)?);
        let bar = bar.with_message(name).with_position(start);
        let rest = body.into_reader().take(MAX_BYTES.saturating_sub(start));
        io::copy(&mut bar.wrap_read(rest), &mut file)?;
        Ok(())
    }
}

/// Whether another attempt could succeed. A refusal stands, unless it is a timeout or a rate limit.
fn is_retryable(cause: &BoxError) -> bool {
    match cause.downcast_ref() {
        Some(ureq::Error::StatusCode(status)) => matches!(status, 408 | 429 | 500..),
        Some(ureq::Error::BadUri(_) | ureq::Error::Http(_)) => false,
        _ => true,
    }
}

/// The system's certificate authorities, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
fn root_certificates() -> RootCerts {
    let found = rustls_native_certs::load_native_certs().certs;
    if found.is_empty() {
        // Mozilla's, since a slim container has none.
        return RootCerts::WebPki;
    }
    let certificates = found
        .iter()
        .map(|der| Certificate::from_der(der).to_owned());
    RootCerts::new_with_certs(&certificates.collect::<Vec<_>>())
}
